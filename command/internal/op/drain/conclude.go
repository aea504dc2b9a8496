package drain

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// conclude proves anew that the servers can do without a drained node's host, and records the
// node as safe. It goes round again if that took so long that what it saw is old.
func (d *drainer) conclude(ctx context.Context, drained verdict.Verdict) verdict.Verdict {
	var proof wait.Proof
	for first := true; ; first = false {
		servers := d.permit.Confirm(ctx)
		if servers.Outcome() != verdict.Done {
			return drained.Join(servers)
		}
		proof.Renew()
		v := drained
		if d.permit.Placed() || !first {
			// The node may have been reopened meanwhile.
			v = d.losses.Close(d.ending.Run(ctx), d.observer.Moves)
			v.Warnings = slices.Concat(drained.Warnings, v.Warnings)
			v = v.Join(servers)
		}
		if v.Outcome() == verdict.Done {
			v = d.settle(ctx, v)
		}
		if v.Outcome() != verdict.Done || !proof.Lapsed() {
			return v
		}
	}
}
