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
	"github.com/nomad-ext/nomad-ext/command/internal/notify"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Session is what a command waits with.
type Session struct {
	Client   *cluster.Client
	Monitor  *monitor.Monitor
	FailFast bool
	// Notifier is nil without -notify.
	Notifier *notify.Notifier
}

// Loop is one wait. Its grace periods carry over from one Run to the next.
type Loop struct {
	Session Session
	Step    observe.Step
	// Act, if set, may change the cluster in answer to an open verdict, and
	// reports whether it did.
	Act func(context.Context, verdict.Verdict) (bool, error)

	observer *observe.Observer
	since    map[verdict.Key]moment
}

// moment is a point in time, with how long Nomad had been out of reach by then.
type moment struct {
	at     time.Time
	cutOff time.Duration
}

// Until waits until step's verdict is over.
func (s Session) Until(ctx context.Context, step observe.Step) verdict.Verdict {
	return (&Loop{Session: s, Step: step}).Run(ctx)
}

// Once judges the present state without waiting, and prints nothing. No grace
// period has run out in its verdict.
func (s Session) Once(ctx context.Context, step observe.Step) (verdict.Verdict, error) {
	return step(ctx, observe.New(s.Client))
}

// Run waits until the verdict is over, and has been confirmed. The view is a
// patchwork of reads from different moments, so an ending counts only if a
// second judgement, made wholly of new reads, agrees; and a failure is shown
// only once what it is about has been read again.
func (l *Loop) Run(ctx context.Context) verdict.Verdict {
	if l.observer == nil {
		l.observer = observe.New(l.Session.Client)
		l.observer.Waits = true
	}
	defer l.Session.Monitor.Rest()
	var shown verdict.Verdict
	var doubted map[verdict.Key]bool
	confirming := verdict.Waiting
	for {
		v, err := l.Step(ctx, l.observer)
		if err != nil {
			return shown.Abort(Cause(ctx, err))
		}
		v, slowest, due := l.ripen(v)

		failures := map[verdict.Key]bool{}
		settled := true
		for _, part := range v.Parts {
			if part.IsFailure() {
				failures[part.Key()] = true
				if !doubted[part.Key()] {
					l.observer.View.ExpireAbout(part.Subject)
					settled = false
				}
			}
		}
		doubted = failures
		state := v.State(l.Session.FailFast)
		if state != verdict.Waiting && (state != confirming || !settled) {
			l.observer.View.Expire()
			confirming = state
			continue
		}
		confirming = verdict.Waiting
		if !settled {
			continue
		}

		shown = v
		l.Session.Monitor.Show(v, slowest)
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
			l.observer.View.Expire()
			maps.DeleteFunc(l.since, func(key verdict.Key, _ moment) bool { return key.JobID == "" })
			return err
		}
	}
	return l.observer.View.Wait(ctx, interest(v, due))
}

// interest lists what a verdict waits for, with the parts that can move by
// themselves first.
func interest(v verdict.Verdict, due time.Time) cluster.Interest {
	var moving, dependent []verdict.Subject
	poll := false
	for _, part := range v.Parts {
		switch {
		case part.State != verdict.Waiting:
			continue
		case part.Dependent:
			dependent = append(dependent, part.Subject)
		default:
			moving = append(moving, part.Subject)
		}
		poll = poll || part.Poll
	}
	return cluster.Interest{Subjects: append(moving, dependent...), Poll: poll, Until: due}
}

// ripen times the waiting parts, leaving out the time spent cut off from Nomad.
// It also gives the one that has lasted longest, and when the next grace period
// ends.
func (l *Loop) ripen(v verdict.Verdict) (ripe verdict.Verdict, slowest string, due time.Time) {
	now := moment{time.Now(), l.Session.Client.CutOff()}
	since := make(map[verdict.Key]moment, len(l.since))
	age := func(key verdict.Key) time.Duration {
		return max(0, now.at.Sub(since[key].at)-(now.cutOff-since[key].cutOff))
	}
	longest := time.Duration(-1)
	dependent := true
	for _, part := range v.Parts {
		if part.State != verdict.Waiting {
			continue
		}
		key := part.Key()
		since[key] = l.since[key]
		if since[key].at.IsZero() {
			since[key] = now
		}
		if (dependent && !part.Dependent) || (dependent == part.Dependent && age(key) > longest) {
			longest = age(key)
			dependent = part.Dependent
			slowest = part.Message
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
// than the request that it cut short. A wait that it cut short gives that same
// reason, with what was still open among its details.
func Cause(ctx context.Context, err error) verdict.Reason {
	if ended := context.Cause(ctx); ended != nil && !sameReason(err, ended) {
		err = ended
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

func sameReason(a, b error) bool {
	one, isReason := errors.AsType[verdict.Reason](a)
	other, _ := errors.AsType[verdict.Reason](b)
	return isReason && one.Code == other.Code && one.Message == other.Message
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

// TidyLimit bounds the undoing of our own changes after a failure.
const TidyLimit = 30 * time.Second

// FailedIf is the verdict of a step that has nothing to say but its error, which may be nil.
func FailedIf(ctx context.Context, err error) verdict.Verdict {
	if err != nil {
		return Failed(ctx, err)
	}
	return verdict.Passed()
}
