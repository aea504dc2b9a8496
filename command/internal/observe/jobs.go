package observe

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// jobWatcher builds the snapshots of one wait.
type jobWatcher struct {
	targets []rollout.JobTarget
	keys    []model.JobKey
	goal    judge.Goal
	// unstopped remembers allocations, because a purge deletes them while their
	// tasks still run.
	unstopped map[string]*model.Allocation
}

// Jobs watches the targets, of which no two are the same job.
func Jobs(targets []rollout.JobTarget, goal judge.Goal) Step {
	w := &jobWatcher{targets: targets, goal: goal, unstopped: map[string]*model.Allocation{}}
	for _, target := range targets {
		w.keys = append(w.keys, target.Job.Key())
	}
	return w.step
}

func (w *jobWatcher) step(ctx context.Context, o *Observer) (verdict.Verdict, error) {
	for _, target := range w.targets {
		o.learn(target.Job)
	}
	jobs, err := o.Jobs(ctx, w.keys)
	if err != nil {
		return verdict.Verdict{}, err
	}
	if err := o.readDetails(ctx, w.keys); err != nil {
		return verdict.Verdict{}, err
	}
	snapshot := rollout.JobSnapshot{Targets: w.targets, Vanished: w.vanished(jobs)}
	return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict { return rollout.Jobs(evidence, snapshot, w.goal) })
}

func (w *jobWatcher) vanished(jobs judge.Jobs) []*model.Allocation {
	gone := maps.Clone(w.unstopped)
	for _, job := range jobs {
		for _, a := range job.Allocations {
			delete(gone, a.ID)
			w.unstopped[a.ID] = a
			if a.Stopped() {
				delete(w.unstopped, a.ID)
			}
		}
	}
	return slices.Collect(maps.Values(gone))
}
