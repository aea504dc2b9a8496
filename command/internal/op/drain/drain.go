// Package drain takes a node out of service and waits until it can be switched off.
package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Options describe a drain, and what to wait for.
type Options struct {
	Goal                 judge.Goal
	IgnoreSystem         bool
	RequireVerifiedDisks bool
	// Deadline is 0 for none and negative to force.
	Deadline time.Duration
	Meta     map[string]string
	// AttachOnly forbids every write.
	AttachOnly       bool
	Rollback         bool
	AllowPartialView bool
	Gates            []string
	Preflight        judge.Preflight
	// AllowUnsure lets a strict preflight pass an answer that is unsure.
	AllowUnsure bool
	// OnBlocked, if set, is called when a placement finds no room.
	OnBlocked func(context.Context) error
	// Surge holds the patterns of the jobs to start before they are stopped.
	Surge surge.Patterns
	// Holder is this process, as the node's hold will name it.
	Holder model.Holder
	// MaxConcurrent, unless it is 0, is how many nodes of TurnGroup may be out of
	// service at once.
	MaxConcurrent int
	TurnGroup     string
	// Cordoned says that the caller made the node ineligible, and that it was
	// in service before.
	Cordoned bool
}

// drainer is one run against one node.
type drainer struct {
	session  wait.Session
	options  Options
	observer *observe.Drain
	// node is the latest state of the node that is known.
	node *model.Node
	// standing is who held the node when it was last read.
	standing judge.Standing
	// allocations are the node's as they were before the drain.
	allocations []*model.Allocation
	// cordoned is set once this process, or a record other than the hold, shows
	// that we took the node out of service.
	cordoned bool
	// turn is nil without MaxConcurrent.
	turn *hold.Turn
	// rolledBack is set once the hold has been released again.
	rolledBack bool
	surge      *surge.Surge
	// followedUp is set once a drain has been sent for what another left behind.
	followedUp bool
}

// Run drains a node, or attaches to its drain, and waits until it can be
// switched off.
func Run(ctx context.Context, s wait.Session, node *model.Node, options Options) (verdict.Verdict, []judge.Move) {
	d := &drainer{
		session: s, options: options, node: node, cordoned: options.Cordoned,
		observer: observe.NewDrain(node.ID, options.DrainGoal()),
	}
	v := d.inTurn(ctx, d.run)
	return v, d.observer.Moves
}

func (d *drainer) run(ctx context.Context) verdict.Verdict {
	if err := d.prepare(ctx); err != nil {
		return wait.Failed(ctx, err).Join(d.abandonSurge(ctx))
	}
	start := !d.options.AttachOnly && d.needsDrain(d.allocations)
	if start {
		if v := d.preflight(ctx, d.allocations); v.Outcome() != verdict.Done {
			return v.Join(d.abandonSurge(ctx))
		}
	}
	v := d.raise(ctx, start)
	if v.Outcome() == verdict.Done {
		v = d.drain(ctx, d.allocations, start)
	}
	if v.Outcome() != verdict.Done {
		d.session.Monitor.Fail(v)
		v = v.Join(d.abandonSurge(ctx))
	}
	if d.options.Rollback && v.Outcome() != verdict.Done && !v.Has(verdict.CodeInterrupted) && !v.Has(verdict.CodeSurgeBusy) {
		v = v.Join(d.rollBack(ctx))
	}
	return v
}

// drain starts the drain if asked to, and waits.
func (d *drainer) drain(ctx context.Context, allocations []*model.Allocation, start bool) verdict.Verdict {
	d.observer.Absorb(d.node, allocations)
	if err := d.announce(ctx, allocations, start); err != nil {
		return wait.Failed(ctx, err)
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
		v = d.passGates(ctx, &wait.Loop{Session: d.session, Step: d.observer.Step, Act: d.act})
	}
	if v.Outcome() != verdict.Done && !d.options.Rollback && !v.Has(verdict.CodeDrainCanceled) && !v.Has(verdict.CodeNodeGone) {
		d.session.Monitor.Fail(v)
		d.session.Monitor.Notice(fmt.Sprintf(`The drain of node %s stays in force; run this again to go on waiting, or "nomad-ext node-restore" to undo it`, d.options.Goal.Names.Node(d.node)))
	}
	return v
}

// announce says what is about to happen, and looks at the disks while they are
// still in use.
func (d *drainer) announce(ctx context.Context, allocations []*model.Allocation, start bool) error {
	var count int
	var disks []*model.Allocation
	for _, a := range allocations {
		if !d.observer.Owes(a) {
			continue
		}
		count++
		if judge.Migrates(a) {
			disks = append(disks, a)
		}
	}
	verb := "Checking drained node"
	if start {
		verb = "Draining node"
	} else if d.node.Draining() {
		verb = "Attaching to the drain of node"
	}
	heading := fmt.Sprintf("%s %s: %s", verb, d.options.Goal.Names.Node(d.node), verdict.Plural(count, "allocation"))
	if len(disks) > 0 {
		heading += ", " + verdict.Plural(len(disks), "migrating disk")
	}
	d.session.Monitor.Heading(heading)

	disks = slices.DeleteFunc(disks, (*model.Allocation).Stopped)
	if len(disks) == 0 || d.node.Unreachable() {
		return nil
	}
	risks, err := disk.CollectorRisk(ctx, d.session.Client, d.node, allocations)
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
	loop := wait.Loop{Session: d.session, Step: d.observer.Step, Act: d.act}
	v := loop.Run(ctx)
	d.observer.Raised = nil
	if v.Outcome() != verdict.Done {
		return v
	}
	return d.surge.Lower(ctx)
}

// DrainGoal is what the drain waits for.
func (o Options) DrainGoal() judge.DrainGoal {
	return judge.DrainGoal{Goal: o.Goal, IgnoreSystem: o.IgnoreSystem, RequireVerifiedDisks: o.RequireVerifiedDisks}
}
