package plan

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/bits"
	"slices"

	"github.com/hashicorp/nomad/api"
)

const (
	// harmless is a priority that preempts nothing.
	harmless = 1
	// These are the least that Nomad lets a task ask for.
	leastCPU, leastMemoryMB = 1, 10
)

// slots is room for count instances of one size. A group that has a slot for every displaced
// allocation, each as large as the largest, fits in any order: no other placement can take
// more than one of them.
type slots struct{ count, cpu, memoryMB, diskMB int }

// slotsFor cannot tell for reserved cores, devices and a task's own network, of which one
// placement may take many, nor for volumes that an allocation claims.
func slotsFor(groups []*group) (need slots, known bool) {
	number := func(given *int) int { return *cmp.Or(given, new(0)) }
	for _, g := range groups {
		if len(g.scoped) > 0 || (g.perAlloc() && len(g.displaced.Allocations) > 1) {
			return need, false
		}
		var cpu, memoryMB int
		for _, task := range g.whole().Tasks {
			r := task.Resources
			if r == nil || number(r.Cores) > 0 || len(r.Devices)+len(r.Networks) > 0 {
				return need, false
			}
			cpu += number(r.CPU)
			memoryMB += number(r.MemoryMB) + number(r.SecretsMB)
		}
		need.count += g.count
		need.cpu = max(need.cpu, cpu)
		need.memoryMB = max(need.memoryMB, memoryMB)
		need.diskMB = max(need.diskMB, g.displaced.Spec.EphemeralDisk.SizeMB)
	}
	return need, true
}

// rounded goes up to powers of two, so that many nodes ask the same.
func (s slots) rounded() slots {
	up := func(n int) int { return 1 << bits.Len(uint(max(n, 1)-1)) }
	return slots{up(s.count), up(s.cpu), up(s.memoryMB), up(s.diskMB)}
}

// probe is a stand-in that asks for slots wherever a group may run. Nothing else of the
// group is in it, so groups that may run in the same places have the same one.
func (p *planner) probe(g *group, need slots, namespace string, excluded []*api.Constraint) *standIn {
	stand := p.standIn([]*group{g}, namespace)
	stand.job.Constraints = excluded
	// Batch work fits in the same places, and the scheduler compares only two nodes for it.
	stand.job.Type = new(api.JobTypeBatch)
	copied := stand.job.TaskGroups[0]
	copied.Update = nil
	copied.Count = &need.count
	copied.EphemeralDisk.SizeMB = &need.diskMB
	copied.Affinities = nil
	copied.Spreads = nil
	for i, network := range copied.Networks {
		copied.Networks[i] = unnamed(network, i)
	}
	for i, task := range copied.Tasks {
		copied.Tasks[i] = &api.Task{
			Name: fmt.Sprint("t", i), Driver: task.Driver, Constraints: task.Constraints,
			Resources: &api.Resources{CPU: new(leastCPU), MemoryMB: new(leastMemoryMB)},
			LogConfig: &api.LogConfig{MaxFiles: new(1), MaxFileSizeMB: new(1)},
		}
	}
	copied.Tasks[0].Resources = &api.Resources{CPU: &need.cpu, MemoryMB: &need.memoryMB}
	stand.key = keyOf(stand.job, harmless)
	return stand
}

// unnamed gives a group's nth network without the names of its ports, and where they lead.
func unnamed(network *api.NetworkResource, n int) *api.NetworkResource {
	copied := *network
	number := 0
	for _, ports := range []*[]api.Port{&copied.ReservedPorts, &copied.DynamicPorts} {
		*ports = slices.Clone(*ports)
		for i := range *ports {
			(*ports)[i].Label = fmt.Sprintf("n%dp%d", n, number)
			(*ports)[i].To = 0
			number++
		}
	}
	return &copied
}

// places reports whether a probe finds all its slots.
func (p *planner) places(ctx context.Context, probe *standIn) (bool, error) {
	trial, _, err := p.try(ctx, probe, harmless, 0)
	return err == nil && len(trial.Failed) == 0, err
}

func keyOf(job *api.Job, priority int) string {
	// It is encoded again to be sent, which is where a failure shows.
	text, _ := json.Marshal(job)
	return fmt.Sprintf("%x %d", sha256.Sum256(text), priority)
}
