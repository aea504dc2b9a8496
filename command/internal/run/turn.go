package run

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/notify"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Passage does the phases of one target, in one process.
type Passage interface {
	// Do does a phase.
	Do(context.Context, model.Phase) verdict.Verdict
	// Mended reports whether an operator has finished the work of a hook that failed, and
	// otherwise says how they could.
	Mended(context.Context) (mended bool, how string, err error)
	// Failed tidies up after a phase that went wrong.
	Failed(context.Context, model.Phase) verdict.Verdict
	// Close is called last, however far the target has come.
	Close(context.Context)
}

// Turn is one target's way through the phases.
type Turn struct {
	// Session prints with the target's name, if it shares the output with others.
	Session wait.Session
	// Before is the target as it was when this process took it up.
	Before model.Target
	// Retry is set if -retry-failed takes it back to its first phase.
	Retry bool

	of    *Run
	index int
	// hook is how the hook ended in the present phase, if it ran.
	hook model.HookState
	// Output is the end of the hook's output, if that was not shown.
	Output    []string
	startOver bool
	// cleared is the first phase's finding that the target may have its hook.
	cleared wait.Proof
}

func (r *Run) newTurn(target model.Target, shared bool) *Turn {
	t := &Turn{Session: r.engine.session, Before: target, of: r}
	t.Retry = r.engine.options.RetryFailed && retriable(target)
	r.mu.Lock()
	t.index = r.places[target.ID]
	r.mu.Unlock()
	prefix := ""
	if shared {
		prefix = target.Name + ": "
	}
	t.Session.Monitor = t.Session.Monitor.Within(prefix)
	return t
}

// Target gives the target as it stands.
func (t *Turn) Target() model.Target {
	t.of.mu.Lock()
	defer t.of.mu.Unlock()
	return t.of.state.Targets[t.index]
}

// Subject is the target as reasons name it.
func (t *Turn) Subject() verdict.Subject { return t.of.engine.work.Subject(t.Target()) }

// Note stores a change to the target.
func (t *Turn) Note(ctx context.Context, change func(*model.Target)) error {
	return t.of.Update(ctx, change, t.Target().ID)
}

// StartOver makes the first phase follow the present one, if that goes well.
func (t *Turn) StartOver() { t.startOver = true }

// needsMending reports whether the target's hook has failed, and is not run again unasked.
func (t *Turn) needsMending() bool { return t.Before.Hook == model.HookFailed && !t.Retry }

func (t *Turn) run(ctx context.Context, crew Crew) {
	r := t.of
	if !t.needsMending() {
		r.notify(notify.Started, t.Before)
	}
	v, err := t.pass(ctx, crew.Take(t))
	if err != nil {
		v = wait.Failed(ctx, err)
	}
	switch {
	case len(v.Parts) > 0:
		r.fail(t.Target().ID, v)
		if !r.rehearsing {
			t.Session.Monitor.Fail(v)
		}
	case Finished(t.Target()) && !r.rehearsing:
		t.Session.Monitor.Tell(monitor.TargetDone(r.capitalNamed(t.Target())))
		r.notify(notify.Back, t.Target())
	}
}

// pass takes the target from its stored phase to the end, storing each before it begins.
// Its verdict is empty unless the target has failed.
func (t *Turn) pass(run context.Context, passage Passage) (v verdict.Verdict, err error) {
	defer crash.Into(&err)
	defer passage.Close(run)
	r := t.of
	if err := t.begin(run, passage); err != nil {
		return v, err
	}
	options := r.engine.options
	late := r.capitalNamed(t.Before) + " was not done"
	ctx := run
	for timed := false; !t.Target().Over(); {
		phase := t.Target().Phase
		var cancel context.CancelFunc
		switch {
		case phase == model.PhaseSoaking:
			ctx, cancel = r.withTimeout(run, options.Soak, t.Subject(), late)
			defer cancel()
		case !timed && (options.Timeout.Whole || !phase.Before(model.PhaseExecuting)):
			ctx, cancel = r.withTimeout(run, 0, t.Subject(), late)
			defer cancel()
			timed = true
		}
		v, goOn := t.step(ctx, run, passage)
		if !goOn {
			return v, nil
		}
	}
	return v, nil
}

