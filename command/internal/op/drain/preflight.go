package drain

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// admit decides whether a new drain may start, from the node's lost disks and a plan.
func (d *drainer) admit(ctx context.Context) verdict.Verdict {
	if v := d.losses.Review(ctx, d.options.Preflight == fit.PreflightStrict); v.Outcome() != verdict.Done {
		return v
	}
	if d.options.Guard != GuardOff {
		// Whatever cost one disk may cost the next. A run that is resumed still sees
		// its moves out, so that it ends as the first one did.
		d.lost = d.losses.Close(ctx, verdict.Passed(), nil)
		if d.lost.Outcome() != verdict.Done && d.standing.Hold == nil {
			return d.lost.Abort(verdict.Because(verdict.CodeGuardRefused, verdict.Subject{NodeID: d.node.ID},
				"Nothing was moved: the guard goes no further until a lost disk is accepted"))
		}
	}
	if d.options.Planned {
		return verdict.Passed()
	}
	return plan.Preflight(ctx, d.session, d.options.Preflight, d.options.Preview([]*model.Node{d.node}, d.allocations))
}
