package verdict

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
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

// DiskCopy asks for a disk's listings: Old's now that it has stopped, and New's,
// if set, now that its copy is over.
type DiskCopy struct {
	Old, New *model.Allocation
}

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

// StillCopying reports whether a stopped allocation's successor has yet to
// fetch its disk, which a drain must wait for whoever stopped it.
func StillCopying(old *model.Allocation, job *JobState) bool {
	next := Jobs{job.Key: job}.view(job.Key).byID[old.NextAllocation]
	return next != nil && next.NodeID != old.NodeID && next.Live() && !next.CopyOver()
}

// disk judges one owed allocation's disk. Only its direct successor copies it,
// in one attempt, and a failure leaves no trace in that allocation's state.
func (d *drainJudge) disk(job *jobView, s *slot) (DiskStatus, []Part) {
	old := s.old
	if !Migrates(old) || (job.Detail != nil && !stillMigrates(job.Detail.Job, old.TaskGroup)) {
		return DiskNone, nil
	}
	if s.undecided || (old.Live() && !d.Vanished[old.ID]) {
		return DiskWaiting, nil
	}
	evidence := d.Disks[old.ID]
	if evidence == nil {
		evidence = &DiskEvidence{}
	}
	next := job.byID[old.NextAllocation]
	if d.Vanished[old.ID] && old.NextAllocation == "" {
		// It was collected before its link was seen. The listings tell whether
		// the allocation that took its place has its data.
		next = s.tip
	}
	// Some allocations are never seen to stop, and must not hold the wait for ever.
	over := (old.Ended() && !anyTaskRuns(old)) || d.Vanished[old.ID] || old.ClientStatus == model.ClientLost
	copied := next != nil && next.CopyOver() && next.NodeID != d.NodeID
	awaited := next != nil && next.Live()
	// A restarted client starts a replacement without waiting for the old
	// allocation, whose disk must not be listed while it may still be written.
	final := old.Stopped() || (over && (copied || !awaited))
	if final && (evidence.Stopped == nil || (copied && evidence.ArrivalDue(next))) {
		want := DiskCopy{Old: old}
		if copied {
			want.New = next
		}
		d.Wants.Disks = append(d.Wants.Disks, want)
	}
	subject := AboutAllocation(old)
	wait := func(message string) (DiskStatus, []Part) {
		return DiskWaiting, []Part{waiting(CodeDiskCopying, subject, message)}
	}

	switch {
	case next != nil && next.NodeID == d.NodeID:
		return DiskNone, nil
	case copied && evidence.Arrived != nil:
		status, why := compareDisk(old.Group(), evidence)
		return d.diskResult(old, status, why)
	case copied:
		return wait(fmt.Sprintf("%s has ended its disk copy", d.Allocation(next)))
	case awaited && d.Node.Unreachable():
		return d.diskResult(old, DiskLost, "the node went away before the copy was over")
	case awaited && !old.Ended() && !over:
		return wait(fmt.Sprintf("%s will copy its disk from this node", d.Allocation(next)))
	case awaited:
		status, parts := wait(fmt.Sprintf("%s is copying its disk from this node", d.Allocation(next)))
		// With -until=stopped no other part watches the replacement.
		if d.Until == UntilStopped {
			parts[0].Lapse = d.pending(next).Lapse
		}
		return status, parts
	case !s.owed && (!old.DeploymentStatus.Canary || s.status != MoveStopped):
		return DiskNone, nil
	case s.tip == old:
		return d.awaitedDisk(job, s)
	case !over:
		return wait(d.Allocation(old) + " has no replacement to take its disk")
	case evidence.Stopped == nil:
		return wait(d.Allocation(old) + " is having its disk listed")
	case isEmpty(old.Group(), evidence.Stopped):
		return d.diskResult(old, DiskVerified, "it was empty")
	case next != nil:
		return d.diskResult(old, DiskLost, "its replacement was stopped before the copy was over")
	case old.NextAllocation != "":
		return d.diskResult(old, DiskUnverified, "its replacement is no longer listed")
	default:
		return d.diskResult(old, DiskLost, "no replacement was placed when it stopped, and a later one never copies")
	}
}

