// Package restore returns a node to service.
package restore

import (
	"context"
	"errors"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Options say whose decision node-restore may undo.
type Options struct {
	// Goal.Until is healthy, or else stands for running.
	Goal judge.Goal
	// Holder is this process.
	Holder model.Holder
	// Force undoes anybody's, and goes on without a driver. IfOurs makes somebody
	// else's no failure.
	Force, IfOurs bool
	// Cordoned says that the caller's own record shows that it took the node out.
	Cordoned         bool
	AllowPartialView bool
}

// Result is what Run found and did.
type Result struct {
	// Node is nil if it never appeared.
	Node *model.Node
	// Changed is set if the node was made eligible by this run.
	Changed bool
	// LeftAlone is set if it stays out of service by somebody else's decision.
	LeftAlone bool
	// Watch is the wait for the node's work, for a caller that goes on watching it. It
	// is nil if the node did not get that far.
	Watch *wait.Loop
}

// restorer is one run against one node.
type restorer struct {
	session wait.Session
	options Options
	id      string
	terms   hold.Terms
	// last is the node's latest hold, or nil. It says what must work again.
	last   *model.Hold
	past   fleet.NodePast
	result Result
	// turnGroup is where the node has a turn, or empty.
	turnGroup string
}

// Run returns a node to service, and waits for its system jobs.
func Run(ctx context.Context, s wait.Session, id string, options Options) (verdict.Verdict, Result) {
	r := &restorer{session: s, options: options, id: id, terms: hold.Terms{
		// The boot unit passes -if-ours, and must not return a node that a roll has half done.
		By: options.Holder, Mend: !options.IfOurs && !options.Holder.IsRoll(), Force: options.Force, Cordoned: options.Cordoned,
	}}
	v, err := r.run(ctx)
	if err != nil {
		v = wait.Failed(ctx, err)
	}
	return v, r.result
}

func (r *restorer) run(ctx context.Context) (v verdict.Verdict, err error) {
	if err := access.CheckView(ctx, r.session, r.options.AllowPartialView); err != nil {
		return v, err
	}
	state, err := hold.Read(ctx, r.session.Client, r.id)
	if err != nil {
		return v, err
	}
	r.result.Node = state.Node
	r.last = state.Standing.Last
	r.turnGroup, err = hold.TurnOf(ctx, r.session.Client, state)
	if err != nil {
		return v, err
	}
	r.past = pastOf(state, r.options.Force)
	refusal, err := r.undoSurge(ctx, state)
	if err != nil {
		return v, err
	}
	if refusal != nil {
		return r.leaveAlone(*refusal), nil //nolint:nilerr // A refusal is an outcome.
	}
	if refusal := r.refusal(state); refusal != nil {
		return r.leaveAlone(*refusal).Join(r.endTurnOfIneligible(ctx, state)), nil //nolint:nilerr // A refusal is an outcome.
	}
	if v := r.awaitReady(ctx); v.Outcome() != verdict.Done {
		return v, nil
	}
	return r.withTurn(ctx, r.returnToService)
}

// undoSurge puts back what a killed surge left. It gives the reason to leave the
// node alone if the surge is alive.
func (r *restorer) undoSurge(ctx context.Context, state hold.State) (*verdict.Reason, error) {
	if state.Node == nil || (r.options.IfOurs && state.Standing.Hold != nil && state.Standing.Hold.Holder.IsRoll()) {
		return nil, nil
	}
	found, err := surge.UndoLeftovers(ctx, r.session, r.terms, state)
	r.terms.Cordoned = r.terms.Cordoned || found.Cordoned
	if reason, ok := errors.AsType[verdict.Reason](err); ok && reason.Code == verdict.CodeSurgeBusy {
		if r.options.Force {
			// Its process sees the node return, and undoes it.
			r.session.Monitor.Warn(reason)
			return nil, nil
		}
		return &reason, nil
	}
	return nil, err
}

// refusal says why a node must stay out of service, or is nil.
func (r *restorer) refusal(state hold.State) *verdict.Reason {
	names := r.options.Goal.Names
	reason := r.terms.Obstacle(state, names)
	held := state.Standing.Hold
	if reason == nil && held != nil && !held.WasEligible && !r.terms.Cordoned && !r.terms.Force {
		reason = new(verdict.Because(verdict.CodeNotOurs, verdict.Subject{NodeID: r.id},
			fmt.Sprintf("Node %s stays out of service: it was ineligible before our drain", names.Node(state.Node))))
	}
	if reason != nil {
		reason.Message += "; -force overrides that"
	}
	return reason
}

func (r *restorer) leaveAlone(reason verdict.Reason) verdict.Verdict {
	r.result.LeftAlone = true
	if !r.options.IfOurs {
		return verdict.Of(verdict.Failed, reason)
	}
	v := verdict.Passed()
	v.Warnings = []verdict.Reason{reason}
	return v
}

func (r *restorer) awaitReady(ctx context.Context) verdict.Verdict {
	return r.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
		var stats *model.HostStats
		r.result.Node, stats, err = o.Machine(ctx, r.id)
		r.past.Booted = fleet.BootOf(stats)
		needs := fleet.DriverNeeds{Recorded: r.past.Drivers, Waived: r.options.Force}
		return fleet.Ready(r.id, r.result.Node, stats, needs, r.options.Goal), err
	})
}

// returnToService releases the hold of a node that is ready, and waits until it works.
func (r *restorer) returnToService(ctx context.Context) (verdict.Verdict, error) {
	// Somebody may have taken the node over while it was away.
	state, err := hold.Read(ctx, r.session.Client, r.id)
	if err != nil {
		return verdict.Verdict{}, err
	}
	if refusal := r.refusal(state); refusal != nil {
		return r.leaveAlone(*refusal), nil //nolint:nilerr // A refusal is an outcome.
	}
	if state.Node != nil && !state.Node.Eligible() {
		r.announce(state)
	}
	released, err := hold.Release(ctx, r.session, r.id, r.terms)
	if err != nil {
		return verdict.Verdict{}, err
	}
	if released.Obstacle != nil {
		return r.leaveAlone(*released.Obstacle), nil //nolint:nilerr // A refusal is an outcome.
	}
	r.result.Changed = released.Changed
	if released.Changed {
		r.past.Index = released.Node.ModifyIndex
	}
	return r.awaitWork(ctx), nil
}

func (r *restorer) announce(state hold.State) {
	name := r.options.Goal.Names.Node(state.Node)
	if held := state.Standing.Hold; held != nil && held.Holder.IsRoll() && !r.options.Holder.IsRoll() {
		r.session.Monitor.Warn(verdict.Because(verdict.CodeHeldByRoll, verdict.Subject{NodeID: r.id},
			fmt.Sprintf("Node %s is held by %s; if its hook failed, that roll will now count it as fixed", name, held.Holder)))
	}
	r.session.Monitor.Tell(monitor.Returning(state.Node))
}
