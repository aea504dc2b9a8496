package legacy

import (
	"encoding/json"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Surge is a raised count that an earlier release recorded in a job's scaling events.
type Surge struct {
	// Place is as today's surge would have left it.
	Place model.Place[model.Raise]
	// BaseVersion is the job's version before it.
	BaseVersion uint64
	// Cordoned is set if the surge took its node out of service.
	Cordoned bool
}

// surgeLease is format 1 of a scaling event that changed no count.
type surgeLease struct {
	Version int
	Term    uint64
	Stage   string
	Holder  model.Holder
	Surge   struct {
		NodeID, NodeName            string
		WasEligible                 bool
		JobCreateIndex, BaseVersion uint64
		Counts                      map[string]model.SurgeCount
	}
}

// ReadSurge finds the surge that a job's scaling events, oldest first, show to be still
// in force. It gives nil if there is none.
func ReadSurge(job *model.Job, events []model.ScalingEvent) *Surge {
	lease, index := latestLease(events)
	found := surgeOfEvents(job, events, index)
	if lease.Term > 0 && lease.Stage != "released" {
		old := lease.Surge
		found = &Surge{BaseVersion: old.BaseVersion, Cordoned: old.WasEligible, Place: model.Place[model.Raise]{
			Owner: old.NodeID, Name: old.NodeName, Holder: lease.Holder,
			Note: model.Raise{JobCreated: old.JobCreateIndex, Counts: old.Counts},
		}}
	}
	if found == nil || len(found.Place.Note.StillRaised(job)) == 0 {
		return nil
	}
	// A later count, of ours or anybody's, has ended it.
	for name := range found.Place.Note.Counts {
		if last := lastCount(events, name); last != nil && last.Meta[model.KeyVersion] == "" {
			return nil
		}
	}
	found.Place.Kept = true
	found.Place.Note.Job = job.Key()
	return found
}

// latestLease gives the lease that counts, and its index. The first claim of a term won
// it, and only the winner wrote more.
func latestLease(events []model.ScalingEvent) (latest surgeLease, index uint64) {
	for _, event := range events {
		var lease surgeLease
		if json.Unmarshal([]byte(event.Meta[model.MetaPrefix+"lease"]), &lease) != nil || lease.Version != 1 {
			continue
		}
		byWinner := lease.Term == latest.Term && lease.Stage != "claimed" && latest.Stage != "released"
		if lease.Term > latest.Term || byWinner {
			latest = lease
			index = event.CreateIndex
		}
	}
	return latest, index
}

func lastCount(events []model.ScalingEvent, group string) *model.ScalingEvent {
	for _, event := range slices.Backward(events) {
		if event.Group == group && event.Count != nil {
			return &event
		}
	}
	return nil
}

// surgeOfEvents reads format 1 of the metadata of the events that raised counts, after an
// index. A revert leaves no event, so such a record outlives its surge.
func surgeOfEvents(job *model.Job, events []model.ScalingEvent, after uint64) *Surge {
	var found *Surge
	var ownVersion uint64
	for _, event := range events {
		number := func(key string) uint64 {
			value, _ := strconv.ParseUint(event.Meta[model.MetaPrefix+key], 10, 63)
			return value
		}
		if event.Count == nil || event.CreateIndex < after || event.Meta[model.KeyVersion] != "1" {
			continue
		}
		if found == nil || found.BaseVersion != number("base-version") {
			nodeID := event.Meta[model.MetaPrefix+"node"]
			found = &Surge{BaseVersion: number("base-version"), Cordoned: event.Meta[model.KeyWasEligible] == "true"}
			found.Place = model.Place[model.Raise]{
				Owner: nodeID, Name: model.Short(nodeID), Holder: model.Holder{Command: model.CommandDrain},
				Note: model.Raise{JobCreated: number("job-create-index"), Counts: map[string]model.SurgeCount{}},
			}
		}
		ownVersion = number("own-version")
		count := model.SurgeCount{Original: int(number("original-count")), Raised: int(number("raised-count"))}
		found.Place.Note.Counts[event.Group] = count
	}
	// One more version may have been made, to reschedule failed instances.
	if job == nil || job.Version < ownVersion || job.Version > ownVersion+1 {
		return nil
	}
	return found
}
