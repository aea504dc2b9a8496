package model

import (
	"encoding/json"
	"maps"
	"slices"
)

// Raise is what a surge has done to one job, or is about to.
type Raise struct {
	Job JobKey
	// JobCreated tells the job from a later one of the same name.
	JobCreated uint64
	// Digest stands for the job's specification, less its counts. It is empty if that is
	// not known.
	Digest string `json:",omitempty"`
	// Counts has each group that was raised.
	Counts map[string]SurgeCount `json:",omitempty"`
	// Policies has the reschedule policy, as Nomad gave it, of each group in which ours
	// stands in for it.
	Policies map[string]json.RawMessage `json:",omitempty"`
	// Stable is whether the version before the surge was stable.
	Stable bool `json:",omitempty"`
	// Why says what keeps the counts raised, once that is known.
	Why string `json:",omitempty"`
}

// SurgeCount is a group's count before and during a surge.
type SurgeCount struct{ Original, Raised int }

// StillRaised lists the groups of a job, which may be nil, whose counts are as the
// surge set them.
func (r Raise) StillRaised(job *Job) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.Counts)), func(name string) bool {
		return job == nil || job.CreateIndex != r.JobCreated || job.Wants(name) != r.Counts[name].Raised
	})
}

// ScalingEvent is one of the last twenty entries in a group's scaling history.
type ScalingEvent struct {
	Group string
	// Count is nil for an event that changed nothing.
	Count       *int
	Meta        map[string]string
	CreateIndex uint64
}
