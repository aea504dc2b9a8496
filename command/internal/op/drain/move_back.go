package drain

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// moveBack gives the bad replacements of a drain that was rolled back another
// place, now that their old node takes work again, and waits for the outcome. mended
// says that there were some, and that they are healthy now.
func (d *drainer) moveBack(ctx context.Context, failure verdict.Verdict) (v verdict.Verdict, mended bool) {
	moved, err := d.moveAgain(ctx, drained.BadReplacements(failure, d.state.Node.ID))
	if err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeRollbackFailed, verdict.Subject{NodeID: d.state.Node.ID},
			"A bad replacement could not be moved again", wait.Cause(ctx, err).Message)), false
	}
	if len(moved) == 0 || ctx.Err() != nil {
		return verdict.Passed(), false
	}
	goal := rollout.AllocationGoal{Goal: d.options.Goal, Follow: true}
	goal.Goal.Until = judge.UntilHealthy
	v = d.session.Until(ctx, observe.Allocations(moved, goal))
	return v, v.Outcome() == verdict.Done
}

// moveAgain has Nomad replace the allocations, and gives those that it will.
func (d *drainer) moveAgain(ctx context.Context, bad []*model.Allocation) (moved []*model.Allocation, err error) {
	if len(bad) == 0 {
		return nil, nil
	}
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	node, err := d.session.Client.Node(ctx, d.state.Node.ID)
	if err != nil || node == nil || !node.Eligible() {
		return nil, err
	}
	for _, stub := range bad {
		a, err := d.session.Client.Allocation(ctx, stub.ID)
		if err != nil {
			return moved, err
		}
		if a == nil || a.DesiredStatus != model.DesiredRun {
			continue
		}
		if judge.Migrates(a) {
			d.keepReplacement(a, "another move would put its migrating disk at risk")
			continue
		}
		err = d.replace(ctx, a)
		if cluster.Is(err, cluster.Denied) {
			d.keepReplacement(a, "the token may not move it", err.Error())
			continue
		}
		if err != nil {
			return moved, err
		}
		d.session.Monitor.Tell(monitor.MovingAgain(a))
		moved = append(moved, a)
	}
	return moved, nil
}

// replace stops a live allocation. A stop does nothing to one that has failed, which
// is rescheduled at once instead.
func (d *drainer) replace(ctx context.Context, a *model.Allocation) error {
	if a.Live() {
		return d.session.Client.Write().StopAllocation(ctx, a)
	}
	return d.session.Client.Write().Reschedule(ctx, a.JobKey())
}

func (d *drainer) keepReplacement(a *model.Allocation, why string, details ...string) {
	d.session.Monitor.Warn(verdict.Because(verdict.CodeReplacementKept, verdict.AboutAllocation(a),
		fmt.Sprintf("%s stays on %q: %s", d.options.Goal.Names.Allocation(a), a.NodeName, why), details...))
}
