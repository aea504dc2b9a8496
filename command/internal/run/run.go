package run

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Run is the state of a run in one process.
type Run struct {
	engine *Engine
	// rehearsing is set for a copy that is never stored.
	rehearsing bool
	// leftClaim is set if an earlier process still had the claim when the run was read.
	leftClaim bool
	// taken counts the targets that count towards the limit.
	taken int

	// writing is held across requests, and mu only while the state is touched.
	writing *semaphore.Weighted
	stored  Stored

	mu    sync.Mutex
	state model.Run
	// places gives each target's index by its ID.
	places map[string]int
	// failures holds, by index, the verdict of each target that failed in this process.
	failures map[int]verdict.Verdict
	// awaited holds, by index, what each target that was cut short was waiting for.
	awaited map[int][]verdict.Part
	// phaseBegan holds, by index, when each target in hand entered its phase.
	phaseBegan map[int]time.Time
}

func newRun(e *Engine, stored Stored, state model.Run) *Run {
	state.Targets = slices.Clone(state.Targets)
	r := &Run{
		engine: e, stored: stored, state: state, writing: semaphore.NewWeighted(1),
		places: map[string]int{}, failures: map[int]verdict.Verdict{}, phaseBegan: map[int]time.Time{},
		awaited: map[int][]verdict.Part{},
	}
	for i, target := range state.Targets {
		r.places[target.ID] = i
	}
	return r
}

func (r *Run) rehearsal() *Run {
	rehearsal := newRun(r.engine, r.stored, r.state)
	rehearsal.rehearsing = true
	return rehearsal
}

// Holder is this process, as holds and places name it.
func (r *Run) Holder() model.Holder { return r.engine.holder() }

// Services are those whose instances the run may leave badly spread.
func (r *Run) Services() []model.JobKey { return r.state.Services }

// Servers is how many there were when the run began, or 0.
func (r *Run) Servers() int { return r.state.Servers }

// Target gives the target of an ID.
func (r *Run) Target(id string) model.Target {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state.Targets[r.places[id]]
}

// Targets gives those that pass a test, in order.
func (r *Run) Targets(keep func(model.Target) bool) (kept []model.Target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, target := range r.state.Targets {
		if keep(target) {
			kept = append(kept, target)
		}
	}
	return kept
}

// Finished is the test for a target that went through all its phases.
func Finished(t model.Target) bool { return t.Phase == model.PhaseDone }

// Watched gives the finished targets that must still work. One whose hook is to run again need not.
func (r *Run) Watched() []model.Target { return r.Targets(r.isWatched) }

func (r *Run) isWatched(t model.Target) bool {
	return Finished(t) && stageOf(&t, r.engine.options.RetryFailed) == stageOver
}

// AtRest reports whether no target is half done, or has stopped working. Only then may a refusal
// of a later target refuse the whole run.
func (r *Run) AtRest() bool {
	return len(r.Targets(func(t model.Target) bool { return t.Begun() || retriable(t) })) == 0
}

// Any is the test that every target passes.
func Any(model.Target) bool { return true }

// Left counts the targets that are not over, or have stopped working.
func (r *Run) Left() int {
	return len(r.Targets(func(t model.Target) bool { return !t.Over() || t.Failure != "" }))
}

// Update changes some targets, and stores the run. That proves that the claim is still ours.
func (r *Run) Update(ctx context.Context, change func(*model.Target), ids ...string) error {
	// The change is made even if it cannot be stored now, and then goes with the next.
	if err := r.writing.Acquire(context.WithoutCancel(ctx), 1); err != nil {
		return err
	}
	defer r.writing.Release(1)
	r.mu.Lock()
	for _, id := range ids {
		i := r.places[id]
		change(&r.state.Targets[i])
		r.places[r.state.Targets[i].ID] = i
	}
	r.mu.Unlock()
	if r.rehearsing {
		return nil
	}
	claim := r.engine.claim
	if err := claim.Prove(ctx); err != nil {
		return err
	}
	// Only a holder of writing changes the state.
	return r.stored.put(ctx, r.engine.session.Client, r.state, claim.Prove)
}

// Tidy does something at the end of a run even after a signal. what completes "could not".
func (r *Run) Tidy(ctx context.Context, what string, do func(context.Context) error) verdict.Verdict {
	return r.engine.tidy(ctx, what, do)
}

// BeforeStart gives a context for a wait that is only for the next target's sake. It ends
// when the run is told to stop.
func (r *Run) BeforeStart(ctx context.Context) (context.Context, context.CancelFunc) {
	intake := r.engine.intake
	ctx, cancel := context.WithCancelCause(ctx)
	detach := context.AfterFunc(intake, crash.Guard(func() { cancel(context.Cause(intake)) }))
	return ctx, func() {
		detach()
		cancel(nil)
	}
}

// WithTimeout bounds a wait by the run's limit for one target. late begins the message.
func (r *Run) WithTimeout(ctx context.Context, subject verdict.Subject, late string) (context.Context, context.CancelFunc) {
	return r.withTimeout(ctx, 0, subject, late)
}

func (r *Run) withTimeout(
	ctx context.Context, more time.Duration, subject verdict.Subject, late string,
) (context.Context, context.CancelFunc) {
	limit := r.engine.options.Timeout
	if limit.After == 0 {
		return context.WithCancel(ctx)
	}
	return context.WithTimeoutCause(ctx, limit.After+more,
		verdict.Because(verdict.CodeTimeout, subject, fmt.Sprintf("%s within %s (-%s)", late, limit.After, limit.Flag)))
}

// named names a target within a sentence.
func (r *Run) named(t model.Target) string { return fmt.Sprintf("%s %q", r.engine.work.Noun(), t.Name) }

func (r *Run) capitalNamed(t model.Target) string { return capital(r.named(t)) }

func capital(text string) string { return strings.ToUpper(text[:1]) + text[1:] }
