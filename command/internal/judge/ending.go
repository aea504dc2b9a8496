package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// purgeMargin is the time allowed for a client to hear of a purge.
	purgeMargin = 3 * time.Second
	// unstartedGrace is how long an ended allocation may keep a task that its
	// client has not taken up.
	unstartedGrace = time.Minute
	// unlistedGrace is how long a job's list may lack a replacement that a link names.
	unlistedGrace = 10 * time.Second
)

// awaitingRollout is the part for a failed allocation that only a rollout will replace.
func (j *Judgement) awaitingRollout(a *model.Allocation, deployment *model.Deployment) verdict.Part {
	id := j.Names.ID(deployment.ID)
	message := fmt.Sprintf("%s failed; deployment %q has yet to replace it", j.Names.Allocation(a), id)
	if deployment.AwaitsPromotion() {
		message += ", once its canaries are promoted"
	}
	return Waiting(verdict.CodeReschedulePending, verdict.AboutAllocation(a), message)
}

// Failure judges a failed allocation that has no successor yet.
func (j *Judgement) Failure(job *JobView, a *model.Allocation, group *model.TaskGroup, how Following) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.Names.Allocation(a)
	j.WarnOutOfSight(a)
	if how.Final {
		return Failed(verdict.CodeAllocFailed, subject, name+" failed", LastEvents(a)...)
	}
	keepsDisk := a.ID == how.Origin && a.JobType == model.Service && group.EphemeralDisk.Migrate
	if !MayRunAgain(a, group) && !keepsDisk {
		return j.failedForGood(a)
	}
	detail := j.Detail(job)
	switch {
	case detail == nil:
		return j.undecided(a)
	case !MayRunAgain(a, group) && detail.Updating(a) && job.ByID[a.ID] != nil:
		return j.awaitingRollout(a, detail.ActiveDeployment())
	case !MayRunAgain(a, group):
		return j.failedForGood(a)
	case job.Replaced(a):
		return j.undecided(a).Lapses(unlistedGrace, verdict.Failed, verdict.CodeAllocGone,
			name+" failed, and its replacement was garbage-collected")
	case detail.withholding(a) != nil:
		return j.withheld(detail, a)
	}
	return j.rescheduled(job, a, group, how)
}

// rescheduled judges a failed allocation that Nomad's rules let run again. Its job's
// detail has been read.
func (j *Judgement) rescheduled(job *JobView, a *model.Allocation, group *model.TaskGroup, how Following) verdict.Part {
	detail := job.State.Detail
	eval := detail.rescheduling(a)
	blocked, metric := detail.Blocked(a.TaskGroup)
	tries := job.reschedules(a, how.Origin)
	switch {
	// Inside a deployment, Nomad reschedules only once its watcher says so.
	case eval == nil && blocked == nil && detail.ActiveDeployment() == nil:
		// An evaluation may have replaced it between our reads of the two lists.
		failure := j.failedForGood(a)
		part := j.undecided(a).Lapses(unhealthyGrace, verdict.Failed, failure.Code, failure.Message)
		part.Details = failure.Details
		return part
	case tries >= j.Goal.MaxReschedules && a.ID != how.Origin && limited(group, how):
		return j.limitReached(a, tries)
	case blocked != nil:
		return j.Blocked(job.State.Key, a.TaskGroup, metric)
	case eval != nil && !eval.WaitUntil.IsZero():
		return Waiting(verdict.CodeReschedulePending, verdict.AboutAllocation(a),
			j.Names.Allocation(a)+" failed; its reschedule waits"+Delay(eval), LastEvents(a)...)
	default:
		return j.undecided(a)
	}
}

func (j *Judgement) failedForGood(a *model.Allocation) verdict.Part {
	message := j.Names.Allocation(a) + " failed, and Nomad will not reschedule it"
	return Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(a), message, LastEvents(a)...)
}

// undecided is quiet: until the scheduler has looked, there is nothing to say that will not be said better.
func (j *Judgement) undecided(a *model.Allocation) verdict.Part {
	return Waiting(verdict.CodeReschedulePending, verdict.AboutAllocation(a), j.Names.Allocation(a)+" failed").QuietIf(true)
}

