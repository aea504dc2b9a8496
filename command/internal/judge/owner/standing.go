package owner

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Standing says who keeps a node out of service.
type Standing struct {
	// Absence is nil unless one of ours is in force.
	Absence *model.Absence
	// Stranger says how somebody else keeps the node out of service, if they do.
	Stranger string
	// Intruded is set if they have acted on it since our absence began.
	Intruded bool
}

// Holds lists the holds in force.
func (s Standing) Holds() []model.Hold {
	if s.Absence == nil {
		return nil
	}
	return s.Absence.Holds
}

// Find gives the first hold in force that has a purpose, or nil.
func (s Standing) Find(purpose model.Purpose) *model.Hold {
	holds := s.Holds()
	if i := slices.IndexFunc(holds, func(h model.Hold) bool { return h.Purpose == purpose }); i >= 0 {
		return &holds[i]
	}
	return nil
}

// Returns reports whether the node goes back to service when its last holder lets go.
func (s Standing) Returns() bool { return s.Absence != nil && s.Stranger == "" }

// StandingOf judges a full node by its recorded absence, which may be nil.
func StandingOf(node *model.Node, absence *model.Absence) Standing {
	h := historyOf(node)
	if absence == nil || ended(node, absence, h) {
		return Standing{Stranger: stranger(node, h)}
	}
	standing := Standing{Absence: absence, Stranger: intrusion(node, absence, h)}
	standing.Intruded = standing.Stranger != ""
	if !standing.Intruded && !absence.WasEligible {
		standing.Stranger = "it was ineligible before our drain"
	}
	return standing
}

// ended reports whether a node has been back in service since an absence began.
func ended(node *model.Node, absence *model.Absence, h history) bool {
	switch {
	case node.CreateIndex > absence.Opened:
		return true
	case absence.Closed > 0:
		return node.Eligible() || h.toggled() > absence.Closed
	case node.Eligible():
		// Its holder may be about to make it ineligible.
		return max(h.toggled(), h.set) > absence.Opened
	default:
		return h.eligible > absence.Opened
	}
}

// Redrained reports whether somebody else's drain has been sent since an absence began. The
// node may have been in service in between: "nomad node drain -disable" leaves no event.
func Redrained(node *model.Node, absence *model.Absence) bool {
	mark := node.Mark()
	return absence.Closed > 0 && !noDrainSince(node, absence, historyOf(node)) && (mark == nil || mark.Absence != absence.ID)
}

// TookWork reports whether a node has been in service since its recorded absence began. The
// allocations are the node's.
func TookWork(record model.NodeRecord, allocations []*model.Allocation) bool {
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		listed := slices.ContainsFunc(record.Owed, func(owed model.Owed) bool { return owed.ID == a.ID })
		return a.CreateIndex > record.Absence.Closed && !listed
	})
}

// stranger says what keeps a node out of service that we do not hold.
func stranger(node *model.Node, h history) string {
	switch {
	case node.Eligible():
		return ""
	case node.LastDrain == nil:
		return "it was made ineligible without a drain"
	case h.toggled() > max(h.set, h.complete):
		return "somebody else has set its eligibility since its last drain"
	case node.LastDrain.Status == model.DrainCanceled:
		return "its drain was cancelled and it was left ineligible"
	case agentsOwn(node):
		return "its agent drained it as it stopped"
	case node.Mark() != nil && !node.Mark().WasEligible:
		return "it was ineligible before our drain"
	case node.LastDrain.Meta[model.KeyVersion] != "":
		return "the metadata of its drain does not show that it is still ours"
	default:
		return "somebody else drained it"
	}
}

// agentsOwn reports whether the last drain is that of drain_on_shutdown, which an agent
// sends even for a node that is drained already.
func agentsOwn(node *model.Node) bool {
	return node.LastDrain != nil && maps.Equal(node.LastDrain.Meta, map[string]string{"message": "shutting down"})
}

// intrusion says what somebody else has done to a node's drain during an absence.
func intrusion(node *model.Node, absence *model.Absence, h history) string {
	mark := node.Mark()
	cancelled := h.disabled > max(absence.Opened, h.set) && (mark == nil || mark.Purpose != model.ForReturn)
	switch {
	case node.Eligible() || agentsOwn(node):
		return ""
	case cancelled:
		return "its drain was cancelled and it was left ineligible"
	case noDrainSince(node, absence, h):
		return ""
	case mark == nil:
		return "somebody else drained it"
	case mark.Absence != absence.ID && mark.Purpose == model.ByHand:
		return "it was drained by hand, with a token that could not record that"
	case mark.Absence == absence.ID && h.updates > 0 && h.updates >= absence.Sends && !absence.Drained:
		// An update without metadata keeps ours.
		return "somebody else took our drain over"
	default:
		return ""
	}
}

