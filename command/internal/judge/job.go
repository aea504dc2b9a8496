package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// JobTarget is one version of a job, and what to wait for.
type JobTarget struct {
	Job   *model.Job
	Until Until
}

// JobSnapshot is the evidence about the jobs that job-wait covers.
type JobSnapshot struct {
	Targets []JobTarget
	// Vanished are allocations that left the API before they were seen to stop.
	Vanished []*model.Allocation
}

// DefaultUntil is the natural end for a type of job.
func DefaultUntil(jobType model.JobType) Until {
	if jobType.Finite() {
		return UntilComplete
	}
	return UntilHealthy
}

// Suits reports whether jobs of a type can ever reach the state.
func (u Until) Suits(jobType model.JobType) bool {
	switch u {
	case UntilComplete:
		return jobType.Finite()
	case UntilHealthy, UntilCanaries:
		return !jobType.Finite()
	default:
		return true
	}
}

// jobJudge judges one target.
type jobJudge struct {
	*judgement
	scheduler       *JobDetail
	job             *jobView
	until           Until
	pinned, current *model.Job
	subject         verdict.Subject
	name            string
}

// JobOutcomes judges each target.
func JobOutcomes(evidence *Evidence, s JobSnapshot, goal Goal) verdict.Verdict {
	j := newJudgement(evidence, goal)
	for _, target := range s.Targets {
		key := target.Job.Key()
		job := evidence.Jobs.view(key)
		subject := verdict.AboutGroup(key, "")
		name := fmt.Sprintf("Version %d of job %q", target.Job.Version, key)
		detail := j.detail(job)
		if detail == nil {
			j.add(waiting(verdict.CodePlacementPending, subject, name+" is being looked up"))
			continue
		}
		t := &jobJudge{
			judgement: j, scheduler: detail, job: job,
			until: target.Until, pinned: target.Job, current: detail.Job, subject: subject, name: name,
		}
		switch {
		case target.Until == UntilStopped:
			t.stopped(filter(s.Vanished, func(a *model.Allocation) bool { return a.JobKey() == key }))
		case t.current == nil || t.current.CreateIndex != t.pinned.CreateIndex:
			j.add(failed(verdict.CodeJobGone, subject, fmt.Sprintf("Job %q was purged or garbage-collected before it was seen to be %s", key, target.Until)))
		case t.pinned.Type.Finite():
			t.work()
		default:
			t.rollout()
		}
	}
	return j.found
}

// own lists the allocations of a group, less those of a purged namesake.
func (t *jobJudge) own(group string, keep func(*model.Allocation) bool) []*model.Allocation {
	return t.job.where(func(a *model.Allocation) bool {
		return (group == "" || a.TaskGroup == group) && a.CreateIndex >= t.pinned.CreateIndex && keep(a)
	})
}

// latest keeps the last attempt at each place: a name, or for a system job a node.
func latest(allocations []*model.Allocation) []*model.Allocation {
	place := func(a *model.Allocation) string {
		if a.JobType.PerNode() {
			return a.NodeID
		}
		return a.Name
	}
	last := map[string]*model.Allocation{}
	for _, a := range allocations {
		last[place(a)] = a
	}
	return filter(allocations, func(a *model.Allocation) bool { return last[place(a)] == a })
}

// replacedBy is the failure of a version that is no longer the one to run.
func (t *jobJudge) replacedBy() (verdict.Part, bool) {
	if t.current.Stop {
		return failed(verdict.CodeJobStopped, t.subject, fmt.Sprintf("Job %q was stopped", t.job.state.Key)), true
	}
	message := fmt.Sprintf("%s was superseded by version %d", t.name, t.current.Version)
	return failed(verdict.CodeVersionSuperseded, t.subject, message), t.current.Version != t.pinned.Version
}

// scheduled adds the part for an evaluation that may yet change what should run.
func (t *jobJudge) scheduled() {
	if eval := t.scheduler.imminent(); eval != nil {
		t.add(waiting(verdict.CodeEvalPending, t.subject, fmt.Sprintf("Job %q is waiting for the scheduler%s", t.job.state.Key, delay(eval))))
	}
}

// perNodeGap is the part for nodes on which a system or sysbatch group has no
// room, or for a job that found no node at all. Each evaluation of such a job
// looks at every node, so the last one tells.
func (t *jobJudge) perNodeGap(group string, placed bool) []verdict.Part {
	var metric *model.Metric
	if last := t.scheduler.lastRun(); last != nil {
		metric = last.FailedTGAllocs[group]
	} else if eval := t.scheduler.newestEvaluation((*model.Evaluation).LacksRoom); eval != nil {
		return []verdict.Part{t.blocked(t.job.state.Key, group, eval.FailedTGAllocs[group])}
	}
	switch {
	case metric.Exhausted():
		return []verdict.Part{t.blocked(t.job.state.Key, group, metric)}
	case placed || t.scheduler.imminent() != nil:
		return nil
	case metric == nil:
		metric = &model.Metric{}
	}
	return []verdict.Part{t.blocked(t.job.state.Key, group, metric)}
}

// stopped judges -until=stopped.
func (t *jobJudge) stopped(vanished []*model.Allocation) {
	over := t.current == nil || t.current.Stop || (t.current.Type.Finite() && t.scheduler.due() == nil &&
		t.scheduler.newestEvaluation((*model.Evaluation).LacksRoom) == nil)
	if over {
		t.add(done(t.subject, ""))
		t.scheduled()
	} else {
		t.add(waiting(verdict.CodeJobNotStopped, t.subject, fmt.Sprintf("Job %q has not been stopped", t.job.state.Key)))
	}
	for _, a := range t.job.allocations {
		if !a.Stopped() || !t.job.replaced(a) {
			t.found.Traced = append(t.found.Traced, a)
			t.add(t.stopping(a))
		}
	}
	for _, a := range slices.SortedFunc(slices.Values(vanished), byAge) {
		group := t.job.state.Specs[a.JobVersion].Group(a.TaskGroup)
		if group == nil {
			group = t.pinned.TaskGroups[0]
		}
		t.add(t.unseen(a, group, "was purged"))
	}
}

// Scheduled judges whether the scheduler has caught up with a job.
func Scheduled(job model.JobKey, evaluations []*model.Evaluation) verdict.Verdict {
	if (&JobDetail{Evaluations: evaluations}).imminent() == nil {
		return verdict.Of(verdict.Done, verdict.Reason{})
	}
	return verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeEvalPending, verdict.AboutGroup(job, ""), fmt.Sprintf("Job %q is waiting for the scheduler", job)))
}
