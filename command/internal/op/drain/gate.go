package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	firstGatePause = 500 * time.Millisecond
	lastGatePause  = 5 * time.Second
	// gateLines is how much of a gate's output is kept.
	gateLines = 20
)

// passGates waits for Nomad's conditions, then for each gate in turn. Nomad's
// conditions are confirmed again after every run of a gate, so they are the last
// thing observed, and a drain that is cancelled meanwhile ends the wait.
func (d *drainer) passGates(ctx context.Context, loop *wait.Loop) verdict.Verdict {
	v := loop.Run(ctx)
	for i, command := range d.Gates {
		name := fmt.Sprintf("Gate %d", i+1)
		open := verdict.Because(verdict.CodeGatePending, verdict.Subject{NodeID: d.node.ID}, fmt.Sprintf("%s (%s) has not passed yet", name, command))
		mon := d.Monitor.Aside()
		var shown []string
		for pause, code := firstGatePause, -1; code != 0 && v.Outcome() == verdict.Done; pause = min(pause*3/2, lastGatePause) {
			mon.Show(verdict.Of(verdict.Waiting, open), open.Message)
			var output []string
			var err error
			code, err = host.RunHook(ctx, command, d.node, func(line string) { output = append(output[max(0, len(output)-gateLines+1):], line) })
			if said := append([]string{fmt.Sprintf("%s exited with code %d", name, code)}, output...); err == nil && !slices.Equal(said, shown) {
				mon.Detail(said[0], output...)
				mon.Progressed()
				shown = said
			}
			if err == nil && code != 0 {
				open.Details = shown
				err = cluster.Sleep(ctx, pause)
			}
			if err != nil {
				v = v.Join(verdict.Of(verdict.Waiting, open)).Abort(wait.Cause(ctx, err))
			} else if v = loop.Run(ctx); code != 0 && v.Outcome() != verdict.Done {
				v = v.Join(verdict.Of(verdict.Waiting, open))
			}
		}
		mon.Rest()
	}
	return v
}
