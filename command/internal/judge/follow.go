package judge

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// unhealthyGrace covers the gap between a client's "unhealthy" and the "failed"
// that often follows it and brings a reschedule.
const unhealthyGrace = 3 * time.Second

// defaultMinHealthyTime is Nomad's.
const defaultMinHealthyTime = 10 * time.Second

// following says how one allocation is followed to its goal.
type following struct {
	until Until
	// origin is the ID of an allocation whose own failures do not count.
	origin string
	// manualOK accepts running tasks where an operator gives the verdict.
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
	case a.DesiredStatus != model.DesiredRun || a.Stopped():
		return failed(verdict.CodeAllocStopped, subject, fmt.Sprintf("%s was stopped before it was %s%s", name, how.until, why(a)))
	case a.ClientStatus != model.ClientPending && a.ClientStatus != model.ClientRunning && !a.Ended():
		return waiting(verdict.CodeAllocUnknown, subject, fmt.Sprintf("%s has status %q on node %q", name, a.ClientStatus, a.NodeName)).AsNotable()
	case hasFailedTask(a):
		return waiting(verdict.CodeAllocStopping, subject, name+" has a failed task and is stopping")
	case how.until == UntilHealthy && a.Unhealthy():
		return j.unhealthy(a, how)
	case !tasksUp(a, group) && (!a.JobType.Finite() || !mainStarted(a, group)):
		return j.pending(a)
	case how.until == UntilComplete || !tasksUp(a, group):
		return waiting(verdict.CodeAllocRunning, subject, name+" is running")
	case how.until == UntilHealthy:
		return j.health(job, a, group, how)
	default:
		return done(subject, name+" is running")
	}
}

func why(a *model.Allocation) string {
	if a.DesiredDescription == "" {
		return ""
	}
	return ": " + a.DesiredDescription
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

// health judges an allocation whose tasks run and whose verdict is not bad.
func (j *judgement) health(job *jobView, a *model.Allocation, group *model.TaskGroup, how following) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.names.Allocation(a)
	if a.Healthy() {
		return done(subject, name+" is healthy")
	}
	if a.JobType == model.Service && !group.ManualHealth() {
		return waiting(verdict.CodeHealthPending, subject, name+" is running, not yet healthy")
	}
	if a.JobType.Finite() {
		return done(subject, name+" is running")
	}
	deployment, known := job.state.DeploymentOf[RevisionOf(a)]
	switch {
	case !known:
		j.want(WantRevision{Allocation: a})
	case deployment == "" && a.JobType == model.System:
		// System jobs get deployments, and with them verdicts, only from 1.11.
		// Without one, staying up is the evidence, as it would be for Nomad.
		hold := cmp.Or(group.Update.MinHealthyTime, defaultMinHealthyTime)
		return waiting(verdict.CodeHealthPending, subject, fmt.Sprintf("%s is running, and must stay up for %s", name, hold)).
			Lapses(hold, verdict.Done, "", name+" has stayed up")
	case deployment != "" && group.ManualHealth() && how.manualOK:
		j.warn(verdict.CodeManualHealth, subject, name+" has manual health checks, so its running tasks count as healthy")
		return done(subject, name+" is running")
	case deployment != "" && group.ManualHealth():
		return waiting(verdict.CodeManualHealth, subject, name+" is running, and waits for an operator to set its health").AsNotable()
	}
	return waiting(verdict.CodeHealthPending, subject, name+" is running, not yet healthy")
}

// unhealthy judges an allocation that lives on after a bad verdict.
func (j *judgement) unhealthy(a *model.Allocation, how following) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.names.Allocation(a)
	message := name + " was judged unhealthy, and Nomad does not revise that; check its tasks and health checks"
	if how.final {
		return failed(verdict.CodeAllocUnhealthy, subject, message, lastEvents(a)...)
	}
	// An active deployment may stay open until its progress deadline, but
	// nothing replaces a running allocation unless the job is reverted, and
	// then it is stopped within the grace period or judged again.
	return waiting(verdict.CodeAllocUnhealthy, subject, name+" is unhealthy", lastEvents(a)...).
		Lapses(unhealthyGrace, verdict.Failed, verdict.CodeAllocUnhealthy, message)
}
