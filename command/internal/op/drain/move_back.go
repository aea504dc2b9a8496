package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/move"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// moveBack gives the bad replacements of a drain that was rolled back another
// place, now that their old node takes work again, and waits for the outcome. mended
// are those, if all have healthy replacements now.
func (d *drainer) moveBack(ctx context.Context, failure verdict.Verdict) (v verdict.Verdict, mended []*model.Allocation) {
	moved, err := d.moveAgain(ctx, drained.BadReplacements(failure, d.state.Node.ID))
	if err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeRollbackFailed, verdict.Subject{NodeID: d.state.Node.ID},
			"A bad replacement could not be moved again", wait.Cause(ctx, err).Message)), nil
	}
	if len(moved) == 0 || ctx.Err() != nil {
		return verdict.Passed(), nil
	}
	goal := rollout.AllocationGoal{Goal: d.options.Goal, Follow: true}
	goal.Goal.Until = judge.UntilHealthy
	// The exit code is settled, so Nomad's reschedules are not followed through their back-off.
	limit := rollbackLimit + longestShutdown(moved) + longestStart(moved)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, verdict.Because(verdict.CodeRollbackFailed, d.subject(),
		"The bad replacements were moved again, and are not healthy after "+limit.String()))
	defer cancel()
	v = d.session.Until(ctx, observe.Allocations(moved, goal))
	if v.Outcome() != verdict.Done {
		return v, nil
	}
	return v, moved
}

func longestStart(allocations []*model.Allocation) (longest time.Duration) {
	for _, a := range allocations {
		longest = max(longest, cmp.Or(a.Group().Migrate.HealthyDeadline, judge.DefaultHealthyDeadline))
	}
	return longest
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
	var movable []*model.Allocation
	var hosts []string
	for _, stub := range bad {
		a, err := d.latestOf(ctx, stub.ID)
		switch {
		case err != nil:
			return nil, err
		case a == nil || a.DesiredStatus != model.DesiredRun || a.NodeID == node.ID:
		case a.ID != stub.ID && a.Healthy(), slices.ContainsFunc(movable, func(b *model.Allocation) bool { return b.ID == a.ID }):
		case judge.Migrates(a):
			d.keepReplacement(a, "another move would put its migrating disk at risk")
		default:
			movable = append(movable, a)
			hosts = append(hosts, a.NodeID)
		}
	}
	if len(movable) == 0 {
		return nil, nil
	}
	// Nomad keeps a job's instances apart, and so tends to choose the same bad node again.
	hosts = slices.Compact(slices.Sorted(slices.Values(hosts)))
	err = hold.Steer(ctx, d.session, d.options.Hold.Holder, hosts, func(ctx context.Context) (err error) {
		moved, err = d.replaceAll(ctx, movable)
		move.AwaitPlacement(ctx, d.session, moved)
		return err
	})
	return moved, err
}

// latestOf gives an allocation, or what Nomad has rescheduled it to, or nil.
func (d *drainer) latestOf(ctx context.Context, id string) (*model.Allocation, error) {
	for {
		a, err := d.session.Client.Allocation(ctx, id)
		if err != nil || a == nil || a.Live() || a.NextAllocation == "" {
			return a, err
		}
		id = a.NextAllocation
	}
}

func (d *drainer) replaceAll(ctx context.Context, allocations []*model.Allocation) (moved []*model.Allocation, err error) {
	for _, a := range allocations {
		err := d.replace(ctx, a)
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
