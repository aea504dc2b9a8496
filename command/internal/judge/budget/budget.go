// Package budget holds the one rule on whether enough of a service is up for some of it
// to go, and what follows from it for a wave of moves and for a surge.
package budget

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Standing is what is known of whether an instance serves.
type Standing uint8

// The standings. The zero value claims nothing.
const (
	// Unproven may be serving, and cannot be counted on to.
	Unproven Standing = iota
	Serving
	// Idle is known not to serve: it has yet to start, or is sick.
	Idle
	// Partial has a fault that may or may not keep clients from it.
	Partial
)

// Instance is one live allocation of a service.
type Instance struct {
	ID       string
	Standing Standing
	// Leaving is set if it may be stopped at any moment, by Nomad or by another process.
	Leaving bool
	// Sick is set if it has a fault that does not look like passing.
	Sick bool
	// Presumed is set if it is Idle only by Nomad's verdict, which is never revised, on checks
	// that we cannot read.
	Presumed bool
	// Passing names the checks that it passes, and Failing is set if it fails another.
	Passing []string
	Failing bool
	// Why says what keeps it from counting.
	Why verdict.Part
}

// Counts reports whether an instance can be counted on.
func (i Instance) Counts() bool { return i.Standing == Serving && !i.Leaving }

// Budget is one service as it is now.
type Budget struct {
	// Floor is how many instances must stay up.
	Floor     int
	Instances []Instance
}

// Up is how many instances can be counted on.
func (b Budget) Up() int {
	return len(judge.Filter(b.Instances, Instance.Counts))
}

// Spare gives those of the candidates that may be stopped together now. So may any part
// of them. Those that cost nothing come first, and the rest keep their order.
//
// An instance that is known not to serve may always go. One that may be serving goes only
// while the floor is met without it. The partial ones either serve or cost nothing, so one
// of them may go while the floor is met with the others.
func (b Budget) Spare(candidates []string) []string {
	byID := make(map[string]Instance, len(b.Instances))
	for _, instance := range b.Instances {
		byID[instance.ID] = instance
	}
	margin := b.Up() - b.Floor
	partial := len(judge.Filter(b.Instances, func(i Instance) bool { return i.Standing == Partial && !i.Leaving }))
	var idle, uncounted, counted []string
	for _, id := range candidates {
		switch instance := byID[id]; {
		case instance.Standing == Idle:
			idle = append(idle, id)
		case margin < 0 && instance.Standing == Partial && len(uncounted) < margin+partial:
			uncounted = append(uncounted, id)
		case margin < 0:
		case !instance.Counts():
			uncounted = append(uncounted, id)
		case len(counted) < margin:
			counted = append(counted, id)
		}
	}
	return slices.Concat(idle, uncounted, counted)
}

// shownAbsent bounds the instances that one message explains.
const shownAbsent = 20

// Explain words how a service stands, and each instance that does not count.
func (b Budget) Explain(service Service) (message string, details []string) {
	message = fmt.Sprintf("%s has %d up and must keep %d", service.Name, b.Up(), b.Floor)
	absent := judge.Filter(b.Instances, func(i Instance) bool { return !i.Counts() })
	for _, instance := range absent[:min(len(absent), shownAbsent)] {
		details = append(details, instance.Why.Message)
		details = append(details, instance.Why.Details...)
	}
	if len(absent) > shownAbsent {
		details = append(details, fmt.Sprintf("and %d more", len(absent)-shownAbsent))
	}
	if missing := service.Count - len(b.Instances); missing > 0 {
		details = append(details, fmt.Sprintf("It lacks %s", verdict.Plural(missing, "instance")))
	}
	return message, details
}

// polls reports whether the count may change with no word from the servers.
func (b Budget) polls() bool {
	return slices.ContainsFunc(b.Instances, func(i Instance) bool { return !i.Counts() && i.Why.Poll })
}
