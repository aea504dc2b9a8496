// Package owner holds the rules on who keeps a node out of service.
//
// That somebody else has acted on a node shows in a last drain that differs from the
// one we recorded, or in an event with a later Raft index. Nomad keeps only ten events,
// so a missing one proves nothing.
package owner

import (
	"cmp"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// The node events that tell of a decision about its eligibility.
const (
	eventDrainSet      = "Node drain strategy set"
	eventDrainUpdated  = "Node drain strategy updated"
	eventDrainDisabled = "Node drain disabled"
	eventDrainComplete = "Node drain complete"
	eventEligible      = "Node marked as eligible for scheduling"
	eventIneligible    = "Node marked as ineligible for scheduling"
)

// history is what a node's events show. Each index is that of the latest event of its
// kind, and 0 if none is kept.
type history struct {
	set, disabled, complete, eligible, ineligible uint64
	// updates counts those since the drain was last set.
	updates int
	// left is when the node last stopped taking work.
	left uint64
}

func historyOf(node *model.Node) history {
	var h history
	for _, event := range node.Events {
		switch event.Message {
		case eventDrainSet:
			h.set = event.CreateIndex
			h.updates = 0
			h.left = cmp.Or(h.left, event.CreateIndex)
		case eventDrainUpdated:
			h.updates++
		case eventDrainComplete:
			h.complete = event.CreateIndex
		case eventDrainDisabled:
			h.disabled = event.CreateIndex
			h.left = 0
		case eventEligible:
			h.eligible = event.CreateIndex
			h.left = 0
		case eventIneligible:
			h.ineligible = event.CreateIndex
			h.left = event.CreateIndex
		}
	}
	return h
}

// toggled is when the node's eligibility was last set without a drain.
func (h history) toggled() uint64 { return max(h.eligible, h.ineligible) }

// Left is the Raft index from which the replacements of a node's allocations count as
// its drain's. It is 0 for a node in service. Where the events no longer tell, all count.
func Left(node *model.Node, absence *model.Absence) uint64 {
	switch {
	case absence != nil && absence.Left > 0:
		return absence.Left
	case node.Eligible():
		return 0
	default:
		return max(historyOf(node).left, 1)
	}
}

// Spell is a node's time out of service, by Raft indexes. Both are 0 for a node in service.
type Spell struct {
	// Left is as the function Left gives it.
	Left uint64
	// Unwatched is when a drain began whose allocations no record lists, or 0.
	Unwatched uint64
}

// SpellOf gives a node's present spell. absence is the one in force, or nil, and owed is
// what its record lists.
func SpellOf(node *model.Node, absence *model.Absence, owed []model.Owed) Spell {
	spell := Spell{Left: Left(node, absence)}
	watched := absence != nil && (absence.Sends > 0 || len(owed) > 0)
	if !watched && Drained(node, absence) {
		spell.Unwatched = max(historyOf(node).set, spell.Left)
	}
	return spell
}

// Drained reports whether a drain has been sent since the node left service, and was
// not cancelled. absence is the one in force, or nil.
func Drained(node *model.Node, absence *model.Absence) bool {
	last := node.LastDrain
	if node.Draining() {
		return true
	}
	if last == nil || node.Eligible() || last.Status == model.DrainCanceled {
		return false
	}
	h := historyOf(node)
	if absence != nil && noDrainSince(node, absence, h) {
		return absence.Drained
	}
	return h.toggled() <= max(h.set, h.complete)
}

// noDrainSince reports whether a node's last drain is still the one from before an absence.
// Two drains of one second with the same metadata differ only in their events.
func noDrainSince(node *model.Node, absence *model.Absence, h history) bool {
	return absence.LastDrain == node.DrainID() && h.set <= absence.Opened
}

// DrainedAfter reports whether a drain is known to have begun after a Raft index.
func DrainedAfter(node *model.Node, index uint64) bool { return historyOf(node).set > index }

// Toggled is the index at which a full node's eligibility was last set, as far as its events show.
func Toggled(node *model.Node) uint64 { return historyOf(node).toggled() }
