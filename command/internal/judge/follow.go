package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// following says how one allocation is followed to its goal.
type following struct {
	until Until
	// origin is the ID of an allocation whose own failures do not count.
	origin string
	// manualOK accepts running tasks where an operator gives the health status.
	manualOK bool
	// finishedOK accepts batch work that has already succeeded as running.
	finishedOK bool
	// ownLimit leaves a bounded reschedule policy to run its course.
	ownLimit bool
	// final takes a failure as the end, without looking for a replacement.
	final bool
}

// follow judges an allocation on its way to running, healthy or complete.
func (j *judgement) follow(job *jobView, a *model.Allocation, how following) verdict.Part {
	return j.withinLimit(j.attempt(job, a, how), job, a, how)
}

// attempt judges one allocation by itself, whatever came before it.
func (j *judgement) attempt(job *jobView, a *model.Allocation, how following) verdict.Part {
	j.found.Traced = append(j.found.Traced, a)
	subject := verdict.AboutAllocation(a)
	name := j.names.Allocation(a)
	group := j.spec(job, a)
	switch {
	case group == nil:
		return waiting(verdict.CodeAllocPending, subject, name+" is being looked up")
	case succeeded(a, group):
		if how.until == UntilComplete || (how.finishedOK && a.JobType.Finite()) {
			return done(subject, name+" is complete")
		}
		return failed(verdict.CodeUnreachableState, subject, fmt.Sprintf("%s has already completed, so it cannot be %s", name, how.until))
	case a.ClientStatus == model.ClientFailed:
		return j.failure(job, a, group, how)
	case a.ClientStatus == model.ClientLost:
		return failed(verdict.CodeAllocLost, subject, fmt.Sprintf("%s was lost with node %q", name, a.NodeName))
	case a.DesiredStatus != model.DesiredRun || a.Stopped() || a.TimedOut():
		return failed(verdict.CodeAllocStopped, subject, fmt.Sprintf("%s was stopped before it was %s%s", name, how.until, cutShort(a)))
	case a.ClientStatus != model.ClientPending && a.ClientStatus != model.ClientRunning && !a.Ended():
		return waiting(verdict.CodeAllocUnknown, subject, fmt.Sprintf("%s has status %q on node %q", name, a.ClientStatus, a.NodeName)).AsNotable()
	case hasFailedTask(a):
		return waiting(verdict.CodeAllocStopping, subject, name+" has a failed task and is stopping")
	case how.until == UntilHealthy && a.Unhealthy() && !tasksUp(a, group):
		return j.unhealthy(a, how, nil)
	case !tasksUp(a, group) && (!a.JobType.Finite() || !mainStarted(a, group)):
		return j.starting(job, a, how)
	case how.until == UntilComplete || !tasksUp(a, group):
		return waiting(verdict.CodeAllocRunning, subject, name+" is running")
	case how.until == UntilHealthy:
		return j.unlessPluginPending(j.health(job, a, group, how), a, group)
	default:
		return j.unlessPluginPending(done(subject, name+" is running"), a, group)
	}
}

func mainStarted(a *model.Allocation, group *model.TaskGroup) bool {
	return len(filter(group.Tasks, func(t *model.Task) bool {
		state := a.TaskStates[t.Name]
		return t.Main() && (state.State == model.TaskRunning || state.State == model.TaskDead)
	})) > 0
}

// pending is the part for an allocation whose main tasks are not up.
func (j *judgement) pending(a *model.Allocation) verdict.Part {
	part := waiting(verdict.CodeAllocPending, verdict.AboutAllocation(a), fmt.Sprintf("%s is starting on %q", j.names.Allocation(a), a.NodeName))
	if j.goal.StuckAfter == 0 {
		return part
	}
	return part.Lapses(j.goal.StuckAfter, verdict.Failed, verdict.CodeAllocStuck,
		fmt.Sprintf("%s has been pending on node %q for %s; its last event: %s", j.names.Allocation(a), a.NodeName, j.goal.StuckAfter, lastEvent(a)))
}
