// Package drain takes a node out of service and returns it.
package drain

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// tidyLimit bounds the undoing of our own changes after a failure.
const tidyLimit = 30 * time.Second

// Options describe a drain, and what to wait for.
type Options struct {
	verdict.DrainGoal
	// Deadline is 0 for none and negative to force.
	Deadline time.Duration
	Meta     map[string]string
	// AttachOnly forbids every write.
	AttachOnly       bool
	Rollback         bool
	AllowPartialView bool
	Gates            []string
	Preflight        Preflight
	// AllowUnsure lets a strict preflight pass an answer that is unsure.
	AllowUnsure bool
	// OnBlocked, if set, is called when a placement finds no room.
	OnBlocked func(context.Context) error
	// Surge holds the patterns of the jobs to start before they are stopped.
	Surge []string
	// Cordoned says that the caller made the node ineligible, and that it was
	// in service before.
	Cordoned bool
}

// drainer is one run against one node.
type drainer struct {
	wait.Session
	Options
	observer *observer
	// node is the latest state of the node that is known.
	node *model.Node
	// wasEligible is whether the node was in service before we touched it.
	wasEligible bool
	surge       *surge
	// followedUp is set once a drain has been sent for what another left behind.
	followedUp bool
}

// Run drains a node, or attaches to its drain, and waits until it can be
// switched off.
func Run(ctx context.Context, s wait.Session, node *model.Node, options Options) (verdict.Verdict, []verdict.Move) {
	d := &drainer{
		Session: s, Options: options, node: node, wasEligible: options.Cordoned || verdict.WasEligible(node),
		observer: newObserver(node.ID, options.DrainGoal), surge: &surge{Session: s, goal: options.Goal, node: node},
	}
	v := d.run(ctx)
	return v, d.observer.moves
}

func (d *drainer) run(ctx context.Context) verdict.Verdict {
	allocations, err := d.inspect(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	start := !d.AttachOnly && d.needsDrain(allocations)
	if start {
		if v := d.preflight(ctx, allocations); v.Outcome() != verdict.Done {
			return v
		}
	}
	v := d.raise(ctx, allocations, start)
	if v.Outcome() == verdict.Done {
		v = d.drain(ctx, allocations, start)
	}
	if v.Outcome() != verdict.Done {
		d.Monitor.Fail(v)
		v = v.Join(d.surge.abandon(ctx))
	}
	if d.Rollback && v.Outcome() != verdict.Done && !v.Has(verdict.CodeInterrupted) {
		v = v.Join(d.rollBack(ctx))
	}
	return v
}

// inspect reads the node's allocations, and refuses what cannot work, before
// anything is written.
func (d *drainer) inspect(ctx context.Context) ([]*model.Allocation, error) {
	if err := CheckView(ctx, d.Session, d.AllowPartialView); err != nil {
		return nil, err
	}
	allocations, err := Allocations(ctx, d.Session, d.node, d.AllowPartialView)
	if err != nil {
		return nil, err
	}
	if err := RefuseFromInside(d.node, allocations, d.DrainGoal); err != nil {
		return nil, err
	}
	if err := d.CheckSurge(ctx, d.Client, allocations); err != nil {
		return nil, err
	}
	if d.AttachOnly && !d.node.Draining() && (verdict.DrainedSince(d.node).IsZero() || d.node.LastDrain.Status == model.DrainCanceled) {
		return nil, verdict.Because(verdict.CodeNoDrain, verdict.Subject{NodeID: d.node.ID},
			fmt.Sprintf("Node %s has no drain to attach to; leave out -monitor to start one", d.NodeName(d.node)))
	}
	if d.AttachOnly && ignoresSystem(d.node, allocations) {
		d.observer.goal.IgnoreSystem = true
		d.Monitor.Notice("This drain leaves system jobs running")
	}
	return allocations, nil
}

// ignoresSystem reports whether the node's last drain spares system jobs. Nomad
// forgets that when a drain ends, but then they are still there, unmarked.
func ignoresSystem(node *model.Node, allocations []*model.Allocation) bool {
	if node.DrainStrategy != nil {
		return node.DrainStrategy.IgnoreSystemJobs
	}
	if mark := node.Mark(); mark != nil {
		return mark.IgnoreSystem
	}
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		return a.JobType == model.System && verdict.DrainGoal{}.NeedsDrain(a)
	})
}

