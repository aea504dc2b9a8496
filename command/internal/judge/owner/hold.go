// Package owner judges who keeps a node out of service.
package owner

import (
	"cmp"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// keptEvents is how many events Nomad keeps for a node.
const keptEvents = 10

// Standing says who keeps a node out of service.
type Standing struct {
	// Record is the newer of the node's two copies.
	Record model.NodeRecord
	// Hold is nil unless one of ours is in force. Why then says what keeps the node
	// out of service, if it is.
	Hold *model.Hold
	Why  string
	// Last is the latest hold, in force or not. It says what must work again.
	Last *model.Hold
	// Unreadable is why a copy of the record cannot be read. Nothing may overwrite it.
	Unreadable error
}

// StandingOf reads a full node's record, given its metadata.
func StandingOf(node *model.Node, meta map[string]string) Standing {
	stored, err := model.ParseNodeRecord(meta[model.RecordKey])
	if err != nil {
		return Standing{Why: "its " + err.Error(), Unreadable: err}
	}
	standing := Standing{Record: stored, Last: stored.Hold}
	if mark := node.Mark(); mark != nil && mark.Record.Revision >= stored.Revision {
		standing.Record = mark.Record
		standing.Last = holdOfDrain(node, mark)
		stored.Hold = nil
	}
	if node.Eligible() {
		return standing
	}

	mark, why := OwnDrain(node)
	switch {
	case stored.Hold != nil && lasts(stored.Hold, node, mark != nil):
		standing.Hold = stored.Hold
	case mark != nil:
		standing.Hold = holdOfDrain(node, mark)
		standing.Last = standing.Hold
	default:
		standing.Why = why
	}
	if standing.Hold != nil && standing.Hold.Released {
		standing.Hold = nil
		standing.Why = "it was ineligible before our drain"
	}
	return standing
}

// holdOfDrain gives the hold in a drain's metadata. The first release recorded
// less, and nothing of who drained.
func holdOfDrain(node *model.Node, mark *model.DrainMark) *model.Hold {
	if mark.Record.Hold != nil {
		return mark.Record.Hold
	}
	return &model.Hold{
		Holder: model.Holder{Command: model.CommandDrain}, Since: cmp.Or(mark.Since, node.LastDrain.StartedAt),
		Message: node.LastDrain.Meta["message"], WasEligible: mark.WasEligible, Surged: mark.Surged,
	}
}

// lasts reports whether every decision about an ineligible node since a hold was
// written has been ours. ourDrain says whether that is so of its last drain.
func lasts(hold *model.Hold, node *model.Node, ourDrain bool) bool {
	if len(node.Events) == keptEvents && node.Events[0].CreateIndex > hold.Index && !ourDrain && !hasEvent(node, EventIneligible) {
		return false
	}
	for _, event := range node.Events {
		if event.CreateIndex <= hold.Index {
			continue
		}
		switch event.Message {
		case EventEligible, EventDrainDisabled:
			return false
		case EventIneligible:
			if event.Timestamp.After(hold.CordonBy) {
				return false
			}
		case EventDrainSet, EventDrainUpdated, EventDrainComplete:
			// A drain that was under way when the hold was written may end by itself.
			if !ourDrain && (event.Message != EventDrainComplete || hold.WasEligible) {
				return false
			}
		}
	}
	return true
}

func hasEvent(node *model.Node, message string) bool {
	return slices.ContainsFunc(node.Events, func(event model.NodeEvent) bool { return event.Message == message })
}

// Working notes in a hold what works on a node now, and so must work again when
// it returns. The allocations are the node's.
func Working(hold *model.Hold, node *model.Node, allocations []*model.Allocation) {
	for name, driver := range node.Drivers {
		if driver.Detected && driver.Healthy {
			hold.Drivers = append(hold.Drivers, name)
		}
	}
	for _, a := range allocations {
		if a.JobType == model.System && a.Live() {
			hold.SystemJobs = append(hold.SystemJobs, a.JobKey())
		}
	}
	hold.Drivers = slices.Compact(slices.Sorted(slices.Values(hold.Drivers)))
	hold.SystemJobs = judge.DistinctJobs(hold.SystemJobs)
}

// BatchStopped judges whether a node may become eligible. Before 2.0.4, Nomad runs
// drained batch work a second time if that happens while the work is still stopping.
func BatchStopped(node *model.Node, allocations []*model.Allocation, names verdict.Names) verdict.Verdict {
	v := verdict.Passed()
	if node == nil || node.Unreachable() {
		return v
	}
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		if a.JobType.Finite() && a.DesiredTransition.Migrate && !a.Ended() && a.ClientStatus != model.ClientLost {
			v.Add(judge.Waiting(verdict.CodeAllocStopping, verdict.AboutAllocation(a), names.Allocation(a)+" must stop first, or Nomad would run it again"))
		}
	}
	return v
}
