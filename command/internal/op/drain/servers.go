package drain

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// keepsQuorum reports whether the drain answers for the servers on its node's host. Whoever
// asks for Nomad's own drain of one node gets only that, and a host that goes down regardless
// gains nothing from a refusal.
func (o Options) keepsQuorum() bool {
	switch o.Mode {
	case Guarded:
		return true
	case Plain:
		return o.Hold.Purpose == model.ForRun || o.Hold.Purpose == model.ForReboot
	default:
		return false
	}
}

// serverObstacles foresees whether the servers can do without the hosts of some nodes.
func (o Options) serverObstacles(ctx context.Context, s wait.Session, nodes []*model.Node) (verdict.Verdict, error) {
	if !o.keepsQuorum() {
		return verdict.Passed(), nil
	}
	outlook, err := voter.Look(ctx, s.Client, nodes)
	return outlook.ForNodes(nodes), err
}

// awaitServers waits until the servers can do without the node's host, and reports whether
// that took any time.
func (d *drainer) awaitServers(ctx context.Context) (waited bool, v verdict.Verdict) {
	if !d.options.keepsQuorum() {
		return false, verdict.Passed()
	}
	d.permit, v = voter.ForNode(ctx, d.session, d.state.Node, d.options.Hold.Holder, d.options.Servers)
	return d.permit.Placed(), v
}
