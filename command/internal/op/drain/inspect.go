package drain

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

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
