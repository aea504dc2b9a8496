package observe

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// InService watches whether a node takes work and runs its system jobs. evaluated
// is set if the node's latest change is known to have its evaluations.
func InService(nodeID string, evaluated bool, goal judge.Goal) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		snapshot, err := readService(ctx, o.View, nodeID)
		if err != nil {
			return verdict.Verdict{}, err
		}
		snapshot.Evaluated = evaluated
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict { return judge.InService(evidence, snapshot, goal) })
	}
}

// readService reads evaluations before allocations, so that a finished
// evaluation is never seen without what it placed.
func readService(ctx context.Context, view *cluster.View, id string) (judge.ServiceSnapshot, error) {
	s := judge.ServiceSnapshot{NodeID: id}
	var err error
	s.Node, err = view.WatchNode(ctx, id)
	if err != nil || s.Node == nil {
		return s, err
	}
	evals, err := view.WatchNodeEvaluations(ctx, s.Node)
	if err != nil {
		return s, err
	}
	keys := map[model.JobKey]bool{}
	for _, eval := range evals {
		if eval.Type == model.System {
			keys[eval.JobKey()] = true
		}
	}
	_, err = view.WatchEvaluations(ctx, slices.Collect(maps.Keys(keys)))
	if err != nil {
		return s, err
	}
	s.Allocations, err = view.WatchNodeAllocations(ctx, s.Node)
	if err != nil {
		return s, err
	}
	for _, a := range s.Allocations {
		if a.JobType == model.System {
			keys[a.JobKey()] = true
		}
	}
	s.Evaluations, err = view.WatchEvaluations(ctx, slices.Collect(maps.Keys(keys)))
	return s, err
}
