package roll

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// turn is one node's passage through the phases.
type turn struct {
	session  wait.Session
	roll     *Roll
	id, name string
	// retry is set if the node starts again from its drain, and so from its hook.
	retry bool
	// hookFailed is set if the present phase has shown the hook to have failed, and
	// cutOff if the hook ended without an answer.
	hookFailed, cutOff bool
	// unseen is the end of the hook's output, if that was not shown.
	unseen []string
	// health judges the node once it is back. watch keeps what it has seen from one
	// phase to the next.
	health observe.Step
	watch  *wait.Loop
}

func (t *turn) subject() verdict.Subject { return verdict.Subject{NodeID: t.id} }

func (t *turn) record() Record { return t.roll.progress.record(t.id) }

// withNodeTimeout bounds a wait by -node-timeout and some more. late begins the message.
func (r *Roll) withNodeTimeout(ctx context.Context, more time.Duration, subject verdict.Subject, late string) (context.Context, context.CancelFunc) {
	if r.options.NodeTimeout == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, r.options.NodeTimeout+more,
		verdict.Because(verdict.CodeTimeout, subject, fmt.Sprintf("%s within %s (-node-timeout)", late, r.options.NodeTimeout)))
}

// run takes a node from its recorded phase to the end. Each phase is recorded before
// it begins, and all but the hook can be repeated. Its errors are not the node's own.
func (t *turn) run(run context.Context) (err error) {
	defer crash.Into(&err)
	defer t.roll.rest(t.id)
	if err := t.rewind(run); err != nil {
		return err
	}
	late := fmt.Sprintf("Node %q was not done", t.name)
	ctx, cancel := t.roll.withNodeTimeout(run, 0, t.subject(), late)
	defer cancel()
	for again := t.record().begun(); !t.record().over(); again = false {
		if t.record().Phase == Soaking {
			// The soak's own length does not count.
			ctx, cancel = t.roll.withNodeTimeout(run, t.roll.options.Soak, t.subject(), late)
			defer cancel()
		}
		t.hookFailed = false
		began := t.roll.beginPhase(t.id)
		v, next := t.phase(ctx, again)
		if v.Outcome() != verdict.Done && t.cutShort(run) {
			return nil
		}
		if v := t.conclude(run, v, next, time.Since(began)); v.Outcome() != verdict.Done {
			t.session.Monitor.Fail(v)
			t.roll.fail(t.id, v)
			return nil
		}
	}
	t.session.Monitor.Tell(monitor.NodeDone(t.name))
	return nil
}

// cutShort reports whether the run's end has left the present phase open rather than
// failed. -timeout does fail a node that has yet to work: nobody may be there to see it.
func (t *turn) cutShort(run context.Context) bool {
	if run.Err() == nil {
		return false
	}
	phase := t.record().Phase
	return wait.Cause(run, nil).Code != verdict.CodeTimeout || (phase != Restoring && phase != Verifying)
}

// rewind takes a node that an earlier process began back to where it must start now.
func (t *turn) rewind(ctx context.Context) error {
	if !t.record().begun() {
		return nil
	}
	return t.roll.progress.update(ctx, func(record *Record) {
		switch {
		case t.retry:
			record.Retried = record.broken()
			record.enter(Draining)
		case record.Phase.proves():
			// What it proved then says nothing of now.
			record.Phase = Restoring
		}
	}, t.id)
}

// conclude records how a phase ended, even if a signal comes just then.
func (t *turn) conclude(ctx context.Context, v verdict.Verdict, next Phase, spent time.Duration) verdict.Verdict {
	ctx, cancel := wait.Tidy(ctx, tidyLimit)
	defer cancel()
	passed := v.Outcome() == verdict.Done
	if !passed && t.record().Phase.proves() {
		t.session.Monitor.Fail(v)
		v = v.Join(t.withdraw(ctx))
	}
	t.roll.rest(t.id)
	err := t.roll.progress.update(ctx, func(record *Record) {
		record.spend(spent)
		switch {
		case passed:
			record.CutOff = t.cutOff
			record.enter(next)
		case t.hookFailed:
			record.enter(Executing)
			record.HookFailed = true
			record.Failure = verdict.CodeHookFailed
		default:
			record.Failure = firstCode(v)
		}
	}, t.id)
	if err != nil {
		return v.Abort(wait.Cause(ctx, err))
	}
	return v
}

// phase does the present phase, and names the next. again is set if an earlier
// process began it.
func (t *turn) phase(ctx context.Context, again bool) (verdict.Verdict, Phase) {
	record := t.record()
	next := t.roll.options.after(record.Phase)
	switch record.Phase {
	case Pending:
		return verdict.Passed(), next
	case Draining:
		return t.drain(ctx, t.roll.options.Drain), next
	case Executing:
		if record.HookFailed {
			return t.mended(ctx)
		}
		return t.execute(ctx, again), next
	case Restarting:
		return t.awaitReturn(ctx), next
	case Restoring:
		return t.restore(ctx), next
	case Verifying:
		return t.verify(ctx), next
	case Soaking:
		return t.soak(ctx), next
	default:
		return t.purge(ctx), next
	}
}

// after gives the next phase that the options call for.
func (o Options) after(phase Phase) Phase {
	needed := map[Phase]bool{
		Draining:   true,
		Executing:  o.Exec != "" || o.Restart != fleet.RestartNone,
		Restarting: !o.Retire,
		Restoring:  !o.Retire,
		Verifying:  len(o.Verify) > 0,
		Soaking:    o.Soak > 0,
		Purging:    o.Retire,
	}
	for _, later := range phases[slices.Index(phases, phase)+1:] {
		if needed[later] {
			return later
		}
	}
	return Finished
}

func (t *turn) read(ctx context.Context) (*model.Node, error) {
	node, err := t.session.Client.Node(ctx, t.id)
	if err == nil && node == nil {
		err = removed(t.record())
	}
	return node, err
}

func removed(record Record) verdict.Reason {
	return verdict.Because(verdict.CodeNodeGone, verdict.Subject{NodeID: record.ID}, fmt.Sprintf("Node %q was removed from the cluster", record.Name),
		"-skip="+record.Name+" goes on without it")
}

func (t *turn) drain(ctx context.Context, options drain.Options) verdict.Verdict {
	if _, err := t.roll.cordon(ctx, t.record()); err != nil {
		return wait.Failed(ctx, err)
	}
	node, err := t.read(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	// Its batch was planned, unless it has been back in service since.
	options.Planned = !t.retry
	options.Hold = t.roll.ownHold()
	options.OnBlocked = func(ctx context.Context) error { return t.roll.steering.giveUp(ctx, "a replacement finds no room") }
	v, _ := drain.Run(ctx, t.session, node, options)
	return v
}

func (t *turn) purge(ctx context.Context) verdict.Verdict {
	for {
		var node *model.Node
		v := t.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
			node, err = o.View.WatchNode(ctx, t.id)
			return fleet.Retired(t.id, node, t.roll.options.Drain.Goal), err
		})
		if v.Outcome() != verdict.Done || node == nil {
			return v
		}
		// The next round sees it gone, or waits for it to go down again.
		if err := t.session.Client.Write().PurgeNode(ctx, node); err != nil && !cluster.Is(err, cluster.Conflict) {
			return wait.Failed(ctx, err)
		}
	}
}
