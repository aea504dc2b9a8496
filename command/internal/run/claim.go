package run

import (
	"context"
	"fmt"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// holder is this process, as holds and places name it.
func (e *Engine) holder() model.Holder {
	holder := e.options.Holder
	holder.RunID = e.id
	return holder
}

func (e *Engine) held(claimant *hold.Claimant) error {
	return verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
		fmt.Sprintf("Run %q holds the cluster, from %s", claimant.RunID, claimant.Description),
		fmt.Sprintf("If that process is dead, repeat its command with -run-id=%[1]s, or undo it with -abort -run-id=%[1]s",
			claimant.RunID))
}

// claimed does some work while holding the cluster.
func (e *Engine) claimed(ctx context.Context, work func(context.Context) verdict.Verdict) verdict.Verdict {
	claim, err := hold.AcquireClaim(ctx, e.session, e.holder())
	if err != nil {
		return wait.Failed(ctx, err)
	}
	e.claim = claim
	v := work(claim.Bind(ctx))
	return v.Join(e.tidy(ctx, "give up the claim", claim.Release))
}

// tidy does something even after a signal, but not after losing the claim.
func (e *Engine) tidy(ctx context.Context, what string, do func(context.Context) error) verdict.Verdict {
	limit := 2 * wait.TidyLimit
	if e.unreachable.Load() {
		limit /= 20
	}
	ctx, cancel := wait.Tidy(ctx, limit)
	defer cancel()
	err := do(ctx)
	if err == nil {
		return verdict.Passed()
	}
	e.unreachable.Store(ctx.Err() != nil)
	cause := wait.Cause(ctx, err)
	if cause.Code != verdict.CodeClaimLost {
		cause = verdict.Because(verdict.CodeTidyFailed, verdict.Subject{},
			fmt.Sprintf("Could not %s; run this again, or %s -abort -run-id=%s", what, e.options.Line.Command, e.id), cause.Message)
	}
	return verdict.Of(verdict.Failed, cause)
}

// WindDown lets the targets in hand finish, and starts no more. It reports whether there are any.
func (e *Engine) WindDown() bool {
	if !e.running.Load() {
		return false
	}
	e.endIntake(verdict.Because(verdict.CodeInterrupted, verdict.Subject{},
		fmt.Sprintf("Stopped by a signal (interrupt), with %ss left to do", e.work.Noun())))
	e.session.Monitor.Tell(monitor.RunWindsDown(e.work.Noun()))
	return true
}

// heedStop winds the run down once -stop asks for that, until the result is called.
func (e *Engine) heedStop(ctx context.Context) (done func()) {
	return Background(ctx, func(ctx context.Context) {
		by, err := e.claim.AwaitStop(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			e.session.Monitor.Tell(monitor.RunUnstoppable(wait.Cause(ctx, err)))
		default:
			e.endIntake(verdict.Because(verdict.CodeRollStopped, verdict.Subject{},
				fmt.Sprintf("Stopped by %s (-stop), with %ss left to do", by, e.work.Noun())))
			e.session.Monitor.Tell(monitor.RunAskedToStop(e.work.Noun(), by))
		}
	})
}

// Background does some work until the result is called, which waits for its end.
func Background(ctx context.Context, work func(context.Context)) (done func()) {
	ctx, cancel := context.WithCancel(ctx)
	var ended sync.WaitGroup
	ended.Go(crash.Guard(func() { work(ctx) }))
	return func() {
		cancel()
		ended.Wait()
	}
}

// Stop asks the process of a run to finish the targets in hand, and waits until it has ended.
func (e *Engine) Stop(ctx context.Context) verdict.Verdict {
	claimed, err := e.name(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if claimed {
		if v := hold.StopRoll(ctx, e.session, e.id, e.holder()); v.Outcome() != verdict.Done {
			return v
		}
	}
	if err := e.load(ctx, claimed); err != nil {
		return wait.Failed(ctx, err)
	}
	return verdict.Passed()
}

// Abort undoes what an abandoned run left, and forgets the run.
func (e *Engine) Abort(ctx context.Context) verdict.Verdict {
	e.process = ctx
	claimed, err := e.name(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	return e.claimed(ctx, func(ctx context.Context) verdict.Verdict {
		err := e.load(ctx, claimed)
		if err == nil {
			e.session.Monitor.Tell(monitor.RunUndoing(e.id))
			err = e.work.Undo(ctx, e.run)
		}
		if err == nil {
			err = e.run.stored.remove(ctx, e.session.Client)
		}
		if err != nil {
			return wait.Failed(ctx, err)
		}
		return verdict.Passed()
	})
}

// name settles which run -stop or -abort means: without a name, the one that has the claim.
// It reports whether that run has it.
func (e *Engine) name(ctx context.Context) (claimed bool, err error) {
	claimant, err := hold.ReadClaim(ctx, e.session.Client)
	if err != nil {
		return false, err
	}
	if e.id == "" && claimant != nil && CheckID(claimant.RunID) == nil {
		e.id = claimant.RunID
	}
	if e.id == "" {
		return false, verdict.Because(verdict.CodeNotFound, verdict.Subject{}, "No run holds the cluster; name one with -run-id")
	}
	claimed = claimant != nil && claimant.RunID == e.id
	return claimed, e.load(ctx, claimed)
}

// load reads the named run as it is. One that has the claim may have stored nothing yet.
func (e *Engine) load(ctx context.Context, claimed bool) error {
	stored, err := Read(ctx, e.session.Client, e.id)
	switch {
	case err != nil:
		return err
	case stored.Exists():
		err = e.options.Line.checkCommand(stored)
	case !claimed:
		err = verdict.Because(verdict.CodeNotFound, verdict.Subject{}, fmt.Sprintf("There is no run %q", e.id))
	}
	if err == nil {
		e.run = newRun(e, stored, stored.Run)
	}
	return err
}
