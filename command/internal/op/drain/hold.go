package drain

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// read reads the node, its hold and its allocations, and refuses what cannot work.
func (d *drainer) read(ctx context.Context) error {
	state, err := hold.Read(ctx, d.session.Client, d.node.ID)
	if err != nil {
		return err
	}
	d.node = cmp.Or(state.Node, d.node)
	d.standing = state.Standing
	d.allocations, err = d.inspect(ctx)
	return err
}

// prepare settles what earlier runs have left, and starts to follow the node's lost
// disks and volumes.
func (d *drainer) prepare(ctx context.Context) error {
	d.surge = surge.New(d.session, d.options.Holder, d.node, d.options.Surge, d.options.PlanGoal())
	d.surge.Recheck = d.recheck
	if d.turn != nil {
		// The wait for the turn may have been long.
		if err := d.read(ctx); err != nil {
			return err
		}
	}
	if err := d.adoptSurge(ctx); err != nil {
		return err
	}
	return d.followStorage(ctx)
}

// followStorage starts to follow the disks and volumes of the allocations last read.
func (d *drainer) followStorage(ctx context.Context) error {
	d.storage = storage.Keep(d.session, d.node, d.allocations, d.observer.Goal, d.options.Deadline)
	losses, err := disk.OpenLedger(ctx, d.session, d.node, d.allocations, d.options.AcceptedDisks)
	if err != nil {
		return err
	}
	d.losses = losses
	d.losses.ReadOnly = d.options.AttachOnly
	d.losses.Flags = d.options.protectingFlags()
	return nil
}

// recheck repeats what was read and planned before a wait for another surge.
func (d *drainer) recheck(ctx context.Context) verdict.Verdict {
	err := d.read(ctx)
	if err == nil {
		err = d.followStorage(ctx)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}
	return d.admit(ctx)
}

// adoptSurge takes over the surge of a dead run. A live one is waited for: a drain
// now would stop the instances that it has yet to replace.
func (d *drainer) adoptSurge(ctx context.Context) error {
	if holder := d.standing.Hold; holder != nil && holder.Holder.IsRoll() && !d.options.Holder.IsRoll() {
		d.session.Monitor.Tell(monitor.HeldBy(d.node, holder.Holder))
	}
	if d.options.AttachOnly {
		return nil
	}
	found, err := d.surge.Adopt(ctx, d.standing.Last, d.allocations)
	if err != nil {
		return err
	}
	d.cordoned = d.cordoned || found.Cordoned
	if found.Waited {
		return d.read(ctx)
	}
	return nil
}

// holdRequest describes our hold on the node.
func (d *drainer) holdRequest() hold.Request {
	request := hold.Request{
		Holder: d.options.Holder, Message: d.options.Meta["message"], Surged: d.surge.Jobs(), Pinned: d.pinnedJobs(),
		Allocations: d.allocations, Cordoned: d.cordoned, Since: d.since,
	}
	if d.turn != nil {
		request.Turn = d.options.TurnGroup
	}
	return request
}

// take takes the node's hold, with the given drain or else by making it ineligible.
func (d *drainer) take(ctx context.Context, drain *cluster.DrainRequest) error {
	if d.turn != nil {
		// The plan may have taken long enough for the turn to be taken for dead.
		if err := d.turn.Renew(ctx); err != nil {
			return err
		}
	}
	request := d.holdRequest()
	request.Drain = drain
	taken, err := hold.Take(ctx, d.session, d.node.ID, request)
	if taken != nil {
		d.standing.Hold = taken
		d.cordoned = d.cordoned || (taken.WasEligible && taken.Before == nil)
	}
	return err
}

