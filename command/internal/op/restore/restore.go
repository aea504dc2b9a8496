// Package restore returns a node to service.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Options say whose decision node-restore may undo.
type Options struct {
	// Goal.Until is healthy, or else stands for running.
	Goal judge.Goal
	// Holder is this process. One that works for a run releases only that run's hold.
	Holder model.Holder
	// Force undoes anybody's, and goes on without a driver. IfOurs makes somebody
	// else's no failure, and leaves a run's hold alone.
	Force, IfOurs bool
	// Self says that this is the node's own host. With IfOurs that is its boot unit.
	Self             bool
	AllowPartialView bool
	// Only, if set, picks the holds to release.
	Only func(model.Hold) bool
	// Soak is how long the node must keep working.
	Soak time.Duration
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
	// last is the node's latest absence, or nil. It says what must work again.
	last   *model.Absence
	past   fleet.NodePast
	turns  []*hold.Turn
	result Result
}

// Run returns a node to service, and waits for its system jobs.
func Run(ctx context.Context, s wait.Session, id string, options Options) (verdict.Verdict, Result) {
	r := &restorer{session: s, options: options, id: id}
	r.terms = hold.Terms{Picks: options.picks(ctx), Force: options.Force, Proves: true}
	v, err := r.run(ctx)
	if err != nil {
		v = wait.Failed(ctx, err)
	}
	return r.endTurns(ctx, v), r.result
}

// picks says which holds are this restore's to release.
func (o Options) picks(ctx context.Context) func(model.Hold) bool {
	machine := host.Of(ctx)
	switch {
	case o.Only != nil:
		return o.Only
	case o.Holder.RunID != "":
		return hold.OfRun(o.Holder.RunID).Picks
	case o.IfOurs && o.Self:
		return func(held model.Hold) bool {
			// The agent may have been restarted under a drain that is still at work.
			atWork := held.Stage == model.HoldWorking && held.BootID != "" && !hold.Abandoned(ctx, held) && held.BootID == machine.BootID()
			// A reboot may be waiting for a shutdown lock, such as that of the upgrade which restarted the agent.
			rebooting := held.Purpose == model.ForReboot && machine.Runs(held.Holder)
			return !atWork && !rebooting && owner.EndsWithBoot(held, o.Holder.Host, machine.BootID())
		}
	case o.IfOurs:
		return func(held model.Hold) bool { return held.Purpose != model.ForRun }
	default:
		return func(model.Hold) bool { return true }
	}
}

func (r *restorer) run(ctx context.Context) (v verdict.Verdict, err error) {
	if err := access.CheckView(ctx, r.session, r.options.AllowPartialView); err != nil {
		return v, err
	}
	if err := hold.Lapse(ctx, r.session, r.options.Holder.Command); err != nil {
		return v, err
	}
	state, err := hold.Read(ctx, r.session.Client, r.id)
	if err != nil {
		return v, err
	}
	r.result.Node = state.Node
	r.arrive(ctx)
	if fault := cmp.Or(state.Damage, state.Fault); ledger.Unreadable(fault) {
		r.session.Monitor.Warn(wait.Cause(ctx, fault))
	}
	raised, state, err := r.leaseSurges(ctx, state)
	defer func() { err = cmp.Or(err, raised.Undo(ctx)) }()
	if reason, _ := errors.AsType[verdict.Reason](err); reason.Code == verdict.CodeSurgeBusy {
		if !r.options.Force {
			return r.leaveAlone(reason), nil
		}
		// Its process sees the node return, and undoes it.
		r.session.Monitor.Warn(reason)
	} else if err != nil {
		return v, err
	}

	if r.options.IfOurs && !slices.ContainsFunc(state.Standing.Holds(), r.terms.Picks) {
		// A boot unit runs at every start of the agent, and gives up no drain but those it undoes.
		r.terms.Keep = hold.KeepAll
	}
	r.last = state.Record.Absence
	r.past = pastOf(state, r.options.Force)
	if obstacle := r.terms.Obstacle(state, r.options.Goal.Names); obstacle != nil {
		return r.letGo(ctx, state, *obstacle)
	}
	if v := r.awaitReady(ctx); v.Outcome() != verdict.Done {
		return v, nil
	}
	if err := r.resumeTurns(ctx); err != nil {
		return v, err
	}
	if v, err := r.release(ctx, state); err != nil || r.result.LeftAlone {
		return v, err
	}
	if err := raised.Undo(ctx); err != nil {
		return v, err
	}
	v = r.soak(ctx, r.awaitWork(ctx))
	if v.Outcome() != verdict.Done {
		return v, nil
	}
	v = v.Join(voter.AwaitVotes(ctx, r.session, r.result.Node))
	if v.Outcome() != verdict.Done {
		return v, nil
	}
	if err := voter.Free(ctx, r.session.Client, r.id); err != nil {
		return v, err
	}
	return v, hold.End(ctx, r.session.Client, r.id, r.terms.Keep)
}

