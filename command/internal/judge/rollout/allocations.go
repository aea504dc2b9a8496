package rollout

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// AllocationGoal is what alloc-wait waits for.
type AllocationGoal struct {
	Goal judge.Goal
	// Task narrows the goal to one task.
	Task string
	// Follow goes on with an allocation's replacement.
	Follow bool
}

// Stopped remembers allocations that were seen to stop. Nomad may collect one
// while a wait for others goes on, and that does not undo how it ended.
type Stopped map[string]*model.Allocation

// Keep notes the jobs' stopped allocations, and puts back any that have gone.
func (s Stopped) Keep(jobs judge.Jobs) {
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
func Allocations(evidence *judge.Evidence, targets []*model.Allocation, goal AllocationGoal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal.Goal)
	views := map[model.JobKey]*judge.JobView{}
	for _, target := range targets {
		key := target.JobKey()
		if views[key] == nil {
			views[key] = evidence.Jobs.View(key)
		}
		j.Add(allocationPart(j, views[key], target, goal))
	}
	return j.Found
}

func allocationPart(j *judge.Judgement, job *judge.JobView, target *model.Allocation, goal AllocationGoal) verdict.Part {
	subject := verdict.AboutAllocation(target)
	name := j.Names.Allocation(target)
	a := job.ByID[target.ID]
	switch {
	case a == nil:
		return judge.Failed(verdict.CodeAllocGone, subject,
			fmt.Sprintf("%s was garbage-collected or purged before it was seen to be %s", name, j.Goal.Until))
	case j.Goal.Until == judge.UntilHealthy && a.JobType.Finite():
		return judge.Failed(verdict.CodeUnreachableState, subject,
			name+" is batch work, which never gets a health status; use -until=running or -until=complete")
	case j.Goal.Until == judge.UntilStopped:
		return stoppedPart(j, job, a, goal)
	}
	if goal.Follow {
		j.Found.Traced = append(j.Found.Traced, a)
		var pending *verdict.Part
		a, pending = successor(j, job, a)
		if pending != nil {
			return *pending
		}
	}
	// Failures from before the one that was asked for are not followed, and do not count.
	how := judge.Following{Until: j.Goal.Until, Origin: target.RescheduledFrom(), Final: !goal.Follow}
	if goal.Task != "" {
		if part, decided := taskPart(j, job, a, goal.Task); decided {
			return j.WithinLimit(part, job, a, how)
		}
	}
	return j.Follow(job, a, how)
}

func stoppedPart(j *judge.Judgement, job *judge.JobView, a *model.Allocation, goal AllocationGoal) verdict.Part {
	if goal.Follow && !workDone(j, job, a) {
		a = j.Trace(job, a)
	}
	j.Found.Traced = append(j.Found.Traced, a)
	if goal.Task != "" && a.TaskStates[goal.Task].State == model.TaskDead {
		j.WarnOutOfSight(a)
		return judge.Done(verdict.AboutAllocation(a), fmt.Sprintf("%s: task %q has stopped", j.Names.Allocation(a), goal.Task))
	}
	if a.Live() && a.ClientStatus == model.ClientPending {
		return j.Starting(job, a, judge.Following{})
	}
	return j.Stopping(a)
}

// successor finds the allocation that carries on a's work. If that is yet to be
// placed, it gives the part that says so instead.
func successor(j *judge.Judgement, job *judge.JobView, a *model.Allocation) (*model.Allocation, *verdict.Part) {
	if workDone(j, job, a) {
		return a, nil
	}
	a = j.Trace(job, job.StoodInFor(a))
	if !judge.Vacates(a) || a.FailedInPlace() || a.JobType.PerNode() || j.Spec(job, a) == nil || workDone(j, job, a) {
		return a, nil
	}
	detail := j.Detail(job)
	if detail != nil && job.PlacesTaken(a.TaskGroup, detail.Job) >= detail.Job.Wants(a.TaskGroup) {
		return a, nil
	}
	part := j.Placement(job, a.TaskGroup)
	return a, &part
}

// workDone reports whether an allocation is batch work that has succeeded, so that
// a later namesake is another run and no replacement.
func workDone(j *judge.Judgement, job *judge.JobView, a *model.Allocation) bool {
	if !a.JobType.Finite() || a.ClientStatus != model.ClientComplete {
		return false
	}
	group := j.Spec(job, a)
	return group != nil && judge.Succeeded(a, group)
}

// taskPart judges one task. It leaves the decision to the allocation where the
// task's own state does not settle it. A task that runs last starts only once
// its allocation is stopping.
func taskPart(j *judge.Judgement, job *judge.JobView, a *model.Allocation, task string) (verdict.Part, bool) {
	group := j.Spec(job, a)
	if group == nil {
		return verdict.Part{}, false
	}
	subject := verdict.AboutAllocation(a)
	name := fmt.Sprintf("%s: task %q", j.Names.Allocation(a), task)
	subject.Task = task
	state := a.TaskStates[task]
	spec := group.Task(task)
	stillToEnd := spec.RunsLast() && state.State != model.TaskDead && !a.Stopped() && a.ClientStatus != model.ClientLost
	var part verdict.Part
	switch {
	case spec == nil:
		part = judge.Failed(verdict.CodeUnreachableState, subject,
			fmt.Sprintf("%s is not in version %d of the job", name, a.JobVersion))
	case j.Goal.Until == judge.UntilComplete && judge.TaskComplete(a, group, spec):
		part = judge.Done(subject, name+" is complete")
	case (!a.Live() || judge.HasFailedTask(a)) && !stillToEnd:
		if j.Goal.Until == judge.UntilComplete && a.ClientStatus == model.ClientComplete && a.Stopped() {
			part = judge.Failed(verdict.CodeAllocStopped, subject, name+" was stopped before it was complete"+judge.CutShort(a))
			break
		}
		return part, false
	case state.State == model.TaskDead:
		part = judge.Failed(verdict.CodeUnreachableState, subject,
			fmt.Sprintf("%s has already ended, so it cannot be %s", name, j.Goal.Until), judge.LastEvents(a)...)
	case state.Killing() != nil && j.Goal.Until != judge.UntilComplete:
		part = judge.Waiting(verdict.CodeAllocStopping, subject, name+" is stopping")
	case state.State != model.TaskRunning:
		part = j.Starting(job, a, judge.Following{})
	case j.Goal.Until == judge.UntilRunning:
		part = judge.Done(subject, name+" is running")
	case j.Goal.Until == judge.UntilComplete:
		part = judge.Waiting(verdict.CodeAllocRunning, subject, name+" is running")
	default:
		// Health is the whole allocation's.
		return part, false
	}
	j.Found.Traced = append(j.Found.Traced, a)
	return part, true
}
