package model

import (
	"encoding/json"
	"fmt"
	"time"
)

// LeaseStage is how far a surge's lease has come.
type LeaseStage string

// The stages of a lease.
const (
	LeaseClaimed  LeaseStage = "claimed"
	LeaseHeld     LeaseStage = "held"
	LeaseReleased LeaseStage = "released"
)

const (
	keyLease    = MetaPrefix + "lease"
	leaseFormat = 1
)

// SurgeLease is one process's right to change a job's counts, with what it takes
// to undo them. It is the metadata of a scaling event that changes no count, since
// any token that may scale a job may write those, on every release of Nomad.
type SurgeLease struct {
	Version int
	// Term rises by one with each owner. Session tells those apart who claim the same.
	Term    uint64
	Session string
	Stage   LeaseStage
	Holder  Holder
	Surge   Surge
}

// Surge is what was done to one job for one node.
type Surge struct {
	NodeID, NodeName string
	// WasEligible is whether the node took work before the surge.
	WasEligible bool
	// JobCreateIndex tells the job from a later one of the same name.
	JobCreateIndex uint64
	// BaseVersion is the job's version before any of its groups was raised.
	BaseVersion uint64
	// Counts has each group that was raised, or was about to be.
	Counts map[string]SurgeCount `json:",omitempty"`
	// Undoing is set once the counts are being put back.
	Undoing bool `json:",omitempty"`
}

// SurgeCount is a group's count before and during a surge.
type SurgeCount struct{ Original, Raised int }

// Meta encodes the lease.
func (l SurgeLease) Meta() map[string]string {
	l.Version = leaseFormat
	// Strings and numbers always encode.
	text, _ := json.Marshal(l)
	return map[string]string{keyLease: string(text)}
}

// ParseSurgeLease decodes a scaling event's metadata. It gives nil for an event
// that is no lease.
func ParseSurgeLease(meta map[string]string) (*SurgeLease, error) {
	text, isLease := meta[keyLease]
	if !isLease {
		return nil, nil
	}
	var lease SurgeLease
	if err := json.Unmarshal([]byte(text), &lease); err != nil || lease.Version != leaseFormat {
		return nil, fmt.Errorf("its surge lease is damaged or from a newer release; this one reads format %d", leaseFormat)
	}
	return &lease, nil
}

// ScalingEvent is one of the last twenty entries in a group's scaling history.
type ScalingEvent struct {
	Group string
	// Count is nil for an event that changed nothing.
	Count       *int
	Meta        map[string]string
	Time        time.Time
	CreateIndex uint64
}
