package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// AllocationGoal is what alloc-wait waits for.
type AllocationGoal struct {
	Goal Goal
	// Task narrows the goal to one task.
	Task string
	// Follow goes on with an allocation's replacement.
	Follow bool
}

// Stopped remembers allocations that were seen to stop. Nomad may collect one
// while a wait for others goes on, and that does not undo how it ended.
type Stopped map[string]*model.Allocation

// Keep notes the jobs' stopped allocations, and puts back any that have gone.
func (s Stopped) Keep(jobs Jobs) {
	listed := map[string]bool{}
	for _, job := range jobs {
		for _, a := range job.Allocations {
			listed[a.ID] = true
			if a.Stopped() {
				s[a.ID] = a
			}
		}
	}
	for id, a := range s {
		if job := jobs[a.JobKey()]; job != nil && !listed[id] {
			job.Allocations = append(job.Allocations, a)
		}
	}
}

// Allocations judges the given full allocations by their jobs' current lists.
func Allocations(evidence *Evidence, targets []*model.Allocation, goal AllocationGoal) verdict.Verdict {
	j := newJudgement(evidence, goal.Goal)
	views := map[model.JobKey]*jobView{}
	for _, target := range targets {
		key := target.JobKey()
		if views[key] == nil {
			views[key] = evidence.Jobs.view(key)
		}
		j.add(j.allocation(views[key], target, goal))
	}
	return j.found
}

func (j *judgement) allocation(job *jobView, target *model.Allocation, goal AllocationGoal) verdict.Part {
	subject := verdict.AboutAllocation(target)
	name := j.names.Allocation(target)
	a := job.byID[target.ID]
	switch {
	case a == nil:
		return failed(verdict.CodeAllocGone, subject, fmt.Sprintf("%s was garbage-collected or purged before it was seen to be %s", name, j.goal.Until))
	case j.goal.Until == UntilHealthy && a.JobType.Finite():
		return failed(verdict.CodeUnreachableState, subject, name+" is batch work, which never gets a health status; use -until=running or -until=complete")
	case j.goal.Until == UntilStopped:
		return j.stopped(job, a, goal)
	}
	if goal.Follow {
		j.found.Traced = append(j.found.Traced, a)
		var pending *verdict.Part
		a, pending = j.successor(job, a)
		if pending != nil {
			return *pending
		}
	}
	// Failures from before the one that was asked for are not followed, and do not count.
	how := following{until: j.goal.Until, origin: target.RescheduledFrom(), final: !goal.Follow}
	if goal.Task != "" {
		if part, decided := j.task(job, a, goal.Task); decided {
			return j.withinLimit(part, job, a, how)
		}
	}
	return j.follow(job, a, how)
}

func (j *judgement) stopped(job *jobView, a *model.Allocation, goal AllocationGoal) verdict.Part {
	if goal.Follow && !j.workDone(job, a) {
		a = j.trace(job, a)
	}
	j.found.Traced = append(j.found.Traced, a)
	if goal.Task != "" && a.TaskStates[goal.Task].State == model.TaskDead {
		j.warnOutOfSight(a)
		return done(verdict.AboutAllocation(a), fmt.Sprintf("%s: task %q has stopped", j.names.Allocation(a), goal.Task))
	}
	if a.Live() && a.ClientStatus == model.ClientPending {
		return j.starting(job, a, following{})
	}
	return j.stopping(a)
}

// successor finds the allocation that carries on a's work. If that is yet to be
// placed, it gives the part that says so instead.
func (j *judgement) successor(job *jobView, a *model.Allocation) (*model.Allocation, *verdict.Part) {
	if j.workDone(job, a) {
		return a, nil
	}
	a = j.trace(job, job.stoodInFor(a))
	if !vacates(a) || a.FailedInPlace() || a.JobType.PerNode() || j.spec(job, a) == nil || j.workDone(job, a) {
		return a, nil
	}
	detail := j.detail(job)
	if detail != nil && job.placesTaken(a.TaskGroup, detail.Job) >= detail.Job.Wants(a.TaskGroup) {
		return a, nil
	}
	part := j.placement(job, a.TaskGroup)
	return a, &part
}

// workDone reports whether an allocation is batch work that has succeeded, so that
// a later namesake is another run and no replacement.
func (j *judgement) workDone(job *jobView, a *model.Allocation) bool {
	if !a.JobType.Finite() || a.ClientStatus != model.ClientComplete {
		return false
	}
	group := j.spec(job, a)
	return group != nil && succeeded(a, group)
}

// task judges one task. It leaves the decision to the allocation where the
// task's own state does not settle it. A task that runs last starts only once
// its allocation is stopping.
func (j *judgement) task(job *jobView, a *model.Allocation, task string) (verdict.Part, bool) {
	group := j.spec(job, a)
	if group == nil {
		return verdict.Part{}, false
	}
	subject := verdict.AboutAllocation(a)
	name := fmt.Sprintf("%s: task %q", j.names.Allocation(a), task)
	subject.Task = task
	state := a.TaskStates[task]
	spec := group.Task(task)
	stillToEnd := spec.RunsLast() && state.State != model.TaskDead && !a.Stopped() && a.ClientStatus != model.ClientLost
	var part verdict.Part
	switch {
	case spec == nil:
		part = failed(verdict.CodeUnreachableState, subject, fmt.Sprintf("%s is not in version %d of the job", name, a.JobVersion))
	case j.goal.Until == UntilComplete && taskComplete(a, group, spec):
		part = done(subject, name+" is complete")
	case (!a.Live() || hasFailedTask(a)) && !stillToEnd:
		if j.goal.Until == UntilComplete && a.ClientStatus == model.ClientComplete && a.Stopped() {
			part = failed(verdict.CodeAllocStopped, subject, name+" was stopped before it was complete"+cutShort(a))
			break
		}
		return part, false
	case state.State == model.TaskDead:
		part = failed(verdict.CodeUnreachableState, subject, fmt.Sprintf("%s has already ended, so it cannot be %s", name, j.goal.Until), lastEvents(a)...)
	case state.Killing() != nil && j.goal.Until != UntilComplete:
		part = waiting(verdict.CodeAllocStopping, subject, name+" is stopping")
	case state.State != model.TaskRunning:
		part = j.starting(job, a, following{})
	case j.goal.Until == UntilRunning:
		part = done(subject, name+" is running")
	case j.goal.Until == UntilComplete:
		part = waiting(verdict.CodeAllocRunning, subject, name+" is running")
	default:
		// Health is the whole allocation's.
		return part, false
	}
	j.found.Traced = append(j.found.Traced, a)
	return part, true
}