// awaitedDisk judges the disk of an allocation that failed on the node, which
// its reschedule will fetch if there is one.
func (d *drainJudge) awaitedDisk(job *jobView, s *slot) (DiskStatus, []Part) {
	part := d.failure(job, s.old, s.old.Group(), following{origin: s.old.ID})
	if part.State == Failed {
		return d.diskResult(s.old, DiskLost, "it failed and has no replacement")
	}
	wait := waiting(CodeDiskCopying, AboutAllocation(s.old), d.Allocation(s.old)+" keeps its disk here until it is rescheduled")
	wait.Lapse = part.Lapse
	return DiskWaiting, []Part{wait}
}

func stillMigrates(job *model.Job, group string) bool {
	return job.Wants(group) > 0 && job.Group(group).EphemeralDisk.Migrate
}

func (d *drainJudge) diskResult(old *model.Allocation, status DiskStatus, why string) (DiskStatus, []Part) {
	subject := AboutAllocation(old)
	name := fmt.Sprintf("The disk of allocation %q (%s)", d.ID(old.ID), old.Name)
	switch {
	case status == DiskVerified:
		return status, []Part{done(subject, name+" is verified: "+why)}
	case status == DiskLost:
		return status, []Part{failed(CodeDiskLost, subject, name+" did not arrive: "+why,
			fmt.Sprintf("The data may still lie in <data_dir>/alloc/%s on node %q until Nomad collects it.", old.ID, d.Node.Name),
			"Do not wipe that machine; copy alloc/data and each task's local directory from there.")}
	case d.goal.RequireVerifiedDisks:
		return status, []Part{failed(CodeDiskUnverified, subject, name+" is unverified, which -require-verified-disks forbids: "+why)}
	default:
		d.warn(CodeDiskUnverified, subject, name+" is unverified: "+why)
		return status, []Part{done(subject, "")}
	}
}

// The limits above which a client with default settings deletes the directory
// of an allocation as soon as it stops.
const (
	gcDiskPercent  = 80
	gcInodePercent = 70
	gcAllocations  = 50
)

// GCLimits are a client's garbage collection thresholds.
type GCLimits struct {
	DiskPercent, InodePercent float64
	Allocations               int
	// Assumed is set when the client's own settings could not be read.
	Assumed bool
}

// DefaultGCLimits are Nomad's defaults.
var DefaultGCLimits = GCLimits{DiskPercent: gcDiskPercent, InodePercent: gcInodePercent, Allocations: gcAllocations, Assumed: true}

// CollectorRisk warns if a node's garbage collector may delete migrating disks
// before they are copied. stats may be nil.
func CollectorRisk(node *model.Node, allocations int, stats *model.HostStats, limits GCLimits) []Reason {
	var causes []string
	if stats != nil && stats.AllocDirStats.UsedPercent > limits.DiskPercent {
		causes = append(causes, fmt.Sprintf("Its disk is %.0f%% full; gc_disk_usage_threshold is %.0f", stats.AllocDirStats.UsedPercent, limits.DiskPercent))
	}
	if stats != nil && stats.AllocDirStats.InodesUsedPercent > limits.InodePercent {
		causes = append(causes, fmt.Sprintf("Its inodes are %.0f%% used; gc_inode_usage_threshold is %.0f", stats.AllocDirStats.InodesUsedPercent, limits.InodePercent))
	}
	if allocations > limits.Allocations {
		causes = append(causes, fmt.Sprintf("It has %d allocations; gc_max_allocs is %d", allocations, limits.Allocations))
	}
	if len(causes) == 0 {
		return nil
	}
	if limits.Assumed {
		causes = append(causes, "These are Nomad's defaults: a client's own limits can be read only from its own agent, with agent:read")
	}
	return []Reason{Because(CodeDiskAtRisk, Subject{NodeID: node.ID},
		fmt.Sprintf("The garbage collector of node %q may delete migrating disks before they are copied", node.Name), causes...)}
}
