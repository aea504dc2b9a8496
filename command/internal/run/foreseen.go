package run

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Foreseen is the passage of a rehearsal. Only a target's first phase can be foreseen, and the
// others are taken to go well.
type Foreseen struct {
	Turn *Turn
	// Summary is given what becomes of the target, in a few words.
	Summary *string
	// Start foresees the phase with which the target starts, and sums up one that is untouched.
	Start func(context.Context, model.Phase) (string, verdict.Verdict)
	// Real, if set, is the real passage, which is asked only whether the target was mended.
	Real Passage

	begun bool
}

// Do implements Passage.
func (f *Foreseen) Do(ctx context.Context, phase model.Phase) verdict.Verdict {
	if f.begun {
		return verdict.Passed()
	}
	f.begun = true
	summary, v := f.Start(ctx, phase)
	switch {
	case v.Outcome() != verdict.Done:
		summary = "fails: " + string(FirstCode(v))
	case f.Turn.needsMending():
		summary = "fixed by hand"
	case f.Turn.Retry:
		summary = "runs its hook again"
	case !f.Turn.Before.Pending():
		summary = "resumes: " + string(phase)
	}
	*f.Summary = summary
	if before := f.Turn.Before; before.Begun() && before.Failure != "" && !f.Turn.Retry && !f.Turn.needsMending() {
		f.Turn.Session.Monitor.Warn(verdict.Because(verdict.CodeFailedEarlier, f.Turn.Subject(),
			f.Turn.of.capitalNamed(before)+" is tried again; last time "+Failure(before)))
	}
	return v
}

// Mended implements Passage.
func (f *Foreseen) Mended(ctx context.Context) (bool, string, error) {
	*f.Summary = "fails: its hook failed"
	if f.Real == nil {
		return false, "", nil
	}
	return f.Real.Mended(ctx)
}

// Failed implements Passage.
func (*Foreseen) Failed(context.Context, model.Phase) verdict.Verdict { return verdict.Passed() }

// Close implements Passage.
func (*Foreseen) Close(context.Context) {}
