package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const dockerDriver = "docker"

// StrayContainers warns of the tasks on a node that Nomad took for dead when
// dockerd died, since their containers run on. The allocations are full.
func StrayContainers(node *model.Node, allocations []*model.Allocation, names verdict.Names) []verdict.Reason {
	var warnings []verdict.Reason
	driver := node.Drivers[dockerDriver]
	for _, a := range slices.SortedFunc(slices.Values(allocations), byAge) {
		for _, task := range a.Group().Tasks {
			lost := lostContainer(task, a.TaskStates[task.Name])
			// A dockerd that has come back has dealt with its containers.
			if lost.IsZero() || (driver.Healthy && driver.UpdateTime.After(lost)) {
				continue
			}
			subject := verdict.AboutAllocation(a)
			subject.Task = task.Name
			warnings = append(warnings, verdict.Because(verdict.CodeContainerMayRun, subject,
				fmt.Sprintf("%s may still have task %q running on node %q", names.Allocation(a), task.Name, a.NodeName),
				"Nomad took it for dead when it lost its connection to dockerd; look for the container there"))
		}
	}
	return warnings
}

// lostContainer gives the time at which Docker's driver gave up waiting for a
// task that has not started since. It reports that as exit code 0 with an error.
func lostContainer(task *model.Task, state model.TaskState) time.Time {
	exit := state.Last(model.EventTerminated)
	if task.Driver != dockerDriver || state.State == model.TaskRunning || exit == nil {
		return time.Time{}
	}
	if exit.ExitCode != 0 || exit.Details.OOMKilled == "true" || !strings.Contains(exit.DisplayMessage, "Exit Message") {
		return time.Time{}
	}
	return time.Unix(0, exit.Time)
}
