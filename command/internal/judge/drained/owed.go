package drained

import (
	"cmp"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Ignores reports whether the goal leaves an allocation running.
func (g Goal) Ignores(a *model.Allocation) bool {
	return g.IgnoreSystem && a.JobType == model.System
}

// NeedsDrain reports whether an allocation stays on its node until a drain
// moves it.
func (g Goal) NeedsDrain(a *model.Allocation) bool {
	return a.Live() && !a.DesiredTransition.Migrate && !g.Ignores(a)
}

// Owes reports whether a drain must account for a full allocation on its node, whatever
// its job's state or the node's record say.
func (g Goal) Owes(a *model.Allocation, spell owner.Spell) bool {
	stoppedAt := a.ModifyIndex
	if a.DesiredStatus != model.DesiredRun {
		// Its client changes it again when it restarts, or collects the directory.
		stoppedAt = cmp.Or(a.AllocModifyIndex, stoppedAt)
	}
	switch {
	case g.Ignores(a):
		return false
	case !a.Stopped():
		return true
	case judge.PlainlyReplaced(a):
		// Its replacement shows when it left.
		return false
	case a.DesiredTransition.Migrate:
		return after(stoppedAt, spell.Left)
	default:
		return after(stoppedAt, spell.Unwatched) && (!a.JobType.Finite() || !judge.Succeeded(a, a.Group()))
	}
}

// after reports whether an index is from after a node left service.
func after(index, left uint64) bool { return left > 0 && index >= left }

// MayOwe reports whether a full allocation that stopped before the drain is worth
// a look at its job: Nomad may have yet to replace it, or to copy its disk.
func MayOwe(a *model.Allocation, left uint64) bool {
	switch {
	case a.JobType.PerNode() || !judge.Vacates(a) || (a.JobType.Finite() && failedByItself(a)):
		return false
	case judge.PlainlyReplaced(a):
		return judge.Migrates(a) || after(a.ModifyIndex, left)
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

// stillOwed decides on an allocation for which MayOwe holds. known is false while
// the evidence that would tell is unread.
func (d *drainJudge) stillOwed(job *judge.JobView, a *model.Allocation) (owed, known bool) {
	if d.rolloutMayFetch(job, a) {
		known := job.State.Detail != nil
		return known, known
	}
	if next := job.Next(a); next != nil {
		return d.leftForThis(job, a, next), true
	}
	if job.Replaced(a) {
		// Its replacement is unlisted: collected since, or too new for the list.
		return after(a.ModifyIndex, d.seen.Left), true
	}
	detail := d.Detail(job)
	if detail == nil {
		return false, false
	}
	return d.awaitsReplacement(job, detail, a), true
}

// leftForThis reports whether an allocation's replacement is this drain's concern.
func (d *drainJudge) leftForThis(job *judge.JobView, a, next *model.Allocation) bool {
	if next.NodeID == a.NodeID {
		return false
	}
	copying := judge.Migrates(a) && job.Linked(a) != nil && next.Live() && !next.CopyOver()
	recent := after(next.CreateIndex, d.seen.Left)
	if a.WasLost() && judge.Migrates(a) && !recent {
		// A loss from the node's time in service is not this drain's.
		d.warnStranded(a, "was replaced while this node was down")
	}
	return copying || recent
}

// awaitsReplacement reports whether Nomad has yet to replace an allocation, and will.
func (d *drainJudge) awaitsReplacement(job *judge.JobView, detail *judge.JobDetail, a *model.Allocation) bool {
	current := detail.Job
	// Before 1.8 a purged job, which wants nothing, leaves its allocations behind.
	if current.Wants(a.TaskGroup) == 0 || a.CreateIndex < current.CreateIndex {
		return false
	}
	if a.JobType.Finite() && a.JobVersion != current.Version {
		return false
	}
	blocked, _ := detail.Blocked(a.TaskGroup)
	open := blocked != nil || detail.Due() != nil
	if a.FailedInPlace() {
		allowed := judge.MayRunAgain(a, a.Group()) && !detail.GaveUpOn(a) && !detail.DeadCanary(a)
		coming := allowed && (open || detail.ActiveDeployment() != nil)
		if !coming && judge.Migrates(a) {
			d.warnStranded(a, "failed here earlier and is not being rescheduled")
		}
		return coming
	}
	// A service stays short until its next evaluation, even if none is open.
	return len(job.Members(a.TaskGroup)) < current.Wants(a.TaskGroup) && (open || !a.JobType.Finite())
}

func (d *drainJudge) warnStranded(a *model.Allocation, cause string) {
	d.Warn(verdict.CodeDiskStranded, verdict.AboutAllocation(a),
		d.Names.Allocation(a)+" "+cause+", so its disk is still on this node",
		"To keep its data, run: nomad-ext alloc-disk-save -output=FILE "+a.ID)
}