// RefuseFromInside fails if this process belongs to an allocation that the
// drain would wait for.
func RefuseFromInside(node *model.Node, allocations []*model.Allocation, goal verdict.DrainGoal) error {
	own := os.Getenv("NOMAD_ALLOC_ID")
	for _, a := range allocations {
		if a.ID == own && !a.Stopped() && !goal.Ignores(a) {
			return verdict.Because(verdict.CodeInsideAllocation, verdict.AboutAllocation(a), fmt.Sprintf(
				"This command runs inside allocation %q on node %s, and would wait for itself; run it on the host or from another node",
				goal.ID(a.ID), goal.NodeName(node)))
		}
	}
	return nil
}

// needsDrain reports whether a new drain must be sent. Sending one otherwise
// would restart a deadline, or overwrite the record of the last drain.
func (d *drainer) needsDrain(allocations []*model.Allocation) bool {
	node := d.node
	canceled := node.LastDrain != nil && node.LastDrain.Status == model.DrainCanceled
	unmarked := d.Cordoned && verdict.DrainedSince(node).IsZero()
	return !node.Draining() && (node.Eligible() || canceled || unmarked || slices.ContainsFunc(allocations, d.NeedsDrain))
}

// drain starts the drain if asked to, and waits.
func (d *drainer) drain(ctx context.Context, allocations []*model.Allocation, start bool) verdict.Verdict {
	d.observer.absorb(d.node, allocations)
	if err := d.announce(ctx, allocations, start); err != nil {
		return wait.Failed(ctx, err)
	}
	if start {
		if err := d.start(ctx); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	d.surge.cordoned = false
	v := d.moveSurged(ctx)
	if v.Outcome() == verdict.Done {
		v = d.passGates(ctx, &wait.Loop{Session: d.Session, Step: d.observer.step, Act: d.act})
	}
	if v.Outcome() != verdict.Done && !d.Rollback && !v.Has(verdict.CodeDrainCanceled) && !v.Has(verdict.CodeNodeGone) {
		d.Monitor.Fail(v)
		d.Monitor.Notice(fmt.Sprintf(`The drain of node %s stays in force; run this again to go on waiting, or "nomad-ext node-restore" to undo it`, d.NodeName(d.node)))
	}
	return v
}

// announce says what is about to happen, and looks at the disks while they are
// still in use.
func (d *drainer) announce(ctx context.Context, allocations []*model.Allocation, start bool) error {
	var count int
	var disks []*model.Allocation
	for _, a := range allocations {
		if d.observer.owed[a.ID] == nil {
			continue
		}
		if count++; verdict.Migrates(a) {
			disks = append(disks, a)
		}
	}
	verb := "Checking drained node"
	if start {
		verb = "Draining node"
	} else if d.node.Draining() {
		verb = "Attaching to the drain of node"
	}
	heading := fmt.Sprintf("%s %s: %s", verb, d.NodeName(d.node), verdict.Plural(count, "allocation"))
	if len(disks) > 0 {
		heading += ", " + verdict.Plural(len(disks), "migrating disk")
	}
	d.Monitor.Heading(heading)

	disks = slices.DeleteFunc(disks, (*model.Allocation).Stopped)
	if len(disks) == 0 || d.node.Unreachable() {
		return nil
	}
	risks, err := d.Client.CollectorRisk(ctx, d.node, allocations)
	if err != nil {
		return err
	}
	d.Monitor.Warn(risks...)
	return d.observer.listBefore(ctx, d.Client, disks)
}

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

// moveSurged sees the drain through with the raised counts, and puts them back.
// Replacements must be healthy by then, whatever -until says, because the extra
// instances are the ones that Nomad stops.
func (d *drainer) moveSurged(ctx context.Context) verdict.Verdict {
	if len(d.surge.jobs) == 0 {
		return proceed()
	}
	d.observer.goal.Until = verdict.UntilHealthy
	defer func() { d.observer.goal.Until = d.Goal.Until }()
	v := (&wait.Loop{Session: d.Session, Act: d.act, Step: func(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
		v, err := d.observer.step(ctx, view)
		return d.surge.excuse(v), err
	}}).Run(ctx)
	if v.Outcome() != verdict.Done {
		return v
	}
	return d.surge.lower(ctx)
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
