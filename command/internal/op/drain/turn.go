package drain

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// inTurn does the work once the node has a turn, if it needs one. The turn outlasts
// the process, unless the node ends up as it was.
func (d *drainer) inTurn(ctx context.Context, work func(context.Context) verdict.Verdict) verdict.Verdict {
	if d.options.MaxConcurrent == 0 {
		return work(ctx)
	}
	if held := d.standing.Hold; held != nil && held.Holder.IsRoll() {
		// This is the host's own shutdown, for which its roll is waiting.
		d.session.Monitor.Tell(monitor.NoTurnNeeded)
		return work(ctx)
	}
	request := hold.TurnRequest{Group: d.options.TurnGroup, Limit: d.options.MaxConcurrent, Holder: d.options.Holder}
	ctx, turn, v := hold.AwaitTurn(ctx, d.session, d.node, request)
	if turn == nil {
		return v
	}
	d.turn = turn
	v = work(ctx)

	ctx, cancel := surge.Tidy(ctx)
	defer cancel()
	state, err := hold.Read(ctx, d.session.Client, d.node.ID)
	untouched := v.Outcome() != verdict.Done && (state.Standing.Hold == nil || state.Standing.Hold.Turn == "") && (state.Node == nil || !state.Node.Draining())
	free := err == nil && (state.Node == nil || state.Node.Eligible() || d.rolledBack || untouched)
	if err := turn.Leave(ctx, free); err != nil && free {
		d.session.Monitor.Warn(turnKept(ctx, d.node, err))
	}
	return v
}

// noteTurn records the turn in the hold of a node that needs no new drain.
func (d *drainer) noteTurn(ctx context.Context) error {
	if d.turn == nil || (d.standing.Hold != nil && d.standing.Hold.Turn == d.options.TurnGroup) {
		return nil
	}
	return d.take(ctx, nil)
}

func turnKept(ctx context.Context, node *model.Node, err error) verdict.Reason {
	return verdict.Because(verdict.CodeTurnKept, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf(`Node %[1]q may still have its turn; "nomad-ext node-restore -release-turn %[1]s" frees it`, node.Name), wait.Cause(ctx, err).Message)
}
