package drain

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/move"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// guard moves the services of a node that is held, so that Nomad's drain finds none.
func (d *drainer) guard(ctx context.Context) verdict.Verdict {
	d.guarded = true
	resumed := !d.node.Eligible()
	if d.options.Deadline > 0 {
		d.deadline = time.Now().Add(d.options.Deadline)
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, d.deadline, verdict.Because(verdict.CodeDeadlinePassed, verdict.Subject{NodeID: d.node.ID},
			fmt.Sprintf("The deadline of %s has passed; the guard leaves running what has not moved", d.options.Deadline)))
		defer cancel()
	}
	// Work may have been placed up to the moment when the node became ineligible.
	allocations, err := d.session.Client.NodeAllocations(ctx, d.node.ID)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	d.absorb(allocations)
	var services, plugins []*model.Allocation
	for _, a := range allocations {
		switch {
		case a.JobType != model.Service || !d.observer.Owes(a):
		case a.Job.StopsLast():
			plugins = append(plugins, a)
		default:
			services = append(services, a)
		}
	}

	until := d.options.Goal.Until
	if len(plugins) > 0 {
		// A replacement needs its controller until it has attached its volumes, and
		// what Nomad then drains needs the new controller to detach.
		until = judge.UntilHealthy
	}
	v := d.move(ctx, services, until)
	if v.Outcome() == verdict.Done && len(plugins) > 0 {
		v = d.movePlugins(ctx, plugins)
	}
	if resumed && v.Outcome() == verdict.Done {
		hold.ClearMoving(ctx, d.session.Client, d.node)
	}
	drained.MarkFailedMoves(d.observer.Moves, v)
	if v.Has(verdict.CodeDeadlinePassed) {
		return withRoomOverdue(v)
	}
	return v
}

// recallUnrecorded allows for an earlier guarded run on a node that cannot store a
// hold. Whatever has moved since the node became ineligible may have been its doing.
func (d *drainer) recallUnrecorded(ctx context.Context) error {
	if d.options.Guard == GuardOff || d.node.Eligible() || !owner.DrainedSince(d.node).IsZero() {
		return nil
	}
	_, err := d.session.Client.NodeMeta(ctx, d.node)
	if !errors.Is(err, cluster.ErrNoNodeMeta) {
		return err
	}
	d.since = owner.CordonedSince(d.node)
	return nil
}

// movePlugins moves the services that run CSI plugins, once no unmount or detach
// is under way.
func (d *drainer) movePlugins(ctx context.Context, plugins []*model.Allocation) verdict.Verdict {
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

// move moves allocations, and follows the last of their replacements as far as until.
// Each of the others lets a next move start, and so must be healthy.
func (d *drainer) move(ctx context.Context, allocations []*model.Allocation, until judge.Until) verdict.Verdict {
	if len(allocations) == 0 {
		return verdict.Passed()
	}
	d.observer.Raised = d.surge.Groups()
	defer func() {
		d.observer.Raised = nil
		d.observer.Goal.Goal.Until = d.options.Goal.Until
	}()
	follow := func(ctx context.Context, o *observe.Observer, targets []*model.Allocation) (verdict.Verdict, error) {
		d.observer.Goal.Goal.Until = until
		if slices.ContainsFunc(targets, judge.Staying) {
			d.observer.Goal.Goal.Until = judge.UntilHealthy
		}
		return d.followMoves(ctx, o, targets)
	}
	return move.Run(ctx, d.session, move.Request{
		Allocations: allocations,
		Goal:        budget.MoveGoal{Goal: d.options.Goal, Raised: d.surge.Originals(), Pinned: d.options.Pinned.Covers},
		Follow:      follow,
		Plan:        d.planMoves,
		AllowUnsure: d.options.AllowUnsure,
		OnFailure:   func(ctx context.Context, v verdict.Verdict) { d.losses.Remember(ctx, v, d.observer.Moves) },
		Claims:      hold.NewMoving(d.session, d.node),
	})
}

// followMoves judges the moves under way by the drain's own rules.
func (d *drainer) followMoves(ctx context.Context, o *observe.Observer, targets []*model.Allocation) (verdict.Verdict, error) {
	v, err := d.losses.Excuse(d.observer.Step)(ctx, o)
	if err != nil {
		return v, err
	}
	node, err := o.View.WatchNode(ctx, d.node.ID)
	if err != nil || node == nil {
		return v, err
	}
	if v.Has(verdict.CodePlacementBlocked) {
		_, err = d.tellBlocked(ctx)
	}
	for _, loss := range d.lost.Parts {
		if loss.IsFailure() && !slices.ContainsFunc(v.Parts, func(p verdict.Part) bool { return p.Code == loss.Code && p.AllocID == loss.AllocID }) {
			v.Add(loss)
		}
	}
	return drained.UnderWay(v, node, targets), err
}

// planMoves asks the scheduler about a wave. If OnBlocked can make room, it asks again.
func (d *drainer) planMoves(ctx context.Context, allocations []*model.Allocation) ([]fit.Group, error) {
	if d.unplanned {
		return nil, nil
	}
	request := d.options.Preview([]*model.Node{d.node}, allocations)
	request.RoomOnly = true
	_, fits, err := plan.Run(ctx, d.session.Client, request)
	if err != nil {
		return nil, d.doWithoutPlan(ctx, err)
	}
	if !slices.ContainsFunc(fits, func(f fit.Group) bool { return f.Status == fit.DoesNotFit }) {
		return fits, nil
	}
	told, err := d.tellBlocked(ctx)
	if err != nil || !told {
		return fits, err
	}
	return d.planMoves(ctx, allocations)
}

// doWithoutPlan lets the guard go on by health alone where the drain itself may
// start without a plan. A failure that may pass is no reason for that.
func (d *drainer) doWithoutPlan(ctx context.Context, err error) error {
	excused := d.options.Preflight == fit.PreflightOff ||
		(d.options.Preflight != fit.PreflightStrict && cluster.Is(err, cluster.Denied, cluster.Refused))
	if ctx.Err() != nil || !excused {
		return err
	}
	d.unplanned = cluster.Is(err, cluster.Denied)
	d.session.Monitor.Warn(verdict.Because(verdict.CodeGuardUnplanned, verdict.Subject{NodeID: d.node.ID},
		"The guard goes by health alone, and may stop what has no room elsewhere", wait.Cause(ctx, err).Message))
	return nil
}
