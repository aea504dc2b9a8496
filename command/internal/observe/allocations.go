package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Allocations watches full allocations on their way to a goal.
func Allocations(targets []*model.Allocation, goal rollout.AllocationGoal) Step {
	keys := jobsOf(targets, (*model.Allocation).JobKey)
	stopped := rollout.Stopped{}
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		for _, a := range targets {
			if a.Job != nil {
				o.learn(a.Job)
			}
		}
		jobs, err := o.Jobs(ctx, keys)
		if err != nil {
			return verdict.Verdict{}, err
		}
		stopped.Keep(jobs)
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict { return rollout.Allocations(evidence, targets, goal) })
	}
}

// jobsOf lists the distinct jobs of some items.
func jobsOf[T any](items []T, job func(T) model.JobKey) []model.JobKey {
	keys := make([]model.JobKey, len(items))
	for i, item := range items {
		keys[i] = job(item)
	}
	return model.DistinctJobs(keys)
}
