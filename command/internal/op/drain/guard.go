package drain

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// guard empties a node that is held of all that Nomad's drain could harm. Services go
// first. Batch work is then left to finish. What waits for the node goes only after that,
// so that it is down for no longer than it must be, and CSI plugins go last.
func (d *drainer) guard(ctx context.Context) verdict.Verdict {
	targets := judge.Filter(d.options.guarded(d.allocations), func(a *model.Allocation) bool {
		return d.observer.Owes(a) && !d.isKept(a)
	})
	if d.unguarded || (d.options.Mode == Plain && len(targets) == 0) {
		return verdict.Passed()
	}
	guarding, end := d.beginGuarding(ctx)
	defer end()

	v := d.inOrder(guarding, targets)
	drained.MarkFailedMoves(d.observer.Moves, v)
	stays := func(a *model.Allocation) bool { return d.observer.Stays(a.ID) }
	if v.Has(verdict.CodeDeadlinePassed) && d.options.Mode == Plain && !slices.ContainsFunc(targets, stays) {
		// The budget has had its say, and the rest is for Nomad's deadline to stop.
		return verdict.Passed()
	}
	if v.Has(verdict.CodeDeadlinePassed) {
		v = withRoomOverdue(v)
	}
	if d.options.Mode == Regardless && ctx.Err() == nil && !v.Has(verdict.CodeDrainCanceled) {
		return d.leaveData(ctx, v)
	}
	return v
}

// beginGuarding gives the context in which allocations move with no drain in force, until
// end is called. The deadline counts from the first time.
func (d *drainer) beginGuarding(ctx context.Context) (_ context.Context, end func()) {
	d.reached = guarding
	d.observer.Undrained = true
	if d.options.Deadline > 0 && d.deadline.IsZero() {
		d.deadline = time.Now().Add(d.options.Deadline)
	}
	ctx, cancel := d.untilDeadline(ctx)
	return ctx, func() {
		cancel()
		d.observer.Undrained = false
	}
}

// untilDeadline bounds a wait by our own deadline, if there is one.
func (d *drainer) untilDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.deadline.IsZero() {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, d.deadline, verdict.Because(verdict.CodeDeadlinePassed, d.subject(),
		fmt.Sprintf("The deadline of %s has passed; what has not moved or finished is left running", d.options.Deadline)))
}

// inOrder takes the guard's steps, up to the first that fails. A host that goes down
// regardless takes them all.
func (d *drainer) inOrder(ctx context.Context, targets []*model.Allocation) verdict.Verdict {
	var movable, pinned, plugins []*model.Allocation
	for _, a := range targets {
		switch {
		case a.Job.StopsLast():
			plugins = append(plugins, a)
		case d.options.Consent.Of(a).Pinned:
			pinned = append(pinned, a)
		default:
			movable = append(movable, a)
		}
	}
	until := d.options.Goal.Until
	if len(plugins)+len(pinned)+len(d.surge.Raised()) > 0 {
		// What comes next leans on the replacements.
		until = judge.UntilHealthy
	}
	steps := []func() verdict.Verdict{
		func() verdict.Verdict { return d.move(ctx, movable, until) },
		func() verdict.Verdict { return d.lowerIfMoved(ctx, slices.Concat(pinned, plugins)) },
		func() verdict.Verdict { return d.awaitBatch(ctx) },
		func() verdict.Verdict { return d.awaitAnytimeBatch(ctx, pinned) },
		func() verdict.Verdict { return d.move(ctx, pinned, until) },
		func() verdict.Verdict { return d.movePlugins(ctx, plugins) },
	}
	outcome := verdict.Passed()
	for _, step := range steps {
		v := step()
		if v.Outcome() == verdict.Done {
			continue
		}
		outcome = v
		if d.options.Mode != Regardless || ctx.Err() != nil || v.Has(verdict.CodeDrainCanceled) {
			break
		}
	}
	return outcome
}

// awaitBatch waits until the batch work that may not be cut off has finished.
func (d *drainer) awaitBatch(ctx context.Context) verdict.Verdict {
	goal := d.observer.Goal
	if d.options.Mode == Plain || !slices.ContainsFunc(d.allocations, goal.MustFinish) {
		return verdict.Passed()
	}
	return d.awaitFinished(ctx, goal.MustFinish)
}

func (d *drainer) awaitFinished(ctx context.Context, awaited func(*model.Allocation) bool) verdict.Verdict {
	finished := func(node *model.Node, allocations []*model.Allocation) verdict.Verdict {
		return d.observer.Goal.BatchFinished(node, judge.Filter(allocations, awaited))
	}
	return d.session.Until(ctx, observe.NodeAllocations(d.state.Node.ID, finished))
}

// awaitAnytimeBatch gives batch work that may be cut off most of its time while the pinned
// services still run. Nomad's drain would keep them down for all of that.
func (d *drainer) awaitAnytimeBatch(ctx context.Context, pinned []*model.Allocation) verdict.Verdict {
	runs := func(a *model.Allocation) bool { return a.JobType.Finite() && judge.Staying(a) }
	if len(pinned) == 0 || d.options.Mode != Guarded || !slices.ContainsFunc(d.allocations, runs) {
		return verdict.Passed()
	}
	waiting := ctx
	if !d.deadline.IsZero() {
		var cancel context.CancelFunc
		toStop := time.Minute + time.Duration(len(pinned))*longestShutdown(pinned)
		waiting, cancel = context.WithDeadline(ctx, d.deadline.Add(-toStop))
		defer cancel()
	}
	if v := d.awaitFinished(waiting, runs); ctx.Err() != nil || waiting.Err() == nil {
		return v
	}
	return verdict.Passed()
}

// movePlugins moves the services that run CSI plugins, once no unmount or detach is under
// way. What Nomad then drains needs the new controller to detach.
func (d *drainer) movePlugins(ctx context.Context, plugins []*model.Allocation) verdict.Verdict {
	if len(plugins) == 0 {
		return verdict.Passed()
	}
	if v := d.storage.AwaitRelease(ctx); v.Outcome() != verdict.Done {
		return v
	}
	return d.move(ctx, plugins, judge.UntilHealthy)
}

// withRoomOverdue ends the grace periods for lack of room, as a timeout does.
func withRoomOverdue(v verdict.Verdict) verdict.Verdict {
	return v.Ripen(func(key verdict.Key) time.Duration {
		lacksRoom := func(p verdict.Part) bool {
			return p.Key() == key && p.Lapse != nil && p.Lapse.State == verdict.Unplaced
		}
		if slices.ContainsFunc(v.Parts, lacksRoom) {
			return math.MaxInt64
		}
		return -1
	})
}
