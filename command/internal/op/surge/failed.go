package surge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// reschedulePolicy allows one reschedule, and waits an hour unless that is forced.
const reschedulePolicy = `{"Attempts":1,"Interval":86400000000000,"Delay":3600000000000,"DelayFunction":"constant",` +
	`"MaxDelay":3600000000000,"Unlimited":false}`

// forceAttempts allows for an evaluation under way, which can overwrite the mark that
// forces a reschedule.
const forceAttempts = 5

// lowerOverFailed puts back the counts of groups that have failed allocations.
//
// When a count goes down, Nomad (1.3 to 2.0) counts a failed allocation that has no
// replacement, but picks what to stop among the live ones. Putting a count back over a
// failed extra instance would therefore stop a healthy one. Its replacement is stopped as
// surplus instead, before it can fail in turn.
func (s *Surge) lowerOverFailed(ctx context.Context, l *leased, job *cluster.WholeJob) error {
	stays := verdict.Because(verdict.CodeSurgeLeft, verdict.AboutGroup(l.key, ""),
		"An extra instance has failed, and a lower count would stop a healthy one in its place",
		"Replacing it takes a new submission of the job, which the token may not make or which would restart the job")
	job, err := s.allowReschedule(ctx, l, job)
	failed := true
	for attempt := 0; err == nil && failed && attempt < forceAttempts; attempt++ {
		failed, err = s.forceReschedule(ctx, l)
	}
	if err == nil && !failed {
		err = s.amend(ctx, l, job, original(l.raise()))
	}
	if errors.Is(err, errCannotAmend) || (err == nil && failed) {
		return stays
	}
	return err
}

// allowReschedule gives a version of a job in which the raised groups may be rescheduled
// once. A forced reschedule needs such a policy, and is held back by the allocation's own
// deployment. A new version cures both.
func (s *Surge) allowReschedule(ctx context.Context, l *leased, job *cluster.WholeJob) (*cluster.WholeJob, error) {
	changes := cluster.GroupChanges{}
	err := l.note(ctx, func(raise *model.Raise) {
		own := map[string]json.RawMessage{}
		for group := range raise.Counts {
			own[group] = job.ReschedulePolicy(group)
			changes[group] = cluster.GroupChange{ReschedulePolicy: json.RawMessage(reschedulePolicy)}
		}
		// After a kill, the job may have ours already.
		maps.Copy(own, raise.Policies)
		raise.Policies = own
	})
	if err != nil {
		return nil, err
	}
	if err := s.amend(ctx, l, job, changes); err != nil {
		return nil, err
	}
	next, err := s.session.Client.WholeJob(ctx, l.key)
	if err == nil && (next == nil || next.Digest() != l.raise().Digest) {
		return nil, &cluster.Error{Kind: cluster.Conflict, Message: fmt.Sprintf("Job %q was changed by somebody else", l.key)}
	}
	return next, err
}

// forceReschedule has a job's failed allocations replaced, and reports whether any is left.
func (s *Surge) forceReschedule(ctx context.Context, l *leased) (failed bool, err error) {
	if err := s.session.Client.Write().Reschedule(ctx, l.key); err != nil {
		return true, err
	}
	v := s.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		evaluations, err := o.View.WatchEvaluations(ctx, []model.JobKey{l.key})
		return rollout.Scheduled(l.key, evaluations[l.key]), err
	})
	if v.Outcome() != verdict.Done {
		return true, v.Err()
	}
	return s.hasFailed(ctx, l.raise())
}

func (s *Surge) hasFailed(ctx context.Context, raise model.Raise) (bool, error) {
	allocations, err := s.session.Client.JobAllocations(ctx, raise.Job)
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		_, raised := raise.Counts[a.TaskGroup]
		return raised && a.ClientStatus == model.ClientFailed && a.DesiredStatus == model.DesiredRun && a.NextAllocation == ""
	}), err
}
