package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	firstGatePause = 500 * time.Millisecond
	lastGatePause  = 5 * time.Second
	// gateLines is how much of a gate's output is kept.
	gateLines = 20
)

// passGates waits for Nomad's conditions, then for each gate in turn.
func (d *drainer) passGates(ctx context.Context, loop *wait.Loop) verdict.Verdict {
	v := loop.Run(ctx)
	for i, command := range d.options.Gates {
		if v.Outcome() != verdict.Done {
			break
		}
		gate := Gate{Name: fmt.Sprintf("Gate %d", i+1), Command: command, Code: verdict.CodeGatePending, Node: d.state.Node}
		v = gate.Pass(ctx, d.session.Monitor, v, loop.Run)
	}
	return v
}

// Gate is an operator's command that must exit 0 for a node.
type Gate struct {
	Name, Command string
	// Code is the reason while it has not passed.
	Code verdict.Code
	Node *model.Node
}

// Pass runs the gate until it passes. Nomad's conditions, whose last verdict is
// v, are confirmed again after every run. They are therefore the last thing
// observed, and one that fails meanwhile ends the wait.
func (g Gate) Pass(ctx context.Context, mon *monitor.Monitor, v verdict.Verdict, confirm func(context.Context) verdict.Verdict) verdict.Verdict {
	mon = mon.Aside()
	defer mon.Rest()
	open := verdict.Because(g.Code, verdict.Subject{NodeID: g.Node.ID}, fmt.Sprintf("%s (%s) has not passed yet", g.Name, g.Command))
	pauses := backoff.ExponentialBackOff{InitialInterval: firstGatePause, Multiplier: 1.5, MaxInterval: lastGatePause}
	for {
		mon.Show(verdict.Of(verdict.Waiting, open), open.Message)
		output := host.Tail{Limit: gateLines}
		code, err := host.RunHook(ctx, g.Command, g.Node, output.Add)
		ended := monitor.GateEnded(g.Name, code, output.Lines)
		said := append([]string{ended.String()}, output.Lines...)
		if err == nil && !slices.Equal(said, open.Details) {
			mon.Tell(ended)
			mon.Progressed()
		}
		if err == nil && code != 0 {
			open.Details = said
			err = cluster.Sleep(ctx, pauses.NextBackOff())
		}
		if err != nil {
			return v.Join(verdict.Of(verdict.Waiting, open)).Abort(wait.Cause(ctx, err))
		}
		v = confirm(ctx)
		if code == 0 {
			return v
		}
		if v.Outcome() != verdict.Done {
			return v.Join(verdict.Of(verdict.Waiting, open))
		}
	}
}
