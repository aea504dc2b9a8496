package restore

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// resumeTurns takes up the node's turns, which then last until it is seen to work.
func (r *restorer) resumeTurns(ctx context.Context) (err error) {
	all := !r.options.IfOurs && r.options.Holder.RunID == ""
	r.turns, err = hold.ResumeTurns(ctx, r.session.Client, r.result.Node, r.options.Holder, all, func(err error) {
		cause := wait.Cause(ctx, err)
		r.session.Monitor.Warn(verdict.Because(verdict.CodeTurnKept, verdict.Subject{NodeID: r.id},
			"If the node has a turn, it ends as soon as the node is eligible, healthy or not",
			append([]string{cause.Message}, cause.Details...)...))
	})
	return err
}

// endTurns gives up the node's turns if it is back. Otherwise they stay, and keep the other
// hosts from meeting the same fate.
func (r *restorer) endTurns(ctx context.Context, v verdict.Verdict) verdict.Verdict {
	r.tellBack(v)
	ctx, cancel := surge.Tidy(ctx)
	defer cancel()
	for _, turn := range r.turns {
		if v.Outcome() != verdict.Done {
			// Others find out by themselves that this process has gone.
			_ = turn.Leave(ctx)
			r.session.Monitor.Warn(verdict.Because(verdict.CodeTurnKept, verdict.Subject{NodeID: r.id},
				"The node keeps its turn, so other hosts wait; run this again once it is fixed, or with -release-turn"))
		} else if err := turn.Release(ctx); err != nil {
			v = v.Abort(wait.Cause(ctx, err))
		} else {
			r.session.Monitor.Tell(monitor.TurnGivenUp)
		}
	}
	r.turns = nil
	return v
}
