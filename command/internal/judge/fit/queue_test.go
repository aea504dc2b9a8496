package fit

import (
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func sized(group *model.TaskGroup, memoryMB int) *model.TaskGroup {
	group.Tasks = []*model.Task{{Name: "main", Driver: "exec", Resources: model.Resources{MemoryMB: memoryMB}}}
	return group
}

func withPort(group *model.TaskGroup, port int) {
	group.Networks = []model.Network{{ReservedPorts: []model.Port{{Value: port}}}}
}

func TestWhichQueuedWorkKeepsAPinnedGroupFromStopping(t *testing.T) {
	// The node has 2,000 MB, of which a system job takes 200 and the pinned group 1,000.
	apart := []model.Constraint{{Operand: "distinct_hosts"}}
	for name, c := range map[string]struct {
		memoryMB, count int
		arrange         func(*Queued)
		want            Status
	}{
		"it would take the room":                {memoryMB: 1000, count: 1, want: DoesNotFit},
		"it fits beside":                        {memoryMB: 800, count: 1, want: Pinned},
		"many small ones":                       {memoryMB: 100, count: 9, want: DoesNotFit},
		"of which a node takes one":             {100, 9, func(q *Queued) { q.Job.Constraints = apart }, Pinned},
		"too large for the node":                {memoryMB: 1900, count: 1, want: Pinned},
		"unless it can keep the system job out": {1900, 1, func(q *Queued) { q.Job.Priority = 41 }, DoesNotFit},
		"for another datacenter":                {1000, 1, func(q *Queued) { q.Job.Datacenters = []string{"west"} }, Pinned},
		"for a driver that it lacks":            {1000, 1, func(q *Queued) { q.Group.Tasks[0].Driver = "qemu" }, Pinned},
		"over its quota":                        {1000, 1, func(q *Queued) { q.Failure.QuotaExhausted = []string{"memory"} }, Pinned},
		"for the pinned group's port":           {10, 1, func(q *Queued) { withPort(q.Group, 5432) }, DoesNotFit},
		"for the system job's port":             {1000, 1, func(q *Queued) { withPort(q.Group, 9100) }, Pinned},
		"of the pinned job itself":              {1000, 1, func(q *Queued) { q.Job.ID = "a" }, Pinned},
		"for a device that no node has": {1000, 1, func(q *Queued) {
			q.Group.Tasks[0].Resources.Devices = []struct{ Name string }{{"gpu"}}
			q.Failure.NodesExhausted = 0
		}, Pinned},
		"for a node that does not exist": {1000, 1, func(q *Queued) {
			q.Group.Constraints = []model.Constraint{{LTarget: "${meta.rack}", Operand: "=", RTarget: "none"}}
		}, Pinned},
	} {
		scene := &planScene{group: displacedGroup("a", 1), goal: Goal{RoomOnly: true}}
		withPort(sized(scene.group.Spec, 1000), 5432)
		scene.refused(judge.TiedByRules)
		scene.pinned()
		system := displacedGroup("agent", 1)
		system.Allocations[0].JobType = model.System
		system.Allocations[0].Job.Priority = 50
		withPort(sized(system.Spec, 200), 9100)
		node := &model.Node{
			Datacenter: "east", Attributes: map[string]string{}, Drivers: map[string]model.Driver{"exec": {Detected: true, Healthy: true}},
		}
		node.NodeResources.Memory.MemoryMB = 2100
		node.ReservedResources.Memory.MemoryMB = 100
		queued := Queued{
			Job:   &model.Job{Namespace: "default", ID: "crunch", Type: model.Batch, Priority: 40, Datacenters: []string{"*"}},
			Group: sized(&model.TaskGroup{Name: "g"}, c.memoryMB), Count: c.count, Failure: &model.Metric{NodesExhausted: 1},
		}
		if c.arrange != nil {
			c.arrange(&queued)
		}
		home := Home{Node: node, Allocations: append(system.Allocations, scene.group.Allocations...)}
		scene.snapshot.Queue = Queue{Groups: []Queued{queued}, Homes: map[string]Home{"": home}}
		got := scene.forecast().Fits[0]
		if got.Status != c.want || strings.Contains(strings.Join(got.Reasons, " "), "crunch") != (c.want == DoesNotFit) {
			t.Errorf("%s: %s (%q), want %s", name, got.Status, got.Reasons, c.want)
		}
	}
}
