package drain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// tidyUp records how a run has failed, and undoes what must not stay. A signal asks for a
// quick end, and rolls nothing back.
func (d *drainer) tidyUp(ctx context.Context, failure verdict.Verdict) verdict.Verdict {
	if !d.calledOff {
		d.session.Monitor.Fail(failure)
	}
	v := failure
	if d.own != nil {
		d.leave(ctx)
		// A node that left service for a surge's sake alone does not stay out for it.
		forSurge := d.reached == held && len(d.surge.Raised()) > 0 && d.options.Mode != Regardless
		if forSurge || (d.options.Rollback && !failure.Has(verdict.CodeInterrupted)) {
			undone := d.rollBack(ctx, failure)
			// The moves that had yet to start never will.
			v.Parts = judge.Filter(v.Parts, func(p verdict.Part) bool { return p.IsFailure() || p.Code != verdict.CodeMoveWaiting })
			v = v.Join(undone)
		} else {
			d.advise(failure)
		}
	}
	if err := d.surge.Undo(ctx); err != nil {
		v.Add(judge.Failed(verdict.CodeSurgeLeft, d.subject(),
			`The surge could not be undone; run this again, or "nomad-ext node-restore"`, err.Error()))
	}
	return v
}

// leave records what has been seen, and that this process is no longer at work.
func (d *drainer) leave(ctx context.Context) {
	ctx, cancel := surge.Tidy(ctx)
	defer cancel()
	err := d.own.Settle(ctx, model.HoldLeft, d.seen)
	if err != nil && d.losses.Any() {
		d.session.Monitor.Warn(verdict.Because(verdict.CodeHoldUnrecorded, d.subject(),
			fmt.Sprintf("The lost disks of node %q cannot be recorded, so a later run may not know of them", d.state.Node.Name),
			err.Error()))
	}
}

// advise says after a failure how the node is left, if it is left to us. The error for a
// lost disk has the commands to go on with, and waiting would not help.
func (d *drainer) advise(failure verdict.Verdict) {
	switch {
	case failure.Has(verdict.CodeDrainCanceled), failure.Has(verdict.CodeNodeGone), failure.Has(verdict.CodeDiskLost):
	case d.reached == draining:
		d.session.Monitor.Tell(monitor.DrainStays(d.state.Node))
	case d.own.Remembers():
		d.session.Monitor.Tell(monitor.StaysIneligible(d.state.Node))
	}
}

// rollBack releases our hold and those of dead drains, and gives the bad replacements another
// place if their old node takes work again. Moves that are still bad then stay owed.
func (d *drainer) rollBack(ctx context.Context, failure verdict.Verdict) verdict.Verdict {
	moved := d.reached >= guarding && d.options.Mode != Plain
	terms := d.own.Terms()
	terms.Proves = true
	terms.Keep = hold.KeepAll
	v, released := release(ctx, d.session, d.state.Node, terms, longestShutdown(d.allocations))
	if v.Outcome() != verdict.Done {
		return v
	}
	if released.Obstacle != nil || released.Node == nil {
		return v
	}
	var mended []*model.Allocation
	if moved && released.Changed {
		v, mended = d.moveBack(ctx, failure)
		d.session.Monitor.Tell(monitor.NotSafeToStop(d.state.Node))
	}
	ending, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	// If that fails, the next holder or restore ends the absence.
	_ = hold.End(ending, d.session.Client, d.state.Node.ID, func(owed model.Owed) bool {
		standsFor := func(a *model.Allocation) bool { return a.JobKey() == owed.Job && a.Name == owed.Name }
		return owed.Seen.Troubled() || !slices.ContainsFunc(mended, standsFor)
	})
	return v
}

func longestShutdown(allocations []*model.Allocation) (longest time.Duration) {
	for _, a := range allocations {
		longest = max(longest, a.Group().ShutdownTime())
	}
	return longest
}

// RollBack undoes a drain of ours that has ended, and frees the node's turn.
func RollBack(ctx context.Context, s wait.Session, node *model.Node, options Options) verdict.Verdict {
	reading, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	state, err := hold.Read(reading, s.Client, node.ID)
	if err != nil {
		return rollbackFailed(reading, s, node, err)
	}
	if !slices.ContainsFunc(state.Standing.Holds(), options.Hold.Same) {
		return verdict.Passed()
	}
	allocations, err := s.Client.NodeAllocations(reading, node.ID)
	if err != nil {
		return rollbackFailed(reading, s, node, err)
	}
	v, _ := release(ctx, s, node, hold.Terms{Picks: options.Hold.Same, Keep: hold.KeepAll}, longestShutdown(allocations))
	if v.Outcome() != verdict.Done {
		return v
	}
	freeing, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	// A place that stays ends by itself once the node takes work.
	_ = voter.Free(freeing, s.Client, node.ID)
	if options.MaxConcurrent == 0 {
		return v
	}
	if err := hold.FreeUnusedTurn(freeing, s.Client, options.TurnGroup, node.ID); err != nil {
		s.Monitor.Warn(turnKept(freeing, node, err))
	}
	return v
}

// rollbackLimit is what a rollback may take, beyond the time that its node's jobs ask for to stop.
const rollbackLimit = 3 * time.Minute

// release lets go of a node after a failure, and says what came of that.
func release(
	ctx context.Context, s wait.Session, node *model.Node, terms hold.Terms, shutdown time.Duration,
) (verdict.Verdict, hold.Released) {
	subject := verdict.Subject{NodeID: node.ID}
	limit := rollbackLimit + shutdown
	ctx, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), limit,
		verdict.Because(verdict.CodeRollbackFailed, subject, "The rollback was not over after "+limit.String()))
	defer cancel()
	var released hold.Released
	terms, err := terms.AndTheDead(ctx, s, node.ID)
	if err == nil {
		released, err = hold.Release(ctx, s, node.ID, terms)
	}
	switch {
	case err != nil:
		return rollbackFailed(ctx, s, node, err), released
	case released.Held:
		s.Monitor.Warn(verdict.Because(verdict.CodeNotOurs, subject, "Only our own hold was rolled back. "+released.Obstacle.Message))
	case released.DrainGoesOn:
		s.Monitor.Warn(verdict.Because(verdict.CodeNotOurs, subject,
			fmt.Sprintf("The drain of node %s is somebody else's, so it is not rolled back and goes on", s.Monitor.Names().Node(node))))
	case released.Obstacle != nil:
		s.Monitor.Warn(verdict.Because(verdict.CodeRolledBack, subject, "The drain was rolled back. "+released.Obstacle.Message))
	case released.Changed:
		s.Monitor.Warn(verdict.Because(verdict.CodeRolledBack, subject,
			fmt.Sprintf("The drain was rolled back, and node %s is eligible again", s.Monitor.Names().Node(node))))
	}
	return verdict.Passed(), released
}

func rollbackFailed(ctx context.Context, s wait.Session, node *model.Node, err error) verdict.Verdict {
	cause := wait.Cause(ctx, err)
	if reason, ok := errors.AsType[verdict.Reason](err); ok {
		// That names what was still being waited for.
		cause = reason
	}
	return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeRollbackFailed, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf(`Node %s could not be rolled back; run "nomad-ext node-restore"`, s.Monitor.Names().Node(node)),
		append([]string{cause.Message}, cause.Details...)...))
}