// withheld judges a failed allocation whose deployment keeps it from being rescheduled.
func (j *Judgement) withheld(detail *JobDetail, a *model.Allocation) verdict.Part {
	name := j.Names.Allocation(a)
	id := detail.withholding(a).ID
	part := Waiting(verdict.CodeReschedulePending, verdict.AboutAllocation(a),
		fmt.Sprintf("%s failed after it was healthy; Nomad does not replace it until deployment %q ends", name, j.Names.ID(id)),
		LastEvents(a)...)
	if !detail.DeadCanary(a) {
		return part.AsNotable()
	}
	part.Details = append(part.Details,
		fmt.Sprintf("To end the deployment, run: nomad deployment fail -namespace=%s %s", a.Namespace, id))
	return part.QuietIf(true).Lapses(unhealthyGrace, verdict.Failed, verdict.CodeAllocFailed,
		name+" is a failed canary that Nomad will neither replace nor promote")
}

// MayRunAgain reports whether Nomad's rules let a failed allocation be replaced. One
// that outlived a stand-in is replaced whatever its policy says.
func MayRunAgain(a *model.Allocation, group *model.TaskGroup) bool {
	return a.Reschedulable(group.ReschedulePolicy) || (a.NextAllocation != "" && !a.JobType.PerNode())
}

// AwaitsReschedule reports whether a full allocation has failed, and its replacement is yet to come.
func AwaitsReschedule(a *model.Allocation) bool {
	return a.FailedInPlace() && a.NextAllocation == "" && MayRunAgain(a, a.Group())
}

// RunAgainAdvice says how to have a job's failed allocations replaced all the same.
func RunAgainAdvice(job model.JobKey, group *model.TaskGroup) string {
	if policy := group.ReschedulePolicy; policy.Attempts == 0 && !policy.Unlimited {
		return "Its group allows no reschedule, so only a change to the job runs it again"
	}
	return "To run it again: nomad job eval -force-reschedule -namespace=" + ShellWord(job.Namespace) + " " + ShellWord(job.ID)
}

// ResubmitAdvice is for a failure that no evaluation runs again.
const ResubmitAdvice = "Submit a version of the job that works, or revert it"

// limited reports whether -max-reschedules applies.
func limited(group *model.TaskGroup, how Following) bool {
	return !how.Final && (group.ReschedulePolicy.Unlimited || !how.OwnLimit)
}

func (j *Judgement) limitReached(a *model.Allocation, tries int) verdict.Part {
	j.Found.Traced = append(j.Found.Traced, a)
	return Failed(verdict.CodeRescheduleLimit, verdict.AboutAllocation(a),
		fmt.Sprintf("%s failed after %s, the limit of -max-reschedules", j.Names.Allocation(a), verdict.Plural(tries, "reschedule")),
		LastEvents(a)...)
}

// WithinLimit passes on the part for an attempt, unless that is still open and
// one more than -max-reschedules allows. A failure is often never seen by itself:
// if it took as long as the reschedule's delay, its successor comes with it.
func (j *Judgement) WithinLimit(part verdict.Part, job *JobView, a *model.Allocation, how Following) verdict.Part {
	group := job.State.Specs[a.JobVersion].Group(a.TaskGroup)
	if part.State != verdict.Waiting || group == nil || !limited(group, how) || !a.Live() || a.DeploymentStatus.Healthy != nil {
		return part
	}
	tries := job.reschedules(a, how.Origin)
	before := job.failedBefore(a)
	if tries <= j.Goal.MaxReschedules || before == nil {
		return part
	}
	return j.limitReached(before, tries-1)
}

// Trace tells of each replacement from an allocation to its tip, and returns the tip.
func (j *Judgement) Trace(job *JobView, a *model.Allocation) *model.Allocation {
	for _, next := range job.Chain(a)[1:] {
		j.Found.Traced = append(j.Found.Traced, a)
		j.TellReplaced(a, next)
		a = next
	}
	return a
}

