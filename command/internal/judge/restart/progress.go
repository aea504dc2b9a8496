package restart

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Before notes the tasks of a full allocation that are about to restart in place.
func Before(scope model.RestartScope, a *model.Allocation) map[string]model.TaskRun {
	before := map[string]model.TaskRun{}
	for _, name := range Tasks(scope, a.Group()) {
		state := a.TaskStates[name]
		before[name] = model.TaskRun{State: state.State, Restarts: state.Restarts, StartedAt: state.StartedAt}
	}
	return before
}

// Untouched names the tasks that show no sign of their restart. One that was waiting to
// start ignores the request, and starts by itself.
func Untouched(a *model.Allocation, before map[string]model.TaskRun) []string {
	return judge.Filter(slices.Sorted(maps.Keys(before)), func(name string) bool {
		run := before[name]
		now := a.TaskStates[name]
		begun := run.State == model.TaskRunning || run.State == model.TaskDead
		return begun && now.State == run.State && now.Restarts == run.Restarts && now.StartedAt.Equal(run.StartedAt)
	})
}

// Snapshot is what a process knows of a restart, beside its job's state.
type Snapshot struct {
	Job     model.JobKey
	Restart model.Restart
	// Targets are the allocations that ran when this process began, and are yet to be seen restarted.
	Targets []*model.Allocation
	// Waited says how long ago each allocation was told to restart, or was taken over.
	Waited map[string]time.Duration
	// Proved holds the IDs of those that have been seen restarted and healthy.
	Proved map[string]bool
	// Evaluated holds those of the system allocations whose replacements have been asked for.
	Evaluated map[string]bool
}

// Progress is how the instances stand that a restart has reached.
type Progress struct {
	Verdict verdict.Verdict
	// Healthy lists the IDs of the allocations whose restarts are complete.
	Healthy []string
	// Next holds the replacements of system allocations, by the old ID.
	Next map[string]*model.Allocation
	// Vacant lists the IDs of the system allocations whose replacements may now be asked for.
	Vacant []string
}

type progressJudge struct {
	*judge.Judgement
	seen     Snapshot
	goal     drained.Goal
	job      *judge.JobView
	progress Progress
	// stopping is set while a system allocation is.
	stopping bool
}

// Follow judges every instance that has restarted, or is new since the restart began.
func Follow(evidence *judge.Evidence, s Snapshot, goal drained.Goal) Progress {
	p := &progressJudge{Judgement: judge.NewJudgement(evidence, goal.Goal), seen: s, goal: goal, job: evidence.Jobs.View(s.Job)}
	p.progress.Next = map[string]*model.Allocation{}
	subject := verdict.AboutGroup(s.Job, "")
	switch detail := p.Detail(p.job); {
	case detail == nil:
		p.Add(judge.Waiting(verdict.CodeEvalPending, subject, fmt.Sprintf("Job %q is being looked up", s.Job)))
	case detail.Job == nil || detail.Job.Stop || detail.Job.CreateIndex != s.Restart.JobCreated:
		p.Add(judge.Failed(verdict.CodeJobStopped, subject, fmt.Sprintf("Job %q was stopped during its restart", s.Job)).AsFatal())
	default:
		p.Add(judge.Done(subject, ""))
		p.instances()
		p.places(detail.Job)
	}
	if p.stopping {
		// One evaluation would start a second copy beside it.
		p.progress.Vacant = nil
	}
	p.progress.Verdict = p.Found
	return p.progress
}

func (p *progressJudge) instances() {
	for _, a := range p.job.Allocations {
		sent, told := p.seen.Restart.Sent[a.ID]
		_, covered := p.seen.Restart.Counts[a.TaskGroup]
		inPlace := len(sent.Before) > 0
		switch {
		case inPlace && a.ClientStatus == model.ClientFailed && !a.DesiredTransition.Migrate:
			p.Found.Traced = append(p.Found.Traced, a)
			p.Add(judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(a),
				p.Names.Allocation(a)+" has failed since its restart", judge.LastEvents(a)...))
		case a.JobType.PerNode() && a.FailedInPlace() && sent.NodeID == "" && p.isTarget(a):
			p.Found.Traced = append(p.Found.Traced, a)
			p.Add(judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(a),
				p.Names.Allocation(a)+" failed before its turn", judge.LastEvents(a)...))
		case !a.Live():
		case inPlace:
			p.note(a.ID, p.inPlace(a, sent.Before))
		case told && sent.NodeID == "":
			p.note(a.ID, p.stillHealthy(a))
		case covered && a.CreateIndex > p.seen.Restart.Index && !a.JobType.PerNode():
			p.Add(p.stillHealthy(a))
		}
	}
}

func (p *progressJudge) isTarget(a *model.Allocation) bool {
	return slices.ContainsFunc(p.seen.Targets, func(target *model.Allocation) bool { return target.ID == a.ID })
}

// stillHealthy judges an instance whose health is no news.
func (p *progressJudge) stillHealthy(a *model.Allocation) verdict.Part {
	part := p.HealthNow(a)
	return part.QuietIf(part.Quiet || part.State == verdict.Done)
}

