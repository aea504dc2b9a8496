package owner

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// The node events that tell who last decided a node's eligibility.
const (
	EventDrainSet      = "Node drain strategy set"
	EventDrainUpdated  = "Node drain strategy updated"
	EventDrainDisabled = "Node drain disabled"
	EventDrainComplete = "Node drain complete"
	EventEligible      = "Node marked as eligible for scheduling"
	EventIneligible    = "Node marked as ineligible for scheduling"
)

// OwnDrain gives our mark if our own drain is what keeps a node out of
// service. Otherwise it says what does. Drain metadata outlives the node's
// return to service, so the node's events must agree.
func OwnDrain(node *model.Node) (*model.DrainMark, string) {
	if node.LastDrain == nil {
		return nil, "it was made ineligible without a drain"
	}
	mark, err := model.ParseDrainMark(node.LastDrain.Meta)
	switch {
	case err != nil:
		return nil, "its " + err.Error()
	case mark == nil:
		return nil, "somebody else drained it"
	case node.LastDrain.Status == model.DrainCanceled:
		return nil, "its drain was cancelled and it was left ineligible"
	}
	updates := 0
	anchored := node.Draining()
	for _, event := range slices.Backward(node.Events) {
		switch event.Message {
		case EventEligible, EventIneligible, EventDrainDisabled:
			return nil, "somebody else has set its eligibility since our drain"
		case EventDrainComplete:
			anchored = true
		case EventDrainUpdated:
			updates++
			if updates > mark.Resent {
				return nil, "somebody else took our drain over"
			}
		case EventDrainSet:
			return mark, ""
		}
	}
	if !anchored {
		return nil, "its last ten events no longer show who took it out of service"
	}
	return mark, ""
}

// UpdatesEndingAt counts the updates to a node's last drain, if the write at index was
// one of them and nobody has decided anything since. Otherwise it gives 0.
func UpdatesEndingAt(node *model.Node, index uint64) int {
	updates := 0
	for _, event := range slices.Backward(node.Events) {
		switch event.Message {
		case EventEligible, EventIneligible, EventDrainDisabled, EventDrainSet:
			return updates
		case EventDrainUpdated:
			if updates == 0 && event.CreateIndex != index {
				return 0
			}
			updates++
		}
	}
	return updates
}

// DrainedSince is when a drain took a node out of service, on the servers'
// clock. It is zero if there was no drain, or the node has been back since.
func DrainedSince(node *model.Node) time.Time {
	if node.LastDrain == nil || node.Eligible() {
		return time.Time{}
	}
	for _, event := range slices.Backward(node.Events) {
		if event.Message == EventEligible || event.Message == EventIneligible {
			return time.Time{}
		}
		if event.Message == EventDrainSet {
			break
		}
	}
	if mark := node.Mark(); mark != nil && !mark.Since.IsZero() {
		return mark.Since
	}
	return node.LastDrain.StartedAt
}

// CordonedSince is when a node was last made ineligible without a drain, on the
// servers' clock. It is zero if its events do not say.
func CordonedSince(node *model.Node) time.Time {
	for _, event := range slices.Backward(node.Events) {
		if event.Message == EventIneligible {
			return event.Timestamp
		}
	}
	return time.Time{}
}