// OfDrain gives the absence that a node's last drain shows, with one hold, if that drain
// is what keeps it out of service. Drain metadata outlives a node's return, so here the
// events must agree. mostUpdates is how many updates to the drain can have been ours.
func OfDrain(node *model.Node, hold model.Hold, wasEligible bool, mostUpdates int) *model.Absence {
	h := historyOf(node)
	returning := hold.Purpose == model.ForReturn
	latest := max(h.set, h.complete)
	if returning {
		latest = h.disabled
	}
	shown := node.Draining() || latest > h.toggled()
	if node.Eligible() || !shown || h.updates > mostUpdates || returning != (node.LastDrain.Status == model.DrainCanceled) {
		return nil
	}
	absence := &model.Absence{
		WasEligible: wasEligible, Since: node.LastDrain.StartedAt, Opened: node.ModifyIndex, Closed: node.ModifyIndex,
		Left: Left(node, nil), LastDrain: node.DrainID(), Drained: !returning,
	}
	if !returning {
		absence.Holds = []model.Hold{hold}
	}
	return absence
}

// OfMark is OfDrain for a drain with today's mark. It gives nil for any other.
func OfMark(node *model.Node) *model.Absence {
	mark := node.Mark()
	if mark == nil {
		return nil
	}
	hold := model.Hold{
		Purpose: mark.Purpose, Holder: model.Holder{Command: model.CommandDrain}, Stage: model.HoldLeft,
		Message: node.LastDrain.Meta["message"], BootID: mark.BootID,
	}
	if mark.Purpose == model.ForRun {
		// Only its record could tell whether its hook has ended.
		hold.Holder.Command = model.CommandRoll
		hold.HookOpen = true
	}
	return OfDrain(node, hold, mark.WasEligible, math.MaxInt)
}

// MarkOf gives the mark for a drain of an absence. Whoever can read nothing else must
// not return a node that is still held, so it tells of the hold that lasts longest.
func MarkOf(absence *model.Absence) model.DrainMark {
	mark := model.DrainMark{Purpose: model.ForReturn, WasEligible: absence.WasEligible, Absence: absence.ID}
	if absence.Returning() {
		return mark
	}
	hold := Lasting(absence.Holds)
	mark.Purpose = hold.Purpose
	mark.BootID = hold.BootID
	return mark
}

// Lasting gives the one of some holds that the fewest may release.
func Lasting(holds []model.Hold) model.Hold {
	rank := func(h model.Hold) int {
		switch {
		case h.Purpose == model.ForRun:
			return 3
		case h.Purpose == model.ByHand && h.BootID == "":
			return 2
		case h.Purpose == model.ByHand:
			return 1
		default:
			return 0
		}
	}
	return slices.MaxFunc(holds, func(a, b model.Hold) int { return cmp.Compare(rank(a), rank(b)) })
}

// EndsWithBoot reports whether a host's boot unit may release a hold: that of a shutdown,
// a reboot or a turn, or of a drain that the host sent itself before its last boot.
func EndsWithBoot(hold model.Hold, hostName, bootID string) bool {
	switch hold.Purpose {
	case model.ForShutdown, model.ForReboot, model.ForTurn:
		return true
	case model.ByHand:
		return hold.BootID != "" && hold.BootID != bootID
	case model.ForUnknown:
		return hold.Holder.Host == "" || hold.Holder.Host == hostName
	default:
		return false
	}
}

// NoteWorking notes in an absence what works on a node now, and so must work again when
// it returns. The allocations are the node's.
func NoteWorking(absence *model.Absence, node *model.Node, allocations []*model.Allocation) {
	for name, driver := range node.Drivers {
		if driver.Detected && driver.Healthy {
			absence.Drivers = append(absence.Drivers, name)
		}
	}
	for _, a := range allocations {
		if a.JobType == model.System && a.Live() {
			absence.SystemJobs = append(absence.SystemJobs, a.JobKey())
		}
	}
	absence.Drivers = slices.Compact(slices.Sorted(slices.Values(absence.Drivers)))
	absence.SystemJobs = model.DistinctJobs(absence.SystemJobs)
}

// Stopped judges whether a node may become eligible. Nomad would start a second copy
// beside a service that is still stopping there, and before 2.0.4 run batch work again.
func Stopped(node *model.Node, allocations []*model.Allocation, names verdict.Names) verdict.Verdict {
	v := verdict.Passed()
	if node == nil || node.Unreachable() {
		return v
	}
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		leaving := a.DesiredTransition.Migrate || a.DesiredStatus != model.DesiredRun
		if leaving && !a.Ended() && a.ClientStatus != model.ClientLost {
			message := names.Allocation(a) + " must stop first, or Nomad would start a second copy beside it"
			v.Add(verdict.Part{Reason: verdict.Because(verdict.CodeAllocStopping, verdict.AboutAllocation(a), message)})
		}
	}
	return v
}
