package model

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Owed is an allocation that a drain answers for, with enough of it to go on doing so
// once Nomad has collected it.
type Owed struct {
	ID, Name string
	Job      JobKey
	Parent   string `json:",omitempty"`
	Type     JobType
	Group    string
	// JobCreated and Created are the Raft indexes at which its job and it were made.
	JobCreated, Created uint64
	Version             uint64
	Wishes              Wishes `json:",omitzero"`
	Canary              bool   `json:",omitempty"`
	// Disk is set for a migrating disk, and Tasks then names the tasks that have a
	// directory in it.
	Disk  bool     `json:",omitempty"`
	Tasks []string `json:",omitempty"`
	// Sticky is set for a disk that stays on its node.
	Sticky bool `json:",omitempty"`
	// Volumes are the IDs of its CSI volumes, and HostVolumes the names of those that it
	// writes to on its node.
	Volumes     []string `json:",omitempty"`
	HostVolumes []string `json:",omitempty"`
	// Shutdown is the longest that it may take to stop, but for its Poststop task.
	Shutdown time.Duration `json:",omitempty"`
	Poststop string        `json:",omitempty"`
	Seen     Seen          `json:",omitzero"`
}

// Seen is what has been seen of an owed allocation so far.
type Seen struct {
	// WasDown is set if its service served nowhere before the drain.
	WasDown bool `json:",omitempty"`
	// Accepted is set if a drain had consent to cut its batch work off, or to leave its
	// sticky disk behind.
	Accepted bool `json:",omitempty"`
	// Moved is set once it has been told to leave, or is about to be. Killed is set if
	// that was with no replacement.
	Moved  bool `json:",omitempty"`
	Killed bool `json:",omitempty"`
	// Stopped is set once every task was seen dead.
	Stopped bool `json:",omitempty"`
	// Next is the replacement that Nomad linked to it.
	Next string `json:",omitempty"`
	// Arrived is set once its disk was verified. DiskLost says why that was lost.
	Arrived  bool   `json:",omitempty"`
	DiskLost string `json:",omitempty"`
	// PoststopFailed is set if its poststop task failed as it was moved.
	PoststopFailed bool `json:",omitempty"`
	// Volumes says, by ID, what became of its CSI volumes.
	Volumes map[string]VolumeSeen `json:",omitempty"`
	// Settled is set while nothing more is asked for it.
	Settled bool `json:",omitempty"`
}

// With adds what a later look has seen.
func (s Seen) With(later Seen) Seen {
	return Seen{
		WasDown:  s.WasDown || later.WasDown,
		Accepted: s.Accepted || later.Accepted,
		Moved:    s.Moved || later.Moved,
		Killed:   s.Killed || later.Killed,
		Stopped:  s.Stopped || later.Stopped,
		Next:     cmp.Or(later.Next, s.Next),
		Arrived:  s.Arrived || later.Arrived,
		DiskLost: cmp.Or(s.DiskLost, later.DiskLost),
		Settled:  later.Settled,

		PoststopFailed: s.PoststopFailed || later.PoststopFailed,
		Volumes:        mergeVolumes(s.Volumes, later.Volumes),
	}
}

// Troubled reports whether something went wrong that a later drain of the node must answer
// for too, however the move itself ended.
func (s Seen) Troubled() bool {
	for _, volume := range s.Volumes {
		if volume.State != VolumeReleased {
			return true
		}
	}
	return s.PoststopFailed
}

// VolumeState is how a node was left by an allocation's CSI volume.
type VolumeState string

// The states of a volume that Nomad has released.
const (
	VolumeReleased VolumeState = "released"
	// VolumeMounted is for an unmount that failed, was cut off or was never reported.
	VolumeMounted VolumeState = "mounted"
	// VolumeAttached is for a detach that its controller may not have made.
	VolumeAttached VolumeState = "attached"
)

// VolumeSeen is the last that was seen of a volume on a node, whose events soon forget it.
type VolumeSeen struct {
	State VolumeState
	Why   string `json:",omitempty"`
	// At is on the node's clock.
	At time.Time `json:",omitzero"`
}

func mergeVolumes(known, later map[string]VolumeSeen) map[string]VolumeSeen {
	if len(later) == 0 {
		return known
	}
	merged := map[string]VolumeSeen{}
	maps.Copy(merged, known)
	maps.Copy(merged, later)
	return merged
}

