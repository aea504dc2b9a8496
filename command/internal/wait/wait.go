// Package wait holds the loop that every command shares: read a snapshot, judge
// it, print what changed, wait for a change.
package wait

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Session is what a command waits with.
type Session struct {
	Client   *cluster.Client
	Monitor  *monitor.Monitor
	FailFast bool
}

// Step reads a snapshot through the view and judges it.
type Step func(context.Context, *cluster.View) (verdict.Verdict, error)

// Loop is one wait. Its grace periods carry over from one Run to the next.
type Loop struct {
	Session
	Step Step
	// Act, if set, may change the cluster in answer to an open verdict, and
	// reports whether it did.
	Act func(context.Context, verdict.Verdict) (bool, error)

	view  *cluster.View
	since map[verdict.Key]moment
}

// moment is a point in time, with how long Nomad had been out of reach by then.
type moment struct {
	at     time.Time
	cutOff time.Duration
}

// Until waits until step's verdict is over.
func (s Session) Until(ctx context.Context, step Step) verdict.Verdict {
	return (&Loop{Session: s, Step: step}).Run(ctx)
}

// Run waits until the verdict is over, and has been confirmed. The view is a
// patchwork of reads from different moments, so an ending counts only if a
// second judgement, made wholly of new reads, agrees; and a failure is shown
// only once what it is about has been read again.
func (l *Loop) Run(ctx context.Context) verdict.Verdict {
	if l.view == nil {
		l.view = l.Client.NewView()
	}
	defer l.Monitor.Rest()
	var shown verdict.Verdict
	var doubted map[verdict.Key]bool
	confirming := verdict.Waiting
	for {
		v, err := l.Step(ctx, l.view)
		if err != nil {
			return shown.Abort(Cause(ctx, err))
		}
		v, slowest, due := l.ripen(v)

		failures, settled := map[verdict.Key]bool{}, true
		for _, part := range v.Parts {
			if part.IsFailure() {
				if failures[part.Key()] = true; !doubted[part.Key()] {
					l.view.ExpireAbout(part.Subject)
					settled = false
				}
			}
		}
		doubted = failures
		state := v.State(l.FailFast)
		if state != verdict.Waiting && (state != confirming || !settled) {
			l.view.Expire()
			confirming = state
			continue
		}
		if confirming = verdict.Waiting; !settled {
			continue
		}

		shown = v
		l.Monitor.Show(v, slowest)
		if state != verdict.Waiting {
			return v
		}
		if err := l.next(ctx, v, due); err != nil {
			return shown.Abort(Cause(ctx, err))
		}
	}
}

// next acts on an open verdict, or else waits for a change.
func (l *Loop) next(ctx context.Context, v verdict.Verdict, due time.Time) error {
	if l.Act != nil {
		acted, err := l.Act(ctx, v)
		if err != nil || acted {
			l.view.Expire()
			maps.DeleteFunc(l.since, func(key verdict.Key, _ moment) bool { return key.JobID == "" })
			return err
		}
	}
	return l.view.Wait(ctx, v.Parts, due)
}

// ripen times the waiting parts, leaving out the time spent cut off from Nomad.
// It also gives the one that has lasted longest, and when the next grace period
// ends.
func (l *Loop) ripen(v verdict.Verdict) (ripe verdict.Verdict, slowest string, due time.Time) {
	now := moment{time.Now(), l.Client.CutOff()}
	since := make(map[verdict.Key]moment, len(l.since))
	age := func(key verdict.Key) time.Duration {
		return max(0, now.at.Sub(since[key].at)-(now.cutOff-since[key].cutOff))
	}
	longest, held := time.Duration(-1), true
	for _, part := range v.Parts {
		if part.State != verdict.Waiting {
			continue
		}
		key := part.Key()
		if since[key] = l.since[key]; since[key].at.IsZero() {
			since[key] = now
		}
		if (held && !part.Held) || (held == part.Held && age(key) > longest) {
			longest, held, slowest = age(key), part.Held, part.Message
		}
		if part.Lapse != nil && age(key) < part.Lapse.After {
			if end := now.at.Add(part.Lapse.After - age(key)); due.IsZero() || end.Before(due) {
				due = end
			}
		}
	}
	l.since = since
	return v.Ripen(age), slowest, due
}

// Cause words an error as a reason. Once ctx has ended, why it did matters more
// than the request that it cut short.
func Cause(ctx context.Context, err error) verdict.Reason {
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if reason, ok := errors.AsType[verdict.Reason](err); ok {
		return reason
	}
	if failure, ok := errors.AsType[*cluster.Error](err); ok {
		return verdict.Because(failure.Code(), verdict.Subject{}, failure.Message)
	}
	if ambiguous, ok := errors.AsType[*cluster.Ambiguous](err); ok {
		return verdict.Because(verdict.CodeAmbiguous, verdict.Subject{}, ambiguous.Message, monitor.Columns(ambiguous.Matches)...)
	}
	return verdict.Because(verdict.CodeInternal, verdict.Subject{}, err.Error())
}

// Failed is the verdict of a command that an error stopped.
func Failed(ctx context.Context, err error) verdict.Verdict {
	return verdict.Verdict{}.Abort(Cause(ctx, err))
}

// Tidy gives a context for undoing our own changes after ctx may have ended.
func Tidy(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(context.WithoutCancel(ctx), limit,
		verdict.Because(verdict.CodeUnreachable, verdict.Subject{}, "Nomad did not answer within "+limit.String()))
}
