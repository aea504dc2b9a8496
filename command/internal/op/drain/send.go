package drain

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// start sends our drain, unless somebody has begun one since we looked.
func (d *drainer) start(ctx context.Context) error {
	request := cluster.DrainRequest{Deadline: d.options.Deadline, IgnoreSystem: d.options.IgnoreSystem, Meta: d.options.Meta}
	if !d.deadline.IsZero() {
		// Batch work gets what the guard has left of the deadline.
		request.Deadline = max(time.Until(d.deadline).Truncate(time.Second), time.Second)
	}
	return d.take(ctx, new(d.storage.Shape(request)))
}

// act gets a drain moving that Nomad will not finish by itself.
func (d *drainer) act(ctx context.Context, v verdict.Verdict) (bool, error) {
	d.losses.Remember(ctx, v, d.observer.Moves)
	if v.Has(verdict.CodePinnedHeld) && !d.options.AttachOnly {
		if acted, err := d.stopPinned(ctx, v); acted || err != nil {
			return acted, err
		}
	}
	stuck := v.Has(verdict.CodeDrainStuck)
	needed := v.Has(verdict.CodeDrainNeeded)
	switch {
	case d.options.OnBlocked != nil && v.Has(verdict.CodePlacementBlocked):
		_, err := d.tellBlocked(ctx)
		return false, err
	case v.Has(verdict.CodePluginsKept) && !d.options.AttachOnly:
		return d.storage.StopSystemUsers(ctx)
	case v.Has(verdict.CodePluginsFree) && !d.options.AttachOnly && !d.followedUp:
		d.followedUp = true
		return true, d.start(ctx)
	case stuck && !d.options.AttachOnly:
		return true, d.resend(ctx)
	case needed && !d.options.AttachOnly && !d.followedUp:
		d.followedUp = true
		d.session.Monitor.Tell(monitor.DrainingLeftovers)
		return true, d.start(ctx)
	case needed:
		return false, verdict.Because(verdict.CodeNoDrain, verdict.Subject{NodeID: d.node.ID},
			fmt.Sprintf("Node %s still runs allocations, and no drain is moving them; start one", d.options.Goal.Names.Node(d.node)))
	case stuck && !d.followedUp:
		d.followedUp = true
		d.session.Monitor.Tell(monitor.StuckUntilDeadline)
	}
	return false, nil
}

// tellBlocked calls OnBlocked, unless there is none or it has been called.
func (d *drainer) tellBlocked(ctx context.Context) (told bool, err error) {
	onBlocked := d.options.OnBlocked
	if onBlocked == nil {
		return false, nil
	}
	d.options.OnBlocked = nil
	return true, onBlocked(ctx)
}

// resend repeats the drain under way as it stands, which makes Nomad look at the
// node again.
func (d *drainer) resend(ctx context.Context) error {
	node, err := d.session.Client.Node(ctx, d.node.ID)
	if err != nil || node == nil || node.DrainStrategy == nil {
		return err
	}
	strategy := node.DrainStrategy
	deadline := strategy.Deadline
	if deadline > 0 {
		deadline = min(max(strategy.ForceDeadline.Sub(d.session.Client.Now()), time.Second), deadline)
	}
	d.session.Monitor.Tell(monitor.ResendingDrain)
	return d.sendAgain(ctx, node, deadline)
}

// sendAgain gives a node's drain under way a deadline, and keeps the rest of it.
func (d *drainer) sendAgain(ctx context.Context, node *model.Node, deadline time.Duration) error {
	request := cluster.DrainRequest{Deadline: deadline, IgnoreSystem: node.DrainStrategy.IgnoreSystemJobs}
	if node.LastDrain != nil {
		request.Meta = maps.Clone(node.LastDrain.Meta)
	}
	if mark := node.Mark(); mark != nil {
		mark.Resent++
		// Should Nomad end the drain first, this request starts a new one.
		mark.Since = owner.DrainedSince(node)
		maps.Copy(request.Meta, mark.Meta())
	}
	return hold.SendMarked(ctx, d.session.Client, node, request)
}
