package drained

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// clockSlack is how far a client's clock may be behind the servers'.
const clockSlack = time.Minute

// Ignores reports whether the goal leaves an allocation running.
func (g Goal) Ignores(a *model.Allocation) bool {
	return g.IgnoreSystem && a.JobType == model.System
}

// NeedsDrain reports whether an allocation stays on its node until a drain
// moves it.
func (g Goal) NeedsDrain(a *model.Allocation) bool {
	return a.Live() && !a.DesiredTransition.Migrate && !g.Ignores(a)
}

// Owes reports whether a drain that began at since must account for a full
// allocation on its node, whatever its job's state. since is zero before the
// drain. Those that ended in the course of the drain are owed however they did,
// so that a second run asks what the first one asked.
func (g Goal) Owes(a *model.Allocation, since time.Time) bool {
	switch {
	case g.Ignores(a):
		return false
	case !a.Stopped():
		return true
	// An allocation also changes when its client collects its directory.
	case !changedSince(a, since) || a.EndedBefore(since.Add(-clockSlack)):
		return false
	default:
		return a.DesiredTransition.Migrate || !a.JobType.Finite() || !judge.Succeeded(a, a.Group())
	}
}

func changedSince(a *model.Allocation, since time.Time) bool {
	return !since.IsZero() && a.ModifyTime >= since.UnixNano()
}

// watchedSince is from when replacements of a node's allocations count as its
// drain's. A node that was already ineligible, with nothing left running, gets no
// drain, and a second run must still ask what the first one asked.
func watchedSince(node *model.Node, since time.Time) time.Time {
	if !since.IsZero() {
		return since
	}
	return outOfServiceSince(node)
}

// outOfServiceSince is when a node last stopped taking work, as far as its events
// show. It is zero for a node in service.
func outOfServiceSince(node *model.Node) time.Time {
	var since time.Time
	if node.Eligible() {
		return since
	}
	for _, event := range slices.Backward(node.Events) {
		switch event.Message {
		case owner.EventIneligible:
			return event.Timestamp
		case owner.EventDrainSet:
			since = event.Timestamp
		case owner.EventEligible, owner.EventDrainDisabled:
			return since
		}
	}
	return since
}

// MayOwe reports whether a full allocation that stopped before the drain is worth
// a look at its job: Nomad may have yet to replace it, or to copy its disk.
func MayOwe(a *model.Allocation, node *model.Node, since time.Time) bool {
	switch {
	case a.JobType.PerNode() || !judge.Vacates(a):
		return false
	case judge.PlainlyReplaced(a):
		return judge.Migrates(a) || changedSince(a, watchedSince(node, since))
	case a.FailedInPlace():
		return judge.MayRunAgain(a, a.Group()) || judge.Migrates(a)
	case a.JobType.Finite():
		return judge.Displaced(a) && !judge.Succeeded(a, a.Group())
	default:
		return judge.Displaced(a) || a.DesiredStatus == model.DesiredRun
	}
}

// OneLookSuffices reports whether an allocation for which MayOwe holds can be
// forgotten once a drain has been judged without owing it.
func OneLookSuffices(a *model.Allocation) bool { return judge.PlainlyReplaced(a) && !a.WasLost() }

// replacedEarlier reports whether an allocation had ended and been replaced before the
// drain. Owes takes it for recent once a restarted client has reported it again.
func (d *drainJudge) replacedEarlier(job *judge.JobView, a *model.Allocation) bool {
	if !a.Stopped() || judge.Migrates(a) || d.seen.Since.IsZero() || !a.EndedBefore(d.seen.Since) {
		return false
	}
	next := job.Linked(a)
	return next != nil && next.CreateTime < d.seen.Since.UnixNano()
}

// stillOwed decides on an allocation for which MayOwe holds. known is false while
// the evidence that would tell is unread.
func (d *drainJudge) stillOwed(job *judge.JobView, a *model.Allocation) (owed, known bool) {
	if d.rolloutMayFetch(job, a) {
		known := job.State.Detail != nil
		return known, known
	}
	if next := job.Next(a); next != nil {
		copying := judge.Migrates(a) && job.Linked(a) != nil && next.Live() && !next.CopyOver()
		since := watchedSince(d.seen.Node, d.seen.Since)
		recent := !since.IsZero() && next.CreateTime >= since.UnixNano()
		return next.NodeID != a.NodeID && (copying || recent || d.lostItsDisk(a, next)), true
	}
	if job.Replaced(a) {
		return false, true
	}
	detail := d.Detail(job)
	if detail == nil {
		return false, false
	}
	current := detail.Job
	if current.Wants(a.TaskGroup) == 0 || a.CreateIndex < current.CreateIndex || (a.JobType.Finite() && a.JobVersion != current.Version) {
		return false, true
	}
	blocked, _ := detail.Blocked(a.TaskGroup)
	open := blocked != nil || detail.Due() != nil
	if a.FailedInPlace() {
		// Nomad leaves the failures of a failed deployment where they are. What it
		// has placed since is no part of that deployment, and is rescheduled.
		last := detail.Deployment(current.Version)
		givenUp := last != nil && last.Status == model.DeploymentFailed && a.DeploymentID == last.ID
		coming := judge.MayRunAgain(a, a.Group()) && !givenUp && !detail.DeadCanary(a) && (open || last.Active())
		if !coming && judge.Migrates(a) {
			d.warnStranded(a, "failed here earlier and is not being rescheduled")
		}
		return coming, true
	}
	// A service stays short until its next evaluation, even if none is open.
	return len(job.Members(a.TaskGroup)) < current.Wants(a.TaskGroup) && (open || !a.JobType.Finite()), true
}

// lostItsDisk reports whether an allocation with a migrating disk was replaced while
// its node was down and already out of service, so that nothing could be copied. A
// loss from the node's time in service is not this drain's, and gets a warning.
func (d *drainJudge) lostItsDisk(a, next *model.Allocation) bool {
	if !a.WasLost() || !judge.Migrates(a) {
		return false
	}
	since := outOfServiceSince(d.seen.Node)
	if !since.IsZero() && next.CreateTime >= since.UnixNano() {
		return true
	}
	d.warnStranded(a, "was replaced while this node was down")
	return false
}

func (d *drainJudge) warnStranded(a *model.Allocation, cause string) {
	d.Warn(verdict.CodeDiskStranded, verdict.AboutAllocation(a), d.Names.Allocation(a)+" "+cause+", so its disk is still on this node",
		"To keep its data, run: nomad-ext alloc-disk-save -output=FILE "+a.ID)
}
