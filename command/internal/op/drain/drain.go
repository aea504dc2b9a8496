// Package drain takes a node out of service and waits until it can be switched off.
package drain

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// drainer is one run against one node.
type drainer struct {
	session  wait.Session
	options  Options
	observer *observe.Drain
	surge    *surge.Surge
	losses   *disk.Losses
	storage  *storage.Keeper

	// state is the node and its record as last read, and allocations are the node's.
	state       hold.State
	allocations []*model.Allocation
	// turn is nil without MaxConcurrent, and own until the node is held.
	turn *hold.Turn
	own  *hold.Own
	// stopBeating ends the signs of life of that hold.
	stopBeating func()
	// permit is set once the servers can do without the node's host.
	permit *voter.Permit
	// ending is the last wait for the node. Its grace periods are not served twice.
	ending *wait.Loop
	// remembered is when the record was last brought up to date.
	remembered time.Time

	// deadline is when the guard's time is up. It is zero without one.
	deadline time.Time
	// unguarded is set once a drain regardless has found that it cannot move services itself.
	unguarded bool
	// kept holds the groups that a drain regardless leaves running for their data's sake.
	kept map[verdict.Subject]fit.Group
	// reached is how far the node has been changed.
	reached phase
	// calledOff is set if MayStart has objected, which its caller tells.
	calledOff bool
	// followedUp is set once a drain has been sent for what another left behind.
	followedUp bool
}

// phase is how far a run has changed its node.
type phase uint8

const (
	untouched phase = iota
	// held has taken the node out of service, and moved nothing.
	held
	// guarding has begun to move allocations, and draining has left the rest to Nomad.
	guarding
	draining
)

// Run drains a node, or attaches to its drain, and waits until it can be switched off.
func Run(ctx context.Context, s wait.Session, node *model.Node, options Options) (verdict.Verdict, []drained.Move) {
	if options.Mode == Regardless {
		ctx = withoutBrokenLedger(ctx, s.Client, node.ID)
	}
	d := &drainer{session: s, options: options, state: hold.State{Node: node}, kept: map[verdict.Subject]fit.Group{}}
	d.stopBeating = func() {}
	defer func() { d.stopBeating() }()
	d.observer = observe.NewDrain(node.ID, options.DrainGoal())
	if err := d.inspect(ctx); err != nil {
		return wait.Failed(ctx, err), d.observer.Moves
	}
	d.skipWishedSurges()
	d.surge = surge.New(s, options.Hold.Holder, node, d.options.PlanGoal())
	var v verdict.Verdict
	if options.AttachOnly {
		v = d.attach(ctx)
	} else {
		v = d.inTurn(ctx, d.run)
	}
	return v, d.observer.Moves
}

// attach follows a drain, and writes nothing.
func (d *drainer) attach(ctx context.Context) verdict.Verdict {
	if err := d.follow(ctx, false); err != nil {
		return wait.Failed(ctx, err)
	}
	return d.losses.Close(d.passGates(ctx), d.observer.Moves)
}

func (d *drainer) run(ctx context.Context) verdict.Verdict {
	start, v := d.enter(ctx)
	if v.Outcome() == verdict.Done {
		v = d.losses.Close(d.drain(ctx, start), d.observer.Moves)
	}
	if v.Outcome() == verdict.Done {
		v = d.conclude(ctx, v)
	}
	if v.Outcome() == verdict.Done {
		d.permit.Leave(ctx)
		return v
	}
	d.permit.Release(ctx)
	return d.tidyUp(ctx, v)
}

// enter takes the node out of service, if its drain may start. What is placed there between
// the decision and that moment must be admitted too.
func (d *drainer) enter(ctx context.Context) (start bool, v verdict.Verdict) {
	start, v = d.prepare(ctx)
	if v.Outcome() != verdict.Done {
		return false, v
	}
	admitted := map[string]bool{}
	for _, a := range d.allocations {
		admitted[a.ID] = true
	}
	if err := d.take(ctx); err != nil {
		return false, wait.Failed(ctx, err)
	}
	late := slices.ContainsFunc(d.allocations, func(a *model.Allocation) bool {
		return !admitted[a.ID] && judge.Staying(a) && (a.JobType == model.Service || judge.HasLocalData(a))
	})
	if !late {
		return start, v
	}
	// Leases are taken in one order, so none may be kept.
	if err := d.surge.Undo(ctx); err != nil {
		return false, wait.Failed(ctx, err)
	}
	d.options.Planned = false
	return d.enter(ctx)
}