func (j *Judgement) TellReplaced(old, next *model.Allocation) {
	j.Tell(verdict.EventReplaced, verdict.AboutAllocation(old),
		fmt.Sprintf("%s replaced by %q on %q", j.Names.Allocation(old), j.Names.ID(next.ID), next.NodeName))
}

// CutShort words why an allocation ended before its work did, after a colon, or is empty.
func CutShort(a *model.Allocation) string {
	switch {
	case a.TimedOut():
		return ": " + a.ClientDescription
	case a.DesiredDescription != "":
		return ": " + a.DesiredDescription
	default:
		return ""
	}
}

// Stopping judges an allocation that must stop with all its tasks dead.
func (j *Judgement) Stopping(a *model.Allocation) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.Names.Allocation(a)
	j.WarnOutOfSight(a)
	j.WarnFailedTasks(a, failedWhileStopping(a))
	late := lateTasks(a)
	switch {
	case a.Stopped():
		return Done(subject, name+" has stopped")
	case a.ClientStatus == model.ClientLost:
		return Failed(verdict.CodeAllocLost, subject,
			fmt.Sprintf("%s was lost with node %q, so its tasks were not seen to stop", name, a.NodeName))
	case a.Live():
		return Waiting(verdict.CodeAllocRunning, subject, fmt.Sprintf("%s is %s", name, a.ClientStatus))
	case a.ClientStatus == model.ClientUnknown:
		return Waiting(verdict.CodeAllocStopping, subject,
			fmt.Sprintf("%s must stop, but node %q has not reported on it since it was disconnected", name, a.NodeName)).AsNotable()
	case len(late) > 0:
		return Waiting(verdict.CodeAllocStopping, subject,
			fmt.Sprintf("%s is stopping, and waits for task %s", name, strings.Join(late, " and ")))
	case a.Ended() && !AnyTaskRuns(a):
		return Waiting(verdict.CodeAllocStopping, subject, name+" is stopping").
			Lapses(unstartedGrace, verdict.Done, verdict.CodeStopUnseen, name+" has ended with a task that never started")
	default:
		return Waiting(verdict.CodeAllocStopping, subject, name+" is stopping")
	}
}

// AnyTaskRuns reports whether a task runs, or is being set up in order to.
func AnyTaskRuns(a *model.Allocation) bool {
	return slices.ContainsFunc(a.TaskNames(), func(name string) bool { return underWay(a.TaskStates[name]) })
}

func underWay(task model.TaskState) bool {
	if task.State == model.TaskPending {
		// It may be fetching its image, or waiting to restart.
		return task.Last(model.EventSetup, model.EventRestarting) != nil && task.Killing() == nil
	}
	return task.State != model.TaskDead
}

// lateTasks quotes the names of the tasks that go on after the others were
// stopped or failed. Those are poststop tasks, which Nomad never kills.
func lateTasks(a *model.Allocation) []string {
	if !a.Ended() && a.FirstEvent(model.EventKilling).IsZero() {
		return nil
	}
	var names []string
	for _, name := range a.TaskNames() {
		task := a.TaskStates[name]
		if !underWay(task) {
			continue
		}
		if task.Killing() != nil {
			return nil
		}
		names = append(names, fmt.Sprintf("%q", name))
	}
	return names
}

// failedWhileStopping names the tasks that failed after the order to stop.
func failedWhileStopping(a *model.Allocation) []string {
	ordered := a.FirstEvent(model.EventKilling)
	if a.DesiredStatus == model.DesiredRun || ordered.IsZero() {
		return nil
	}
	return Filter(FailedTasks(a), func(name string) bool {
		setup := a.TaskStates[name].Last(model.EventSetup, model.EventRestarting)
		return setup != nil && setup.Time > ordered.UnixNano()
	})
}

// FailedTasks names the tasks that are known to have failed.
func FailedTasks(a *model.Allocation) []string {
	return Filter(a.TaskNames(), func(name string) bool { return a.TaskStates[name].Failed && !a.TaskStates[name].OutOfSight() })
}

