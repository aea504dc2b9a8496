package surge

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// replaceFailed has the raised groups' failed allocations replaced, if there are
// any, and gives the job's version afterwards.
//
// When a count goes down, Nomad (1.3 to 1.11) counts a failed allocation that has
// no replacement, but picks what to stop among the live ones. Putting a count
// back over a failed extra instance would therefore stop a healthy one. Its
// replacement is stopped as surplus instead, before it can fail in turn.
func (s *Surge) replaceFailed(ctx context.Context, job *model.Job, groups []string, hasPolicy bool) (*model.Job, error) {
	key := job.Key()
	failed, err := s.hasFailed(ctx, key, groups)
	if err != nil || !failed {
		return job, err
	}
	// A forced reschedule needs a policy that allows one, and is held back by the
	// allocation's own deployment. A version that lasts until the revert cures both.
	next := job
	if !hasPolicy {
		next, err = s.allowReschedule(ctx, job, groups)
		if err != nil {
			return job, err
		}
	}
	// An evaluation that is under way can overwrite the mark that forces it.
	for range forceAttempts {
		if err := s.session.Client.Write().Reschedule(ctx, key); err != nil {
			return next, err
		}
		v := s.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
			evaluations, err := o.View.WatchEvaluations(ctx, []model.JobKey{key})
			return rollout.Scheduled(key, evaluations[key]), err
		})
		if v.Outcome() != verdict.Done {
			return next, v.Err()
		}
		failed, err = s.hasFailed(ctx, key, groups)
		if err != nil || !failed {
			break
		}
	}
	return next, err
}

const forceAttempts = 5

func (s *Surge) hasFailed(ctx context.Context, key model.JobKey, groups []string) (bool, error) {
	allocations, err := s.session.Client.JobAllocations(ctx, key)
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		return a.ClientStatus == model.ClientFailed && a.DesiredStatus == model.DesiredRun && a.NextAllocation == "" && slices.Contains(groups, a.TaskGroup)
	}), err
}

// reschedulePolicy allows one reschedule, and waits an hour unless that is forced.
const reschedulePolicy = `{"Attempts":1,"Interval":86400000000000,"Delay":3600000000000,"DelayFunction":"constant","MaxDelay":3600000000000,"Unlimited":false}`

// allowReschedule registers a version of a job in which the given groups may be
// rescheduled once, and gives it.
func (s *Surge) allowReschedule(ctx context.Context, job *model.Job, groups []string) (*model.Job, error) {
	policies := map[string]json.RawMessage{}
	for _, group := range groups {
		policies[group] = json.RawMessage(reschedulePolicy)
	}
	if err := s.session.Client.Write().Amend(ctx, job, job.Version, "ReschedulePolicy", policies); err != nil {
		return nil, err
	}
	next, err := s.session.Client.Job(ctx, job.Key())
	if err == nil && (next == nil || next.CreateIndex != job.CreateIndex || next.Version != job.Version+1) {
		return nil, &cluster.Error{Kind: cluster.Conflict, Message: fmt.Sprintf("Job %q was changed by somebody else", job.Key())}
	}
	return next, err
}
