package drained

import (
	"cmp"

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
	if recalled := d.Evidence.Disks[old.ID]; recalled != nil && recalled.Seen.Arrived {
		return d.diskResult(old, storage.DiskVerified, "an earlier run saw that")
	} else if recalled != nil && recalled.Seen.DiskLost != "" {
		return d.diskResult(old, storage.DiskLost, recalled.Seen.DiskLost)
	}
	c := d.diskCopyOf(job, s)
	d.wantListings(c)
	switch {
	case job.Lags(old):
		return diskStep(old, d.Names.Allocation(old)+" is being looked up")
	case c.next != nil && c.next.NodeID == d.seen.NodeID:
		return storage.DiskNone, nil
	case c.copied || c.awaited:
		return d.diskOnItsWay(c)
	default:
		return d.diskLeftBehind(job, s, c)
	}
}

// diskCopy is how far the copy of one disk has come.
type diskCopy struct {
	// next is the allocation that copies it, or nil.
	old, next *model.Allocation
	evidence  *judge.DiskEvidence
	// over is set once old writes no more, copied once next has ended its copy, and
	// awaited while next is meant to run.
	over, copied, awaited bool
}

func (d *drainJudge) diskCopyOf(job *judge.JobView, s *slot) diskCopy {
	old := s.old
	next := job.Linked(old)
	if d.seen.Vanished[old.ID] && old.NextAllocation == "" {
		// It was collected before its link was seen. The listings tell whether
		// the allocation that took its place has its data.
		next = s.tip
	}
	return diskCopy{
		old: old, next: next, evidence: cmp.Or(d.Evidence.Disks[old.ID], &judge.DiskEvidence{}),
		// Some allocations are never seen to stop, and must not hold the wait for ever.
		over:    (old.Ended() && !judge.AnyTaskRuns(old)) || d.seen.Vanished[old.ID] || old.ClientStatus == model.ClientLost,
		copied:  next != nil && next.CopyOver() && next.NodeID != d.seen.NodeID,
		awaited: next != nil && next.Live(),
	}
}

func (d *drainJudge) wantListings(c diskCopy) {
	// A restarted client starts a replacement without waiting for the old
	// allocation, whose disk must not be listed while it may still be written.
	final := c.old.Stopped() || (c.over && (c.copied || !c.awaited))
	if final && (c.evidence.Stopped == nil || (c.copied && c.evidence.ArrivalDue(c.next))) {
		want := judge.WantListings{Old: c.old}
		if c.copied {
			want.New = c.next
		}
		d.Want(want)
	}
}

// diskStep is a step on the way to a line that says more.
func diskStep(old *model.Allocation, message string) (storage.DiskStatus, []verdict.Part) {
	return storage.DiskWaiting, []verdict.Part{
		judge.Waiting(verdict.CodeDiskCopying, verdict.AboutAllocation(old), message).QuietIf(true),
	}
}

// diskOnItsWay judges a disk that a replacement has copied, or is to.
func (d *drainJudge) diskOnItsWay(c diskCopy) (storage.DiskStatus, []verdict.Part) {
	switch {
	case c.copied && c.evidence.Arrived != nil:
		compare := storage.CompareDisk
		if c.next.NodeID == c.old.NodeID {
			compare = storage.CompareRenamed
		}
		status, why := compare(c.old.Group(), c.evidence)
		return d.diskResult(c.old, status, why)
	case c.copied:
		return diskStep(c.old, d.Names.Allocation(c.next)+" has ended its disk copy")
	case d.seen.Node.Unreachable():
		return d.diskResult(c.old, storage.DiskLost, "the node went away before the copy was over")
	case !c.old.Ended() && !c.over:
		return diskStep(c.old, d.Names.Allocation(c.next)+" will copy its disk from this node")
	}
	part := d.copying(c.old, c.next)
	// With -until=stopped no other part watches the replacement.
	if d.Goal.Until == judge.UntilStopped {
		part.Lapse = d.Pending(c.next).Lapse
	}
	return storage.DiskWaiting, []verdict.Part{part}
}

// diskLeftBehind judges a disk that nothing is copying.
func (d *drainJudge) diskLeftBehind(job *judge.JobView, s *slot, c diskCopy) (storage.DiskStatus, []verdict.Part) {
	old := s.old
	switch {
	case c.next == nil && d.rolloutMayFetch(job, old):
		return d.awaitedDisk(job, s)
	case !s.owed && (!old.DeploymentStatus.Canary || s.status != MoveStopped):
		return storage.DiskNone, nil
	case s.tip == old:
		return d.awaitedDisk(job, s)
	case !c.over:
		return diskStep(old, d.Names.Allocation(old)+" has no replacement to take its disk")
	case c.evidence.Stopped == nil:
		return diskStep(old, d.Names.Allocation(old)+" is having its disk listed")
	case storage.IsEmpty(old.Group(), c.evidence.Stopped):
		return d.diskResult(old, storage.DiskVerified, "it was empty")
	case c.next != nil:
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