// note adds the part that decides on one allocation's restart.
func (p *progressJudge) note(id string, part verdict.Part) {
	p.Add(part)
	if part.State == verdict.Done {
		p.progress.Healthy = append(p.progress.Healthy, id)
	}
}

// inPlace judges an allocation that has been told to restart some tasks.
func (p *progressJudge) inPlace(stub *model.Allocation, before map[string]model.TaskRun) verdict.Part {
	subject := verdict.AboutAllocation(stub)
	name := p.Names.Allocation(stub)
	restarting := judge.Waiting(verdict.CodeAllocPending, subject, name+" is restarting").Polled().QuietIf(true)
	if p.Spec(p.job, stub) == nil {
		return restarting
	}
	a := new(*stub)
	a.Job = p.job.State.Specs[a.JobVersion]
	back := true
	for _, task := range slices.Sorted(maps.Keys(before)) {
		state := a.TaskStates[task]
		expected := before[task].Restarts + 1
		if before[task].State == model.TaskPending {
			// Nomad counts a restart before the task starts.
			expected--
		}
		if state.Restarts > expected && endedByItself(state) && !state.Succeeded() {
			p.Found.Traced = append(p.Found.Traced, a)
			return judge.Failed(verdict.CodeTaskFailed, subject,
				fmt.Sprintf("%s has had task %q crash since its restart", name, task), judge.LastEvents(a)...)
		}
		back = back && !state.StartedAt.Equal(before[task].StartedAt)
	}
	waited := p.seen.Waited[a.ID] - a.Group().ShutdownTime()
	switch deadline := p.RestartDeadline(a); {
	case p.seen.Proved[a.ID]:
		return p.HealthNow(a)
	case back:
		return p.Restarted(a, waited)
	case waited > deadline:
		return judge.Failed(verdict.CodeAllocStuck, subject,
			fmt.Sprintf("%s has not started again within %s, its healthy_deadline", name, deadline), judge.LastEvents(a)...)
	default:
		return restarting
	}
}

// endedByItself reports whether nobody asked for a task's last exit. A template that has
// changed restarts a sound task too.
func endedByItself(state model.TaskState) bool {
	exit := state.Last(model.EventTerminated)
	if exit == nil {
		return false
	}
	state.Events = judge.Filter(state.Events, func(e model.TaskEvent) bool { return e.Time <= exit.Time })
	last := state.Last(model.EventStarted, model.EventRestartSignaled)
	return last != nil && last.Type == model.EventStarted
}

// places judges whether the job has as many instances as before.
func (p *progressJudge) places(job *model.Job) {
	restart := p.seen.Restart
	for _, id := range slices.Sorted(maps.Keys(restart.Sent)) {
		if restart.Sent[id].NodeID != "" {
			p.onItsNode(id, restart.Sent[id])
		}
	}
	for _, group := range slices.Sorted(maps.Keys(restart.Counts)) {
		live := judge.Filter(p.job.Members(group), (*model.Allocation).Live)
		missing := min(restart.Counts[group], job.Wants(group)) - len(live)
		if job.Type == model.Service && missing > 0 && p.failedForGood(job.Group(group)) < missing {
			p.Add(p.Placement(p.job, group))
		}
	}
}

// failedForGood fails the instances of a group that Nomad will not run again, and counts
// them. They do not lack room.
func (p *progressJudge) failedForGood(group *model.TaskGroup) int {
	failed := judge.Filter(p.job.Members(group.Name), func(a *model.Allocation) bool {
		return a.FailedInPlace() && !judge.MayRunAgain(a, group)
	})
	for _, a := range failed {
		if !slices.ContainsFunc(p.Found.Parts, func(part verdict.Part) bool { return part.AllocID == a.ID && part.IsFailure() }) {
			p.Add(notRescheduled(a, group, p.Names))
		}
	}
	return len(failed)
}

// onItsNode judges a system allocation that has been told to stop. Nomad replaces it only
// when its job is next evaluated.
func (p *progressJudge) onItsNode(id string, sent model.SentRestart) {
	old := p.job.ByID[id]
	group := verdict.AboutGroup(p.seen.Job, sent.Group)
	pending := judge.Waiting(verdict.CodePlacementPending, group,
		judge.GroupName(p.seen.Job, sent.Group)+" waits for an instance to stop").QuietIf(true)
	next := p.job.Where(func(a *model.Allocation) bool {
		return a.NodeID == sent.NodeID && a.TaskGroup == sent.Group && a.CreateIndex > p.seen.Restart.Index
	})
	switch {
	case old != nil && judge.Staying(old):
	case len(next) > 0:
		p.progress.Next[id] = next[len(next)-1]
		// Queued work can take the room between the stop and the evaluation, and a system job preempts by default.
		p.goal.Victims(p.Judgement, p.progress.Next[id])
		p.note(id, p.HealthNow(p.progress.Next[id]))
	case old != nil && !old.Stopped() && !old.WasLost():
		p.stopping = true
		p.Add(pending)
	case !p.seen.Evaluated[id]:
		p.progress.Vacant = append(p.progress.Vacant, id)
		p.Add(pending)
	default:
		p.Add(p.Placement(p.job, sent.Group))
	}
}
