package drain

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// passGates waits for Nomad's conditions, then for each gate in turn.
func (d *drainer) passGates(ctx context.Context) verdict.Verdict {
	d.ending = d.newLoop()
	v := d.ending.Run(ctx)
	for i, command := range d.options.Gates {
		if v.Outcome() != verdict.Done {
			break
		}
		gate := wait.Gate{
			Name: fmt.Sprintf("Gate %d", i+1), Command: command, Env: host.NodeEnv(d.state.Node),
			Code: verdict.CodeGatePending, Subject: d.subject(),
		}
		v = gate.Pass(ctx, d.session.Monitor, v, d.ending.Run)
	}
	return v
}
