package nomad

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// metric is the scheduler's account of a placement that it could not make.
type metric struct {
	NodesEvaluated, NodesFiltered, NodesExhausted, NodesInPool int
	NodePool                                                   string
	NodesAvailable, ConstraintFiltered, DimensionExhausted     map[string]int
	CoalescedFailures                                          int
}

// tenant is something that takes room on a node.
type tenant struct {
	job   *api.Job
	group *api.TaskGroup
	// allocation is nil for what the plan itself places.
	allocation *allocation
}

// tenants lists what will be on a node. An allocation that is stopping keeps its room
// until it has ended, unless it is this plan that stops it.
func (p *plan) tenants(n *nodeRecord) (tenants []tenant) {
	for _, a := range p.cluster.allocationsOn(n.ID) {
		evicted := slices.ContainsFunc(p.placements, func(placed *placement) bool { return slices.Contains(placed.victims, a) })
		if !a.ended() && !p.stopping(a) && !evicted {
			tenants = append(tenants, tenant{a.Job, a.group(), a})
		}
	}
	for _, placed := range p.placements {
		if placed.node == n {
			tenants = append(tenants, tenant{job: p.job, group: placed.group})
		}
	}
	return tenants
}

// candidate is a node that has room.
type candidate struct {
	node    *nodeRecord
	victims []*allocation
	// rank is compared in order, the lowest first.
	rank []uint64
}

// place adds a placement to the plan, on the best node or the one that it names, or
// else notes why it cannot.
func (p *plan) place(next *placement) bool {
	name := *next.group.Name
	if failure := p.failures[name]; failure != nil && next.node == nil {
		failure.CoalescedFailures++
		return false
	}
	m := &metric{
		NodePool: *p.job.NodePool, NodesAvailable: map[string]int{},
		ConstraintFiltered: map[string]int{}, DimensionExhausted: map[string]int{},
	}
	var candidates []candidate
	for _, n := range p.cluster.nodes {
		if !n.takesWork() || !inScope(p.job, n) || (next.node != nil && n != next.node) {
			continue
		}
		if found, fits := p.consider(next, n, m); fits {
			candidates = append(candidates, found)
		}
	}
	if len(candidates) == 0 {
		p.failures[name] = m
		return false
	}
	best := slices.MinFunc(candidates, func(a, b candidate) int { return slices.Compare(a.rank, b.rank) })
	next.node = best.node
	next.victims = best.victims
	p.placements = append(p.placements, next)
	return true
}

func (p *plan) consider(next *placement, n *nodeRecord, m *metric) (candidate, bool) {
	m.NodesInPool++
	m.NodesEvaluated++
	m.NodesAvailable[n.Datacenter]++
	tenants := p.tenants(n)
	siblings := where(tenants, func(t tenant) bool {
		return keyOf(t.job) == keyOf(p.job) && (t.allocation == nil || !t.allocation.dismissed())
	})
	if unmet := cmp.Or(p.unmetConstraint(next.group, n), p.notDistinct(next.group, siblings)); unmet != "" {
		m.NodesFiltered++
		m.ConstraintFiltered[unmet]++
		return candidate{}, false
	}
	victims, exhausted := p.makeRoom(next.group, n, tenants)
	if exhausted != "" {
		m.NodesExhausted++
		m.DimensionExhausted[exhausted]++
		return candidate{}, false
	}
	preference := uint64(1)
	switch previous := next.previous; {
	case previous == nil || previous.NodeID != n.ID:
	case *next.group.EphemeralDisk.Sticky || *next.group.EphemeralDisk.Migrate:
		preference = 0
	case next.rescheduled:
		preference = 2
	}
	alike := len(where(siblings, func(t tenant) bool { return *t.group.Name == *next.group.Name }))
	tie := p.cluster.Chance(numberOf(n.ID), uint64(len(p.cluster.allocations)+len(p.placements)))
	return candidate{n, victims, []uint64{uint64(len(victims)), preference, uint64(alike), tie}}, true
}

// makeRoom gives what a group would have to evict, or what a node would still lack.
func (p *plan) makeRoom(group *api.TaskGroup, n *nodeRecord, tenants []tenant) (victims []*allocation, exhausted string) {
	mayEvict := p.cluster.config.Preemption || *p.job.Type == api.JobTypeSystem
	slices.SortStableFunc(tenants, func(a, b tenant) int { return cmp.Compare(*a.job.Priority, *b.job.Priority) })
	for {
		exhausted = lacks(group, n, tenants)
		if exhausted == "" || !mayEvict || len(tenants) == 0 || *p.job.Priority-*tenants[0].job.Priority < 10 {
			return victims, exhausted
		}
		victims = append(victims, tenants[0].allocation)
		tenants = tenants[1:]
	}
}

func lacks(group *api.TaskGroup, n *nodeRecord, tenants []tenant) string {
	memory := memoryOf(group)
	for _, t := range tenants {
		memory += memoryOf(t.group)
		for _, port := range staticPorts(group) {
			if slices.ContainsFunc(staticPorts(t.group), func(taken api.Port) bool { return taken.Value == port.Value }) {
				return fmt.Sprintf("network: reserved port collision %s=%d", port.Label, port.Value)
			}
		}
	}
	if memory > n.memoryMB {
		return "memory"
	}
	return ""
}

func memoryOf(group *api.TaskGroup) (megabytes int) {
	for _, task := range group.Tasks {
		megabytes += *task.Resources.MemoryMB
	}
	return megabytes
}

func staticPorts(group *api.TaskGroup) (ports []api.Port) {
	for _, network := range group.Networks {
		ports = append(ports, network.ReservedPorts...)
	}
	return ports
}
