// Package drain takes a node out of service and waits until it can be switched off.
package drain

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// drainer is one run against one node.
type drainer struct {
	session  wait.Session
	options  Options
	observer *observe.Drain
	surge    *surge.Surge
	losses   *disk.Ledger
	storage  *storage.Keeper
	// turn is nil without MaxConcurrent.
	turn *hold.Turn

	// node is the latest state of the node that is known.
	node *model.Node
	// standing is who held the node when it was last read.
	standing owner.Standing
	// allocations are the node's as they were before the drain.
	allocations []*model.Allocation
	// lost is the verdict on the disks that were lost before the guard began.
	lost verdict.Verdict
	// since is when moves began, if that was before any drain.
	since time.Time
	// deadline is when the guard's time is up. It is zero without one.
	deadline time.Time

	// cordoned is set once this process, or a record other than the hold, shows
	// that we took the node out of service.
	cordoned bool
	// guarded is set once the guard has begun, and unplanned once it knows that the
	// token may not plan.
	guarded, unplanned bool
	// followedUp is set once a drain has been sent for what another left behind.
	followedUp bool
	// rolledBack is set once the hold has been released again.
	rolledBack bool
	// triedToStop holds the IDs of the pinned allocations that we set out to stop.
	triedToStop map[string]bool
}

// Run drains a node, or attaches to its drain, and waits until it can be
// switched off.
func Run(ctx context.Context, s wait.Session, node *model.Node, options Options) (verdict.Verdict, []drained.Move) {
	d := &drainer{
		session: s, options: options, node: node, cordoned: options.Cordoned,
		observer: observe.NewDrain(node.ID, options.DrainGoal()), triedToStop: map[string]bool{},
	}
	// What would be refused anyway, and a flag that is in a hurry, wait for nothing.
	if err := d.read(ctx); err != nil {
		return wait.Failed(ctx, err), d.observer.Moves
	}
	if err := d.applyLateFlags(ctx); err != nil {
		return wait.Failed(ctx, err), d.observer.Moves
	}
	v := d.inTurn(ctx, d.run)
	return v, d.observer.Moves
}

func (d *drainer) run(ctx context.Context) verdict.Verdict {
	if d.options.OnTurn != nil {
		if err := d.options.OnTurn(ctx); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	if err := d.prepare(ctx); err != nil {
		return wait.Failed(ctx, err).Join(d.abandonSurge(ctx))
	}
	start := d.needsDrain()
	if start {
		if v := d.admit(ctx); v.Outcome() != verdict.Done {
			return v.Join(d.abandonSurge(ctx))
		}
	}
	v := d.raise(ctx, start)
	if v.Outcome() == verdict.Done {
		v = d.drain(ctx, start)
	}
	v = d.losses.Close(ctx, v, d.observer.Moves)
	if v.Outcome() == verdict.Done {
		return v
	}
	return d.tidyUp(ctx, v)
}

// tidyUp undoes after a failure what must not stay, and the drain if asked to.
func (d *drainer) tidyUp(ctx context.Context, failure verdict.Verdict) verdict.Verdict {
	d.session.Monitor.Fail(failure)
	rollback := d.options.Rollback && !failure.Has(verdict.CodeInterrupted) && !failure.Has(verdict.CodeSurgeBusy)
	v := failure
	leaning := d.leansOnSurge()
	if !leaning {
		v = v.Join(d.abandonSurge(ctx))
	}
	if rollback {
		v = v.Join(d.rollBack(ctx))
	}
	mended := false
	if d.rolledBack && d.guarded {
		var outcome verdict.Verdict
		outcome, mended = d.moveBack(ctx, failure)
		v = v.Join(outcome)
	}
	if leaning && !mended {
		d.keepSurge()
		return v
	}
	return v.Join(d.abandonSurge(ctx))
}

// drain starts the drain if asked to, and waits.
func (d *drainer) drain(ctx context.Context, start bool) verdict.Verdict {
	if err := d.recallUnrecorded(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	d.absorb(d.allocations)
	if err := d.announce(ctx, start); err != nil {
		return wait.Failed(ctx, err)
	}
	if start && d.options.Guard != GuardOff {
		if err := d.take(ctx, nil); err != nil {
			return wait.Failed(ctx, err)
		}
		if v := d.guard(ctx); v.Outcome() != verdict.Done {
			d.advise(v, monitor.StaysIneligible(d.node))
			return v
		}
	}
	begin := d.noteTurn
	if start {
		begin = d.start
	}
	if err := begin(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	v := d.moveSurged(ctx)
	if v.Outcome() == verdict.Done {
		v = d.passGates(ctx, d.newLoop())
	}
	if v.Outcome() != verdict.Done {
		d.advise(v, monitor.DrainStays(d.node))
	}
	return v
}

// absorb shows the observer the node's allocations. Moves can begin with the hold,
// before Nomad knows of any drain.
func (d *drainer) absorb(allocations []*model.Allocation) {
	if held := d.standing.Hold; held != nil && d.since.IsZero() && owner.DrainedSince(d.node).IsZero() {
		d.since = held.Since
	}
	if !d.since.IsZero() {
		d.observer.Begin(d.since)
	}
	d.observer.Absorb(d.node, allocations)
}

// newLoop makes a wait for Nomad's drain.
func (d *drainer) newLoop() *wait.Loop {
	return &wait.Loop{Session: d.session, Step: d.storage.Around(d.losses.Excuse(d.observer.Step)), Act: d.act}
}

// advise says after a failure how the node is left, if it is left to us.
func (d *drainer) advise(failure verdict.Verdict, advice monitor.Event) {
	if d.options.Rollback || failure.Has(verdict.CodeDrainCanceled) || failure.Has(verdict.CodeNodeGone) {
		return
	}
	d.session.Monitor.Fail(failure)
	if failure.Has(verdict.CodeDiskLost) {
		// That error has the commands to go on with, and waiting would not help.
		return
	}
	d.session.Monitor.Tell(advice)
}

// announce says what is about to happen, and looks at the disks while they are
// still in use.
func (d *drainer) announce(ctx context.Context, start bool) error {
	var count int
	var disks []*model.Allocation
	for _, a := range d.allocations {
		if !d.observer.Owes(a) {
			continue
		}
		count++
		if judge.Migrates(a) {
			disks = append(disks, a)
		}
	}
	d.session.Monitor.Tell(monitor.Draining(d.node, start, count, len(disks)))
	d.session.Monitor.Warn(fit.VolumesLeftBehind(d.allocations)...)

	disks = slices.DeleteFunc(disks, (*model.Allocation).Stopped)
	if len(disks) == 0 || d.node.Unreachable() {
		return nil
	}
	risks, err := disk.CollectorRisk(ctx, d.session.Client, d.node, d.allocations)
	if err != nil {
		return err
	}
	d.session.Monitor.Warn(risks...)
	return d.observer.ListBefore(ctx, d.session.Client, disks)
}

// moveSurged sees the drain through with the raised counts, and puts them back.
// Replacements must be healthy by then, whatever -until says, because the extra
// instances are the ones that Nomad stops.
func (d *drainer) moveSurged(ctx context.Context) verdict.Verdict {
	if len(d.surge.Groups()) == 0 {
		return d.surge.Lower(ctx)
	}
	d.observer.Goal.Goal.Until = judge.UntilHealthy
	defer func() { d.observer.Goal.Goal.Until = d.options.Goal.Until }()
	d.observer.Raised = d.surge.Groups()
	v := d.newLoop().Run(ctx)
	d.observer.Raised = nil
	if v.Outcome() != verdict.Done {
		return v
	}
	return d.surge.Lower(ctx)
}
