package drain

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// inspect reads the node's allocations, and refuses what cannot work, before
// anything is written.
func (d *drainer) inspect(ctx context.Context) ([]*model.Allocation, error) {
	if err := access.CheckView(ctx, d.session, d.options.AllowPartialView); err != nil {
		return nil, err
	}
	allocations, err := access.Allocations(ctx, d.session, d.node, d.options.AllowPartialView)
	if err != nil {
		return nil, err
	}
	if err := RefuseFromInside(d.node, allocations, d.options.DrainGoal()); err != nil {
		return nil, err
	}
	if err := d.options.Surge.Check(ctx, d.session.Client, allocations); err != nil {
		return nil, err
	}
	if err := d.checkGuard(ctx, allocations); err != nil {
		return nil, err
	}
	if d.options.AttachOnly && !d.node.Draining() && (owner.DrainedSince(d.node).IsZero() || d.node.LastDrain.Status == model.DrainCanceled) {
		return nil, d.noDrain()
	}
	if d.options.AttachOnly && ignoresSystem(d.node, allocations) {
		d.observer.Goal.IgnoreSystem = true
		d.session.Monitor.Tell(monitor.SystemJobsStay)
	}
	return allocations, nil
}

// noDrain is the refusal of -monitor.
func (d *drainer) noDrain() verdict.Reason {
	name := d.options.Goal.Names.Node(d.node)
	message := fmt.Sprintf("Node %s has no drain to attach to; leave out -monitor to start one", name)
	if held := d.standing.Hold; held != nil {
		message = fmt.Sprintf("Node %s has no drain to attach to: %s holds it, and has sent none yet", name, held.Holder)
	}
	return verdict.Because(verdict.CodeNoDrain, verdict.Subject{NodeID: d.node.ID}, message)
}

// ignoresSystem reports whether the node's last drain spares system jobs. Nomad
// forgets that when a drain ends, but then they are still there, unmarked.
func ignoresSystem(node *model.Node, allocations []*model.Allocation) bool {
	// Our first drain of a node with CSI plugins spares them only for a while.
	if mark := node.Mark(); mark != nil && (node.DrainStrategy == nil || node.DrainStrategy.IgnoreSystemJobs) {
		return mark.IgnoreSystem
	}
	if node.DrainStrategy != nil {
		return node.DrainStrategy.IgnoreSystemJobs
	}
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		return a.JobType == model.System && drained.Goal{}.NeedsDrain(a)
	})
}

// RefuseFromInside fails if this process belongs to an allocation that the
// drain would wait for.
func RefuseFromInside(node *model.Node, allocations []*model.Allocation, goal drained.Goal) error {
	own := os.Getenv("NOMAD_ALLOC_ID")
	for _, a := range allocations {
		if a.ID == own && !a.Stopped() && !goal.Ignores(a) {
			return verdict.Because(verdict.CodeInsideAllocation, verdict.AboutAllocation(a), fmt.Sprintf(
				"This command runs inside allocation %q on node %s, and would wait for itself; run it on the host or from another node",
				goal.Goal.Names.ID(a.ID), goal.Goal.Names.Node(node)))
		}
	}
	return nil
}

// needsDrain reports whether a new drain must be sent. Sending one otherwise
// would restart a deadline, or overwrite the record of the last drain.
func (d *drainer) needsDrain() bool {
	node := d.node
	if d.options.AttachOnly || node.Draining() {
		return false
	}
	canceled := node.LastDrain != nil && node.LastDrain.Status == model.DrainCanceled
	unmarked := (d.cordoned || d.standing.Hold != nil) && owner.DrainedSince(node).IsZero()
	return node.Eligible() || canceled || unmarked || slices.ContainsFunc(d.allocations, d.options.DrainGoal().NeedsDrain)
}
