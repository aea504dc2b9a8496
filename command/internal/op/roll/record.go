package roll

import (
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Phase is how far a node has come.
type Phase string

// The phases, in order. A failed node keeps the one in which it failed.
const (
	Pending    Phase = "pending"
	Draining   Phase = "draining"
	Executing  Phase = "executing"
	Restarting Phase = "restarting"
	Restoring  Phase = "restoring"
	Verifying  Phase = "verifying"
	Soaking    Phase = "soaking"
	Purging    Phase = "purging"
	Finished   Phase = "done"
	Skipped    Phase = "skipped"
)

var phases = []Phase{Pending, Draining, Executing, Restarting, Restoring, Verifying, Soaking, Purging, Finished, Skipped}

// proves reports whether the phase is one in which a node must show that it works.
func (p Phase) proves() bool { return p == Restoring || p == Verifying || p == Soaking }

// Record is one node's progress, as it is stored.
type Record struct {
	ID    string
	Name  string
	Phase Phase
	// Cordoned is set from just before we make the node ineligible until it is
	// back in service. A node that was ineligible anyway is never cordoned.
	Cordoned   bool `json:"Held,omitempty"`
	HookFailed bool `json:",omitempty"`
	// CutOff is set while the restart is awaited, if the hook ended without an answer.
	CutOff bool `json:",omitempty"`
	// Failure is the first reason for which the node's last attempt failed.
	Failure verdict.Code `json:",omitempty"`
	// Retried is set from when a broken node is taken back to its drain until it is
	// restored. Its failure is forgotten by then, but nothing has mended it.
	Retried bool `json:",omitempty"`
	// Excluded is set if the node was skipped by -skip, and not for being down.
	Excluded bool           `json:",omitempty"`
	Baseline fleet.Baseline `json:",omitzero"`
	// Seconds is the time spent in each phase.
	Seconds map[Phase]float64 `json:",omitempty"`
}

func (r Record) over() bool { return r.Phase == Finished || r.Phase == Skipped }

func (r Record) pending() bool { return r.Phase == Pending }

func (r Record) begun() bool { return !r.over() && !r.pending() }

// failedAfterDrain reports whether running the hook again could mend the node.
func (r Record) failedAfterDrain() bool {
	return r.HookFailed || (r.Failure != "" && r.begun() && r.Phase != Draining)
}

// broken reports whether the node's patch is known to have gone wrong.
func (r Record) broken() bool {
	return r.HookFailed || r.Retried || (r.Failure != "" && r.Phase.proves())
}

// drainsOnResume reports whether a resume begins by seeing the node empty.
func (r Record) drainsOnResume() bool {
	return r.Phase == Draining || (r.Phase == Executing && !r.HookFailed)
}

// failure says how the node failed, and is empty if it has not.
func (r Record) failure() string {
	switch {
	case r.over():
		return ""
	case r.HookFailed:
		return "its -exec command failed"
	case r.Failure == "":
		return ""
	case r.pending():
		return fmt.Sprintf("it was refused by its plan (%s)", r.Failure)
	default:
		return fmt.Sprintf("it failed while %s (%s)", r.Phase, r.Failure)
	}
}

// spend adds to the time of the present phase.
func (r *Record) spend(d time.Duration) {
	if r.pending() {
		return
	}
	// Copies of the record share the map.
	seconds := map[Phase]float64{}
	maps.Copy(seconds, r.Seconds)
	seconds[r.Phase] = math.Round((seconds[r.Phase]+d.Seconds())*10) / 10
	r.Seconds = seconds
}

// enter moves on from a phase that went well, or back to one that is to be repeated.
func (r *Record) enter(next Phase) {
	restored := r.Phase == Restoring && next != Draining
	if restored || next == Finished {
		r.Cordoned = false
		r.Retried = false
	}
	if next != Restarting {
		r.CutOff = false
	}
	if next != Executing && next != Restarting {
		r.Baseline = fleet.Baseline{}
	}
	r.Phase = next
	r.HookFailed = false
	r.Failure = ""
}

func idsOf(records []Record) []string {
	ids := make([]string, len(records))
	for i, r := range records {
		ids[i] = r.ID
	}
	return ids
}
