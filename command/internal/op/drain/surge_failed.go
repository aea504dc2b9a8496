package drain

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// replaceFailed has the raised groups' failed allocations replaced, if there are
// any, and gives the job's version afterwards.
//
// When a count goes down, Nomad (1.3 to 1.11) counts a failed allocation that has
// no replacement, but picks what to stop among the live ones. Putting a count
// back over a failed extra instance would therefore stop a healthy one. Its
// replacement is stopped as surplus instead, before it can fail in turn.
func (s *surge) replaceFailed(ctx context.Context, job *model.Job, groups []string) (*model.Job, error) {
	key := job.Key()
	failed, err := s.hasFailed(ctx, key, groups)
	if err != nil || !failed {
		return job, err
	}
	// A forced reschedule needs a policy that allows one, and is held back by the
	// allocation's own deployment. A version that lasts until the revert cures both.
	if err := s.Client.AllowReschedule(ctx, job, groups); err != nil {
		return job, err
	}
	next, err := s.Client.Job(ctx, key)
	if err != nil {
		return job, err
	}
	if next == nil || next.CreateIndex != job.CreateIndex || next.Version != job.Version+1 {
		return job, &cluster.Error{Kind: cluster.Conflict, Message: fmt.Sprintf("Job %q was changed by somebody else", key)}
	}
	// An evaluation that is under way can overwrite the mark that forces it.
	for range forceAttempts {
		if err := s.Client.Reschedule(ctx, key); err != nil {
			return next, err
		}
		v := s.Until(ctx, func(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
			evaluations, err := view.Evaluations(ctx, []model.JobKey{key})
			return verdict.Scheduled(key, evaluations[key]), err
		})
		if v.Outcome() != verdict.Done {
			return next, v.Reasons()[0]
		}
		if failed, err = s.hasFailed(ctx, key, groups); err != nil || !failed {
			break
		}
	}
	return next, err
}

const forceAttempts = 5

func (s *surge) hasFailed(ctx context.Context, key model.JobKey, groups []string) (bool, error) {
	allocations, err := s.Client.JobAllocations(ctx, key)
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		return a.ClientStatus == model.ClientFailed && a.DesiredStatus == model.DesiredRun && a.NextAllocation == "" && slices.Contains(groups, a.TaskGroup)
	}), err
}
