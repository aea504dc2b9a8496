package judge

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// SurgeObstacle says why a group cannot have extra instances, or is empty.
func SurgeObstacle(jobType model.JobType, group *model.TaskGroup, extra int, deploying bool) string {
	switch {
	case jobType != model.Service:
		return fmt.Sprintf("it is a %s job, and only services surge", jobType)
	case group.EphemeralDisk.Migrate:
		return "it has a migrating disk, which an extra instance would not have"
	case group.Scaling != nil && group.Scaling.Enabled:
		return "its autoscaling policy is enabled, and would undo the change"
	case group.Scaling != nil && group.Count+extra > group.Scaling.Max:
		return fmt.Sprintf("it needs a count of %d, and its scaling maximum is %d", group.Count+extra, group.Scaling.Max)
	case deploying:
		return "it has an active deployment"
	}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		volume := group.Volumes[name]
		switch {
		case volume.PerAlloc:
			return fmt.Sprintf("its volume %q is per allocation", name)
		case !volume.ReadOnly && (volume.AccessMode == "single-node-writer" || strings.HasSuffix(volume.AccessMode, "single-writer")):
			return fmt.Sprintf("its volume %q takes a single writer", name)
		}
	}
	return ""
}

// excuseRaised lets a raised group do without replacements that find no room,
// once all of its allocations have left: the extra instances stand in for them.
func (d *drainJudge) excuseRaised() {
	parts := d.found.Parts
	for i, part := range parts {
		group := verdict.AboutGroup(part.JobKey(), part.TaskGroup)
		unplaced := part.Code == verdict.CodePlacementBlocked || part.Code == verdict.CodePlacementDropped
		if !unplaced || !d.seen.Raised[group] {
			continue
		}
		staying := slices.ContainsFunc(parts, func(p verdict.Part) bool {
			return p.Code == verdict.CodeAllocRunning && verdict.AboutGroup(p.JobKey(), p.TaskGroup) == group
		})
		if !staying {
			parts[i] = done(group, "")
		}
	}
}
