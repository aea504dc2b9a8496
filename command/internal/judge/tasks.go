package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// shownEvents is how many of a task's last events explain a failure.
const shownEvents = 4

// TasksUp reports whether the main tasks and sidecars run. ClientStatus is
// "running" while only a prestart task does, and while all are being killed.
func TasksUp(a *model.Allocation, group *model.TaskGroup) bool {
	anyRunning := false
	for _, task := range group.Tasks {
		if !task.Main() && !task.Sidecar() {
			continue
		}
		state := a.TaskStates[task.Name]
		running := state.State == model.TaskRunning && state.Killing() == nil
		finished := a.JobType.Finite() && !task.Leader && state.Succeeded()
		if !running && !finished {
			return false
		}
		anyRunning = anyRunning || (running && task.Main())
	}
	return anyRunning && a.ClientStatus == model.ClientRunning
}

// Succeeded reports whether an allocation ran to its own successful end. Nomad
// also calls work "complete" that was stopped, preempted, drained or timed out.
func Succeeded(a *model.Allocation, group *model.TaskGroup) bool {
	if a.ClientStatus != model.ClientComplete || !a.Stopped() || a.TimedOut() {
		return false
	}
	return !slices.ContainsFunc(group.Tasks, func(task *model.Task) bool { return !TaskComplete(a, group, task) })
}

// TaskComplete reports whether a task ended by itself with success, or was stopped
// because the work that it served had. The events "Leader Task Dead" and "Main
// Tasks Dead" do not show that: they also follow a stop from outside.
func TaskComplete(a *model.Allocation, group *model.TaskGroup, task *model.Task) bool {
	state := a.TaskStates[task.Name]
	switch {
	case state.Succeeded():
		return true
	case state.State != model.TaskDead || state.Failed || task.RunsLast():
		return false
	case leaderFinished(a, group):
		return true
	default:
		return task.Sidecar() && !slices.ContainsFunc(group.Tasks, func(other *model.Task) bool {
			return !other.Sidecar() && !other.RunsLast() && !a.TaskStates[other.Name].Succeeded()
		})
	}
}

// leaderFinished reports whether the group has a leader that did the work to its
// end. A prestart task that leads ends the allocation before any work is done.
func leaderFinished(a *model.Allocation, group *model.TaskGroup) bool {
	return slices.ContainsFunc(group.Tasks, func(task *model.Task) bool {
		return task.Leader && !task.RunsFirst() && !task.RunsLast() && a.TaskStates[task.Name].Succeeded()
	})
}

