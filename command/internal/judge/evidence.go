package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Evidence is what any judgement may draw on, beside its own snapshot. What is
// missing is asked for with a want, and package observe supplies it.
type Evidence struct {
	Jobs Jobs
	// Hosts holds the nodes that were asked for and could be read, by ID.
	Hosts map[string]*model.Node
	// Disks holds the listings of each migrating disk, by its old allocation's ID.
	Disks map[string]*DiskEvidence
	// Holds tells which nodes are out of service through nomad-ext.
	Holds Holds
	// Plugins holds the reports of the CSI plugins that were asked for.
	Plugins PluginEvidence
	// Vitals holds the present state of the allocations that this round has asked
	// about, by ID.
	Vitals map[string]Vitals
	// Fleet tells where system jobs belong.
	Fleet Fleet
	// Volumes holds the CSI volumes that this round has asked for.
	Volumes map[model.VolumeKey]*model.CSIVolume
	// Victims holds, by ID, the preempted allocations that were asked for.
	Victims map[string]Victim
	// Shortages holds recent plans of jobs that have no room.
	Shortages map[model.JobKey]Shortage
}

// WantDetail asks for a job's Detail.
type WantDetail struct{ Job model.JobKey }

// Key identifies the job.
func (w WantDetail) Key() string { return w.Job.Namespace + "/" + w.Job.ID }

// WantHistory asks for a job's History.
type WantHistory struct{ Job model.JobKey }

// Key identifies the job.
func (w WantHistory) Key() string { return w.Job.Namespace + "/" + w.Job.ID }

// WantSummary asks for a job's Summary.
type WantSummary struct{ Job model.JobKey }

// Key identifies the job.
func (w WantSummary) Key() string { return w.Job.Namespace + "/" + w.Job.ID }

// Victim is an allocation that has been preempted.
type Victim struct {
	// Allocation is full, and nil if it has been collected or is hidden from the token.
	Allocation *model.Allocation
	Hidden     bool
}

// WantVictim asks for one of Victims.
type WantVictim struct{ ID string }

// Key identifies the allocation.
func (w WantVictim) Key() string { return w.ID }

// WantRevision asks for what an allocation's stub lacks: its job's version in
// Specs, and its deployment in DeploymentOf.
type WantRevision struct {
	Allocation *model.Allocation
	// SpecOnly is set if another allocation of the same version would do.
	SpecOnly bool
}

// Key identifies the allocation, and how much is asked of it.
func (w WantRevision) Key() string { return fmt.Sprint(w.Allocation.ID, w.SpecOnly) }

// WantHost asks for a node in Hosts.
type WantHost struct{ NodeID string }

// Key identifies the node.
func (w WantHost) Key() string { return w.NodeID }

// WantListings asks for a disk's listings: Old's now that it has stopped, and
// New's, if set, now that its copy is over.
type WantListings struct{ Old, New *model.Allocation }

// Key identifies the disk, and whether its copy is asked for.
func (w WantListings) Key() string { return fmt.Sprint(w.Old.ID, w.New != nil) }

// Host gives an allocation's node, or asks for it.
func (j *Judgement) Host(a *model.Allocation) *model.Node {
	host := j.Evidence.Hosts[a.NodeID]
	if host == nil {
		j.Want(WantHost{a.NodeID})
	}
	return host
}

// DiskEvidence holds the listings of one disk. A nil one has not been taken.
type DiskEvidence struct {
	Before, Stopped, Arrived *model.Listing
	// Receiver is the replacement as it was when Arrived was taken, before
	// restarts could push its first events out.
	Receiver *model.Allocation
	// Seen is what an earlier process made of the disk.
	Seen model.Seen
}

// ArrivalDue reports whether a replacement's directory should be listed: it has
// not been, or its client was away then and has reported since.
func (e *DiskEvidence) ArrivalDue(next *model.Allocation) bool {
	return e.Arrived == nil || (e.Arrived.Fault == model.ListingUnreachable && next.ModifyIndex > e.Receiver.ModifyIndex)
}
