package drain

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// tidyLimit bounds the undoing of our own changes after a failure.
const tidyLimit = 30 * time.Second

// start sends our drain, unless somebody has begun one since we looked.
func (d *drainer) start(ctx context.Context) error {
	node, err := d.Client.Node(ctx, d.node.ID)
	if err != nil || node == nil || node.Draining() {
		return err
	}
	mark := model.DrainMark{WasEligible: d.wasEligible, IgnoreSystem: d.IgnoreSystem, Since: verdict.DrainedSince(node), Surged: d.surge.keys()}
	meta := mark.Meta()
	maps.Copy(meta, d.Meta)
	return d.Client.Drain(ctx, node, cluster.DrainRequest{Deadline: d.Deadline, IgnoreSystem: d.IgnoreSystem, Meta: meta})
}

// act gets a drain moving that Nomad will not finish by itself.
func (d *drainer) act(ctx context.Context, v verdict.Verdict) (bool, error) {
	stuck, needed := v.Has(verdict.CodeDrainStuck), v.Has(verdict.CodeDrainNeeded)
	switch {
	case d.OnBlocked != nil && v.Has(verdict.CodePlacementBlocked):
		blocked := d.OnBlocked
		d.OnBlocked = nil
		return false, blocked(ctx)
	case stuck && !d.AttachOnly:
		return true, d.resend(ctx)
	case needed && !d.AttachOnly && !d.followedUp:
		d.followedUp = true
		d.Monitor.Detail("Starting a drain for the allocations that the last one left")
		return true, d.start(ctx)
	case needed:
		return false, verdict.Because(verdict.CodeNoDrain, verdict.Subject{NodeID: d.node.ID},
			fmt.Sprintf("Node %s still runs allocations, and no drain is moving them; start one", d.NodeName(d.node)))
	case stuck && !d.followedUp:
		d.followedUp = true
		d.Monitor.Notice("That lasts until the drain's deadline; without -monitor, this command would finish it")
	}
	return false, nil
}

// resend repeats the drain under way as it stands, which makes Nomad look at the
// node again.
func (d *drainer) resend(ctx context.Context) error {
	node, err := d.Client.Node(ctx, d.node.ID)
	if err != nil || node == nil || node.DrainStrategy == nil {
		return err
	}
	strategy := node.DrainStrategy
	request := cluster.DrainRequest{Deadline: strategy.Deadline, IgnoreSystem: strategy.IgnoreSystemJobs}
	if strategy.Deadline > 0 {
		request.Deadline = min(max(strategy.ForceDeadline.Sub(d.Client.Now()), time.Second), strategy.Deadline)
	}
	if node.LastDrain != nil {
		request.Meta = maps.Clone(node.LastDrain.Meta)
	}
	if mark := node.Mark(); mark != nil {
		mark.Resent++
		// Should Nomad end the drain first, this request starts a new one.
		mark.Since = verdict.DrainedSince(node)
		maps.Copy(request.Meta, mark.Meta())
	}
	d.Monitor.Detail("Sending the drain again, with its remaining deadline and its metadata")
	return d.Client.Drain(ctx, node, request)
}

// rollBack cancels our own drain, and restores the node's earlier eligibility.
func (d *drainer) rollBack(ctx context.Context) verdict.Verdict {
	ctx, cancel := wait.Tidy(ctx, tidyLimit)
	defer cancel()
	subject, name := verdict.Subject{NodeID: d.node.ID}, d.NodeName(d.node)
	node, err := d.Client.Node(ctx, d.node.ID)
	if err == nil && node != nil && !node.Eligible() {
		mark, why := verdict.Ownership(node)
		if mark == nil {
			d.Monitor.Warn(verdict.Because(verdict.CodeNotOurs, subject, fmt.Sprintf("Node %s was not rolled back: %s", name, why)))
			return verdict.Verdict{}
		}
		if err = undo(ctx, d.Client, node, mark.WasEligible); err == nil {
			state := "ineligible, as it was before"
			if mark.WasEligible {
				state = "eligible again"
			}
			d.Monitor.Warn(verdict.Because(verdict.CodeRolledBack, subject, fmt.Sprintf("The drain was rolled back, and node %s is %s", name, state)))
		}
	}
	if err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeRollbackFailed, subject,
			fmt.Sprintf(`Node %s could not be rolled back; run "nomad-ext node-restore"`, name), wait.Cause(ctx, err).Message))
	}
	return verdict.Verdict{}
}

// undo ends a node's drain if it has one, and may return it to service.
func undo(ctx context.Context, client *cluster.Client, node *model.Node, eligible bool) error {
	if node.Draining() {
		return client.CancelDrain(ctx, node, eligible)
	}
	if eligible {
		return client.SetEligible(ctx, node, true)
	}
	return nil
}
