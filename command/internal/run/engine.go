// Package run takes targets through phases, a few at a time, and stores how far each has
// come, so that any machine can go on with it. What a phase does is its caller's business.
package run

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Work is a kind of run.
type Work interface {
	// Noun is what it calls a target, in lower case.
	Noun() string
	// Subject is a target as reasons name it.
	Subject(model.Target) verdict.Subject
	// Phases lists, in order, those that each target goes through. The first makes it safe
	// to run the hook. All but the hook's can be repeated.
	Phases() []model.Phase
	// Select gives a run of the targets that are asked for now, in the order to take them in.
	Select(context.Context) (model.Run, error)
	// Preview drives a copy of the run with a crew that only foresees, and shows the result.
	// Its verdict is that of a dry run, and its error refuses a real one too.
	Preview(context.Context, *Run) (verdict.Verdict, error)
	// Perform drives the run.
	Perform(context.Context, *Run) verdict.Verdict
	// Undo takes back what it can of a run that is given up.
	Undo(context.Context, *Run) error
}

// Options are the flags that every kind of run has.
type Options struct {
	Line Line
	// Holder is this process.
	Holder model.Holder
	// BatchSize is how many targets may be in hand together.
	BatchSize   BatchSize
	MaxFailures int
	// Limit is how many targets this process does, or 0 for all.
	Limit int
	// Skip names the targets to pass over.
	Skip        []string
	RetryFailed bool
	DryRun      bool
	// Quiet says that a hook's output is not shown as it comes.
	Quiet   bool
	Timeout Timeout
	Soak    time.Duration
	// Confirm, if set, must agree before anything is written.
	Confirm func(context.Context) error
}

// Timeout bounds each target, not counting its soak.
type Timeout struct {
	// After is 0 for no limit.
	After time.Duration
	Flag  string
	// Whole starts the time with the first phase, and not after it.
	Whole bool
}

// Engine is one process's part in a run.
type Engine struct {
	session wait.Session
	options Options
	work    Work
	// id is the run's name, once it is known.
	id string
	// run is nil until the run has been read or selected.
	run *Run
	// claim is set while the cluster is ours.
	claim *hold.Claim
	// process ends with a signal or -timeout, and not with the claim.
	process context.Context
	// unreachable is set once a tidy-up has got no answer, so that the others need not wait for one.
	unreachable atomic.Bool

	// running is set while targets are being worked on.
	running atomic.Bool
	// intake ends, with the reason, once no more targets are to be started.
	intake    context.Context
	endIntake context.CancelCauseFunc
}

// New prepares a run.
func New(s wait.Session, options Options, work Work) *Engine {
	e := &Engine{session: s, options: options, work: work, id: options.Line.RunID}
	e.options.MaxFailures = max(options.MaxFailures, 1)
	e.intake, e.endIntake = context.WithCancelCause(context.Background())
	return e
}

// ID is the run's name, once it is known.
func (e *Engine) ID() string { return e.id }

// Run starts the run, or goes on with the one that Find gave.
func (e *Engine) Run(ctx context.Context, found Stored) verdict.Verdict {
	e.process = ctx
	if err := e.open(ctx, found); err != nil {
		return wait.Failed(ctx, err)
	}
	switch {
	case found.Closed && e.run.leftClaim && !e.options.DryRun:
		return e.claimed(ctx,
			func(ctx context.Context) verdict.Verdict { return e.run.Tidy(ctx, "forget earlier runs", e.prune) })
	case found.Closed:
		return verdict.Passed()
	}
	foreseen, err := e.work.Preview(ctx, e.run.rehearsal())
	if err != nil {
		return verdictOf(ctx, err)
	}
	if e.options.DryRun {
		return foreseen
	}
	if e.options.Confirm != nil {
		if err := e.options.Confirm(ctx); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	return e.claimed(ctx, e.perform)
}

func (e *Engine) perform(ctx context.Context) verdict.Verdict {
	defer e.heedStop(ctx)()
	if err := e.reopen(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	e.session.Notifier.About(nil, e.id)
	r := e.run
	resumed := r.stored.Exists()
	if err := r.Update(ctx, nil); err != nil {
		return wait.Failed(ctx, err)
	}
	if !resumed {
		e.session.Monitor.Tell(monitor.RunStarting(e.id))
	}

	e.running.Store(true)
	e.session.Monitor.SetPanel(r.panel)
	v := e.work.Perform(ctx, r)
	e.running.Store(false)
	if v.Has(verdict.CodeUnreachable) {
		e.unreachable.Store(true)
	}
	e.session.Monitor.SetPanel(nil)
	r.advise()
	if v.Outcome() != verdict.Done || r.Left() > 0 {
		return v
	}
	r.state.Closed = true
	if err := r.Update(ctx, nil); err != nil {
		return v.Abort(wait.Cause(ctx, err))
	}
	return v.Join(r.Tidy(ctx, "forget earlier runs", e.prune))
}

// prune keeps only the last of the finished runs that have no name. A name that somebody
// chose stays taken.
func (e *Engine) prune(ctx context.Context) error {
	if e.run.state.Named {
		return nil
	}
	all, err := readAll(ctx, e.session.Client, e.session.Monitor.Warn)
	for _, other := range all {
		if err == nil && other.Closed && !other.Named && other.ID != e.id {
			err = other.remove(ctx, e.session.Client)
		}
	}
	return err
}
