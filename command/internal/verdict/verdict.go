// Package verdict is the vocabulary in which every layer says how a goal stands:
// states, parts, reasons, codes and events. It holds no rule about Nomad.
package verdict

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// State is how a goal, or one part of it, stands. The zero value is Waiting,
// so that nothing is done by default.
type State uint8

// The states.
const (
	Waiting State = iota
	Done
	Unplaced
	Failed
)

// String is the state's name in JSON output.
func (s State) String() string { return [...]string{"waiting", "done", "unplaced", "failed"}[s] }

// MarshalText makes a state read as its name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// ExitCode is the only mapping from states to exit codes.
func (s State) ExitCode() int {
	switch s {
	case Done:
		return 0
	case Unplaced:
		return 2
	default:
		return 1
	}
}

// Verdict answers both "done?" and "why not?". One without parts has seen
// nothing, and is never done: Passed is the one that says that nothing is wrong.
type Verdict struct {
	Parts    []Part
	Warnings []Reason
	// Events are worth telling, and decide nothing.
	Events []Event
	// Traced are the allocations whose tasks are worth following.
	Traced []*model.Allocation
	// Finished of Items is the progress to show. If Items is 0, parts count.
	Finished, Items int
	Wants           []Want
}

// Want is evidence that a judgement lacked. It is costly to read and the usual
// course of events needs none, so it is fetched on demand. The parts that
// depend on it are Waiting.
type Want interface {
	// Key is the same for two wants of one type that ask for the same thing.
	Key() string
}

// Of is a verdict of one part.
func Of(state State, reason Reason) Verdict {
	return Verdict{Parts: []Part{{Reason: reason, State: state}}}
}

// Passed is the verdict of a step that found nothing in the way.
func Passed() Verdict { return Of(Done, Reason{}) }

// State sums up the parts. A failure does not end a wait while other parts
// still make progress, unless failFast is set.
func (v Verdict) State(failFast bool) State {
	var waiting, moving, failed, unplaced, fatal bool
	for _, part := range v.Parts {
		waiting = waiting || part.State == Waiting
		moving = moving || (part.State == Waiting && !part.Dependent)
		failed = failed || part.State == Failed
		unplaced = unplaced || part.State == Unplaced
		fatal = fatal || part.Fatal
	}
	over := failFast || fatal || !moving
	switch {
	case v.Has(CodeInterrupted):
		return Failed
	case unplaced && over:
		return Unplaced
	case failed && over:
		return Failed
	case waiting || len(v.Parts) == 0:
		return Waiting
	default:
		return Done
	}
}

// Outcome is the state of a verdict that will not be revised.
func (v Verdict) Outcome() State {
	if state := v.State(true); state != Waiting {
		return state
	}
	return Failed
}

// Has reports whether a part carries the code.
func (v Verdict) Has(code Code) bool {
	return slices.ContainsFunc(v.Parts, func(p Part) bool { return p.Code == code })
}

// Reasons lists what went wrong, then what is still open.
func (v Verdict) Reasons() []Reason {
	reasons := []Reason{}
	for _, state := range []State{Unplaced, Failed, Waiting} {
		for _, part := range v.Parts {
			if part.State == state {
				reasons = append(reasons, part.Reason)
			}
		}
	}
	return reasons
}

// Ripen ends the grace periods that have run out, given how long each waiting
// part has lasted.
func (v Verdict) Ripen(age func(Key) time.Duration) Verdict {
	v.Parts = slices.Clone(v.Parts)
	v.Warnings = slices.Clone(v.Warnings)
	for i := range v.Parts {
		part := &v.Parts[i]
		if part.Lapse == nil || age(part.Key()) < part.Lapse.After {
			continue
		}
		part.State = part.Lapse.State
		part.Code = part.Lapse.Code
		part.Message = part.Lapse.Message
		part.Lapse = nil
		part.Notable = false
		if !part.IsFailure() && part.Code != "" {
			v.Warnings = append(v.Warnings, part.Reason)
		}
	}
	return v
}

// Abort ends a wait early. At a timeout, a placement that is blocked counts as
// a scheduling failure even within its grace period.
func (v Verdict) Abort(cause Reason) Verdict {
	v.Parts = slices.Clone(v.Parts)
	for i, part := range v.Parts {
		if cause.Code == CodeTimeout && part.Lapse != nil && part.Lapse.State == Unplaced {
			v.Parts[i].State = Unplaced
			v.Parts[i].Message = part.Lapse.Message
			v.Parts[i].Lapse = nil
		}
	}
	v.Parts = append(v.Parts, Part{Reason: cause, State: Failed, Fatal: true})
	return v
}

// Join adds the findings of a later step.
func (v Verdict) Join(later Verdict) Verdict {
	v.Parts = slices.Concat(v.Parts, later.Parts)
	v.Warnings = slices.Concat(v.Warnings, later.Warnings)
	return v
}

// Gather is Join in place, for a loop over many nodes. Join copies all that it has so far.
func (v *Verdict) Gather(later Verdict) {
	v.Parts = append(v.Parts, later.Parts...)
	v.Warnings = append(v.Warnings, later.Warnings...)
}

// Add adds conditions to the verdict.
func (v *Verdict) Add(parts ...Part) { v.Parts = append(v.Parts, parts...) }

// About narrows a verdict to one job.
func (v Verdict) About(job model.JobKey) Verdict {
	others := func(p Part) bool { return p.JobKey() != job }
	return Verdict{Parts: slices.DeleteFunc(slices.Clone(v.Parts), others)}
}

// Err is nil for a verdict that is done. Otherwise it is the first reason, with
// the others among its details.
func (v Verdict) Err() error {
	if v.Outcome() == Done {
		return nil
	}
	reasons := v.Reasons()
	if len(reasons) == 0 {
		return Because(CodeInternal, Subject{}, "Internal error: nothing was judged")
	}
	first := reasons[0]
	for _, open := range reasons[1:] {
		first.Details = slices.Concat(first.Details, []string{open.Message}, open.Details)
	}
	return first
}
