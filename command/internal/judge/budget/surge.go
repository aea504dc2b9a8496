package budget

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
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
