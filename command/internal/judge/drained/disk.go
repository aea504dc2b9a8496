package drained

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// disk judges one owed allocation's disk. Only its direct successor copies it,
// in one attempt, and a failure leaves no trace in that allocation's state.
func (d *drainJudge) disk(job *judge.JobView, s *slot) (storage.DiskStatus, []verdict.Part) {
	old := s.old
	moves, known := d.diskMoves(job, old)
	if !known {
		return storage.DiskWaiting, []verdict.Part{
			judge.Waiting(verdict.CodeDiskCopying, verdict.AboutAllocation(old), d.Names.Allocation(old)+" is being looked up"),
		}
	}
	if !moves {
		return storage.DiskNone, nil
	}
	if s.undecided || (old.Live() && !d.seen.Vanished[old.ID]) {
		return storage.DiskWaiting, nil
	}
	evidence := d.Evidence.Disks[old.ID]
	if evidence == nil {
		evidence = &judge.DiskEvidence{}
	}
	next := job.Linked(old)
	if d.seen.Vanished[old.ID] && old.NextAllocation == "" {
		// It was collected before its link was seen. The listings tell whether
		// the allocation that took its place has its data.
		next = s.tip
	}
	// Some allocations are never seen to stop, and must not hold the wait for ever.
	over := (old.Ended() && !judge.AnyTaskRuns(old)) || d.seen.Vanished[old.ID] || old.ClientStatus == model.ClientLost
	copied := next != nil && next.CopyOver() && next.NodeID != d.seen.NodeID
	awaited := next != nil && next.Live()
	// A restarted client starts a replacement without waiting for the old
	// allocation, whose disk must not be listed while it may still be written.
	final := old.Stopped() || (over && (copied || !awaited))
	if final && (evidence.Stopped == nil || (copied && evidence.ArrivalDue(next))) {
		want := judge.WantListings{Old: old}
		if copied {
			want.New = next
		}
		d.Want(want)
	}
	subject := verdict.AboutAllocation(old)
	// These are steps on the way to a line that says more.
	wait := func(message string) (storage.DiskStatus, []verdict.Part) {
		return storage.DiskWaiting, []verdict.Part{judge.Waiting(verdict.CodeDiskCopying, subject, message).QuietIf(true)}
	}

	switch {
	case job.Lags(old):
		return wait(d.Names.Allocation(old) + " is being looked up")
	case next != nil && next.NodeID == d.seen.NodeID:
		return storage.DiskNone, nil
	case copied && evidence.Arrived != nil:
		status, why := storage.CompareDisk(old.Group(), evidence)
		return d.diskResult(old, status, why)
	case copied:
		return wait(fmt.Sprintf("%s has ended its disk copy", d.Names.Allocation(next)))
	case awaited && d.seen.Node.Unreachable():
		return d.diskResult(old, storage.DiskLost, "the node went away before the copy was over")
	case awaited && !old.Ended() && !over:
		return wait(fmt.Sprintf("%s will copy its disk from this node", d.Names.Allocation(next)))
	case awaited:
		part := d.copying(old, next)
		// With -until=stopped no other part watches the replacement.
		if d.Goal.Until == judge.UntilStopped {
			part.Lapse = d.Pending(next).Lapse
		}
		return storage.DiskWaiting, []verdict.Part{part}
	case next == nil && d.rolloutMayFetch(job, old):
		return d.awaitedDisk(job, s)
	case !s.owed && (!old.DeploymentStatus.Canary || s.status != MoveStopped):
		return storage.DiskNone, nil
	case s.tip == old:
		return d.awaitedDisk(job, s)
	case !over:
		return wait(d.Names.Allocation(old) + " has no replacement to take its disk")
	case evidence.Stopped == nil:
		return wait(d.Names.Allocation(old) + " is having its disk listed")
	case storage.IsEmpty(old.Group(), evidence.Stopped):
		return d.diskResult(old, storage.DiskVerified, "it was empty")
	case next != nil:
		return d.diskResult(old, storage.DiskLost, "its replacement was stopped before the copy was over")
	case job.Replaced(old):
		return d.diskResult(old, storage.DiskUnverified, "its replacement is no longer listed")
	default:
		return d.diskResult(old, storage.DiskLost, "no replacement was placed when it stopped, and a later one never copies")
	}
}

// rolloutMayFetch reports whether a rollout has yet to reach an allocation that failed
// with its disk, or that is not known yet. Nomad 1.x links a replacement to that one
// even if a promoted canary has taken its name.
func (d *drainJudge) rolloutMayFetch(job *judge.JobView, a *model.Allocation) bool {
	if a.JobType != model.Service || !judge.Migrates(a) || !a.FailedInPlace() || job.Replaced(a) || job.ByID[a.ID] == nil {
		return false
	}
	detail := d.Detail(job)
	return detail == nil || detail.Updating(a)
}

// awaitedDisk judges the disk of an allocation that failed on the node, which
// its reschedule will fetch if there is one.
func (d *drainJudge) awaitedDisk(job *judge.JobView, s *slot) (storage.DiskStatus, []verdict.Part) {
	part := d.Failure(job, s.old, s.old.Group(), judge.Following{Origin: s.old.ID})
	if part.State == verdict.Failed {
		return d.diskResult(s.old, storage.DiskLost, "it failed and has no replacement")
	}
	wait := judge.Waiting(verdict.CodeDiskCopying, verdict.AboutAllocation(s.old),
		d.Names.Allocation(s.old)+" keeps its disk here until it is rescheduled")
	// Where another part follows the reschedule, that one ends the wait.
	if len(s.parts) > 0 {
		wait.Dependent = true
	} else {
		wait.Lapse = part.Lapse
		if !part.Quiet {
			wait.Details = []string{part.Message}
		}
	}
	return storage.DiskWaiting, []verdict.Part{wait}
}

// diskMoves reports whether an allocation's disk is meant to follow it. The job
// version of the replacement decides, and may be neither the old nor the current one.
func (d *drainJudge) diskMoves(job *judge.JobView, old *model.Allocation) (moves, known bool) {
	if next := job.Linked(old); next != nil && next.Live() {
		if next.JobVersion == old.JobVersion {
			return judge.Migrates(old), true
		}
		group := d.Spec(job, next)
		return group != nil && group.EphemeralDisk.Migrate, group != nil
	}
	if job.State.Detail == nil {
		return judge.Migrates(old), true
	}
	current := job.State.Detail.Job
	return judge.Migrates(old) && current.Wants(old.TaskGroup) > 0 && current.Group(old.TaskGroup).EphemeralDisk.Migrate, true
}
