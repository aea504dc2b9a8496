package drain

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// start sends our drain, unless somebody has begun one since we looked.
func (d *drainer) start(ctx context.Context) error {
	return d.take(ctx, &cluster.DrainRequest{Deadline: d.options.Deadline, IgnoreSystem: d.options.IgnoreSystem, Meta: d.options.Meta})
}

// act gets a drain moving that Nomad will not finish by itself.
func (d *drainer) act(ctx context.Context, v verdict.Verdict) (bool, error) {
	stuck := v.Has(verdict.CodeDrainStuck)
	needed := v.Has(verdict.CodeDrainNeeded)
	switch {
	case d.options.OnBlocked != nil && v.Has(verdict.CodePlacementBlocked):
		blocked := d.options.OnBlocked
		d.options.OnBlocked = nil
		return false, blocked(ctx)
	case stuck && !d.options.AttachOnly:
		return true, d.resend(ctx)
	case needed && !d.options.AttachOnly && !d.followedUp:
		d.followedUp = true
		d.session.Monitor.Detail("Starting a drain for the allocations that the last one left")
		return true, d.start(ctx)
	case needed:
		return false, verdict.Because(verdict.CodeNoDrain, verdict.Subject{NodeID: d.node.ID},
			fmt.Sprintf("Node %s still runs allocations, and no drain is moving them; start one", d.options.Goal.Names.Node(d.node)))
	case stuck && !d.followedUp:
		d.followedUp = true
		d.session.Monitor.Notice("That lasts until the drain's deadline; without -monitor, this command would finish it")
	}
	return false, nil
}

// resend repeats the drain under way as it stands, which makes Nomad look at the
// node again.
func (d *drainer) resend(ctx context.Context) error {
	node, err := d.session.Client.Node(ctx, d.node.ID)
	if err != nil || node == nil || node.DrainStrategy == nil {
		return err
	}
	strategy := node.DrainStrategy
	request := cluster.DrainRequest{Deadline: strategy.Deadline, IgnoreSystem: strategy.IgnoreSystemJobs}
	if strategy.Deadline > 0 {
		request.Deadline = min(max(strategy.ForceDeadline.Sub(d.session.Client.Now()), time.Second), strategy.Deadline)
	}
	if node.LastDrain != nil {
		request.Meta = maps.Clone(node.LastDrain.Meta)
	}
	if mark := node.Mark(); mark != nil {
		mark.Resent++
		// Should Nomad end the drain first, this request starts a new one.
		mark.Since = judge.DrainedSince(node)
		maps.Copy(request.Meta, mark.Meta())
	}
	d.session.Monitor.Detail("Sending the drain again, with its remaining deadline and its metadata")
	return d.session.Client.Write().Drain(ctx, node, request)
}
