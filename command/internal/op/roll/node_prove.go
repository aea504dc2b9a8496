package roll

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// restore returns the node to service, unless it was out before the roll, and waits
// until it is healthy.
func (t *turn) restore(ctx context.Context) verdict.Verdict {
	r := t.roll
	record := t.record()
	state, err := hold.Read(ctx, t.session.Client, t.id)
	if err == nil && state.Node == nil {
		err = removed(record)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}
	others := slices.ContainsFunc(state.Standing.Holds(), func(held model.Hold) bool { return !r.ownHold().Same(held) })
	if (others || !record.Cordoned) && !state.Node.Eligible() {
		return t.leaveIneligible(ctx, state)
	}
	v, restored := restore.Run(ctx, t.session, t.id, restore.Options{
		Goal: r.healthGoal(), Holder: r.holder(), AllowPartialView: r.options.Drain.AllowPartialView,
	})
	if v.Outcome() != verdict.Done {
		return v
	}
	var working model.Absence
	owner.NoteWorking(&working, restored.Node, nil)
	t.watch = restored.Watch
	t.health = observe.StillWorks(t.watch.Step, observe.NodeReady(t.id, working.Drivers, r.healthGoal()))
	return v
}

// leaveIneligible gives up a node that takes no work, once it could.
func (t *turn) leaveIneligible(ctx context.Context, state hold.State) verdict.Verdict {
	var drivers []string
	if held := state.Standing.Absence; held != nil {
		drivers = held.Drivers
	}
	t.health = observe.NodeReady(t.id, drivers, t.roll.healthGoal())
	t.watch = &wait.Loop{Session: t.session, Step: t.health}
	v := t.watch.Run(ctx)
	if v.Outcome() != verdict.Done {
		return v
	}
	t.session.Monitor.Tell(monitor.NodeStaysOut)
	if _, err := hold.Release(ctx, t.session, t.id, hold.OfRun(t.roll.progress.id)); err != nil {
		return wait.Failed(ctx, err)
	}
	return v
}

// verify runs each -verify command until it passes, with the node healthy after each run.
func (t *turn) verify(ctx context.Context) verdict.Verdict {
	node, err := t.read(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	t.watch.Step = t.health
	v := verdict.Passed()
	for i, command := range t.roll.options.Verify {
		check := drain.Gate{Name: fmt.Sprintf("Verification %d", i+1), Command: command, Code: verdict.CodeVerifyPending, Node: node}
		v = check.Pass(ctx, t.session.Monitor, v, t.watch.Run)
		if v.Outcome() != verdict.Done {
			break
		}
	}
	return v
}

// soak watches the node for -soak.
func (t *turn) soak(ctx context.Context) verdict.Verdict {
	t.watch.Step = observe.Soak(t.health, t.id, t.roll.options.Soak)
	return t.watch.Run(ctx)
}

// withdraw makes a node that does not work ineligible again. What has started on it stays.
func (t *turn) withdraw(ctx context.Context) verdict.Verdict {
	changed, err := t.roll.cordon(ctx, t.record())
	if err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeTidyFailed, t.subject(),
			fmt.Sprintf("Node %q could not be made ineligible again, and may be given work", t.name), wait.Cause(ctx, err).Message))
	}
	if changed {
		t.session.Monitor.Warn(verdict.Because(verdict.CodeNodeWithdrawn, t.subject(), fmt.Sprintf("Node %q is ineligible again, since it does not work", t.name)))
	}
	return verdict.Passed()
}
