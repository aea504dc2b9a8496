package verdict

import "time"

// Part is one condition of a goal.
type Part struct {
	Reason
	State State
	// Lapse is what a waiting part turns into if it lasts.
	Lapse *Lapse
	// Dependent marks a waiting part that only another part's success would move,
	// so that it does not keep a failed wait open.
	Dependent bool
	// Fatal marks a failure after which nothing else is worth waiting for.
	Fatal bool
	// Notable marks a waiting part that an operator may have to act on.
	Notable bool
	// Quiet marks a waiting part that is the usual course of things. It gets no line
	// of its own, and shows only in the progress display and the result.
	Quiet bool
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

// Key identifies a part from one judgement to the next. One that gains a grace
// period counts as new, so that the period starts then: an hour of draining must
// not use up the seconds that Nomad is given to notice an emptied node.
func (p Part) Key() Key {
	key := p.Reason.Key()
	if p.Lapse != nil {
		key.Code += ">" + p.Lapse.Code
	}
	return key
}

// DependentIf sets Dependent.
func (p Part) DependentIf(dependent bool) Part {
	p.Dependent = dependent
	return p
}

// QuietIf sets Quiet.
func (p Part) QuietIf(quiet bool) Part {
	p.Quiet = quiet
	return p
}

// AsFatal sets Fatal.
func (p Part) AsFatal() Part {
	p.Fatal = true
	return p
}

// AsNotable sets Notable.
func (p Part) AsNotable() Part {
	p.Notable = true
	return p
}

// Polled sets Poll.
func (p Part) Polled() Part {
	p.Poll = true
	return p
}

// Lapses gives a waiting part a grace period, and says what it becomes afterwards.
func (p Part) Lapses(after time.Duration, state State, code Code, message string) Part {
	p.Lapse = &Lapse{After: after, State: state, Code: code, Message: message}
	return p
}