func HasFailedTask(a *model.Allocation) bool {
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
	case last.Type == model.EventTerminated && state.OutOfSight():
		result.Error = "a driver error: " + last.Details.ExitMessage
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
// failed, else those that ended badly or never came up, else those that run,
// else all of them.
func Culprits(a *model.Allocation) []string {
	names := a.TaskNames()
	for _, blame := range []func(model.TaskState) bool{
		func(t model.TaskState) bool { return t.Failed && t.Last(model.EventSiblingFailed) == nil },
		func(t model.TaskState) bool {
			begun := t.State != model.TaskPending || underWay(t)
			return t.Restarts > 0 || (begun && t.State != model.TaskRunning && !t.Succeeded())
		},
		// A task that has not begun waits for one that runs before it.
		func(t model.TaskState) bool { return t.State == model.TaskRunning },
	} {
		if blamed := Filter(names, func(name string) bool { return blame(a.TaskStates[name]) }); len(blamed) > 0 {
			return blamed
		}
	}
	return names
}

// LastEvents explains an allocation's trouble through its tasks.
func LastEvents(a *model.Allocation) []string {
	var lines []string
	for _, name := range Culprits(a) {
		lines = append(lines, taskEvents(a, name)...)
	}
	return lines
}

// taskEvents says how a task ended, and quotes the events that add to that.
func taskEvents(a *model.Allocation, task string) []string {
	var lines []string
	state := a.TaskStates[task]
	ending := ResultOf(a, task).Ending()
	if ending != "" {
		lines = append(lines, fmt.Sprintf("Task %q ended with %s", task, ending))
	}
	var quoted []string
	for _, event := range Filter(state.Events, explains) {
		line := fmt.Sprintf("Task %q: %s", task, event)
		plainExit := event.Type == model.EventTerminated && (event.Details.ExitMessage == "" || state.OutOfSight())
		if !plainExit && event.String() != ending && !slices.Contains(quoted, line) {
			quoted = append(quoted, line)
		}
	}
	switch {
	case len(quoted) > 0 || ending != "":
	case state.State == model.TaskRunning:
		quoted = append(quoted, fmt.Sprintf("Task %q is still running", task))
	case len(state.Events) > 0:
		quoted = append(quoted, fmt.Sprintf("Task %q: %s", task, state.Events[len(state.Events)-1]))
	}
	return append(lines, quoted[max(0, len(quoted)-shownEvents):]...)
}

// explains reports whether an event can tell why a task is in trouble. The others
// come to every task, or to every one whose sibling fails.
func explains(event model.TaskEvent) bool {
	switch event.Type {
	case model.EventReceived, model.EventSetup, model.EventStarted, model.EventKilled, model.EventSiblingFailed:
		return false
	case model.EventKilling:
		return event.KillReason != ""
	default:
		return true
	}
}

// lastEvent is, for one line, the event that best tells why an allocation is not
// up: the newest that explains anything, else the newest of a task that has begun.
func lastEvent(a *model.Allocation) string {
	unfinished := Filter(a.TaskNames(), func(name string) bool { return !a.TaskStates[name].Succeeded() })
	for _, telling := range []func(model.TaskEvent) bool{
		func(event model.TaskEvent) bool { return explains(event) && event.Type != model.EventRestarting },
		func(event model.TaskEvent) bool { return event.Type != model.EventReceived },
		func(model.TaskEvent) bool { return true },
	} {
		text := ""
		newest := int64(0)
		for _, name := range unfinished {
			for _, event := range a.TaskStates[name].Events {
				if telling(event) && event.Time >= newest {
					text = fmt.Sprintf("%s (task %q)", event, name)
					newest = event.Time
				}
			}
		}
		if text != "" {
			return text
		}
	}
	return "none yet"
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
	// Failing is set if its checks fail now, whatever Healthy says.
	Failing bool `json:",omitempty"`
	Tasks   []TaskResult
}

// Blamed lists the traced allocations that a failure names.
func Blamed(v verdict.Verdict) []*model.Allocation {
	blamed := map[string]bool{}
	for _, part := range v.Parts {
		if part.State == verdict.Failed {
			blamed[part.AllocID] = true
		}
	}
	return Filter(v.Traced, func(a *model.Allocation) bool {
		named := blamed[a.ID]
		// An allocation can be traced twice.
		delete(blamed, a.ID)
		return named
	})
}

// Results sums up the traced allocations.
func Results(v verdict.Verdict) []AllocationResult {
	results := []AllocationResult{}
	failing := map[string]bool{}
	for _, part := range v.Parts {
		if part.Code == verdict.CodeCheckFailing || part.Code == verdict.CodeNotInConsul {
			failing[part.AllocID] = true
		}
	}
	seen := map[string]bool{}
	for _, a := range v.Traced {
		if seen[a.ID] {
			continue
		}
		seen[a.ID] = true
		result := AllocationResult{
			ID: a.ID, Name: a.Name, Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup,
			NodeID: a.NodeID, NodeName: a.NodeName, DesiredStatus: a.DesiredStatus, ClientStatus: a.ClientStatus,
			Healthy: a.DeploymentStatus.Healthy, Failing: failing[a.ID], Tasks: []TaskResult{},
		}
		for _, task := range a.TaskNames() {
			result.Tasks = append(result.Tasks, ResultOf(a, task))
		}
		results = append(results, result)
	}
	return results
}
