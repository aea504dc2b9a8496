package drained

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const dockerDriver = "docker"

// StrayContainers warns of the tasks on a node that Nomad took for dead when
// dockerd died, however long before a drain, since their containers run on. The
// allocations are full.
func StrayContainers(node *model.Node, allocations []*model.Allocation, names verdict.Names) []verdict.Reason {
	j := judge.NewJudgement(&judge.Evidence{}, judge.Goal{Names: names})
	driver := node.Drivers[dockerDriver]
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		strays := slices.ContainsFunc(a.Group().Tasks, func(task *model.Task) bool {
			state := a.TaskStates[task.Name]
			if task.Driver != dockerDriver || !state.OutOfSight() {
				return false
			}
			// A dockerd that has come back has dealt with its containers.
			lost := time.Unix(0, state.Last(model.EventTerminated).Time)
			return !driver.Healthy || driver.UpdateTime.Before(lost)
		})
		if strays {
			j.WarnOutOfSight(a)
		}
	}
	return j.Found.Warnings
}
