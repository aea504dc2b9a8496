package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	volumes "github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// inspect reads the node, and refuses what cannot work whatever the cluster has room for.
func (d *drainer) inspect(ctx context.Context) error {
	if d.options.Mode == Regardless {
		d.options.AllowPartialView = true
	}
	if err := access.CheckView(ctx, d.session, d.options.AllowPartialView); err != nil {
		return err
	}
	if !d.options.AttachOnly {
		if err := d.unlessRegardless(ctx, hold.Lapse(ctx, d.session, d.options.Hold.Holder.Command)); err != nil {
			return err
		}
	}
	if err := d.read(ctx); err != nil {
		return err
	}
	if err := d.startAfresh(ctx); err != nil {
		return err
	}
	if err := d.fromInside(ctx); err != nil {
		return err
	}
	if err := d.checkNames(ctx); err != nil {
		return err
	}
	if !d.options.AttachOnly {
		// A flag that is in a hurry waits for nothing.
		return d.applyLateFlags(ctx)
	}
	if err := d.awaitGuard(ctx); err != nil {
		return err
	}
	if !d.state.Drained() {
		return d.noDrain()
	}
	if ignoresSystem(d.state, d.allocations) {
		d.observer.Goal.IgnoreSystem = true
		d.session.Monitor.Tell(monitor.SystemJobsStay)
	}
	return nil
}

// read reads the node, its record, its allocations and its lost disks.
func (d *drainer) read(ctx context.Context) error {
	state, err := hold.Read(ctx, d.session.Client, d.state.Node.ID)
	if err != nil {
		return err
	}
	state.Node = cmp.Or(state.Node, d.state.Node)
	d.state = state
	d.allocations, err = access.Allocations(ctx, d.session, state.Node, d.options.AllowPartialView)
	if err != nil {
		return err
	}
	d.losses, err = disk.OpenLosses(ctx, d.session, state, d.options.AcceptedDisks)
	if err != nil {
		return err
	}
	d.losses.Flags = d.options.repeatedFlags()
	return nil
}

// unlessRegardless gives an error back, or only warns of it if the host goes down anyway.
func (d *drainer) unlessRegardless(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil || d.options.Mode != Regardless {
		return err
	}
	d.session.Monitor.Warn(wait.Cause(ctx, err))
	return nil
}

// checkNames refuses flags that name no job, or several. A drain regardless goes on without them.
func (d *drainer) checkNames(ctx context.Context) error {
	meant, faults := access.SiftNames(ctx, d.session.Client, d.options.Consent)
	for _, fault := range faults {
		if err := d.unlessRegardless(ctx, fault); err != nil {
			return err
		}
	}
	d.options.Consent = meant
	d.observer.Goal.Consent = meant
	return nil
}

// awaitGuard waits while another process is moving the node's work itself. Its drain, which
// is what -monitor follows, comes last.
func (d *drainer) awaitGuard(ctx context.Context) error {
	signs := lease.WatchSigns(d.session.Client)
	guardOf := func(state hold.State) *model.Hold {
		for _, held := range state.Standing.Holds() {
			moving := !state.Drained() && len(state.Owed()) > 0 && held.Stage == model.HoldWorking
			if moving && hold.LifeOf(ctx, signs, held) != lease.Gone {
				return &held
			}
		}
		return nil
	}
	if guardOf(d.state) == nil {
		return nil
	}
	v := d.session.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		state, err := hold.Read(ctx, d.session.Client, d.state.Node.ID)
		v := verdict.Passed()
		if guard := guardOf(state); guard != nil {
			message := fmt.Sprintf("%s is moving the work of node %q, and has yet to send its drain", guard.Holder, state.Node.Name)
			v.Add(judge.Waiting(verdict.CodeMoveWaiting, d.subject(), message, `"nomad-ext status" shows how that stands`).Polled())
		}
		return v, err
	})
	if err := v.Err(); err != nil {
		return err
	}
	return d.read(ctx)
}

// noDrain is the refusal of -monitor.
func (d *drainer) noDrain() verdict.Reason {
	name := d.options.Goal.Names.Node(d.state.Node)
	message := fmt.Sprintf("Node %s has no drain to attach to; leave out -monitor to start one", name)
	if holds := d.state.Standing.Holds(); len(holds) > 0 {
		message = fmt.Sprintf("Node %s has no drain to attach to: %s holds it, and has sent none yet", name, holds[0].Holder)
	}
	return verdict.Because(verdict.CodeNoDrain, d.subject(), message)
}

func (d *drainer) subject() verdict.Subject { return verdict.Subject{NodeID: d.state.Node.ID} }

// ignoresSystem reports whether the node's last drain spares system jobs. Nomad forgets
// that when a drain ends, but then they are still there, unmarked.
func ignoresSystem(state hold.State, allocations []*model.Allocation) bool {
	node := state.Node
	spared := node.DrainStrategy == nil || node.DrainStrategy.IgnoreSystemJobs
	// Our first drain of a node with CSI plugins spares them only for a while.
	if state.Standing.Absence != nil && state.Standing.Absence.IgnoreSystem {
		return spared
	}
	if node.LastDrain.Meta[model.KeyVersion] != "" && volumes.RunsSystemPlugin(allocations) {
		return false
	}
	if node.DrainStrategy != nil {
		return spared
	}
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool { return a.JobType == model.System && judge.Staying(a) })
}

// RefuseFromInside fails if this process belongs to an allocation that the drain would
// wait for.
func RefuseFromInside(ctx context.Context, node *model.Node, allocations []*model.Allocation, goal drained.Goal) error {
	own := host.Of(ctx).Getenv("NOMAD_ALLOC_ID")
	for _, a := range allocations {
		if a.ID == own && !a.Stopped() && !goal.Ignores(a) {
			return verdict.Because(verdict.CodeInsideAllocation, verdict.AboutAllocation(a), fmt.Sprintf(
				"This command runs inside allocation %q on node %s, and would wait for itself; run it on the host or from another node",
				goal.Goal.Names.ID(a.ID), goal.Goal.Names.Node(node)))
		}
	}
	return nil
}

// needsDrain reports whether a new drain must be sent. Sending one otherwise would restart
// a deadline, or overwrite the record of the last drain.
func (d *drainer) needsDrain() bool {
	if d.state.Node.Draining() {
		return false
	}
	return !d.state.Drained() || slices.ContainsFunc(d.allocations, d.options.DrainGoal().NeedsDrain)
}

func stayingServices(allocations []*model.Allocation) []*model.Allocation {
	return judge.Filter(allocations, func(a *model.Allocation) bool { return a.JobType == model.Service && judge.Staying(a) })
}
