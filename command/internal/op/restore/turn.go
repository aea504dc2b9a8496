package restore

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// hasTurn reports whether the node's return ends a turn.
func (r *restorer) hasTurn() bool { return r.turnGroup != "" }

// withTurn does the work, and gives up the node's turn if that succeeds. Otherwise
// the turn stays, and keeps the other hosts from meeting the same fate.
func (r *restorer) withTurn(ctx context.Context, work func(context.Context) (verdict.Verdict, error)) (verdict.Verdict, error) {
	if !r.hasTurn() {
		return work(ctx)
	}
	turn, err := hold.ResumeTurn(ctx, r.session.Client, r.id, r.turnGroup, r.options.Holder)
	if cluster.Is(err, cluster.Denied) {
		r.session.Monitor.Warn(verdict.Because(verdict.CodeTurnKept, verdict.Subject{NodeID: r.id},
			"The node's turn ends as soon as it is eligible, healthy or not, since this token cannot keep it", err.Error()))
	} else if err != nil {
		return verdict.Verdict{}, err
	}
	v, err := work(ctx)
	if turn == nil {
		return v, err
	}

	back := err == nil && v.Outcome() == verdict.Done
	tidy, cancel := surge.Tidy(ctx)
	defer cancel()
	if leaveErr := turn.Leave(tidy, back); leaveErr != nil && back {
		return v, leaveErr
	}
	if back {
		r.session.Monitor.Tell(monitor.TurnGivenUp)
	} else {
		r.session.Monitor.Warn(verdict.Because(verdict.CodeTurnKept, verdict.Subject{NodeID: r.id},
			"The node keeps its turn, so other hosts wait; run this again once it is fixed, or with -release-turn"))
	}
	return v, err
}

// endTurnOfIneligible gives up the turn of a node that was ineligible before its
// drain, once it is back: it is then as it was.
func (r *restorer) endTurnOfIneligible(ctx context.Context, state hold.State) verdict.Verdict {
	if held := state.Standing.Hold; held == nil || held.Turn == "" || held.Holder.IsRoll() {
		return verdict.Passed()
	}
	if v := r.awaitReady(ctx); v.Outcome() != verdict.Done {
		return v
	}
	v, err := r.withTurn(ctx, func(context.Context) (verdict.Verdict, error) { return verdict.Passed(), nil })
	if err != nil {
		return wait.Failed(ctx, err)
	}
	return v
}
