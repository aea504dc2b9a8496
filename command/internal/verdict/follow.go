package verdict

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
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
func (j *judge) follow(job *jobView, a *model.Allocation, how following) Part {
	j.Traced = append(j.Traced, a)
	subject, name := AboutAllocation(a), j.Allocation(a)
	group := j.spec(job, a)
	switch {
	case group == nil:
		return waiting(CodeAllocPending, subject, name+" is being looked up")
	case succeeded(a, group):
		if how.until == UntilComplete || (how.finishedOK && a.JobType.Finite()) {
			return done(subject, name+" is complete")
		}
		return failed(CodeUnreachableState, subject, fmt.Sprintf("%s has already completed, so it cannot be %s", name, how.until))
	case a.ClientStatus == model.ClientFailed:
		return j.failure(job, a, group, how)
	case a.ClientStatus == model.ClientLost:
		return failed(CodeAllocLost, subject, fmt.Sprintf("%s was lost with node %q", name, a.NodeName))
	case a.DesiredStatus != model.DesiredRun || a.Stopped():
		return failed(CodeAllocStopped, subject, fmt.Sprintf("%s was stopped before it was %s%s", name, how.until, why(a)))
	case a.ClientStatus != model.ClientPending && a.ClientStatus != model.ClientRunning && !a.Ended():
		return waiting(CodeAllocUnknown, subject, fmt.Sprintf("%s has status %q on node %q", name, a.ClientStatus, a.NodeName)).notable()
	case hasFailedTask(a):
		return waiting(CodeAllocStopping, subject, name+" has a failed task and is stopping")
	case how.until == UntilHealthy && a.Unhealthy():
		return j.unhealthy(a, how)
	case !tasksUp(a, group) && (!a.JobType.Finite() || !mainStarted(a, group)):
		return j.pending(a)
	case how.until == UntilComplete || !tasksUp(a, group):
		return waiting(CodeAllocRunning, subject, name+" is running")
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
func (j *judge) pending(a *model.Allocation) Part {
	part := waiting(CodeAllocPending, AboutAllocation(a), fmt.Sprintf("%s is starting on %q", j.Allocation(a), a.NodeName))
	if j.StuckAfter == 0 {
		return part
	}
	return part.lapses(j.StuckAfter, Failed, CodeAllocStuck,
		fmt.Sprintf("%s has been pending on node %q for %s; its last event: %s", j.Allocation(a), a.NodeName, j.StuckAfter, lastEvent(a)))
}

// health judges an allocation whose tasks run and whose verdict is not bad.
func (j *judge) health(job *jobView, a *model.Allocation, group *model.TaskGroup, how following) Part {
	subject, name := AboutAllocation(a), j.Allocation(a)
	if a.Healthy() {
		return done(subject, name+" is healthy")
	}
	if a.JobType == model.Service && !group.ManualHealth() {
		return waiting(CodeHealthPending, subject, name+" is running, not yet healthy")
	}
	if a.JobType.Finite() {
		return done(subject, name+" is running")
	}
	deployment, known := job.DeploymentOf[RevisionOf(a)]
	switch {
	case !known:
		j.Wants.Deployments = append(j.Wants.Deployments, a)
	case deployment == "" && a.JobType == model.System:
		// System jobs get deployments, and with them verdicts, only from 1.11.
		// Without one, staying up is the evidence, as it would be for Nomad.
		hold := cmp.Or(group.Update.MinHealthyTime, defaultMinHealthyTime)
		return waiting(CodeHealthPending, subject, fmt.Sprintf("%s is running, and must stay up for %s", name, hold)).
			lapses(hold, Done, "", name+" has stayed up")
	case deployment != "" && group.ManualHealth() && how.manualOK:
		j.warn(CodeManualHealth, subject, name+" has manual health checks, so its running tasks count as healthy")
		return done(subject, name+" is running")
	case deployment != "" && group.ManualHealth():
		return waiting(CodeManualHealth, subject, name+" is running, and waits for an operator to set its health").notable()
	}
	return waiting(CodeHealthPending, subject, name+" is running, not yet healthy")
}

// unhealthy judges an allocation that lives on after a bad verdict.
func (j *judge) unhealthy(a *model.Allocation, how following) Part {
	subject, name := AboutAllocation(a), j.Allocation(a)
	message := name + " was judged unhealthy, and Nomad does not revise that; check its tasks and health checks"
	if how.final {
		return failed(CodeAllocUnhealthy, subject, message, lastEvents(a)...)
	}
	// An active deployment may stay open until its progress deadline, but
	// nothing replaces a running allocation unless the job is reverted, and
	// then it is stopped within the grace period or judged again.
	return waiting(CodeAllocUnhealthy, subject, name+" is unhealthy", lastEvents(a)...).
		lapses(unhealthyGrace, Failed, CodeAllocUnhealthy, message)
}

// failure judges a failed allocation that has no successor yet.
func (j *judge) failure(job *jobView, a *model.Allocation, group *model.TaskGroup, how following) Part {
	subject, name := AboutAllocation(a), j.Allocation(a)
	forGood := failed(CodeAllocFailed, subject, name+" failed, and Nomad will not reschedule it", lastEvents(a)...)
	if how.final {
		return failed(CodeAllocFailed, subject, name+" failed", lastEvents(a)...)
	}
	policy, tries := group.ReschedulePolicy, job.reschedules(a, how.origin)
	if a.JobType.PerNode() || (!policy.Unlimited && policy.Attempts == 0) {
		return forGood
	}
	detail := j.detail(job)
	if detail == nil || a.NextAllocation != "" {
		return waiting(CodeReschedulePending, subject, name+" failed")
	}
	// A batch allocation that fails on a draining node has no FollowupEvalID
	// during its delay, so any open evaluation of the job may be its reschedule.
	eval := detail.due()
	if own := detail.evaluation(a.FollowupEvalID); own != nil && own.Due() {
		eval = own
	} else if delayed := detail.newestEvaluation(func(e *model.Evaluation) bool { return e.Due() && !e.WaitUntil.IsZero() }); delayed != nil {
		eval = delayed
	}
	blocked, metric := detail.blocked(a.TaskGroup)
	// Inside a deployment, Nomad reschedules only once its watcher says so.
	expected := detail.ActiveDeployment() != nil && (policy.Unlimited || job.reschedules(a, "") < policy.Attempts)
	switch {
	case eval == nil && blocked == nil && !expected:
		return forGood
	case tries >= j.MaxReschedules && a.ID != how.origin && (policy.Unlimited || !how.ownLimit):
		return failed(CodeRescheduleLimit, subject,
			fmt.Sprintf("%s failed after %s, the limit of -max-reschedules", name, Plural(tries, "reschedule")), lastEvents(a)...)
	case blocked != nil:
		return j.blocked(job.Key, a.TaskGroup, metric)
	case eval != nil && !eval.WaitUntil.IsZero():
		return waiting(CodeReschedulePending, subject, name+" failed; its reschedule waits"+delay(eval), lastEvents(a)...)
	default:
		return waiting(CodeReschedulePending, subject, name+" failed")
	}
}

// replaced tells of each link from an allocation to its tip, and returns the tip.
func (j *judge) replaced(job *jobView, a *model.Allocation) *model.Allocation {
	tip := job.tip(a)
	for a != tip {
		j.Traced = append(j.Traced, a)
		next := job.byID[a.NextAllocation]
		j.tellReplaced(a, next)
		a = next
	}
	return tip
}

func (j *judge) tellReplaced(old, next *model.Allocation) {
	j.tell(fmt.Sprintf("%s replaced by %q on %q", j.Allocation(old), j.ID(next.ID), next.NodeName))
}

// stopping judges an allocation that must stop with all its tasks dead.
func (j *judge) stopping(a *model.Allocation) Part {
	subject, name := AboutAllocation(a), j.Allocation(a)
	switch {
	case a.Stopped():
		return done(subject, name+" has stopped")
	case a.ClientStatus == model.ClientLost:
		return failed(CodeAllocLost, subject, fmt.Sprintf("%s was lost with node %q, so its tasks were not seen to stop", name, a.NodeName))
	case a.Live():
		return waiting(CodeAllocRunning, subject, fmt.Sprintf("%s is %s", name, a.ClientStatus))
	default:
		return waiting(CodeAllocStopping, subject, name+" is stopping")
	}
}

// purgeMargin is the time allowed for a client to hear of a purge.
const purgeMargin = 3 * time.Second

// unseen judges an allocation whose end cannot be watched. From 1.8 a purge
// deletes allocations from the API at once, while their tasks still shut down,
// so the longest shutdown that the job allows is waited out.
func (j *judge) unseen(a *model.Allocation, group *model.TaskGroup, cause string) Part {
	wait := group.ShutdownTime() + purgeMargin
	name := j.Allocation(a) + " " + cause
	return waiting(CodeAllocStopping, AboutAllocation(a), fmt.Sprintf("%s; allowing %s for its tasks to stop", name, wait)).
		lapses(wait, Done, CodeStopUnseen, fmt.Sprintf("%s, so it was not seen to stop; its longest shutdown (%s) has passed", name, wait))
}
