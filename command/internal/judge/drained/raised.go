package drained

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// excuseRaised lets a raised group do without replacements that find no room,
// once all of its allocations have left: the extra instances stand in for them.
func (d *drainJudge) excuseRaised() {
	parts := d.Found.Parts
	for i, part := range parts {
		group := verdict.AboutGroup(part.JobKey(), part.TaskGroup)
		unplaced := part.Code == verdict.CodePlacementBlocked || part.Code == verdict.CodePlacementDropped
		if _, raised := d.seen.Raised[group]; !unplaced || !raised {
			continue
		}
		staying := slices.ContainsFunc(parts, func(p verdict.Part) bool {
			return p.Code == verdict.CodeAllocRunning && verdict.AboutGroup(p.JobKey(), p.TaskGroup) == group
		})
		if !staying {
			parts[i] = judge.Done(group, "")
		}
	}
}
