package run

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Crew does a run's work, or foresees it.
type Crew interface {
	// Choose picks the next batch, of up to size, from some candidates in their order. It gives
	// none if it has instead skipped or refused one, or had to wait. Its error ends the run.
	Choose(ctx context.Context, candidates []model.Target, size int) ([]model.Target, error)
	// Take gives what does one target's phases.
	Take(*Turn) Passage
	// Watch gives, by ID, the verdict of each watched target that no longer works.
	// last is set if the run ends after this.
	Watch(ctx context.Context, last bool) (map[string]verdict.Verdict, error)
}

// lookahead is how many times a batch's size are candidates for it.
const lookahead = 4

// Drive finishes what an earlier process began, then works through the rest. Its verdict is
// done only if every target is over and works, or the limit is all that kept the rest from starting.
func (r *Run) Drive(ctx context.Context, crew Crew) verdict.Verdict {
	err := r.batches(ctx, crew)
	if err == nil && (!r.stopped() || r.Left() == 0) {
		err = r.watch(ctx, crew, true)
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	v := r.outcome()
	switch {
	case errors.Is(err, errRelapsed):
		return v
	case err != nil:
		return v.Join(verdictOf(ctx, err))
	case r.engine.intake.Err() != nil && r.Left() > 0 && v.Outcome() != verdict.Done:
		return v.Abort(wait.Cause(r.engine.intake, nil))
	default:
		return v
	}
}

func (r *Run) batches(ctx context.Context, crew Crew) error {
	for ctx.Err() == nil && !r.stopped() {
		candidates, size, at := r.candidates()
		if len(candidates) == 0 {
			return nil
		}
		if at.starts() {
			if err := r.mayStart(ctx, crew); err != nil {
				return err
			}
		}
		batch, err := crew.Choose(ctx, candidates, size)
		// Watching and choosing take time, in which the run may have been frozen, or told to stop.
		var frozen *freeze.Freeze
		if err == nil && at.starts() && !r.rehearsing {
			frozen, err = freeze.Check(ctx, r.engine.session.Client)
		}
		if err != nil {
			return err
		}
		if frozen == nil && !r.stopped() {
			r.work(ctx, crew, batch)
		}
	}
	return nil
}

// mayStart waits until another target may be taken out of service.
// A rehearsal asks too. What is in hand already is finished without asking.
func (r *Run) mayStart(ctx context.Context, crew Crew) error {
	ctx, cancel := r.BeforeStart(ctx)
	defer cancel()
	err := r.awaitThaw(ctx)
	if err == nil {
		err = r.watch(ctx, crew, false)
	}
	if err != nil && ctx.Err() != nil && !errors.As(err, new(ended)) {
		return context.Cause(ctx)
	}
	return err
}

// awaitThaw waits while a freeze stands. A rehearsal only warns of one.
func (r *Run) awaitThaw(ctx context.Context) error {
	s := r.engine.session
	if !r.rehearsing {
		s.Monitor = s.Monitor.Aside()
		return Refusal(freeze.Await(ctx, s))
	}
	if r.taken > 0 || !r.engine.options.DryRun {
		return nil
	}
	standing, err := freeze.Show(ctx, s.Client)
	if standing != nil {
		s.Monitor.Warn(standing.Reason())
	}
	return err
}

// errRelapsed says that a finished target has failed, which its own verdict tells.
var errRelapsed = errors.New("a finished target no longer works")

// watch fails unless the finished targets still work, and records those for which that has changed.
func (r *Run) watch(ctx context.Context, crew Crew, last bool) error {
	relapsed, err := crew.Watch(ctx, last)
	if err != nil {
		return err
	}
	changed := slices.Sorted(maps.Keys(relapsed))
	for _, id := range changed {
		r.fail(id, relapsed[id])
	}
	for _, target := range r.Targets(func(t model.Target) bool { return t.Failure != "" && r.isWatched(t) }) {
		changed = append(changed, target.ID)
	}
	if len(changed) == 0 {
		return nil
	}
	err = r.Update(ctx, func(target *model.Target) {
		target.Failure = ""
		if v, failed := relapsed[target.ID]; failed {
			target.Failure = string(FirstCode(v))
		}
	}, changed...)
	if err == nil && len(relapsed) > 0 {
		return errRelapsed
	}
	return err
}

// Relapses sorts the failures of a watch by the IDs of the targets that they are about. It
// gives an error if the watch itself failed.
func Relapses(
	v verdict.Verdict, targets []model.Target, isAbout func(model.Target, verdict.Part) bool,
) (map[string]verdict.Verdict, error) {
	relapsed := map[string]verdict.Verdict{}
	for _, target := range targets {
		parts := judge.Filter(v.Parts, func(p verdict.Part) bool { return p.IsFailure() && isAbout(target, p) })
		if len(parts) > 0 {
			relapsed[target.ID] = verdict.Verdict{Parts: parts}
		}
	}
	if len(relapsed) == 0 {
		return nil, Refusal(v)
	}
	return relapsed, nil
}

// stopped reports whether no more targets may be started.
func (r *Run) stopped() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.engine.intake.Err() != nil || len(r.failures) >= r.engine.options.MaxFailures
}

// room is how many more targets the limit allows, up to a batch.
func (r *Run) room() int {
	options := r.engine.options
	size := options.BatchSize.Of(len(r.state.Targets))
	if options.Limit == 0 {
		return size
	}
	return min(size, options.Limit-r.taken)
}

// candidates gives the first targets of the most urgent stage, and the size of their batch.
// The limit does not hold back one that was begun: a run that left it unseen could not exit 0.
func (r *Run) candidates() (candidates []model.Target, size int, at stage) {
	options := r.engine.options
	whole := options.BatchSize.Of(len(r.state.Targets))
	r.mu.Lock()
	defer r.mu.Unlock()
	at = stageOver
	for i := range r.state.Targets {
		target := &r.state.Targets[i]
		own := stageOf(target, options.RetryFailed)
		if own == stageOver || own > at || (own == at && len(candidates) >= whole*lookahead) {
			continue
		}
		if _, failed := r.failures[i]; failed {
			continue
		}
		if own < at {
			at = own
			candidates = nil
		}
		candidates = append(candidates, *target)
	}
	if at != stagePending {
		return candidates, whole, at
	}
	size = max(r.room(), 0)
	return candidates[:min(len(candidates), size*lookahead)], size, at
}

// work takes some targets through their phases, side by side.
func (r *Run) work(ctx context.Context, crew Crew, batch []model.Target) {
	var turns sync.WaitGroup
	for _, target := range batch {
		t := r.newTurn(target, len(batch) > 1)
		if !t.needsMending() {
			r.taken++
		}
		if r.rehearsing {
			t.run(ctx, crew)
		} else {
			turns.Go(crash.Guard(func() { t.run(ctx, crew) }))
		}
	}
	turns.Wait()
}

// BatchSize is a number of targets, or a percentage of all. The zero value is one.
type BatchSize struct {
	N       int
	Percent bool
}

// ParseBatchSize accepts 3 or 25%.
func ParseBatchSize(text string) (BatchSize, error) {
	digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.Atoi(digits)
	if err != nil || n < 1 || n > 1_000_000 || (percent && n > 100) {
		return BatchSize{}, errors.New("give a number of nodes above 0, or a percentage from 1% to 100%")
	}
	return BatchSize{n, percent}, nil
}

// Of is the size for a run of total targets, rounded down but at least one.
func (b BatchSize) Of(total int) int {
	if b.Percent {
		return max(1, total*b.N/100)
	}
	return max(1, b.N)
}
