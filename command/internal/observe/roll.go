package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// StillSound watches whether a node that has been seen to work, with some drivers, still
// does. One that is out of service runs nothing, and need only be ready.
func StillSound(id string, drivers []string, goal judge.Goal) Step {
	ready := NodeReady(id, drivers, goal)
	working := StillWorks(NodeInService(id, fleet.NodePast{Drivers: drivers}, goal), ready)
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		node, err := o.View.WatchNode(ctx, id)
		if err != nil {
			return verdict.Verdict{}, err
		}
		step := working
		if node == nil || !node.Eligible() {
			step = ready
		}
		v, err := step(ctx, o)
		return fleet.StillSound(v, id, node, goal), err
	}
}

// Together asks the budget which of some hosts can be emptied at once.
func (o *Observer) Together(
	ctx context.Context, hosts [][]*model.Allocation, size int, allows func([]int) bool, rules budget.Rules, goal judge.Goal,
) (picked []int, err error) {
	// Only a job that is on several of them is worth reading.
	first := map[model.JobKey]int{}
	var shared []*model.Allocation
	for i, host := range hosts {
		for _, a := range host {
			if at, seen := first[a.JobKey()]; !seen {
				first[a.JobKey()] = i
			} else if at != i {
				shared = append(shared, a)
			}
		}
	}
	if _, err := o.JobsOf(ctx, shared); err != nil {
		return nil, err
	}
	_, err = o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
		j := judge.NewJudgement(evidence, goal)
		picked = rules.Together(j, hosts, size, allows)
		return j.Found
	})
	return picked, err
}