// OwedOf describes a full allocation as it now is.
func OwedOf(a *Allocation) Owed {
	group := a.Group()
	owed := Owed{
		ID: a.ID, Name: a.Name, Job: a.JobKey(), Parent: a.Job.ParentID, Type: a.JobType, Group: a.TaskGroup,
		JobCreated: a.Job.CreateIndex, Created: a.CreateIndex, Version: a.JobVersion,
		Wishes: a.Job.WishesOf(a.TaskGroup), Canary: a.DeploymentStatus.Canary,
		Disk: group.EphemeralDisk.Migrate, Shutdown: group.ShutdownTime(),
		Sticky: group.EphemeralDisk.Sticky && !group.EphemeralDisk.Migrate, HostVolumes: a.WrittenVolumes(),
		Seen: Seen{
			Moved: a.DesiredTransition.Migrate, Killed: a.DesiredTransition.MigrateDisablePlacement, Stopped: a.Stopped(),
			PoststopFailed: a.FailedPoststop() != "",
		},
	}
	if !a.Live() {
		owed.Seen.Next = a.NextAllocation
	}
	for _, key := range a.CSIVolumes() {
		owed.Volumes = append(owed.Volumes, key.ID)
	}
	for _, task := range group.Tasks {
		if owed.Disk {
			owed.Tasks = append(owed.Tasks, task.Name)
		}
		if task.RunsLast() {
			owed.Poststop = task.Name
		}
	}
	return owed
}

// Recall gives a full allocation that stands for an owed one on a node, as it was last
// seen. Any state that Nomad still has of it is newer.
func (o Owed) Recall(node *Node) *Allocation {
	group := &TaskGroup{
		Name: o.Group, Count: 1, Meta: o.Wishes, ShutdownDelay: o.Shutdown,
		EphemeralDisk: EphemeralDisk{Migrate: o.Disk, Sticky: o.Sticky}, Volumes: map[string]Volume{},
	}
	for _, name := range o.Tasks {
		if name != o.Poststop {
			group.Tasks = append(group.Tasks, &Task{Name: name})
		}
	}
	if o.Poststop != "" {
		group.Tasks = append(group.Tasks, &Task{Name: o.Poststop, Lifecycle: &Lifecycle{Hook: "poststop"}})
	}
	for _, id := range o.Volumes {
		group.Volumes[id] = Volume{Type: "csi", Source: id}
	}
	for _, name := range o.HostVolumes {
		group.Volumes["host:"+name] = Volume{Type: "host", Source: name}
	}
	a := &Allocation{
		ID: o.ID, Name: o.Name, Namespace: o.Job.Namespace, JobID: o.Job.ID, JobType: o.Type, JobVersion: o.Version,
		TaskGroup: o.Group, NodeID: node.ID, NodeName: node.Name, CreateIndex: o.Created, NextAllocation: o.Seen.Next,
		DesiredStatus: DesiredStop, ClientStatus: ClientRunning, DeploymentStatus: Health{Canary: o.Canary},
		DesiredTransition: Transition{Migrate: o.Seen.Moved, MigrateDisablePlacement: o.Seen.Killed},
		Job: &Job{
			ID: o.Job.ID, Namespace: o.Job.Namespace, Type: o.Type, Version: o.Version, CreateIndex: o.JobCreated,
			TaskGroups: []*TaskGroup{group}, ParentID: o.Parent, Outline: true,
		},
	}
	if o.Seen.Stopped {
		a.ClientStatus = ClientComplete
	}
	if o.Seen.PoststopFailed {
		a.TaskStates = map[string]TaskState{o.Poststop: {State: TaskDead, Failed: true}}
	}
	return a
}

// MergeOwed adds later sightings to a list.
func MergeOwed(known, later []Owed) []Owed {
	merged := slices.Clone(known)
	places := make(map[string]int, len(known))
	for i, owed := range known {
		places[owed.ID] = i
	}
	for _, owed := range later {
		i, listed := places[owed.ID]
		if listed {
			merged[i].Seen = merged[i].Seen.With(owed.Seen)
		} else {
			merged = append(merged, owed)
		}
	}
	return merged
}
