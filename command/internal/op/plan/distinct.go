package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// apartLabel names the dummy port that keeps groups off each other's nodes.
	apartLabel = "nomadextapart"
	// lastPort is where dummy ports count down from, far above the dynamic range.
	lastPort = 65000
)

// rule is a distinct_hosts or distinct_property constraint, with the
// allocations that it counts.
type rule struct {
	constraint *api.Constraint
	jobWide    bool
	neighbours []*model.Allocation
}

// rules lists the constraints that depend on a job's other allocations, which
// the stand-in job does not have.
func (g *group) rules() []rule {
	siblings := slices.DeleteFunc(slices.Clone(g.neighbours), func(a *model.Allocation) bool {
		return a.TaskGroup != g.displaced.Subject.TaskGroup
	})
	var rules []rule
	for _, c := range g.job.Whole.Constraints {
		rules = append(rules, rule{c, true, g.neighbours})
	}
	for _, c := range g.whole().Constraints {
		rules = append(rules, rule{c, false, siblings})
	}
	return slices.DeleteFunc(rules, func(r rule) bool {
		return r.constraint.Operand != api.ConstraintDistinctProperty &&
			(r.constraint.Operand != api.ConstraintDistinctHosts || r.constraint.RTarget == "false")
	})
}

// approximate reports whether the stand-in may misjudge a group. A distinct_hosts is exact
// unless it takes a dummy port, which a node has once for each of its addresses. The plan of
// the real job is no help where this one is exact: it still counts the instances that leave.
func (p *planner) approximate(g *group) bool {
	return g.displaced.Unmodelled || slices.ContainsFunc(g.rules(), func(r rule) bool {
		return p.mayOverfill(g, r) || g.perAlloc() || (r.jobWide && p.leavesInSeveral(g, r))
	})
}

// leavesInSeveral reports whether a rule of a whole job must keep several stand-ins apart.
func (p *planner) leavesInSeveral(g *group, r rule) bool {
	if r.constraint.Operand == api.ConstraintDistinctHosts {
		return len(g.job.Whole.TaskGroups) > 1
	}
	return slices.ContainsFunc(p.groups, func(other *group) bool { return other != g && other.job == g.job })
}

// mayOverfill reports whether the stand-ins could take more of a property's value than the
// neighbours have left of it.
func (p *planner) mayOverfill(g *group, r rule) bool {
	if r.constraint.Operand != api.ConstraintDistinctProperty {
		return false
	}
	for value, left := range p.leftOf(r) {
		if value == "" || (left > 0 && left < len(g.displaced.Allocations)) {
			return true
		}
	}
	return false
}

// readNeighbours reads the nodes whose properties a distinct_property counts.
func (p *planner) readNeighbours(ctx context.Context) error {
	for _, g := range p.groups {
		for _, r := range g.rules() {
			for _, a := range r.neighbours {
				if r.constraint.Operand == api.ConstraintDistinctProperty {
					p.hosts[a.NodeID] = nil
				}
			}
		}
	}
	ids := slices.Collect(maps.Keys(p.hosts))
	nodes := make([]*model.Node, len(ids))
	err := cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) (err error) {
		nodes[i], err = p.client.Node(ctx, id)
		return err
	})
	for i, id := range ids {
		p.hosts[id] = nodes[i]
	}
	return err
}

// keepApart turns a group's rules into constraints on where its neighbours are.
// split says that the group was made into several.
func (p *planner) keepApart(s *standIn, o *origin, copied *api.TaskGroup, split bool) {
	shared := ""
	for _, r := range o.group.rules() {
		if r.constraint.Operand == api.ConstraintDistinctProperty {
			for _, value := range p.filled(r) {
				o.constrain(copied, api.NewConstraint(r.constraint.LTarget, "!=", value),
					fmt.Sprintf("distinct_property %s, where %q is taken", r.constraint.LTarget, value))
			}
			continue
		}
		for _, a := range r.neighbours {
			o.constrain(copied, notOn(a.NodeID), api.ConstraintDistinctHosts)
		}
		if r.jobWide && (split || len(o.group.job.Whole.TaskGroups) > 1) {
			shared = o.group.displaced.Subject.JobKey().String()
		} else if split && shared == "" {
			shared = o.group.displaced.Subject.JobKey().String() + "\x00" + o.group.displaced.Subject.TaskGroup
		}
	}
	if shared == "" {
		return
	}
	// A group's distinct_hosts does not reach other groups, but a static port does.
	if s.ports[shared] == 0 {
		s.ports[shared] = lastPort - len(s.ports)
	}
	network := api.NetworkResource{Mode: "host"}
	if len(copied.Networks) > 0 {
		network = *copied.Networks[0]
	}
	network.ReservedPorts = append(slices.Clone(network.ReservedPorts), api.Port{Label: apartLabel, Value: s.ports[shared]})
	copied.Networks = append([]*api.NetworkResource{&network}, copied.Networks[min(1, len(copied.Networks)):]...)
}

// filled lists the values of a property that neighbours have used up.
func (p *planner) filled(r rule) []string {
	left := p.leftOf(r)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(left)), func(value string) bool { return value == "" || left[value] > 0 })
}

// leftOf says how many more allocations each value of a property that neighbours use may
// have. The empty value stands for those that we cannot tell.
func (p *planner) leftOf(r rule) map[string]int {
	limit, err := strconv.Atoi(r.constraint.RTarget)
	if err != nil {
		limit = 1
	}
	left := map[string]int{}
	for _, a := range r.neighbours {
		var value string
		if host := p.hosts[a.NodeID]; host != nil {
			value, _ = fleet.Property(host, r.constraint.LTarget)
		}
		if _, used := left[value]; !used {
			left[value] = limit
		}
		left[value]--
	}
	return left
}
