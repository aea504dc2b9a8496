package judge

import (
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// ServingState says whether an instance serves.
type ServingState uint8

// The states of an instance. Only Serves counts as up.
const (
	// Unknown is for one whose evidence is yet to come.
	Unknown ServingState = iota
	// Starting is for one that is on its way up, or must still prove itself.
	Starting
	// Down is for one that is known not to serve.
	Down
	Serves
)

// Instance is how one allocation serves at this moment.
type Instance struct {
	State ServingState
	// Verdict has one part, which is Done if it serves and otherwise has the reason.
	// Its wants must be passed on in every round, and its warnings told.
	Verdict verdict.Verdict
	// Passing and Failing name its checks that have a present result, even where the
	// allocation's own rule of health leaves them out.
	Passing, Failing []string
	// Partly is set if it is not healthy, and may be answering clients all the same: only
	// one of several tasks or services is in trouble, or its checks only warn.
	Partly bool
}

// Reason says why the instance does not serve.
func (i Instance) Reason() verdict.Reason { return i.Verdict.Parts[0].Reason }

// Serving judges whether one allocation serves now, by the rule of every wait. A
// stub's job must be in evidence.Jobs.
func Serving(evidence *Evidence, a *model.Allocation, goal Goal) Instance {
	instance := Instance{Verdict: HealthNow(evidence, a, goal)}
	group := NewJudgement(evidence, goal).alone(a).State.Specs[a.JobVersion].Group(a.TaskGroup)
	steady := runsSteadily(a, group)
	if steady && !TasksUp(a, group) && group.CheckProvider() != "" {
		// Only its checks can tell whether it needs the task that is down.
		checks := WantVitals{Allocation: a, Group: group, Provider: group.CheckProvider()}
		instance.Verdict.Wants = append(instance.Verdict.Wants, checks)
	}
	vitals, read := evidence.Vitals[a.ID]
	unreachable := false
	if vitals.Agent.State != AgentQuiet {
		instance.Passing, instance.Failing, unreachable = sortChecks(vitals.Report.Checks)
	}
	// Vitals are asked for in every round, and all else only while it is missing.
	lacking := slices.ContainsFunc(instance.Verdict.Wants, func(want verdict.Want) bool {
		_, isVitals := want.(WantVitals)
		return !isVitals || !read
	})
	part := instance.Verdict.Parts[0]
	switch {
	case part.State == verdict.Done:
		instance.State = Serves
	case part.IsFailure():
		instance.State = Down
	case !lacking:
		instance.State = stateOf(part, a, vitals, len(instance.Failing) > 0)
	}
	if instance.State != Serves && instance.State != Unknown && !unreachable && steady {
		instance.Partly = !TasksUp(a, group) || KeepsCrashing(a) || len(instance.Failing) > 0
	}
	return instance
}

// sortChecks names the checks that have a present result. Clients find each service by its own,
// so the instance is unreachable only if a critical one leaves no service passing.
func sortChecks(checks []model.Check) (passing, failing []string, unreachable bool) {
	passes := map[string]bool{}
	critical := map[string]bool{}
	for _, check := range checks {
		switch {
		case check.Ignored || check.Status == model.CheckPending:
		case check.Passes():
			passing = append(passing, check.Name)
			passes[check.Service] = true
		default:
			failing = append(failing, check.Name)
			if !check.Warns {
				critical[check.Service] = true
			}
		}
	}
	// A check of the agent has no service, and is about all.
	maps.DeleteFunc(passes, func(service string, _ bool) bool { return critical[service] || critical[""] })
	return passing, failing, len(critical) > 0 && len(passes) == 0
}

// runsSteadily reports whether an allocation's work looks like going on: that of its leader,
// or else of any main task.
func runsSteadily(a *model.Allocation, group *model.TaskGroup) bool {
	if group == nil || !a.Live() || HasFailedTask(a) {
		return false
	}
	led := slices.ContainsFunc(group.Tasks, func(task *model.Task) bool { return task.Leader && task.Main() })
	return slices.ContainsFunc(group.Tasks, func(task *model.Task) bool {
		state := a.TaskStates[task.Name]
		runs := state.State == model.TaskRunning && state.Killing() == nil && !keepsCrashing(a, state)
		return runs && task.Main() && task.Leader == led
	})
}

// stateOf sorts a waiting part whose evidence is there.
func stateOf(part verdict.Part, a *model.Allocation, vitals Vitals, failing bool) ServingState {
	downIf := func(down bool) ServingState {
		if down {
			return Down
		}
		return Starting
	}
	switch part.Code {
	case verdict.CodeChecksUnread, verdict.CodeAllocUnknown:
		return Unknown
	case verdict.CodeAgentQuiet:
		// An agent that restarts, or whose server does, is quiet for a moment.
		if vitals.Agent.QuietFor < unreadGrace {
			return Unknown
		}
		return Down
	case verdict.CodeAllocStopping:
		return Down
	case verdict.CodeNotInConsul:
		return downIf(vitals.Up >= startingGrace)
	case verdict.CodeAllocPending:
		return downIf(slices.ContainsFunc(a.TaskNames(), func(task string) bool { return crashed(a, task) }))
	case verdict.CodeAllocUnhealthy:
		return downIf(!Recovering(part))
	case verdict.CodeCheckFailing:
		return downIf(failing && vitals.Up >= startingGrace)
	default:
		return Starting
	}
}

// crashed reports whether a task has ended, and waits to be started again.
func crashed(a *model.Allocation, task string) bool {
	result := ResultOf(a, task)
	return result.State == model.TaskPending && result.Restarts > 0 && result.Ending() != ""
}

// KeepsCrashing reports whether a task has failed twice since its allocation was last known
// to be healthy, the second time soon after its start.
func KeepsCrashing(a *model.Allocation) bool {
	return slices.ContainsFunc(a.TaskNames(), func(task string) bool { return keepsCrashing(a, a.TaskStates[task]) })
}

func keepsCrashing(a *model.Allocation, state model.TaskState) bool {
	const soon = time.Minute
	var started, lastRun int64
	crashes := 0
	for _, event := range state.Events {
		switch {
		case event.Type == model.EventStarted:
			started = event.Time
		case event.Type == model.EventRestartSignaled:
			// The end that follows was asked for.
			crashes = -1
		case event.Type != model.EventTerminated || (event.ExitCode == 0 && event.Signal == 0):
		case !a.Healthy() || time.Unix(0, event.Time).After(a.DeploymentStatus.Timestamp):
			crashes++
			lastRun = event.Time - started
		}
	}
	return crashes >= 2 && time.Duration(lastRun) < soon && (state.State != model.TaskDead || state.Failed)
}
