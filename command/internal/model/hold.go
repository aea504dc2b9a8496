package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

// RecordKey is the dynamic node metadata that holds a NodeRecord. The scheduler
// leaves keys under "unique." out of a node's class.
const RecordKey = "unique.nomad-ext.record"

// RecordVersion is the format of the node records that this release writes.
const RecordVersion = 2

// NodeRecord is all that we store about one node. It has two homes, and the higher
// Revision counts. A drain carries it in its metadata, in the same write. Without
// a drain it is in the node's dynamic metadata, which needs its agent (1.5 and later).
type NodeRecord struct {
	Version  int
	Revision uint64
	// Hold is the latest one. Whether it is still in force shows in the node's events.
	Hold *Hold `json:",omitempty"`
	// LostDisks outlive the hold.
	LostDisks []LostDisk `json:",omitempty"`
}

// Holder is one process of a command.
type Holder struct {
	Command string
	// RunID names the run of a roll.
	RunID string `json:",omitempty"`
	User  string `json:",omitempty"`
	Host  string `json:",omitempty"`
	PID   int    `json:",omitempty"`
	// Process lets another process on the same machine tell whether this one lives.
	Process string `json:",omitempty"`
}

// IsRoll reports whether the holder is a roll.
func (h Holder) IsRoll() bool { return h.Command == CommandRoll }

// String names the holder within a sentence.
func (h Holder) String() string {
	name := h.Command
	if h.RunID != "" {
		name = fmt.Sprintf("%s run %q", name, h.RunID)
	}
	if h.Host != "" {
		name = fmt.Sprintf("%s (%s@%s)", name, h.User, h.Host)
	}
	return name
}

// The commands that take holds.
const (
	CommandDrain = "node-drain-wait"
	CommandRoll  = "node-roll"
)

// Hold says who took a node out of service, and what its return involves.
type Hold struct {
	Holder Holder
	// Before is who held the node when a roll took it, and gets it back afterwards.
	Before *Holder `json:",omitempty"`
	// Since is on the servers' clock.
	Since   time.Time
	Message string `json:",omitempty"`
	// WasEligible is whether the node took work before the hold.
	WasEligible bool
	// Index is the node's ModifyIndex when the hold was last written. Later events
	// that are not the holder's own end it.
	Index uint64
	// CordonBy is the latest time at which the holder itself makes the node
	// ineligible, if it had yet to. A holder can die before that.
	CordonBy time.Time `json:",omitzero"`
	// Released is set for a node that stayed ineligible when the hold ended.
	Released bool `json:",omitempty"`

	// Turn is the group in which the node has a turn.
	Turn string `json:",omitempty"`
	// Surged lists the jobs whose counts may have to be put back.
	Surged []JobKey `json:",omitempty"`
	// Pinned lists the jobs that wait for the node.
	Pinned []JobKey `json:",omitempty"`
	// Drivers and SystemJobs worked on the node, and must again.
	Drivers    []string `json:",omitempty"`
	SystemJobs []JobKey `json:",omitempty"`
}

// LostDisk is a migrating disk whose only copy may still lie on the node.
type LostDisk struct {
	AllocID string
	Job     JobKey
	Name    string
	Why     string `json:",omitempty"`
	// Accepted is set once an operator has acknowledged the loss.
	Accepted bool `json:",omitempty"`
}

// Encode gives the record as it is stored.
func (r NodeRecord) Encode() string {
	r.Version = RecordVersion
	// Strings, numbers and times of this century always encode.
	text, _ := json.Marshal(r)
	return string(text)
}

// ParseNodeRecord decodes a stored record. Empty text gives an empty one.
func ParseNodeRecord(text string) (NodeRecord, error) {
	var record NodeRecord
	if text == "" {
		return record, nil
	}
	err := json.Unmarshal([]byte(text), &record)
	if record.Version > RecordVersion {
		return NodeRecord{}, fmt.Errorf("record has format %d, and this release reads up to format %d", record.Version, RecordVersion)
	}
	if err != nil || record.Version != RecordVersion {
		return NodeRecord{}, errors.New("record is damaged")
	}
	return record, nil
}

// beyondFormat1 reports whether a release that knows only format 1 would go wrong
// by acting on the drain's metadata without the record.
func (r NodeRecord) beyondFormat1() bool {
	if len(r.LostDisks) > 0 {
		return true
	}
	return r.Hold != nil && (r.Hold.Holder.IsRoll() || r.Hold.Turn != "" || len(r.Hold.Surged) > 0 || len(r.Hold.Pinned) > 0)
}
