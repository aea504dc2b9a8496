package surge

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// interruptTidyLimit is how long a signal is kept waiting while counts go back.
const interruptTidyLimit = 5 * time.Second

// Lower puts the counts back, and waits for the surplus to stop.
func (s *Surge) Lower(ctx context.Context) verdict.Verdict {
	return s.lower(ctx, func(*leased) bool { return true })
}

// lower is Lower for the jobs that pass the test.
func (s *Surge) lower(ctx context.Context, picked func(*leased) bool) verdict.Verdict {
	var versions []*model.Job
	for _, l := range s.jobs {
		if !picked(l) {
			continue
		}
		version, err := s.putBack(ctx, l)
		if err != nil {
			return wait.Failed(ctx, err)
		}
		if version != nil {
			versions = append(versions, version)
		}
	}
	v := s.healthy(ctx, versions)
	if v.Outcome() == verdict.Done {
		v = s.awaitSurplus(ctx, versions)
	}
	if v.Outcome() != verdict.Done {
		return v
	}
	if err := s.release(ctx, picked); err != nil {
		return wait.Failed(ctx, err)
	}
	return v
}

func (s *Surge) awaitSurplus(ctx context.Context, versions []*model.Job) verdict.Verdict {
	var surplus []*model.Allocation
	for _, version := range versions {
		allocations, err := s.session.Client.JobAllocations(ctx, version.Key())
		if err != nil {
			return wait.Failed(ctx, err)
		}
		surplus = append(surplus, slices.DeleteFunc(allocations, func(a *model.Allocation) bool {
			return a.Live() || a.Stopped() || a.ClientStatus == model.ClientLost
		})...)
	}
	if len(surplus) == 0 {
		return verdict.Passed()
	}
	goal := rollout.AllocationGoal{Goal: s.plan.Drain.Goal}
	goal.Goal.Until = judge.UntilStopped
	return s.session.Until(ctx, observe.Allocations(surplus, goal))
}

// Tidy gives the context for undoing a surge after ctx may have ended.
func Tidy(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() != nil && wait.Cause(ctx, nil).Code == verdict.CodeInterrupted {
		return wait.Tidy(ctx, interruptTidyLimit)
	}
	return wait.Tidy(ctx, wait.TidyLimit)
}

// Undo puts the counts back, without waiting for the result. What it cannot put
// back stays recorded for the next run.
func (s *Surge) Undo(ctx context.Context) error {
	var failures error
	for _, l := range s.jobs {
		_, err := s.putBack(ctx, l)
		if err == nil {
			err = s.keepPutBack(ctx, l)
		}
		if err == nil {
			err = l.lease.Release(ctx)
		}
		l.lease.Drop()
		failures = cmp.Or(failures, err)
	}
	s.jobs = nil
	return failures
}

// UndoLeftovers puts back what a dead surge left on a node, and fails if a live one
// is at work there. Unless the terms force it, a count that a service leans on stays.
// The state's node exists.
func UndoLeftovers(ctx context.Context, session wait.Session, terms hold.Terms, state hold.State) (Leftovers, error) {
	allocations, err := session.Client.NodeAllocations(ctx, state.Node.ID)
	if err != nil {
		return Leftovers{}, err
	}
	s := New(session, terms.By, state.Node, nil, fit.Goal{})
	found, err := s.adopt(ctx, s.suspects(state.Standing.Last, allocations, true), hold.FailIfLive)
	if err == nil && !terms.Force {
		err = s.leaveNeeded(ctx)
	}
	return found, cmp.Or(err, s.Undo(ctx))
}
