package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Following says how one allocation is followed to its goal.
type Following struct {
	Until Until
	// Origin is the ID of an allocation whose own failures do not count.
	Origin string
	// ManualOK accepts running tasks where an operator gives the health status.
	ManualOK bool
	// FinishedOK accepts batch work that has already succeeded as running.
	FinishedOK bool
	// OwnLimit leaves a bounded reschedule policy to run its course.
	OwnLimit bool
	// Discoverable also asks that no operator keeps it out of Consul's discovery.
	Discoverable bool
	// Final takes a failure as the end, without looking for a replacement.
	Final bool
}

// Follow judges an allocation on its way to running, healthy or complete.
func (j *Judgement) Follow(job *JobView, a *model.Allocation, how Following) verdict.Part {
	return j.WithinLimit(j.attempt(job, a, how), job, a, how)
}

// attempt judges one allocation by itself, whatever came before it.
func (j *Judgement) attempt(job *JobView, a *model.Allocation, how Following) verdict.Part {
	j.Found.Traced = append(j.Found.Traced, a)
	subject := verdict.AboutAllocation(a)
	name := j.Names.Allocation(a)
	group := j.Spec(job, a)
	switch {
	case group == nil:
		return Waiting(verdict.CodeAllocPending, subject, name+" is being looked up")
	case Succeeded(a, group):
		if how.Until == UntilComplete || (how.FinishedOK && a.JobType.Finite()) {
			return Done(subject, name+" is complete")
		}
		return Failed(verdict.CodeUnreachableState, subject,
			fmt.Sprintf("%s has already completed, so it cannot be %s", name, how.Until))
	case a.ClientStatus == model.ClientFailed:
		return j.Failure(job, a, group, how)
	case a.ClientStatus == model.ClientLost:
		return Failed(verdict.CodeAllocLost, subject, fmt.Sprintf("%s was lost with node %q", name, a.NodeName))
	case a.DesiredStatus != model.DesiredRun || a.Stopped() || a.TimedOut():
		return Failed(verdict.CodeAllocStopped, subject, fmt.Sprintf("%s was stopped before it was %s%s", name, how.Until, CutShort(a)))
	case a.ClientStatus != model.ClientPending && a.ClientStatus != model.ClientRunning && !a.Ended():
		return Waiting(verdict.CodeAllocUnknown, subject,
			fmt.Sprintf("%s has status %q on node %q", name, a.ClientStatus, a.NodeName)).AsNotable()
	case HasFailedTask(a):
		return Waiting(verdict.CodeAllocStopping, subject, name+" has a failed task and is stopping")
	default:
		return j.underWay(job, a, group, how)
	}
}

// underWay judges an allocation that is meant to run, and has not failed.
func (j *Judgement) underWay(job *JobView, a *model.Allocation, group *model.TaskGroup, how Following) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.Names.Allocation(a)
	switch {
	case how.Until == UntilHealthy && a.Unhealthy() && !TasksUp(a, group):
		return j.unhealthy(a, how, nil)
	case !TasksUp(a, group) && (!a.JobType.Finite() || !mainStarted(a, group)):
		return j.Starting(job, a, how)
	case how.Until == UntilComplete || !TasksUp(a, group):
		return Waiting(verdict.CodeAllocRunning, subject, name+" is running")
	case how.Until == UntilHealthy:
		return j.unlessPluginPending(j.health(job, a, group, how), a, group)
	default:
		return j.unlessPluginPending(Done(subject, name+" is running"), a, group)
	}
}

func mainStarted(a *model.Allocation, group *model.TaskGroup) bool {
	return len(Filter(group.Tasks, func(t *model.Task) bool {
		state := a.TaskStates[t.Name]
		return t.Main() && (state.State == model.TaskRunning || state.State == model.TaskDead)
	})) > 0
}

// Pending is the part for an allocation whose main tasks are not up.
func (j *Judgement) Pending(a *model.Allocation) verdict.Part {
	part := Waiting(verdict.CodeAllocPending, verdict.AboutAllocation(a),
		fmt.Sprintf("%s is starting on %q", j.Names.Allocation(a), a.NodeName))
	if j.Goal.StuckAfter == 0 {
		return part
	}
	return part.Lapses(j.Goal.StuckAfter, verdict.Failed, verdict.CodeAllocStuck,
		fmt.Sprintf("%s has been pending on node %q for %s; its last event: %s",
			j.Names.Allocation(a), a.NodeName, j.Goal.StuckAfter, lastEvent(a)))
}
