package plan

import (
	"testing"

	"github.com/hashicorp/nomad/api"
)

func sized(id string, resources api.Resources, change func(*api.TaskGroup)) *api.Job {
	return service("default", id, "exec", func(_ *api.Job, group *api.TaskGroup) {
		group.Tasks[0].Name = id
		group.Tasks[0].Resources = &resources
		if change != nil {
			change(group)
		}
	})
}

func TestASlotHoldsTheLargestOfEverything(t *testing.T) {
	p := leaving(t,
		sized("busy", api.Resources{CPU: new(900), MemoryMB: new(50)}, func(group *api.TaskGroup) { group.Count = new(2) }),
		sized("large", api.Resources{CPU: new(50), MemoryMB: new(1000)}, func(group *api.TaskGroup) {
			group.EphemeralDisk = &api.EphemeralDisk{SizeMB: new(512)}
			group.AddTask(api.NewTask("sidecar", "exec").Require(&api.Resources{MemoryMB: new(100)}))
		}))
	need, known := slotsFor(p.groups)
	if !known || need != (slots{3, 900, 1100, 512}) || need.rounded() != (slots{4, 1024, 2048, 512}) {
		t.Errorf("got %+v and %+v, known %t", need, need.rounded(), known)
	}
}

func TestSlotsProveNothingOfWhatOnePlacementTakesManyOf(t *testing.T) {
	for name, job := range map[string]*api.Job{
		"cores":      sized("a", api.Resources{Cores: new(2)}, nil),
		"devices":    sized("a", api.Resources{Devices: []*api.RequestedDevice{{Name: "gpu"}}}, nil),
		"CSI volume": service("default", "a", "exec", withVolume(api.VolumeRequest{Type: "csi", Source: "v"}, 1)),
		"per_alloc":  service("default", "a", "exec", withVolume(api.VolumeRequest{Type: "host", Source: "v", PerAlloc: true}, 2)),
	} {
		if _, known := slotsFor(leaving(t, sized("b", api.Resources{}, nil), job).groups); known {
			t.Errorf("slots stand for %s", name)
		}
	}
}

func TestGroupsShareAProbeOnlyIfTheyMayRunInTheSamePlaces(t *testing.T) {
	linux := api.NewConstraint("${attr.kernel.name}", "=", "linux")
	for name, c := range map[string]struct {
		change func(*api.TaskGroup)
		same   bool
	}{
		"another size":      {nil, true},
		"an affinity":       {func(g *api.TaskGroup) { g.AddAffinity(api.NewAffinity("${node.class}", "=", "a", 50)) }, true},
		"a constraint":      {func(g *api.TaskGroup) { g.Constrain(linux) }, false},
		"a task constraint": {func(g *api.TaskGroup) { g.Tasks[0].Constrain(linux) }, false},
		"another driver":    {func(g *api.TaskGroup) { g.Tasks[0].Driver = "docker" }, false},
		"a port": {func(g *api.TaskGroup) {
			g.Networks = []*api.NetworkResource{{ReservedPorts: []api.Port{{Label: "http", Value: 80}}}}
		}, false},
		"a volume": {func(g *api.TaskGroup) {
			g.Volumes = map[string]*api.VolumeRequest{"v": {Type: "host", Source: "static"}}
		}, false},
	} {
		p := leaving(t, sized("a", api.Resources{MemoryMB: new(100)}, nil), sized("b", api.Resources{MemoryMB: new(200)}, c.change))
		need, _ := slotsFor(p.groups)
		if same := p.probe(p.groups[0], need, "default", nil).key == p.probe(p.groups[1], need, "default", nil).key; same != c.same {
			t.Errorf("with %s, the same is %t", name, same)
		}
	}
}

func TestGroupsShareAProbeWhateverTheyCallTheirPorts(t *testing.T) {
	withPort := func(port api.Port) func(*api.TaskGroup) {
		return func(g *api.TaskGroup) { g.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{port}}} }
	}
	p := leaving(t,
		sized("a", api.Resources{}, withPort(api.Port{Label: "http", To: 80})),
		sized("b", api.Resources{}, withPort(api.Port{Label: "db", To: 5432})),
		sized("c", api.Resources{}, withPort(api.Port{Label: "http", To: 80, HostNetwork: "public"})))
	need, _ := slotsFor(p.groups)
	key := func(i int) string { return p.probe(p.groups[i], need, "default", nil).key }
	if key(0) != key(1) || key(0) == key(2) {
		t.Errorf("the keys are %s, %s and %s", key(0), key(1), key(2))
	}
	if label := p.groups[0].whole().Networks[0].DynamicPorts[0].Label; label != "http" {
		t.Errorf("the job's own port is now %q", label)
	}
}
