package stack

import (
	"net/url"
	"os"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Plugin is one deployment of the CSI plugin.
type Plugin struct {
	ID       string
	Attaches bool // its volumes need a controller
}

// AsPlugin makes a job's main task an instance of a plugin.
func (s *Stack) AsPlugin(job *api.Job, plugin Plugin, kind api.CSIPluginType) *api.Job {
	args := []string{"-storage", s.Storage.dir, "-node", "${node.unique.name}", "-id", plugin.ID, "-type", string(kind)}
	if plugin.Attaches {
		args = append(args, "-attach")
	}
	task := job.TaskGroups[0].Tasks[0]
	task.Config = map[string]any{"command": os.Getenv("STACK_CSI_PLUGIN"), "args": args}
	task.Resources.MemoryMB = new(64)
	task.CSIPluginConfig = &api.TaskCSIPluginConfig{ID: plugin.ID, Type: kind, MountDir: "/csi", HealthTimeout: 5 * time.Minute}
	return job
}

// CreateVolume makes an empty volume, and registers it with Nomad.
func (s *Stack) CreateVolume(id string, plugin Plugin, mode api.CSIVolumeAccessMode) error {
	return s.CreateVolumeIn(api.DefaultNamespace, id, plugin, mode)
}

// CreateVolumeIn is CreateVolume for a namespace. The storage has none, so IDs must differ.
func (s *Stack) CreateVolumeIn(namespace, id string, plugin Plugin, mode api.CSIVolumeAccessMode) error {
	dir := s.Storage.DataDir(id)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	// The exec driver runs tasks as nobody.
	if err := os.Chmod(dir, 0o777); err != nil {
		return err
	}
	volume := &api.CSIVolume{
		ID: id, Name: id, ExternalID: id, PluginID: plugin.ID, Namespace: namespace,
		RequestedCapabilities: []*api.CSIVolumeCapability{{AccessMode: mode, AttachmentMode: api.CSIVolumeAttachmentModeFilesystem}},
	}
	// The api package's Register expects an answer, which older versions do not give.
	request := api.CSIVolumeRegisterRequest{Volumes: []*api.CSIVolume{volume}}
	_, err := s.Cluster.API.Raw().Write("/v1/volume/csi/"+url.PathEscape(id), request, nil, &api.WriteOptions{Namespace: namespace})
	return err
}

// WithCSIVolume mounts a CSI volume at /data in a job's main task.
func WithCSIVolume(job *api.Job, source string, mode api.CSIVolumeAccessMode) *api.Job {
	return withVolume(job, &api.VolumeRequest{
		Type:           "csi",
		Source:         source,
		AccessMode:     string(mode),
		AttachmentMode: string(api.CSIVolumeAttachmentModeFilesystem),
		ReadOnly:       mode == api.CSIVolumeAccessModeMultiNodeReader || mode == api.CSIVolumeAccessModeSingleNodeReader,
	})
}

// WithHostVolume mounts a host volume at /data in a job's main task.
func WithHostVolume(job *api.Job, source string) *api.Job {
	return withVolume(job, &api.VolumeRequest{Type: "host", Source: source})
}

func withVolume(job *api.Job, request *api.VolumeRequest) *api.Job {
	request.Name = "data"
	group := job.TaskGroups[0]
	group.Volumes = map[string]*api.VolumeRequest{request.Name: request}
	task := group.Tasks[0]
	task.VolumeMounts = []*api.VolumeMount{{Volume: new(request.Name), Destination: new("/data"), ReadOnly: new(request.ReadOnly)}}
	if task.Driver == "raw_exec" {
		// Debian's static busybox runs its own applets without links to them.
		task.Driver = "exec"
		// As the first process of its namespace, the task ignores the signal to stop.
		task.KillTimeout = new(500 * time.Millisecond)
		task.Config = map[string]any{"command": "/bin/busybox", "args": append([]string{"sh"}, task.Config["args"].([]string)...)}
	}
	return job
}

// InContainer makes a job's main task run its script under Docker.
func (s *Stack) InContainer(job *api.Job, image string) *api.Job {
	task := job.TaskGroups[0].Tasks[0]
	task.Driver = "docker"
	task.Config["image"] = s.Registry.Image(image)
	task.Config["network_mode"] = "none"
	// A container's first process ignores the signals that it does not handle.
	task.Config["init"] = true
	return job
}
