package model

import "time"

// NodeRecord is all that we store about one node.
type NodeRecord struct {
	NodeName string
	// Absence is the latest one. Whether it is still in force shows on the node.
	Absence *Absence `json:",omitempty"`
	// Owed is what must be seen before the node is safe to stop. After a rollback it
	// keeps the moves that did not end well.
	Owed []Owed `json:",omitempty"`
	// LostDisks outlive the absence.
	LostDisks []LostDisk `json:",omitempty"`
}

// Empty reports whether the record has nothing left to describe.
func (r NodeRecord) Empty() bool {
	return r.Absence == nil && len(r.Owed) == 0 && len(r.LostDisks) == 0
}

// Absence is one spell that a node spends out of service, from its first holder until
// it has been seen to work again.
type Absence struct {
	// ID marks the drains that are sent for it. It is empty for an absence that is known
	// only from a drain's metadata.
	ID    string
	Holds []Hold `json:",omitempty"`
	// WasEligible is whether the node goes back to service with its last holder.
	WasEligible bool
	// Since is for people to read.
	Since time.Time

	// Opened is the node's Raft index when the absence was written. Closed is an index
	// at which the node was seen to be out of service, and 0 until then.
	Opened, Closed uint64
	// Left is the index from which replacements of its allocations count.
	Left uint64
	// LastDrain identifies the node's last drain when the absence was written, and
	// Drained is set if the node has been out of service since that one.
	LastDrain string `json:",omitempty"`
	Drained   bool   `json:",omitempty"`
	// Sends counts the requests for a drain that we have made or are about to.
	Sends        int  `json:",omitempty"`
	IgnoreSystem bool `json:",omitempty"`

	// Drivers and SystemJobs worked on the node, and must again. Pinned jobs wait for it.
	Drivers    []string `json:",omitempty"`
	SystemJobs []JobKey `json:",omitempty"`
	Pinned     []JobKey `json:",omitempty"`
}

// Returning reports whether the last holder has let go.
func (a *Absence) Returning() bool { return len(a.Holds) == 0 }

// Purpose is why a node is held.
type Purpose string

// The purposes.
const (
	ByHand      Purpose = "hand"
	ForShutdown Purpose = "shutdown"
	ForReboot   Purpose = "reboot"
	ForTurn     Purpose = "turn"
	ForRun      Purpose = "run"
	// ForSteering keeps one placement off the node, and lasts a moment.
	ForSteering Purpose = "steering"
	// ForUnknown is the purpose of a drain by an earlier release, which recorded none.
	ForUnknown Purpose = "unknown"
	// ForReturn is in the metadata of a drain that its last holder has cancelled.
	ForReturn Purpose = "return"
)

// HoldStage is how far the process that took a hold has come.
type HoldStage string

// The stages of a hold.
const (
	// HoldWorking is also the stage of a process that was killed.
	HoldWorking HoldStage = "working"
	// HoldLeft is for a process that failed, and left the node as it was then.
	HoldLeft HoldStage = "left"
	// HoldSafe is for one that has called the node safe to stop.
	HoldSafe HoldStage = "safe"
)

// Hold is one claim that a node stay out of service.
type Hold struct {
	Purpose Purpose
	Holder  Holder
	Stage   HoldStage
	Message string `json:",omitempty"`
	// BootID is that of the node's host, if the hold was taken there.
	BootID string `json:",omitempty"`
	// Turn is the group in which the node has a turn.
	Turn string `json:",omitempty"`
	// HookOpen is set from just before a run's hook starts until it has ended well.
	HookOpen bool `json:",omitempty"`
	// Beat grows while its drain is at work.
	Beat uint64 `json:",omitempty"`
}

// Same reports whether two holds are one holder's. A run's outlasts its processes.
func (h Hold) Same(other Hold) bool {
	if h.Purpose == ForRun {
		return other.Purpose == ForRun && h.Holder.RunID == other.Holder.RunID
	}
	return h.Purpose == other.Purpose && h.Holder == other.Holder
}

// LostDisk is a migrating disk whose only copy may still lie on the node.
type LostDisk struct {
	AllocID string
	Job     JobKey
	Name    string
	Why     string `json:",omitempty"`
	// Unverified is set if the disk may have arrived all the same.
	Unverified bool `json:",omitempty"`
	// Accepted is set once an operator has acknowledged the loss.
	Accepted bool `json:",omitempty"`
}

// Turn is what is noted with a node's turn to be out of service.
type Turn struct {
	// Index is the node's Raft index when it got the turn. A node that was registered
	// later is another, whatever its name or ID.
	Index uint64
	// Returning is set from just before a restore makes the node eligible. The turn
	// then lasts until the node is seen to be healthy.
	Returning bool `json:",omitempty"`
}

// Claim is what is noted with a run's right to work on the cluster.
type Claim struct {
	// StopBy says who has asked the run's process to stop.
	StopBy string `json:",omitempty"`
}
