package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// DiskStatus is what became of an allocation's ephemeral disk.
type DiskStatus string

// The disk statuses. DiskNone is for a disk that need not move.
const (
	DiskNone       DiskStatus = ""
	DiskWaiting    DiskStatus = "waiting"
	DiskVerified   DiskStatus = "verified"
	DiskUnverified DiskStatus = "unverified"
	DiskLost       DiskStatus = "lost"
)

// DiskEvidence holds the listings of one disk. A nil one has not been taken.
type DiskEvidence struct {
	Before, Stopped, Arrived *model.Listing
	// Receiver is the replacement as it was when Arrived was taken, before
	// restarts could push its first events out.
	Receiver *model.Allocation
}

// ArrivalDue reports whether a replacement's directory should be listed: it has
// not been, or its client was away then and has reported since.
func (e *DiskEvidence) ArrivalDue(next *model.Allocation) bool {
	return e.Arrived == nil || (e.Arrived.Fault == model.ListingUnreachable && next.ModifyIndex > e.Receiver.ModifyIndex)
}

// disk judges one owed allocation's disk. Only its direct successor copies it,
// in one attempt, and a failure leaves no trace in that allocation's state.
func (d *drainJudge) disk(job *jobView, s *slot) (DiskStatus, []verdict.Part) {
	old := s.old
	moves, known := d.diskMoves(job, old)
	if !known {
		return DiskWaiting, []verdict.Part{waiting(verdict.CodeDiskCopying, verdict.AboutAllocation(old), d.names.Allocation(old)+" is being looked up")}
	}
	if !moves {
		return DiskNone, nil
	}
	if s.undecided || (old.Live() && !d.seen.Vanished[old.ID]) {
		return DiskWaiting, nil
	}
	evidence := d.evidence.Disks[old.ID]
	if evidence == nil {
		evidence = &DiskEvidence{}
	}
	next := job.linked(old)
	if d.seen.Vanished[old.ID] && old.NextAllocation == "" {
		// It was collected before its link was seen. The listings tell whether
		// the allocation that took its place has its data.
		next = s.tip
	}
	// Some allocations are never seen to stop, and must not hold the wait for ever.
	over := (old.Ended() && !anyTaskRuns(old)) || d.seen.Vanished[old.ID] || old.ClientStatus == model.ClientLost
	copied := next != nil && next.CopyOver() && next.NodeID != d.seen.NodeID
	awaited := next != nil && next.Live()
	// A restarted client starts a replacement without waiting for the old
	// allocation, whose disk must not be listed while it may still be written.
	final := old.Stopped() || (over && (copied || !awaited))
	if final && (evidence.Stopped == nil || (copied && evidence.ArrivalDue(next))) {
		want := WantListings{Old: old}
		if copied {
			want.New = next
		}
		d.want(want)
	}
	subject := verdict.AboutAllocation(old)
	// These are steps on the way to a line that says more.
	wait := func(message string) (DiskStatus, []verdict.Part) {
		return DiskWaiting, []verdict.Part{waiting(verdict.CodeDiskCopying, subject, message).QuietIf(true)}
	}

	switch {
	case job.lags(old):
		return wait(d.names.Allocation(old) + " is being looked up")
	case next != nil && next.NodeID == d.seen.NodeID:
		return DiskNone, nil
	case copied && evidence.Arrived != nil:
		status, why := compareDisk(old.Group(), evidence)
		return d.diskResult(old, status, why)
	case copied:
		return wait(fmt.Sprintf("%s has ended its disk copy", d.names.Allocation(next)))
	case awaited && d.seen.Node.Unreachable():
		return d.diskResult(old, DiskLost, "the node went away before the copy was over")
	case awaited && !old.Ended() && !over:
		return wait(fmt.Sprintf("%s will copy its disk from this node", d.names.Allocation(next)))
	case awaited:
		part := d.copying(old, next)
		// With -until=stopped no other part watches the replacement.
		if d.goal.Until == UntilStopped {
			part.Lapse = d.pending(next).Lapse
		}
		return DiskWaiting, []verdict.Part{part}
	case next == nil && d.rolloutMayFetch(job, old):
		return d.awaitedDisk(job, s)
	case !s.owed && (!old.DeploymentStatus.Canary || s.status != MoveStopped):
		return DiskNone, nil
	case s.tip == old:
		return d.awaitedDisk(job, s)
	case !over:
		return wait(d.names.Allocation(old) + " has no replacement to take its disk")
	case evidence.Stopped == nil:
		return wait(d.names.Allocation(old) + " is having its disk listed")
	case isEmpty(old.Group(), evidence.Stopped):
		return d.diskResult(old, DiskVerified, "it was empty")
	case next != nil:
		return d.diskResult(old, DiskLost, "its replacement was stopped before the copy was over")
	case job.replaced(old):
		return d.diskResult(old, DiskUnverified, "its replacement is no longer listed")
	default:
		return d.diskResult(old, DiskLost, "no replacement was placed when it stopped, and a later one never copies")
	}
}

// rolloutMayFetch reports whether a rollout has yet to reach an allocation that failed
// with its disk, or that is not known yet. Nomad 1.x links a replacement to that one
// even if a promoted canary has taken its name.
func (d *drainJudge) rolloutMayFetch(job *jobView, a *model.Allocation) bool {
	if a.JobType != model.Service || !Migrates(a) || !a.FailedInPlace() || job.replaced(a) || job.byID[a.ID] == nil {
		return false
	}
	detail := d.detail(job)
	return detail == nil || detail.updating(a)
}

// awaitedDisk judges the disk of an allocation that failed on the node, which
// its reschedule will fetch if there is one.
func (d *drainJudge) awaitedDisk(job *jobView, s *slot) (DiskStatus, []verdict.Part) {
	part := d.failure(job, s.old, s.old.Group(), following{origin: s.old.ID})
	if part.State == verdict.Failed {
		return d.diskResult(s.old, DiskLost, "it failed and has no replacement")
	}
	wait := waiting(verdict.CodeDiskCopying, verdict.AboutAllocation(s.old), d.names.Allocation(s.old)+" keeps its disk here until it is rescheduled")
	// Where another part follows the reschedule, that one ends the wait.
	if len(s.parts) > 0 {
		wait.Dependent = true
	} else {
		wait.Lapse = part.Lapse
		if !part.Quiet {
			wait.Details = []string{part.Message}
		}
	}
	return DiskWaiting, []verdict.Part{wait}
}

// diskMoves reports whether an allocation's disk is meant to follow it. The job
// version of the replacement decides, and may be neither the old nor the current one.
func (d *drainJudge) diskMoves(job *jobView, old *model.Allocation) (moves, known bool) {
	if next := job.linked(old); next != nil && next.Live() {
		if next.JobVersion == old.JobVersion {
			return Migrates(old), true
		}
		group := d.spec(job, next)
		return group != nil && group.EphemeralDisk.Migrate, group != nil
	}
	if job.state.Detail == nil {
		return Migrates(old), true
	}
	current := job.state.Detail.Job
	return Migrates(old) && current.Wants(old.TaskGroup) > 0 && current.Group(old.TaskGroup).EphemeralDisk.Migrate, true
}
