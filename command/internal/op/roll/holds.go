package roll

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// ownHold is this run's hold on a node.
func (c *crew) ownHold() model.Hold {
	own := c.options.Drain.Hold
	own.Holder = c.run.Holder()
	return own
}

func (c *crew) terms() hold.Terms { return hold.OfRun(c.run.Holder().RunID) }

// take takes a node out of service for this run.
func (c *crew) take(ctx context.Context, id string) error {
	_, err := hold.Take(ctx, c.session.Client, id, hold.Request{Hold: c.ownHold()})
	return err
}

// rewriteHolds replaces the holds on a node that pass a test by this run's own, as a change
// leaves it. The node's hook is open if that of any was.
func (c *crew) rewriteHolds(ctx context.Context, id string, test func(model.Hold) bool, change func(*model.Hold)) error {
	_, err := hold.Amend(ctx, c.session.Client, id, func(state hold.State, record *model.NodeRecord) error {
		replaced := judge.Filter(state.Standing.Holds(), func(held model.Hold) bool { return c.ownHold().Same(held) || test(held) })
		if len(replaced) == 0 {
			return state.Refusal()
		}
		own := replaced[len(replaced)-1]
		own.Purpose = model.ForRun
		if !c.ownHold().Same(own) {
			own.Holder = c.run.Holder()
		}
		own.HookOpen = slices.ContainsFunc(replaced, func(held model.Hold) bool { return held.HookOpen })
		change(&own)
		others := judge.Filter(record.Absence.Holds, func(held model.Hold) bool { return !slices.Contains(replaced, held) })
		record.Absence.Holds = append(others, own)
		return state.Refusal()
	})
	return err
}

func noOther(model.Hold) bool { return false }

// markHook says on a node's hold whether its hook has yet to end well. Until it has, nothing
// but -force gives the node work.
func (c *crew) markHook(ctx context.Context, id string, open bool) error {
	return c.rewriteHolds(ctx, id, noOther, func(own *model.Hold) { own.HookOpen = open })
}

// takeOver makes the holds that other runs have left on a node this run's, so that the node
// returns with it. Those runs are not under way, since this one has the claim. What a hook
// left half done is finished only by a hook.
func (c *crew) takeOver(ctx context.Context, id string) error {
	left := func(held model.Hold) bool {
		return held.Purpose == model.ForRun && (!held.HookOpen || c.options.Exec != "")
	}
	return c.rewriteHolds(ctx, id, left, func(*model.Hold) {})
}

// adoptInherited gives a hold to each node that only the record of an earlier release says
// that this run took out of service.
func (c *crew) adoptInherited(ctx context.Context) error {
	for _, target := range c.run.Targets(func(t model.Target) bool { return t.Cordoned }) {
		node, err := c.session.Client.Node(ctx, target.ID)
		if err == nil && node != nil && !node.Eligible() {
			_, err = hold.Take(ctx, c.session.Client, target.ID, hold.Request{Hold: c.ownHold(), Vouched: true})
			unnamed := func(held model.Hold) bool { return held.Purpose == model.ForUnknown && target.Begun() }
			open := target.Hook == model.HookFailed || target.Hook == model.HookCutOff
			err = cmp.Or(err, c.rewriteHolds(ctx, target.ID, unnamed, func(own *model.Hold) { own.HookOpen = open }))
		}
		if err == nil {
			err = c.run.Update(ctx, func(t *model.Target) { t.Cordoned = false }, target.ID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// undo returns a node to service, unless its hook did not finish or it has failed since.
func (c *crew) undo(ctx context.Context, target model.Target) error {
	node, err := c.session.Client.Node(ctx, target.ID)
	if err != nil || node == nil {
		return err
	}
	mon := c.session.Monitor
	if target.Unsound() && !node.Eligible() {
		mon.Warn(verdict.Because(verdict.CodeNotOurs, c.Subject(target),
			fmt.Sprintf("Node %q stays out of service: %s", target.Name, run.Standing(target)),
			fmt.Sprintf(`Once you have checked it, run "nomad-ext node-restore -force %s"`, model.Short(target.ID))))
		return nil
	}
	// The run's record is the later word on its hook.
	if target.Hook == model.HookDone {
		if err := c.markHook(ctx, target.ID, false); err != nil {
			return err
		}
	}
	obstacle, err := restore.Undo(ctx, c.session, target.ID, c.run.Holder())
	switch {
	case err != nil:
	case obstacle != nil:
		mon.Warn(*obstacle)
	case !node.Eligible():
		mon.Tell(monitor.NodeUndone(target.Name, string(target.Phase)))
		err = voter.Free(ctx, c.session.Client, target.ID)
	}
	return err
}
