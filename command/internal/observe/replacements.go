package observe

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Replacements follows allocations as a drain does, on nodes that stay in service.
type Replacements struct{ *Drain }

// NewReplacements starts with nothing owed.
func NewReplacements(goal drained.Goal) Replacements { return Replacements{NewDrain("", goal)} }

// Owe adds a full allocation, with what has been seen of it.
func (r Replacements) Owe(a *model.Allocation, seen model.Seen) {
	r.owed[a.ID] = a
	r.moving[a.ID] = true
	evidence := &judge.DiskEvidence{Seen: seen}
	if earlier := r.disks[a.ID]; earlier != nil {
		evidence.Before = earlier.Before
	}
	r.disks[a.ID] = evidence
}

// Owed gives an allocation that was added, as last seen.
func (r Replacements) Owed(id string) *model.Allocation { return r.owed[id] }

// Step judges the moves that show.
func (r Replacements) Step(ctx context.Context, o *Observer) (verdict.Verdict, error) {
	jobs, err := r.readJobs(ctx, o)
	if err == nil {
		err = r.readUnlisted(ctx, o, jobs)
	}
	if err != nil {
		return verdict.Verdict{}, err
	}
	snapshot := drained.Snapshot{Vanished: r.vanished}
	snapshot.Owed = judge.Filter(slices.Collect(maps.Values(r.owed)), func(a *model.Allocation) bool {
		return !judge.Staying(a) || r.vanished[a.ID]
	})
	for _, a := range snapshot.Owed {
		next := jobs.View(a.JobKey()).Linked(a)
		if next != nil && next.NodeID == a.NodeID && r.disks[a.ID].Arrived == nil {
			// The client renames such a disk, and only a later listing shows whether it has.
			r.disks[a.ID].Stopped = nil
		}
	}
	o.evidence.Disks = r.disks
	return o.Judge(ctx, func(evidence *judge.Evidence) (v verdict.Verdict) {
		v, r.Moves = drained.Replaced(evidence, snapshot, r.Goal)
		return v
	})
}