// WarnFailedTasks tells of tasks whose failure does not keep their allocation from
// stopping, and would pass in silence.
func (j *Judgement) WarnFailedTasks(a *model.Allocation, tasks []string) {
	for _, task := range tasks {
		subject := verdict.AboutAllocation(a)
		subject.Task = task
		message := fmt.Sprintf("%s: task %q failed on %q", j.Names.Allocation(a), task, a.NodeName)
		if ending := ResultOf(a, task).Ending(); ending != "" {
			message += " with " + ending
		}
		j.Warn(verdict.CodeTaskFailed, subject, message)
	}
}

// WarnOutOfSight tells of tasks that count as dead only because their driver lost them.
func (j *Judgement) WarnOutOfSight(a *model.Allocation) {
	for _, task := range a.TaskNames() {
		state := a.TaskStates[task]
		if state.State != model.TaskDead || !state.OutOfSight() || endedWithItsExecutor(state) {
			continue
		}
		subject := verdict.AboutAllocation(a)
		subject.Task = task
		j.Warn(verdict.CodeTaskMayRun, subject,
			fmt.Sprintf("%s: task %q may still be running on %q", j.Names.Allocation(a), task, a.NodeName),
			fmt.Sprintf("Its driver lost touch with it (%s), as when dockerd dies.",
				state.Last(model.EventTerminated).Details.ExitMessage),
			"Nomad counts it as dead; look for its container or process there.")
	}
}

// endedWithItsExecutor reports whether a task was ordered to stop before its executor
// went silent. A driver ends the executor once the task is dead, at times before it
// has read the exit code.
func endedWithItsExecutor(state model.TaskState) bool {
	exit := state.Last(model.EventTerminated)
	kill := state.Killing()
	return kill != nil && kill.Time < exit.Time && strings.HasPrefix(exit.Details.ExitMessage, "executor:")
}

// PurgeTime is how long a client may take over some purged allocations. It stops only
// gc_parallel_destroys at a time, and the others run on until their turn.
func PurgeTime(each time.Duration, allocations int) time.Duration {
	const together = 2
	return each * time.Duration(max(allocations+together-1, together)/together)
}

// Unseen judges an allocation that has left the API before it was seen to stop.
// From 1.8 a purge deletes allocations at once, while their tasks still shut down.
// Nomad never kills a poststop task, so nothing says when one is over. gone is all that
// have left so, this one included.
func (j *Judgement) Unseen(a *model.Allocation, group *model.TaskGroup, gone []*model.Allocation, cause string) verdict.Part {
	i := slices.IndexFunc(group.Tasks, func(task *model.Task) bool {
		return task.RunsLast() && a.TaskStates[task.Name].State != model.TaskDead
	})
	if i < 0 {
		beside := Filter(gone, func(b *model.Allocation) bool { return b.NodeID == a.NodeID })
		return j.WaitedOut(a, PurgeTime(group.ShutdownTime(), len(beside)), cause)
	}
	subject := verdict.AboutAllocation(a)
	subject.Task = group.Tasks[i].Name
	return Failed(verdict.CodeStopUnbounded, subject,
		fmt.Sprintf("%s %s, and its poststop task %q may still be running", j.Names.Allocation(a), cause, subject.Task),
		fmt.Sprintf("Nomad no longer reports on it, and gives it no time limit; check on %q that it has ended.", a.NodeName),
		"A drain that runs there, as root and with agent:read, sees that by itself.")
}

// WaitedOut judges an allocation whose end cannot be watched by the longest
// shutdown that its job allows.
func (j *Judgement) WaitedOut(a *model.Allocation, shutdown time.Duration, cause string) verdict.Part {
	wait := shutdown + purgeMargin
	name := j.Names.Allocation(a) + " " + cause
	return Waiting(verdict.CodeAllocStopping, verdict.AboutAllocation(a),
		fmt.Sprintf("%s; allowing %s for its tasks to stop", name, wait)).
		Lapses(wait, verdict.Done, verdict.CodeStopUnseen,
			fmt.Sprintf("%s, so it was not seen to stop; its longest shutdown (%s) has passed", name, wait))
}
