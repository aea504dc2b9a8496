package reboot

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/due"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// retryWithoutWindow stands for the next window, where there is none.
const retryWithoutWindow = 24 * time.Hour

// checkFailedMoves keeps the timer from stopping a job every few minutes, for a move that
// has failed and has no reason to go better now.
func (r *rebooter) checkFailedMoves(ctx context.Context) error {
	if !time.Now().Before(r.due.RetryAt) {
		r.due.Failed = nil
		return nil
	}
	for _, move := range r.due.Failed {
		job, err := r.session.Client.WholeJob(ctx, move.Job)
		if err != nil {
			return err
		}
		if job != nil && job.Digest() == move.Digest {
			return verdict.Because(verdict.CodeMoveFailedBefore, verdict.AboutGroup(move.Job, ""),
				fmt.Sprintf("An earlier try failed to move job %q, so this host waits until that job changes, or until after %s",
					move.Job, r.due.RetryAt.Local().Format(TimeLayout)),
				"To try again sooner, run: "+due.Purge(r.node.ID))
		}
	}
	r.due.Failed = nil
	return nil
}

func (r *rebooter) noteFailedMoves(ctx context.Context, keys []model.JobKey) error {
	if len(keys) == 0 {
		return nil
	}
	r.due.RetryAt = time.Now().Add(retryWithoutWindow)
	if r.options.Window != nil {
		r.due.RetryAt = r.period.Closes
	}
	for _, key := range keys {
		job, err := r.session.Client.WholeJob(ctx, key)
		if err != nil {
			return err
		}
		if job != nil {
			r.due.Failed = append(r.due.Failed, due.Move{Job: key, Digest: job.Digest()})
		}
	}
	return nil
}

// stoppedInVain lists the jobs that the same try would disturb again: those whose replacements
// or extra instances did not come up, and those that were stopped to wait for this node.
func stoppedInVain(failure verdict.Verdict, moves []drained.Move, raised []model.JobKey) []model.JobKey {
	keys := judge.Filter(raised, func(key model.JobKey) bool { return len(failure.About(key).Reasons()) > 0 })
	for _, move := range moves {
		key := model.JobKey{Namespace: move.Namespace, ID: move.JobID}
		blamed := len(failure.About(key).Reasons()) > 0
		begun := move.NewID != "" || slices.Contains([]drained.MoveStatus{drained.MoveFailed, drained.MoveUnplaced}, move.Status)
		if (blamed && begun) || move.Status == drained.MovePinned {
			keys = append(keys, key)
		}
	}
	return model.DistinctJobs(keys)
}

// remember records why a host that is due has not rebooted.
func (r *rebooter) remember(ctx context.Context, why verdict.Reason, outcome verdict.Verdict) {
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	r.due.Obstacle = &due.Obstacle{Code: why.Code, Message: r.session.Monitor.Cleaned([]verdict.Reason{why})[0].Message}
	err := r.noteFailedMoves(ctx, stoppedInVain(outcome, r.moves, r.raised))
	if err == nil {
		err = due.Store(ctx, r.session.Client, r.due)
	}
	if err != nil {
		r.session.Monitor.Warn(verdict.Because(verdict.CodeHoldUnrecorded, r.subject(),
			"The next check will not know how this one ended", wait.Cause(ctx, err).Message))
	}
}

// noteUnknown records a host that cannot tell whether it needs a reboot as one that is stuck,
// since it will never have one.
func (r *rebooter) noteUnknown(ctx context.Context, cause error) {
	var err error
	r.due, err = due.Read(ctx, r.session.Client, r.node)
	if why := wait.Cause(ctx, cause); err == nil && why.Code == verdict.CodeRebootUnknown {
		r.remember(ctx, why, verdict.Passed())
	}
}
