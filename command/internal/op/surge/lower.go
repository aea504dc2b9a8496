package surge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// interruptTidyLimit is how long a signal is kept waiting while counts go back.
	interruptTidyLimit = 5 * time.Second
	// proofLimit is how long an instance that may be serving is given to prove it, before
	// a count stays raised for its sake.
	proofLimit = 5 * time.Minute
)

// Tidy gives the context for undoing a surge after ctx may have ended.
func Tidy(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() != nil && wait.Cause(ctx, nil).Code == verdict.CodeInterrupted {
		return wait.Tidy(ctx, interruptTidyLimit)
	}
	return wait.Tidy(ctx, wait.TidyLimit)
}

// Lower puts the counts back as far as the budget lets it, and waits until the jobs are
// deployed again and the surplus has stopped. It gives every lease up.
func (s *Surge) Lower(ctx context.Context) verdict.Verdict {
	var lowered []model.JobKey
	for len(s.jobs) > 0 {
		l := s.jobs[0]
		raised := len(l.raise().Counts) > 0
		v := s.putBack(ctx, l, patiently)
		if v.Outcome() != verdict.Done && !v.Has(verdict.CodeSurgeLeft) {
			return v
		}
		if raised && v.Outcome() == verdict.Done {
			lowered = append(lowered, l.key)
			// The next surge of the job can scale it only then.
			v = s.awaitScalable(ctx, l.key)
		}
		if err := s.giveUp(ctx, l, v); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	return s.awaitSurplus(ctx, lowered)
}

// Undo puts the counts back as far as the budget lets it, without waiting for the result,
// and gives every lease up. What stays raised stays in the ledger.
func (s *Surge) Undo(ctx context.Context) error {
	ctx, cancel := Tidy(ctx)
	defer cancel()
	var failure error
	for len(s.jobs) > 0 {
		l := s.jobs[0]
		v := s.putBack(ctx, l, atOnce)
		if !v.Has(verdict.CodeSurgeLeft) {
			failure = cmp.Or(failure, v.Err())
		}
		// The place must be given up even if the time for the counts has run out.
		leaving, cancel := wait.Tidy(ctx, time.Second)
		failure = cmp.Or(failure, s.giveUp(leaving, l, v))
		cancel()
	}
	return failure
}

// giveUp leaves a job's lease after an attempt to put its counts back, and says why any stay.
func (s *Surge) giveUp(ctx context.Context, l *leased, attempt verdict.Verdict) error {
	s.jobs = slices.DeleteFunc(s.jobs, func(other *leased) bool { return other == l })
	var err error
	for _, reason := range attempt.Reasons() {
		if reason.Code != verdict.CodeSurgeLeft {
			continue
		}
		s.session.Monitor.Warn(verdict.Because(reason.Code, reason.Subject, fmt.Sprintf("Job %q keeps its raised count", l.key),
			slices.Concat([]string{reason.Message}, reason.Details, []string{
				fmt.Sprintf(`Once that is mended, "nomad-ext node-restore %s" or its next drain puts the count back.`, l.place.Place().Name),
			})...))
		err = l.note(ctx, func(raise *model.Raise) { raise.Why = reason.Message })
	}
	return cmp.Or(l.place.Leave(ctx), err)
}

// awaitSurplus waits until the instances that lower counts have stopped are dead.
func (s *Surge) awaitSurplus(ctx context.Context, keys []model.JobKey) verdict.Verdict {
	var surplus []*model.Allocation
	for _, key := range keys {
		allocations, err := s.session.Client.JobAllocations(ctx, key)
		if err != nil {
			return wait.Failed(ctx, err)
		}
		surplus = append(surplus, judge.Filter(allocations, func(a *model.Allocation) bool {
			return !a.Live() && !a.Stopped() && a.ClientStatus != model.ClientLost
		})...)
	}
	if len(surplus) == 0 {
		return verdict.Passed()
	}
	goal := rollout.AllocationGoal{Goal: s.plan.Drain.Goal}
	goal.Goal.Until = judge.UntilStopped
	return s.session.Until(ctx, observe.Allocations(surplus, goal))
}

// askBudget waits until it is known whether a job's counts may go back.
func (s *Surge) askBudget(ctx context.Context, l *leased, pace pace) verdict.Verdict {
	limit := proofLimit
	if end, bounded := ctx.Deadline(); bounded && pace == atOnce {
		limit = time.Until(end) / 2
	}
	judgeOnce := observe.Lowering(l.raise(), s.plan.Drain.Goal)
	var refusals []verdict.Part
	started := time.Now()
	v := s.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := judgeOnce(ctx, o)
		refusals = judge.Filter(v.Parts, func(p verdict.Part) bool { return p.State != verdict.Done })
		if time.Since(started) > limit || slices.ContainsFunc(refusals, verdict.Part.IsFailure) {
			// That is told as a warning, and is no failure of this wait.
			return verdict.Passed(), err
		}
		return v, err
	})
	if v.Outcome() != verdict.Done || len(refusals) == 0 {
		return v
	}
	return verdict.Of(verdict.Failed, refusals[0].Reason)
}

// UndoForGone puts back the counts that were raised for a node which Nomad has forgotten. It
// gives that node, or nil if the name is not one of them.
func UndoForGone(ctx context.Context, s wait.Session, name string, holder model.Holder, goal fit.Goal) (*model.Node, error) {
	stored, err := Read(ctx, s.Client, func(error) {})
	owners := map[string]*model.Node{}
	for _, place := range stored {
		owners[place.Owner] = &model.Node{ID: place.Owner, Name: place.Name}
	}
	node, unknown := cluster.PickNode(slices.Collect(maps.Values(owners)), name)
	if unknown != nil {
		return nil, err
	}
	if known, err := s.Client.Node(ctx, node.ID); known != nil || err != nil {
		return nil, err
	}
	raised := New(s, holder, node, goal)
	_, err = raised.Lease(ctx, nil, nil, FailIfLive)
	return node, cmp.Or(err, raised.Undo(ctx))
}
