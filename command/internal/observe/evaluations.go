package observe

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Evaluations builds the snapshots of a wait for evaluations.
type Evaluations struct {
	// Results sums up the evaluations that the last step followed.
	Results []rollout.EvaluationResult

	goal     judge.Goal
	snapshot rollout.EvaluationSnapshot
}

// NewEvaluations starts to observe some evaluations.
func NewEvaluations(targets []*model.Evaluation, goal judge.Goal) *Evaluations {
	return &Evaluations{
		Results: []rollout.EvaluationResult{}, goal: goal,
		snapshot: rollout.EvaluationSnapshot{Targets: targets, PlacedBy: map[string][]string{}},
	}
}

// Step reads evaluations before allocations, so that a finished evaluation is
// never confirmed without what it placed.
func (e *Evaluations) Step(ctx context.Context, o *Observer) (v verdict.Verdict, err error) {
	keys := jobsOf(e.snapshot.Targets, (*model.Evaluation).JobKey)
	e.snapshot.Evaluations, err = o.View.WatchEvaluations(ctx, keys)
	if err != nil {
		return v, err
	}
	jobs, err := o.Jobs(ctx, keys)
	if err != nil {
		return v, err
	}
	placedBy := e.snapshot.PlacedBy
	for _, job := range jobs {
		for _, a := range job.Allocations {
			if !slices.Contains(placedBy[a.ID], a.EvalID) {
				placedBy[a.ID] = append(placedBy[a.ID], a.EvalID)
			}
		}
	}
	return o.Judge(ctx, func(evidence *judge.Evidence) (v verdict.Verdict) {
		v, e.Results = rollout.Evaluations(evidence, e.snapshot, e.goal)
		return v
	})
}