// begin stores where the target starts.
func (t *Turn) begin(ctx context.Context, passage Passage) error {
	phases := t.of.engine.work.Phases()
	if !t.needsMending() {
		return t.Note(ctx, func(target *model.Target) { rewind(target, phases, t.Retry) })
	}
	mended, how, err := passage.Mended(ctx)
	if err != nil {
		return err
	}
	if mended {
		return t.Note(ctx, func(target *model.Target) { pass(target, after(phases, model.PhaseRestarting)) })
	}
	reason := verdict.Because(verdict.CodeHookFailed, t.Subject(),
		fmt.Sprintf("The -exec command failed for %s earlier", t.of.named(t.Before)),
		fmt.Sprintf("-retry-failed runs it again, and -skip=%s passes it over", judge.ShellWord(t.Before.Name)))
	if how != "" {
		reason.Details = append(reason.Details, how)
	}
	return reason
}

// step does the present phase, and stores how it ended even if a signal comes just then.
func (t *Turn) step(ctx, run context.Context, passage Passage) (failure verdict.Verdict, goOn bool) {
	r := t.of
	phase := t.Target().Phase
	t.hook = model.HookNotBegun
	t.startOver = false
	began := r.beginPhase(t.index)
	v := passage.Do(ctx, phase)
	if phase == r.engine.work.Phases()[0] {
		t.cleared.Renew()
	}
	r.rest(t.index)
	spent := time.Since(began)

	storing := "store how far " + r.named(t.Before) + " has come"
	store := func(ctx context.Context) error { return r.Update(ctx, nil) }
	switch {
	case v.Outcome() == verdict.Done:
		// The agent that we talk to may be restarting, for longer than a tidy-up would wait.
		err := t.Note(run, func(target *model.Target) { t.conclude(target, v, false, spent) })
		if err != nil && run.Err() != nil {
			r.Tidy(run, storing, store)
			return failure, false
		}
		if err != nil {
			return wait.Failed(run, err), false
		}
		return failure, true
	case !cutShort(run, phase):
		return t.failIn(run, passage, v, spent), false
	}
	r.leaveOpen(t.index, v)
	if t.hook != model.HookNotBegun {
		// If this is not stored, the hook counts as running, which is the safer of the two.
		r.Tidy(run, storing, func(ctx context.Context) error {
			return t.Note(ctx, func(target *model.Target) { t.conclude(target, v, true, spent) })
		})
	}
	return failure, false
}

// failIn tidies up after the present phase, and stores its failure.
func (t *Turn) failIn(run context.Context, passage Passage, v verdict.Verdict, spent time.Duration) verdict.Verdict {
	r := t.of
	if !r.rehearsing {
		t.Session.Monitor.Fail(v)
	}
	if v.Has(verdict.CodeUnreachable) {
		r.engine.unreachable.Store(true)
	}
	stored := r.Tidy(run, "store the failure of "+r.named(t.Before), func(ctx context.Context) error {
		v = v.Join(passage.Failed(ctx, t.Target().Phase))
		return t.Note(ctx, func(target *model.Target) { t.conclude(target, v, false, spent) })
	})
	return v.Join(stored)
}

func (t *Turn) conclude(target *model.Target, v verdict.Verdict, open bool, spent time.Duration) {
	phases := t.of.engine.work.Phases()
	spend(target, spent)
	if t.hook != model.HookNotBegun {
		target.Hook = t.hook
		target.HookBy = nil
	}
	switch {
	case open:
		target.Hook = model.HookCutOff
	case v.Outcome() != verdict.Done:
		fail(target, v)
	case t.startOver:
		pass(target, phases[0])
	default:
		pass(target, after(phases, target.Phase))
	}
}

// cutShort reports whether the run's end has left a phase open rather than failed.
// -timeout does fail a target that has yet to work: nobody may be there to see it.
func cutShort(run context.Context, phase model.Phase) bool {
	if run.Err() == nil {
		return false
	}
	return wait.Cause(run, nil).Code != verdict.CodeTimeout || !phase.Proves() || phase == model.PhaseSoaking
}
