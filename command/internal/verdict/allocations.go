package verdict

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// AllocationGoal is what alloc-wait waits for.
type AllocationGoal struct {
	Goal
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
			if listed[a.ID] = true; a.Stopped() {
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
func Allocations(targets []*model.Allocation, jobs Jobs, goal AllocationGoal) Verdict {
	j := &judge{Goal: goal.Goal}
	views := map[model.JobKey]*jobView{}
	for _, target := range targets {
		key := target.JobKey()
		if views[key] == nil {
			views[key] = jobs.view(key)
		}
		j.add(j.allocation(views[key], target, goal))
	}
	return j.Verdict
}

func (j *judge) allocation(job *jobView, target *model.Allocation, goal AllocationGoal) Part {
	subject, name := AboutAllocation(target), j.Allocation(target)
	a := job.byID[target.ID]
	switch {
	case a == nil:
		return failed(CodeAllocGone, subject, fmt.Sprintf("%s was garbage-collected or purged before it was seen to be %s", name, j.Until))
	case j.Until == UntilHealthy && a.JobType.Finite():
		return failed(CodeUnreachableState, subject, name+" is batch work, which never gets a health verdict; use -until=running or -until=complete")
	case j.Until == UntilStopped:
		return j.stopped(job, a, goal)
	}
	if goal.Follow {
		j.Traced = append(j.Traced, a)
		var pending *Part
		if a, pending = j.successor(job, a); pending != nil {
			return *pending
		}
	}
	if goal.Task != "" {
		if part, decided := j.task(a, goal.Task, target.Group().Task(goal.Task).RunsLast()); decided {
			return part
		}
	}
	return j.follow(job, a, following{until: j.Until, final: !goal.Follow})
}

func (j *judge) stopped(job *jobView, a *model.Allocation, goal AllocationGoal) Part {
	if goal.Follow {
		a = j.replaced(job, a)
	}
	j.Traced = append(j.Traced, a)
	if goal.Task != "" && a.TaskStates[goal.Task].State == model.TaskDead {
		return done(AboutAllocation(a), fmt.Sprintf("%s: task %q has stopped", j.Allocation(a), goal.Task))
	}
	if a.Live() && a.ClientStatus == model.ClientPending {
		return j.pending(a)
	}
	return j.stopping(a)
}

// successor finds the allocation that carries on a's work. If that is yet to be
// placed, it gives the part that says so instead.
func (j *judge) successor(job *jobView, a *model.Allocation) (*model.Allocation, *Part) {
	for range len(job.allocations) {
		a = j.replaced(job, a)
		group := j.spec(job, a)
		displaced := a.DesiredStatus != model.DesiredRun || a.ClientStatus == model.ClientLost
		if !displaced || group == nil || succeeded(a, group) || a.JobType.PerNode() || a.DesiredTransition.MigrateDisablePlacement {
			break
		}
		if next := job.unlinkedSuccessor(a); next != nil {
			j.tellReplaced(a, next)
			a = next
			continue
		}
		live := job.where(func(b *model.Allocation) bool { return b.TaskGroup == a.TaskGroup && b.Live() })
		if detail := j.detail(job); detail == nil || len(live) < detail.Job.Wants(a.TaskGroup) {
			part := j.placement(job, a.TaskGroup)
			return a, &part
		}
		break
	}
	return a, nil
}

// unlinkedSuccessor finds the allocation that took a's place after a blocked
// placement, which keeps no link: its namesake, or else one made since a last
// changed, since the scheduler takes the lowest free index.
func (j *jobView) unlinkedSuccessor(a *model.Allocation) *model.Allocation {
	later := j.where(func(b *model.Allocation) bool {
		return b.TaskGroup == a.TaskGroup && b.CreateIndex > a.CreateIndex && j.previous[b.ID] == nil &&
			b.DeploymentStatus.Canary == a.DeploymentStatus.Canary
	})
	candidates := append(
		filter(later, func(b *model.Allocation) bool { return b.Name == a.Name }),
		filter(later, func(b *model.Allocation) bool { return b.CreateIndex > a.ModifyIndex })...)
	if len(candidates) == 0 {
		return nil
	}
	return candidates[0]
}

// task judges one task. It leaves the decision to the allocation where the
// task's own state does not settle it. A task that runs last starts only once
// its allocation is stopping.
func (j *judge) task(a *model.Allocation, task string, runsLast bool) (Part, bool) {
	subject, name := AboutAllocation(a), fmt.Sprintf("%s: task %q", j.Allocation(a), task)
	subject.Task = task
	state := a.TaskStates[task]
	stillToEnd := runsLast && state.State != model.TaskDead && !a.Stopped() && a.ClientStatus != model.ClientLost
	var part Part
	switch {
	case j.Until == UntilComplete && state.Succeeded():
		part = done(subject, name+" is complete")
	case (!a.Live() || hasFailedTask(a)) && !stillToEnd:
		if j.Until == UntilComplete && a.ClientStatus == model.ClientComplete && a.Stopped() {
			part = failed(CodeAllocStopped, subject, name+" was stopped before it was complete"+why(a))
			break
		}
		return part, false
	case state.State == model.TaskDead:
		part = failed(CodeUnreachableState, subject, fmt.Sprintf("%s has already ended, so it cannot be %s", name, j.Until), lastEvents(a)...)
	case state.State != model.TaskRunning:
		part = j.pending(a)
	case j.Until == UntilRunning:
		part = done(subject, name+" is running")
	case j.Until == UntilComplete:
		part = waiting(CodeAllocRunning, subject, name+" is running")
	default:
		// Health is the whole allocation's.
		return part, false
	}
	j.Traced = append(j.Traced, a)
	return part, true
}
