package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// shownEvents is how many of a task's last events explain a failure.
const shownEvents = 4

// tasksUp reports whether the main tasks and sidecars run. ClientStatus is
// "running" while only a prestart task does.
func tasksUp(a *model.Allocation, group *model.TaskGroup) bool {
	anyRunning := false
	for _, task := range group.Tasks {
		if !task.LongLived() {
			continue
		}
		state := a.TaskStates[task.Name]
		running := state.State == model.TaskRunning
		finished := a.JobType.Finite() && state.Succeeded()
		if !running && !finished {
			return false
		}
		anyRunning = anyRunning || (running && task.Main())
	}
	return anyRunning && a.ClientStatus == model.ClientRunning
}

// succeeded reports whether an allocation ran to its own successful end. Nomad
// also calls work "complete" that was stopped, preempted or drained.
func succeeded(a *model.Allocation, group *model.TaskGroup) bool {
	if a.ClientStatus != model.ClientComplete || !a.Stopped() {
		return false
	}
	return !slices.ContainsFunc(group.Tasks, func(task *model.Task) bool {
		state := a.TaskStates[task.Name]
		return state.Failed || (task.Main() && !state.Succeeded())
	})
}

func hasFailedTask(a *model.Allocation) bool {
	for _, state := range a.TaskStates {
		if state.Failed {
			return true
		}
	}
	return false
}

// TaskResult is how a task last ended.
type TaskResult struct {
	Name     string
	State    model.TaskStatus
	Failed   bool
	Restarts int
	// ExitCode is nil if the task never ran to an exit.
	ExitCode  *int
	Signal    int    `json:",omitempty"`
	OOMKilled bool   `json:",omitempty"`
	Error     string `json:",omitempty"`
}

// ResultOf sums up one task of an allocation.
func ResultOf(a *model.Allocation, task string) TaskResult {
	state := a.TaskStates[task]
	result := TaskResult{Name: task, State: state.State, Failed: state.Failed, Restarts: state.Restarts}
	// A driver failure carries ExitCode 0, which is not an exit code.
	last := state.Last(model.EventTerminated, model.EventDriverFailure, model.EventSetupFailure,
		model.EventInvalid, model.EventArtifact, model.EventHookFailed)
	switch {
	case last == nil:
	case last.Type == model.EventTerminated:
		result.ExitCode = &last.ExitCode
		result.Signal = last.Signal
		result.OOMKilled = last.Details.OOMKilled == "true"
	default:
		result.Error = last.String()
	}
	return result
}

// Ending words how the task last ended, or is empty if it has not.
func (r TaskResult) Ending() string {
	switch {
	case r.ExitCode == nil:
		return r.Error
	case r.OOMKilled:
		return fmt.Sprintf("an OOM kill (exit code %d)", *r.ExitCode)
	case r.Signal != 0:
		return fmt.Sprintf("signal %d (exit code %d)", r.Signal, *r.ExitCode)
	default:
		return fmt.Sprintf("exit code %d", *r.ExitCode)
	}
}

// Culprits names the tasks to blame for an allocation's trouble: those that
// failed, else those that ended badly or never came up, else all of them.
func Culprits(a *model.Allocation) []string {
	names := a.TaskNames()
	for _, blame := range []func(model.TaskState) bool{
		func(t model.TaskState) bool { return t.Failed && t.Last(model.EventSiblingFailed) == nil },
		func(t model.TaskState) bool {
			return t.Restarts > 0 || (t.State != model.TaskRunning && !t.Succeeded())
		},
	} {
		if blamed := filter(names, func(name string) bool { return blame(a.TaskStates[name]) }); len(blamed) > 0 {
			return blamed
		}
	}
	return names
}

// lastEvents explains an allocation's trouble through its tasks.
func lastEvents(a *model.Allocation) []string {
	var lines []string
	for _, name := range Culprits(a) {
		if ending := ResultOf(a, name).Ending(); ending != "" {
			lines = append(lines, fmt.Sprintf("Task %q ended with %s", name, ending))
		}
		events := a.TaskStates[name].Events
		for _, event := range events[max(0, len(events)-shownEvents):] {
			lines = append(lines, fmt.Sprintf("Task %q: %s", name, event))
		}
	}
	return lines
}

// lastEvent is an allocation's newest task event, for one line.
func lastEvent(a *model.Allocation) string {
	text := "none yet"
	newest := int64(0)
	for _, name := range a.TaskNames() {
		if events := a.TaskStates[name].Events; len(events) > 0 && events[len(events)-1].Time >= newest {
			text = events[len(events)-1].String()
			newest = events[len(events)-1].Time
		}
	}
	return text
}

// AllocationResult is one allocation's line in a command's results.
type AllocationResult struct {
	ID            string
	Name          string
	Namespace     string
	JobID         string
	TaskGroup     string
	NodeID        string
	NodeName      string
	DesiredStatus model.DesiredStatus
	ClientStatus  model.ClientStatus
	Healthy       *bool
	Tasks         []TaskResult
}

// Blamed lists the traced allocations that a failure names.
func Blamed(v verdict.Verdict) []*model.Allocation {
	blamed := map[string]bool{}
	for _, part := range v.Parts {
		if part.State == verdict.Failed {
			blamed[part.AllocID] = true
		}
	}
	return filter(v.Traced, func(a *model.Allocation) bool {
		named := blamed[a.ID]
		// An allocation can be traced twice.
		delete(blamed, a.ID)
		return named
	})
}

// Results sums up the traced allocations.
func Results(v verdict.Verdict) []AllocationResult {
	results := []AllocationResult{}
	seen := map[string]bool{}
	for _, a := range v.Traced {
		if seen[a.ID] {
			continue
		}
		seen[a.ID] = true
		result := AllocationResult{
			ID: a.ID, Name: a.Name, Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup,
			NodeID: a.NodeID, NodeName: a.NodeName, DesiredStatus: a.DesiredStatus, ClientStatus: a.ClientStatus,
			Healthy: a.DeploymentStatus.Healthy, Tasks: []TaskResult{},
		}
		for _, task := range a.TaskNames() {
			result.Tasks = append(result.Tasks, ResultOf(a, task))
		}
		results = append(results, result)
	}
	return results
}
