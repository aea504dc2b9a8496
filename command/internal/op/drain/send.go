package drain

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// send leaves the rest of the node to Nomad's drain, if a new one is needed. Otherwise it
// sees to it that the last one's metadata tells of our hold.
func (d *drainer) send(ctx context.Context, start bool) error {
	d.reached = draining
	if err := d.remember(ctx); err != nil {
		return err
	}
	node, err := d.session.Client.Node(ctx, d.state.Node.ID)
	switch {
	case err != nil || node == nil:
		return err
	case node.Eligible() && d.own.Remembers():
		// The wait says that somebody has returned it.
		return nil
	case node.Draining() && !d.own.Marks(node):
		return d.own.Repeat(ctx, node, d.remaining(node))
	case node.Draining() || (!start && d.own.Marks(node)):
		return nil
	}
	request := cluster.DrainRequest{Deadline: d.options.Deadline, IgnoreSystem: d.options.IgnoreSystem, Meta: d.options.Meta}
	if !start {
		request.Meta = node.LastDrain.Meta
	}
	if !d.deadline.IsZero() {
		// What may be cut off gets what the guard has left of the deadline.
		request.Deadline = max(time.Until(d.deadline).Truncate(time.Second), time.Second)
	}
	err = d.own.Drain(ctx, node, d.storage.Shape(request))
	if ledger.Unreadable(err) && d.options.Mode == Regardless {
		d.own.Forget(err)
		return d.own.Drain(ctx, node, d.storage.Shape(request))
	}
	return err
}

// remaining is what is left of the deadline of a drain under way.
func (d *drainer) remaining(node *model.Node) time.Duration {
	strategy := node.DrainStrategy
	if strategy.Deadline <= 0 {
		return strategy.Deadline
	}
	return min(max(strategy.ForceDeadline.Sub(d.session.Client.Now()), time.Second), strategy.Deadline)
}

// act gets a drain moving that Nomad will not finish by itself.
func (d *drainer) act(ctx context.Context, v verdict.Verdict) (bool, error) {
	if err := d.rememberSoon(ctx, v); err != nil {
		return false, err
	}
	if d.options.AttachOnly {
		return false, d.lookOn(v)
	}
	switch {
	case d.options.OnBlocked != nil && v.Has(verdict.CodePlacementBlocked):
		_, err := d.tellBlocked(ctx)
		return false, err
	case v.Has(verdict.CodePluginsKept):
		return d.storage.StopSystemUsers(ctx)
	case v.Has(verdict.CodePluginsFree) && !d.followedUp:
		d.followedUp = true
		return true, d.send(ctx, true)
	case v.Has(verdict.CodeDrainStuck):
		return true, d.resend(ctx)
	case v.Has(verdict.CodeDrainNeeded) && !d.followedUp:
		d.followedUp = true
		return true, d.drainLeftovers(ctx)
	case v.Has(verdict.CodeDrainNeeded):
		return false, d.nothingDrains()
	}
	return false, nil
}

// drainLeftovers starts a drain for what the one that we attached to has left alone.
func (d *drainer) drainLeftovers(ctx context.Context) error {
	d.session.Monitor.Tell(monitor.DrainingLeftovers)
	return d.send(ctx, true)
}

// lookOn is act for a command that may not write.
func (d *drainer) lookOn(v verdict.Verdict) error {
	if v.Has(verdict.CodeDrainNeeded) {
		return d.nothingDrains()
	}
	if v.Has(verdict.CodeDrainStuck) && !d.followedUp {
		d.followedUp = true
		d.session.Monitor.Tell(monitor.StuckUntilDeadline)
	}
	return nil
}

func (d *drainer) nothingDrains() error {
	return verdict.Because(verdict.CodeNoDrain, d.subject(),
		fmt.Sprintf("Node %s still runs allocations, and no drain is moving them; start one", d.options.Goal.Names.Node(d.state.Node)))
}

// resend repeats the drain under way as it stands, which makes Nomad look at the node again.
func (d *drainer) resend(ctx context.Context) error {
	node, err := d.session.Client.Node(ctx, d.state.Node.ID)
	if err != nil || node == nil || node.DrainStrategy == nil {
		return err
	}
	d.session.Monitor.Tell(monitor.ResendingDrain)
	// The drainer passes over a drain that is just as it was, as one with no deadline would be.
	const far = 10 * 365 * 24 * time.Hour
	return d.own.Repeat(ctx, node, cmp.Or(d.remaining(node), far))
}