// raise starts the extra instances of -surge.
func (d *drainer) raise(ctx context.Context, start bool) verdict.Verdict {
	if !start {
		if len(d.options.Surge) > 0 && len(d.surge.Groups()) == 0 && d.node.Draining() {
			d.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, verdict.Subject{NodeID: d.node.ID}, "It is too late for -surge: the drain is under way"))
		}
		return verdict.Passed()
	}
	if d.resumesSurge() {
		return verdict.Passed()
	}
	wasEligible := d.node.Eligible() || d.cordoned || (d.standing.Hold != nil && d.standing.Hold.WasEligible)
	return d.surge.Raise(ctx, d.allocations, wasEligible, func(ctx context.Context) error {
		// The leases record that, for a node whose hold cannot be stored.
		d.cordoned = d.cordoned || d.node.Eligible()
		return d.take(ctx, nil)
	})
}

// abandonSurge puts the counts back after a failure, and returns the node to
// service if it left it for the surge's sake alone.
func (d *drainer) abandonSurge(ctx context.Context) verdict.Verdict {
	if len(d.surge.Jobs()) == 0 {
		return verdict.Passed()
	}
	ctx, cancel := surge.Tidy(ctx)
	defer cancel()
	err := d.surge.Undo(ctx)
	if err == nil && !d.guarded {
		err = d.releaseIfUndrained(ctx)
	}
	if err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeSurgeLeft, verdict.Subject{NodeID: d.node.ID},
			`The surge could not be undone; run this again, or "nomad-ext node-restore"`, wait.Cause(ctx, err).Message))
	}
	return verdict.Passed()
}

func (d *drainer) releaseIfUndrained(ctx context.Context) error {
	node, err := d.session.Client.Node(ctx, d.node.ID)
	if err != nil || node == nil || !owner.DrainedSince(node).IsZero() || d.options.Holder.IsRoll() {
		return err
	}
	released, err := hold.Release(ctx, d.session, node.ID, hold.Terms{By: d.options.Holder, Cordoned: d.cordoned})
	if released.Changed {
		d.session.Monitor.Tell(monitor.EligibleAgain(node))
	}
	return err
}

// rollBack cancels our own drain, and restores the node's earlier eligibility.
func (d *drainer) rollBack(ctx context.Context) verdict.Verdict {
	v, released := rollBack(ctx, d.session, d.node, hold.Terms{By: d.options.Holder, Cordoned: d.cordoned})
	d.rolledBack = released
	return v
}

// RollBack undoes a drain of ours that has ended, and frees the node's turn.
func RollBack(ctx context.Context, s wait.Session, node *model.Node, options Options) verdict.Verdict {
	v, released := rollBack(ctx, s, node, hold.Terms{By: options.Holder})
	if !released || options.MaxConcurrent == 0 {
		return v
	}
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	if _, err := hold.FreeTurns(ctx, s.Client, node.ID); err != nil {
		s.Monitor.Warn(turnKept(ctx, node, err))
	}
	return v
}

func rollBack(ctx context.Context, s wait.Session, node *model.Node, terms hold.Terms) (v verdict.Verdict, released bool) {
	ctx, cancel := wait.Tidy(ctx, rollbackLimit)
	defer cancel()
	subject := verdict.Subject{NodeID: node.ID}
	name := s.Monitor.Names().Node(node)
	result, err := hold.Release(ctx, s, node.ID, terms)
	switch {
	case err != nil:
		cause := wait.Cause(ctx, err)
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeRollbackFailed, subject,
			fmt.Sprintf(`Node %s could not be rolled back; run "nomad-ext node-restore"`, name), append([]string{cause.Message}, cause.Details...)...)), false
	case result.Obstacle != nil:
		s.Monitor.Warn(verdict.Because(verdict.CodeNotOurs, subject, "Nothing was rolled back. "+result.Obstacle.Message))
		return verdict.Passed(), false
	case result.Changed:
		s.Monitor.Warn(verdict.Because(verdict.CodeRolledBack, subject, fmt.Sprintf("The drain was rolled back, and node %s is eligible again", name)))
	case result.Node != nil && !result.Eligible:
		s.Monitor.Warn(verdict.Because(verdict.CodeRolledBack, subject, fmt.Sprintf("The drain was rolled back, and node %s is ineligible, as it was before", name)))
	}
	return verdict.Passed(), true
}

// rollbackLimit allows for batch work that has yet to stop.
const rollbackLimit = 2 * time.Minute
