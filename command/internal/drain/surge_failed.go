package drain

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// When a count goes down, Nomad (1.3 to 1.11) counts a failed allocation that has
// no replacement, but picks what to stop among the live ones. Putting a count
// back over a failed extra instance would therefore stop a healthy one. So failed
// ones are marked for rescheduling first, and their replacements are stopped as
// surplus a moment later, before they can fail in turn.

// markFailed marks the raised groups' failed allocations, if there are any. It
// gives the job's version afterwards.
func (s *surge) markFailed(ctx context.Context, job *model.Job, groups []string) (_ *model.Job, marked bool, err error) {
	allocations, err := s.Client.JobAllocations(ctx, job.Key())
	if err != nil {
		return job, false, err
	}
	var forbidding []string
	for _, a := range allocations {
		if a.ClientStatus == model.ClientFailed && a.DesiredStatus == model.DesiredRun && a.NextAllocation == "" && slices.Contains(groups, a.TaskGroup) {
			marked = true
			if policy := job.Group(a.TaskGroup).ReschedulePolicy; !policy.Unlimited && policy.Attempts == 0 {
				forbidding = append(forbidding, a.TaskGroup)
			}
		}
	}
	if !marked {
		return job, false, nil
	}
	// Nomad marks nothing in a group that forbids rescheduling. The version that
	// allows it lasts only until the revert.
	if len(forbidding) > 0 {
		if err := s.Client.AllowReschedule(ctx, job, forbidding); err != nil {
			return job, false, err
		}
		next := *job
		next.Version++
		job = &next
	}
	return job, true, s.Client.Evaluate(ctx, job.Key(), true)
}

// trim has the replacements of the marked allocations stopped, which takes an
// evaluation after the one that places them.
func (s *surge) trim(ctx context.Context, key model.JobKey) error {
	v := s.Until(ctx, func(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
		evaluations, err := view.Evaluations(ctx, []model.JobKey{key})
		return verdict.Scheduled(key, evaluations[key]), err
	})
	if v.Outcome() != verdict.Done {
		return v.Reasons()[0]
	}
	return s.Client.Evaluate(ctx, key, false)
}
