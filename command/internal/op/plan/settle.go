package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// fewProbes is how many probes, that nobody else needs, cost less than the trials that they may spare.
const fewProbes = 4

// settle gives what every trial would, if each group has room in any order, or none at all.
// It is for where trials cost most: many nodes or groups together, or each of many nodes by itself.
func (p *planner) settle(
	ctx context.Context, groups []*group, namespace string, priority int,
) (trial fit.Trial, settled bool, err error) {
	need, known := slotsFor(groups)
	shared := p.client.Remembers() && len(p.request.Nodes) == 1 && len(p.request.Avoid) == 0
	large := (p.exclusion.left > 0 && len(groups) > 1) || (len(groups) > fewGroups && !p.exclusion.total())
	if !known || len(p.victims) > 0 || (!shared && !large) {
		return trial, false, nil
	}
	trial.Failed = map[verdict.Subject]*fit.Refusal{}
	var probes []*standIn
	for _, g := range groups {
		if shared {
			ample, err := p.places(ctx, p.probe(g.forAnyNode(), need.rounded(), namespace, otherHalf(p.request.Nodes[0].ID)))
			if err != nil {
				return trial, false, err
			}
			if ample {
				continue
			}
			refusal, err := p.nowhere(ctx, g, namespace, priority)
			if err != nil {
				return trial, false, err
			}
			if refusal != nil {
				trial.Failed[g.displaced.Subject] = refusal
				continue
			}
		}
		probe := p.probe(g, need, namespace, p.exclusion.constraints)
		if !slices.ContainsFunc(probes, func(other *standIn) bool { return other.key == probe.key }) {
			probes = append(probes, probe)
		}
		if len(probes) > fewProbes {
			return trial, false, nil
		}
	}
	for _, probe := range probes {
		if ample, err := p.places(ctx, probe); !ample {
			return trial, false, err
		}
	}
	return trial, true, nil
}

// otherHalf keeps placements off the half of all nodes that a node is in, so that all of those ask the same.
func otherHalf(nodeID string) []*api.Constraint {
	pattern := "^[0-7]"
	if nodeID < "8" {
		pattern = "^[^0-7]"
	}
	return []*api.Constraint{api.NewConstraint("${node.unique.id}", api.ConstraintRegex, pattern)}
}

// forAnyNode gives a group whose distinct_hosts reads the same whichever of its nodes leaves.
// A distinct_property does not count the node that does, since that was not read.
func (g *group) forAnyNode() *group {
	if len(g.rules()) == 0 {
		return g
	}
	alike := *g
	alike.neighbours = slices.Concat(g.neighbours, g.displaced.Allocations)
	slices.SortFunc(alike.neighbours, func(a, b *model.Allocation) int { return cmp.Compare(a.NodeID, b.NodeID) })
	return &alike
}

// nowhere gives the scheduler's reasons if not one instance of a group fits, even by itself.
// A group that is on many nodes is asked about once for all of them.
func (p *planner) nowhere(ctx context.Context, g *group, namespace string, priority int) (*fit.Refusal, error) {
	one := *g
	excluded := p.exclusion.constraints
	if len(g.neighbours) > fewNodes {
		one = *g.forAnyNode()
		excluded = nil
	}
	one.count = 1
	stand := p.standIn([]*group{&one}, namespace)
	stand.job.Constraints = excluded
	stand.key = keyOf(stand.job, priority)
	trial, _, err := p.try(ctx, stand, priority, 0)
	return trial.Failed[g.displaced.Subject], err
}
