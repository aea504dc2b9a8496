// Package verdict decides whether a goal has been reached, and if not, why.
// It does no I/O, reads no clock and prints nothing.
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

// Part is one condition of a goal.
type Part struct {
	Reason
	State State
	// Lapse is what a waiting part turns into if it lasts.
	Lapse *Lapse
	// Held marks a waiting part that only another part's success would move,
	// so that it does not keep a failed wait open.
	Held bool
	// Fatal marks a failure after which nothing else is worth waiting for.
	Fatal bool
	// Notable marks a waiting part that an operator may have to act on.
	Notable bool
	// Poll marks a waiting part whose change no blocking query reports.
	Poll bool
}

// Lapse is the end of a grace period. One that ends in Done or Waiting leaves
// a warning, unless it has no code.
type Lapse struct {
	After   time.Duration
	State   State
	Code    Code
	Message string
}

// IsFailure reports whether the part can no longer succeed.
func (p Part) IsFailure() bool { return p.State == Failed || p.State == Unplaced }

// Verdict answers both "done?" and "why not?".
type Verdict struct {
	Parts    []Part
	Warnings []Reason
	// Facts are lines worth telling that decide nothing.
	Facts []string
	// Traced are the allocations whose tasks are worth following.
	Traced []*model.Allocation
	// Finished of Items is the progress to show. If Items is 0, parts count.
	Finished, Items int
	Wants           Wants
}

// Wants is evidence that a judgement lacked. It is costly to read and the usual
// course of events needs none, so it is fetched on demand. The parts that
// depend on it are Waiting.
type Wants struct {
	// Details are the jobs whose Detail is missing.
	Details []model.JobKey
	// Specs are allocations whose job version is missing from Specs.
	Specs []*model.Allocation
	// Deployments are allocations that are missing from DeploymentOf.
	Deployments []*model.Allocation
	// Hosts are the IDs of nodes that are missing from a snapshot's Hosts.
	Hosts []string
	Disks []DiskCopy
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
		moving = moving || (part.State == Waiting && !part.Held)
		failed = failed || part.State == Failed
		unplaced = unplaced || part.State == Unplaced
		fatal = fatal || part.Fatal
	}
	switch over := failFast || fatal || !moving; {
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
	v.Parts, v.Warnings = slices.Clone(v.Parts), slices.Clone(v.Warnings)
	for i := range v.Parts {
		part := &v.Parts[i]
		if part.Lapse == nil || age(part.Key()) < part.Lapse.After {
			continue
		}
		part.State, part.Code, part.Message = part.Lapse.State, part.Lapse.Code, part.Lapse.Message
		part.Lapse, part.Notable = nil, false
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
			v.Parts[i].State, v.Parts[i].Message, v.Parts[i].Lapse = Unplaced, part.Lapse.Message, nil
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

func (v *Verdict) add(parts ...Part) { v.Parts = append(v.Parts, parts...) }

func (v *Verdict) warn(code Code, subject Subject, message string) {
	v.Warnings = append(v.Warnings, Because(code, subject, message))
}

func (v *Verdict) tell(fact string) { v.Facts = append(v.Facts, fact) }

// count records one item of the progress display, made of the given parts.
func (v *Verdict) count(parts []Part) {
	v.Items++
	if !slices.ContainsFunc(parts, func(p Part) bool { return p.State == Waiting }) {
		v.Finished++
	}
}

func waiting(code Code, subject Subject, message string, details ...string) Part {
	return Part{Reason: Because(code, subject, message, details...)}
}

func done(subject Subject, message string) Part {
	return Part{Reason: Reason{Subject: subject, Message: message}, State: Done}
}

func failed(code Code, subject Subject, message string, details ...string) Part {
	return Part{Reason: Because(code, subject, message, details...), State: Failed}
}

func (p Part) held(held bool) Part {
	p.Held = held
	return p
}

func (p Part) fatal() Part {
	p.Fatal = true
	return p
}

func (p Part) notable() Part {
	p.Notable = true
	return p
}

func (p Part) polled() Part {
	p.Poll = true
	return p
}

func (p Part) lapses(after time.Duration, state State, code Code, message string) Part {
	p.Lapse = &Lapse{After: after, State: state, Code: code, Message: message}
	return p
}
