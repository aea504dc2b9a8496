// Package drain takes a node out of service and returns it.
package drain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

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
	d.surge.Monitor = s.Monitor.Aside()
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

// moveSurged sees the drain through with the raised counts, and puts them back.
// Replacements must be healthy by then, whatever -until says, because the extra
// instances are the ones that Nomad stops.
func (d *drainer) moveSurged(ctx context.Context) verdict.Verdict {
	if len(d.surge.jobs) == 0 {
		return verdict.Passed()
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
