//go:build stack

package e2e

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// createHostVolumes makes a dynamic host volume of each name on each node.
func (w *world) createHostVolumes(names []string, nodes ...*testcluster.Agent) {
	w.t.Helper()
	var ids []string
	for _, node := range nodes {
		for _, name := range names {
			reply, _, err := w.API.HostVolumes().Create(&api.HostVolumeCreateRequest{Volume: &api.HostVolume{
				Namespace: api.DefaultNamespace, Name: name, PluginID: "mkdir", NodeID: node.NodeID,
				RequestedCapabilities: []*api.HostVolumeCapability{{
					AccessMode: api.HostVolumeAccessModeSingleNodeWriter, AttachmentMode: api.HostVolumeAttachmentModeFilesystem,
				}},
			}}, nil)
			w.must(err)
			ids = append(ids, reply.Volume.ID)
		}
	}
	for _, id := range ids {
		w.await("host volume "+id, func() bool {
			volume, _, err := w.API.HostVolumes().Get(id, nil)
			w.must(err)
			return volume.State == api.HostVolumeStateReady
		})
	}
}

// TestStackVolumesInThePlan has volumes on n1 and n2, and room on n3.
func TestStackVolumesInThePlan(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: testcluster.Config{Clients: []testcluster.Client{
		{HostVolumes: []string{"pgdata", "lonely"}}, {HostVolumes: []string{"pgdata"}, MemoryMB: 1500}, {},
	}}})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	dynamic := w.AtLeast("1.10")
	if dynamic {
		w.createHostVolumes([]string{"made-a", "made-b"}, n1, n2)
	}

	leftBehind := func(volume string) func(*world) {
		return func(w *world) {
			w.place(stack.WithHostVolume(testcluster.ServiceJob("db", 1), volume), n1)
			for _, command := range []string{"node-drain-plan", "node-drain-wait"} {
				p := w.run(0, command, "-json", "n1").omits("-surge")
				p.wantMessage(p.warning("volume-left-behind"), `"`+volume+`"`, `"n1"`)
			}
		}
	}
	w.scene("a static volume's data stays behind", leftBehind("pgdata"))

	w.scene("a volume ties its job to the node", func(w *world) {
		w.place(stack.WithHostVolume(testcluster.ServiceJob("db", 1), "lonely"), n1)
		w.run(2, "node-drain-plan", "n1").says("tied", `"lonely"`).omits("add capacity")
		w.run(2, "node-drain-wait", "-preflight=off", "-placement-grace=1s", "n1").says("tied").omits("add capacity")
	})

	competing := func(w *world, a, b *api.Job) {
		w.place(memory(a, 900), n1)
		w.run(0, "node-drain-plan", "n1")
		w.place(memory(b, 900), n1)
		w.run(2, "node-drain-plan", "n1").says("memory")
	}
	if dynamic {
		w.scene("a dynamic volume's data stays behind", leftBehind("made-a"))
		w.scene("jobs compete for the node with their dynamic volumes", func(w *world) {
			competing(w, stack.WithHostVolume(testcluster.ServiceJob("a", 1), "made-a"),
				stack.WithHostVolume(testcluster.ServiceJob("b", 1), "made-b"))
		})
	}

	w.sub("jobs compete for the node with their plugin", func(w *world) {
		mounter := s.AsPlugin(testcluster.SystemJob("mounter"), fileStorage, api.CSIPluginTypeNode)
		w.place(mounter.Constrain(api.NewConstraint("${node.unique.name}", "!=", "n3")))
		w.awaitPlugin(fileStorage, 2, 0)
		second := w.database(s, "d", fileStorage)
		competing(w, w.database(s, "c", fileStorage), second)

		w.deregister(second, false)
		_, err := w.API.Namespaces().Register(&api.Namespace{Name: "team"}, nil)
		w.must(err)
		w.must(s.CreateVolumeIn("team", "e", fileStorage, singleWriter))
		foreign := stack.WithCSIVolume(testcluster.ServiceJob("e", 1), "e", singleWriter)
		foreign.Namespace = new("team")
		w.place(memory(foreign, 900), n1)
		w.run(2, "node-drain-plan", "n1").says("memory")
		w.place(memory(foreign, 100), n1)
		w.run(0, "node-drain-plan", "n1")
	})
}
