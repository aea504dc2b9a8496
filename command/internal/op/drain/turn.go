package drain

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// inTurn does the work once the node has a turn, if it needs one. The turn outlasts the
// process, unless the node ends up as it was.
func (d *drainer) inTurn(ctx context.Context, work func(context.Context) verdict.Verdict) verdict.Verdict {
	if d.options.MaxConcurrent == 0 {
		return work(ctx)
	}
	if d.state.Standing.Find(model.ForRun) != nil {
		// This is the host's own shutdown, for which its roll is waiting.
		d.session.Monitor.Tell(monitor.NoTurnNeeded)
		return work(ctx)
	}
	if v := d.awaitTurn(ctx); v.Outcome() != verdict.Done {
		return v
	}
	if d.turn == nil {
		return work(ctx)
	}

	working := ctx
	if d.options.Mode != Regardless {
		working = d.turn.Bind(ctx)
	}
	// The wait may have been long.
	err := d.read(working)
	if err == nil {
		err = d.mayStart(working)
	}
	v := wait.FailedIf(working, err)
	if err == nil {
		v = work(working)
	}
	d.endTurn(ctx)
	return v
}

// mayStart gives the caller's reason to call the drain off, if it has one.
func (d *drainer) mayStart(ctx context.Context) error {
	if d.options.MayStart == nil || d.own != nil {
		return nil
	}
	err := d.options.MayStart(ctx)
	d.calledOff = err != nil
	return err
}

// awaitTurn waits for a turn, unless the drain would be refused anyway. A host that goes
// down regardless may go on without one.
func (d *drainer) awaitTurn(ctx context.Context) verdict.Verdict {
	lacks, err := d.lacks(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if len(lacks) > 0 && d.options.Mode != Regardless {
		return d.admit(ctx)
	}
	waiting, cancel := d.briefly(ctx)
	defer cancel()
	request := hold.TurnRequest{Group: d.options.TurnGroup, Limit: d.options.MaxConcurrent, Holder: d.options.Hold.Holder}
	turn, v := hold.AwaitTurn(waiting, d.session, d.state.Node, request)
	if turn == nil && (d.options.Mode != Regardless || ctx.Err() != nil) {
		return v
	}
	if turn == nil {
		d.session.Monitor.Warn(verdict.Because(verdict.CodeTurnPending, d.subject(), "Draining without a turn", v.Err().Error()))
		return verdict.Passed()
	}
	d.turn = turn
	d.session.Monitor.Tell(monitor.TurnTaken(d.state.Node))
	return verdict.Passed()
}

// endTurn ends this process's work under the turn. It gives the turn back unless the node
// is still out for it, or came back unhealthy from an earlier one.
func (d *drainer) endTurn(ctx context.Context) {
	ctx, cancel := surge.Tidy(ctx)
	defer cancel()
	state, err := hold.Read(ctx, d.session.Client, d.state.Node.ID)
	absence := state.Standing.Absence
	needed := err != nil || d.turn.Place().Note.Returning || (absence != nil && absence.Returning() && absence.WasEligible) ||
		slices.ContainsFunc(state.Standing.Holds(), func(h model.Hold) bool { return h.Turn == d.options.TurnGroup })
	if needed || (d.turn.Adopted && d.reached == untouched && state.Node != nil && !state.Node.Eligible()) {
		// Others find out by themselves that this process has gone.
		_ = d.turn.Leave(ctx)
		return
	}
	if err := d.turn.Release(ctx); err != nil {
		d.session.Monitor.Warn(turnKept(ctx, d.state.Node, err))
	}
}

func turnKept(ctx context.Context, node *model.Node, err error) verdict.Reason {
	return verdict.Because(verdict.CodeTurnKept, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf(`Node %q may still have its turn; "nomad-ext node-restore -release-turn %s" frees it`,
			node.Name, model.Short(node.ID)),
		wait.Cause(ctx, err).Message)
}
