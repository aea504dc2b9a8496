package roll

import (
	"context"
	"fmt"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// WindDown lets the nodes that are being worked on finish, and starts no more.
// It reports whether there are any.
func (r *Roll) WindDown() bool {
	if !r.running.Load() {
		return false
	}
	r.endIntake(verdict.Because(verdict.CodeInterrupted, verdict.Subject{}, "Stopped by a signal (interrupt), with nodes left to do"))
	r.session.Monitor.Tell(monitor.RunInterrupted)
	return true
}

// heedStop winds the roll down once -stop asks for that, until the result is called.
func (r *Roll) heedStop(ctx context.Context) (done func()) {
	return background(ctx, func(ctx context.Context) {
		by, err := r.progress.claim.AwaitStop(ctx)
		switch {
		case ctx.Err() != nil:
		case err != nil:
			r.session.Monitor.Tell(monitor.RunUnstoppable(wait.Cause(ctx, err)))
		default:
			r.endIntake(verdict.Because(verdict.CodeRollStopped, verdict.Subject{}, fmt.Sprintf("Stopped by %s (-stop), with nodes left to do", by)))
			r.session.Monitor.Tell(monitor.RunStopping(by))
		}
	})
}

// background does some work until the result is called, which waits for its end.
func background(ctx context.Context, work func(context.Context)) (done func()) {
	ctx, cancel := context.WithCancel(ctx)
	var ended sync.WaitGroup
	ended.Go(crash.Guard(func() { work(ctx) }))
	return func() {
		cancel()
		ended.Wait()
	}
}

// duringIntake gives a context for a wait that is only for the next node's sake.
func (r *Roll) duringIntake(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(r.intake, crash.Guard(func() { cancel(context.Cause(r.intake)) }))
	return ctx, func() {
		detach()
		cancel(nil)
	}
}

// Stop asks the process of a run to finish the nodes in hand, and waits until it
// has ended. Without a run ID it takes the one that holds the claim.
func (r *Roll) Stop(ctx context.Context) verdict.Verdict {
	claimant, err := r.findRun(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	live := claimant != nil && claimant.RunID == r.progress.id
	if live {
		if v := hold.StopRoll(ctx, r.session, r.progress.id, r.holder()); v.Outcome() != verdict.Done {
			return v
		}
	}
	found, err := r.progress.load(ctx)
	if err == nil && !found && !live {
		err = noSuchRun(r.progress.id)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}
	return verdict.Passed()
}

// findRun settles which run -stop or -abort means, and gives the one that holds the
// claim, if any.
func (r *Roll) findRun(ctx context.Context) (*hold.Claimant, error) {
	r.progress.id = r.options.RunID
	stored, err := r.hasVariables(ctx)
	if err != nil {
		return nil, err
	}
	var claimant *hold.Claimant
	if stored {
		claimant, err = hold.ReadClaim(ctx, r.session.Client)
		if err != nil {
			return nil, err
		}
	}
	if r.progress.id == "" && claimant != nil && CheckRunID(claimant.RunID) == nil {
		r.progress.id = claimant.RunID
	}
	if r.progress.id == "" {
		return nil, verdict.Because(verdict.CodeNotFound, verdict.Subject{}, "No run holds the cluster; name one with -run-id")
	}
	return claimant, nil
}

func noSuchRun(id string) error {
	return verdict.Because(verdict.CodeNotFound, verdict.Subject{}, fmt.Sprintf("There is no run %q", id))
}