// leaseSurges takes over what a dead process left raised for the node, unless the node is
// somebody else's. It gives the state to go on with.
func (r *restorer) leaseSurges(ctx context.Context, state hold.State) (*surge.Surge, hold.State, error) {
	client := r.session.Client
	raised := surge.New(r.session, r.options.Holder, state.Node, fit.Goal{Drain: drained.Goal{Goal: r.options.Goal}})
	othersHold := slices.ContainsFunc(state.Standing.Holds(), func(held model.Hold) bool { return !r.terms.Picks(held) })
	if state.Node == nil || othersHold {
		return raised, state, nil
	}
	if state.Fault != nil {
		return raised, state, raised.WarnLeft(ctx, state)
	}
	var allocations []*model.Allocation
	var err error
	if !state.Node.Eligible() && state.Standing.Absence == nil {
		allocations, err = client.NodeAllocations(ctx, r.id)
	}
	if err != nil {
		return raised, state, err
	}
	suspects := surge.Suspects(state, allocations)
	cordoned, err := surge.Cordoned(ctx, client, state, allocations)
	if err == nil && cordoned {
		earlier := model.Hold{Purpose: model.ForUnknown, Holder: model.Holder{Command: model.CommandDrain}}
		if _, err := hold.Take(ctx, client, r.id, hold.Request{Hold: earlier, Vouched: true}); err != nil {
			return raised, state, err
		}
		state, err = hold.Read(ctx, client, r.id)
	}
	if err == nil {
		_, err = raised.Lease(ctx, nil, suspects, surge.FailIfLive)
	}
	return raised, state, err
}

// letGo is for a node that stays out of service whatever we do. A boot still ends what was
// held for it, and a node that had a turn gives that up once it is back.
func (r *restorer) letGo(ctx context.Context, state hold.State, obstacle verdict.Reason) (verdict.Verdict, error) {
	ours := judge.Filter(state.Standing.Holds(), r.terms.Picks)
	hadTurn := slices.ContainsFunc(ours, func(held model.Hold) bool { return held.Turn != "" })
	if hadTurn {
		if v := r.awaitReady(ctx); v.Outcome() != verdict.Done {
			return v, nil
		}
		if err := r.resumeTurns(ctx); err != nil {
			return verdict.Verdict{}, err
		}
		if v := r.endTurns(ctx, r.soak(ctx, voter.AwaitVotes(ctx, r.session, r.result.Node))); v.Outcome() != verdict.Done {
			return v, nil
		}
	}
	if len(ours) > 0 && (hadTurn || r.options.IfOurs || r.options.Holder.RunID != "") {
		released, err := hold.Release(ctx, r.session, r.id, r.terms)
		if err == nil && !released.Held {
			err = voter.Free(ctx, r.session.Client, r.id)
		}
		if err != nil {
			return verdict.Verdict{}, err
		}
	}
	obstacle.Message += "; -force overrides that"
	return r.leaveAlone(obstacle), nil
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
	return r.session.Until(ctx, r.ready)
}

func (r *restorer) ready(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
	var stats *model.HostStats
	r.result.Node, stats, err = o.Machine(ctx, r.id)
	r.past.Booted = fleet.BootOf(stats)
	needs := fleet.DriverNeeds{Recorded: r.past.Drivers, Waived: r.options.Force}
	return fleet.Ready(r.id, r.result.Node, stats, needs, r.options.Goal), err
}

// release lets go of a node that is ready. Somebody may have taken it over while it was away.
func (r *restorer) release(ctx context.Context, before hold.State) (verdict.Verdict, error) {
	node := r.result.Node
	if run := before.Standing.Find(model.ForRun); run != nil && r.options.Holder.RunID == "" {
		r.session.Monitor.Warn(verdict.Because(verdict.CodeHeldByRoll, verdict.Subject{NodeID: r.id}, fmt.Sprintf(
			"Node %s is held by %s; if its hook failed, that roll will now count it as fixed",
			r.options.Goal.Names.Node(node), run.Holder)))
	}
	if !node.Eligible() {
		r.session.Monitor.Tell(monitor.Returning(node))
	}
	released, err := hold.Release(ctx, r.session, r.id, r.terms)
	if err != nil {
		return verdict.Verdict{}, err
	}
	if released.Obstacle != nil {
		return r.leaveAlone(*released.Obstacle), nil //nolint:nilerr // The obstacle is in the verdict.
	}
	r.result.Changed = released.Changed
	if released.Changed {
		r.past.Index = released.Node.ModifyIndex
	}
	return verdict.Passed(), nil
}

// Undo puts back a killed surge and releases a run's hold, without waiting for the node to
// work. If the node stays out of service, it gives the reason.
func Undo(ctx context.Context, s wait.Session, id string, holder model.Holder) (*verdict.Reason, error) {
	state, err := hold.Read(ctx, s.Client, id)
	if err != nil || state.Node == nil {
		return nil, err
	}
	options := Options{Holder: holder, Goal: judge.Goal{Names: s.Monitor.Names()}}
	r := &restorer{session: s, options: options, id: id, terms: hold.OfRun(holder.RunID)}
	raised, _, err := r.leaseSurges(ctx, state)
	var released hold.Released
	if err == nil {
		released, err = hold.Release(ctx, s, id, r.terms)
	}
	return released.Obstacle, cmp.Or(err, raised.Undo(ctx))
}
