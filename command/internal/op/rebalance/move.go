package rebalance

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/balance"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/move"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// overtaken ends a move that has not begun, so that the choice is made anew.
var overtaken = verdict.Because(verdict.CodeMoveWaiting, verdict.Subject{}, "The move is no longer the one to make")

// steered is the mover's action for one move.
type steered struct {
	*replace.Replacer
	*rebalancer
	group  *group
	choice *choice
	// acted is set once the allocation may have been stopped, and dropped if it is not to be.
	acted, dropped bool
}

// claimed runs the mover on a job, with its lease and the moves in its record.
func (r *rebalancer) claimed(
	ctx context.Context, key model.JobKey, keep func(model.OwedMove) bool, request func(*replace.Replacer) move.Request,
) verdict.Verdict {
	claim, err := replace.Acquire(ctx, r.session, r.options.Holder, key)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	ctx = claim.Guard(ctx)
	replacer, err := replace.Open(ctx, r.session, claim, r.options.Options, keep)
	v := wait.FailedIf(ctx, err)
	if err == nil {
		moves := request(replacer)
		moves.OnVerdict = replacer.Note
		v = replacer.Close(ctx, move.Run(ctx, r.session, moves))
	}
	return v.Join(wait.FailedIf(ctx, claim.Close(ctx)))
}

// seeOut answers for the moves that an earlier process left in a job. A bad replacement
// stays ours until it is healthy, or its job has been changed.
func (r *rebalancer) seeOut(ctx context.Context, key model.JobKey) verdict.Verdict {
	job, err := r.session.Client.Job(ctx, key)
	if err != nil || job == nil {
		return wait.FailedIf(ctx, err)
	}
	r.session.Monitor.Tell(monitor.SeeingOut(key))
	keep := func(owed model.OwedMove) bool {
		return owed.JobCreated == job.CreateIndex && (!owed.Failed || owed.Version == job.Version)
	}
	return r.claimed(ctx, key, keep, func(replacer *replace.Replacer) move.Request { return r.options.Request(nil, replacer) })
}

// move makes one move, unless things change first, and waits until it is complete.
func (r *rebalancer) move(ctx context.Context, g *group, next *choice) (verdict.Verdict, error) {
	if v := r.session.Until(ctx, r.atRest(next)); v.Outcome() != verdict.Done {
		return v, nil
	}
	action := &steered{rebalancer: r, group: g, choice: next}
	all := func(model.OwedMove) bool { return true }
	v := r.claimed(ctx, g.subject.JobKey(), all, func(replacer *replace.Replacer) move.Request {
		action.Replacer = replacer
		request := r.options.Request([]*model.Allocation{next.allocation}, action)
		request.Plan = action.confirm
		return request
	})
	switch {
	case action.dropped && ctx.Err() == nil:
		return verdict.Passed(), nil
	case !action.acted:
		return v, nil
	}
	r.moves++
	g.Moves++
	if v.Outcome() == verdict.Done {
		return v, action.checkLanding(ctx)
	}
	if ctx.Err() == nil {
		g.Status = Failed
		// The table shows where that has left it, if it can be read.
		_, _, _ = r.locate(ctx, g)
	}
	return v, nil
}

// atRest judges the other jobs on the nodes that a move closes.
func (r *rebalancer) atRest(next *choice) observe.Step {
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		var exposed []*model.Allocation
		for _, node := range next.Closed {
			allocations, err := o.View.WatchNodeAllocations(ctx, node)
			if err != nil {
				return verdict.Verdict{}, err
			}
			exposed = append(exposed, allocations...)
		}
		exposed = judge.Filter(exposed, func(a *model.Allocation) bool { return balance.Exposed(a, r.options.Consent) })
		if _, err := o.JobsOf(ctx, exposed); err != nil {
			return verdict.Verdict{}, err
		}
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
			return balance.AtRest(evidence, exposed, r.options.Goal)
		})
	}
}

// confirm is the mover's plan. The budget, the lease and other waves may have taken any time,
// so it makes the whole choice again.
func (s *steered) confirm(ctx context.Context, _ []*model.Allocation) ([]fit.Group, error) {
	s.nodes.expire()
	now, err := s.choose(ctx, s.group)
	if err != nil {
		return nil, err
	}
	if now != nil && now.allocation.ID == s.choice.allocation.ID {
		s.choice = now
		frozen, err := freeze.Check(ctx, s.session.Client)
		if err != nil {
			return nil, err
		}
		v, err := s.session.Once(ctx, s.atRest(now))
		if err != nil || (frozen == nil && v.Outcome() == verdict.Done) {
			return nil, err
		}
	}
	s.dropped = true
	return nil, overtaken
}

// Act implements move.Action.
func (s *steered) Act(ctx context.Context, wave []*model.Allocation) error {
	s.session.Monitor.Tell(monitor.Rebalancing(s.group.subject, s.choice.From.Name))
	if err := s.Prepare(ctx, wave); err != nil {
		return err
	}
	var closed []string
	for _, node := range s.choice.Closed {
		closed = append(closed, node.ID)
	}
	return hold.Steer(ctx, s.session, s.options.Holder, closed, func(ctx context.Context) error {
		if err := s.Replacing.Act(ctx, wave); err != nil {
			return err
		}
		s.acted = true
		move.AwaitPlacement(ctx, s.session, wave)
		return nil
	})
}

// checkLanding gives a group up if its replacement is no better placed, so that the run ends.
func (s *steered) checkLanding(ctx context.Context) error {
	moves := s.Moves()
	i := slices.IndexFunc(moves, func(m drained.Move) bool { return m.OldID == s.choice.allocation.ID && m.NewNodeID != "" })
	if i < 0 {
		return nil
	}
	node, err := s.session.Client.Node(ctx, moves[i].NewNodeID)
	layout := s.choice.layout
	if err != nil || node == nil || layout.After(s.choice.From.ID, node).Wrongness() < layout.Wrongness() {
		return err
	}
	s.group.givenUp = true
	s.leave(s.group, layout, verdict.Because(verdict.CodeMoveInVain, s.group.subject,
		fmt.Sprintf("Nomad put the replacement on %q, which is no better", node.Name)))
	return nil
}