// prepare decides whether a new drain is needed and may start, and takes the leases of
// its servers and surges. It changes nothing in the cluster.
func (d *drainer) prepare(ctx context.Context) (start bool, v verdict.Verdict) {
	if v := d.admit(ctx); v.Outcome() != verdict.Done {
		return false, v
	}
	waited, v := d.awaitServers(ctx)
	if v.Outcome() != verdict.Done {
		return false, v
	}
	disturbed, err := d.leaseSurges(ctx)
	disturbed = disturbed || waited
	if err == nil && disturbed {
		// Another node's drain may have moved work here, and taken room away.
		err = cmp.Or(d.mayStart(ctx), d.read(ctx))
	}
	if err != nil {
		return false, wait.Failed(ctx, err)
	}
	if disturbed {
		return d.needsDrain(), d.admit(ctx)
	}
	return d.needsDrain(), verdict.Passed()
}

// drain starts the drain of a node that is held, if asked to, and waits.
func (d *drainer) drain(ctx context.Context, start bool) verdict.Verdict {
	if d.options.OnHeld != nil {
		d.options.OnHeld()
	}
	if err := d.follow(ctx, start); err != nil {
		return wait.Failed(ctx, err)
	}
	if start {
		if v := d.raise(ctx); v.Outcome() != verdict.Done {
			return v
		}
		if v := d.guard(ctx); v.Outcome() != verdict.Done {
			return v
		}
	} else {
		var cancel context.CancelFunc
		ctx, cancel = d.untilDeadline(ctx)
		defer cancel()
	}
	if err := d.send(d.whileRaised(ctx), start); err != nil {
		return wait.Failed(ctx, err)
	}
	if len(d.surge.Raised()) > 0 {
		// The extra instances are the ones that Nomad stops, so replacements must be
		// healthy by then, whatever -until says.
		if v := d.following(judge.UntilHealthy, func() verdict.Verdict { return d.newLoop().Run(ctx) }); v.Outcome() != verdict.Done {
			return v
		}
	}
	if v := d.surge.Lower(ctx); v.Outcome() != verdict.Done {
		return v
	}
	return d.passGates(ctx)
}

// following runs a wait in which replacements are followed to some state, and the groups
// that have extra instances may do without.
func (d *drainer) following(until judge.Until, work func() verdict.Verdict) verdict.Verdict {
	d.observer.Goal.Goal.Until = until
	d.observer.Raised = d.surge.Raised()
	defer func() {
		d.observer.Goal.Goal.Until = d.options.Goal.Until
		d.observer.Raised = nil
	}()
	return work()
}

// newLoop makes a wait for Nomad's drain.
func (d *drainer) newLoop() *wait.Loop {
	return &wait.Loop{Session: d.session, Step: d.storage.Around(d.losses.Excuse(d.observer.Step)), Act: d.act}
}

// follow starts to follow the node's allocations and volumes, says what is about to happen,
// and looks at the disks while they are still in use.
func (d *drainer) follow(ctx context.Context, start bool) error {
	node := d.state.Node
	d.observer.Begin(d.state.Spell())
	d.observer.Recall(node, d.state.Owed())
	d.observer.Absorb(node, d.allocations)
	d.storage = storage.Keep(d.session, d.state, d.allocations, d.observer.Goal, d.options.Deadline)

	owed := judge.Filter(d.allocations, d.observer.Owes)
	disks := judge.Filter(owed, judge.Migrates)
	d.session.Monitor.Tell(monitor.Draining(node, start, len(owed), len(disks)))
	d.session.Monitor.Warn(fit.VolumesLeftBehind(d.allocations)...)

	disks = slices.DeleteFunc(disks, (*model.Allocation).Stopped)
	if len(disks) == 0 || node.Unreachable() {
		return nil
	}
	risks, err := disk.CollectorRisk(ctx, d.session.Client, node, d.allocations)
	if err != nil {
		return err
	}
	d.session.Monitor.Warn(risks...)
	return d.observer.ListBefore(ctx, d.session.Client, disks)
}
