// Package rollout judges whether jobs, evaluations and allocations have reached a goal.
package rollout

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// JobTarget is one version of a job, and what to wait for.
type JobTarget struct {
	Job   *model.Job
	Until judge.Until
}

// JobSnapshot is the evidence about the jobs that job-wait covers.
type JobSnapshot struct {
	Targets []JobTarget
	// Vanished are allocations that left the API before they were seen to stop.
	Vanished []*model.Allocation
}

// DefaultUntil is the natural end for a type of job.
func DefaultUntil(jobType model.JobType) judge.Until {
	if jobType.Finite() {
		return judge.UntilComplete
	}
	return judge.UntilHealthy
}

// jobJudge judges one target.
type jobJudge struct {
	*judge.Judgement
	scheduler       *judge.JobDetail
	job             *judge.JobView
	until           judge.Until
	pinned, current *model.Job
	subject         verdict.Subject
	name            string
}

// Jobs judges each target.
func Jobs(evidence *judge.Evidence, s JobSnapshot, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal)
	for _, target := range s.Targets {
		key := target.Job.Key()
		job := evidence.Jobs.View(key)
		subject := verdict.AboutGroup(key, "")
		name := fmt.Sprintf("Version %d of job %q", target.Job.Version, key)
		detail := j.Detail(job)
		if detail == nil {
			j.Add(judge.Waiting(verdict.CodePlacementPending, subject, name+" is being looked up"))
			continue
		}
		t := &jobJudge{
			Judgement: j, scheduler: detail, job: job,
			until: target.Until, pinned: target.Job, current: detail.Job, subject: subject, name: name,
		}
		switch {
		case target.Until == judge.UntilStopped:
			t.stopped(judge.Filter(s.Vanished, func(a *model.Allocation) bool { return a.JobKey() == key }))
		case t.current == nil || t.current.CreateIndex != t.pinned.CreateIndex:
			j.Add(judge.Failed(verdict.CodeJobGone, subject,
				fmt.Sprintf("Job %q was purged or garbage-collected before it was seen to be %s", key, target.Until)))
		case t.pinned.Type.Finite():
			t.work()
		default:
			t.rollout()
		}
	}
	return j.Found
}

// own lists the allocations of a group, less those of a purged namesake.
func (t *jobJudge) own(group string, keep func(*model.Allocation) bool) []*model.Allocation {
	return t.job.Where(func(a *model.Allocation) bool {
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
	return judge.Filter(allocations, func(a *model.Allocation) bool { return last[place(a)] == a })
}

// replacedBy is the failure of a version that is no longer the one to run.
func (t *jobJudge) replacedBy() (verdict.Part, bool) {
	if t.current.Stop {
		return judge.Failed(verdict.CodeJobStopped, t.subject, fmt.Sprintf("Job %q was stopped", t.job.State.Key)), true
	}
	message := fmt.Sprintf("%s was superseded by version %d", t.name, t.current.Version)
	return judge.Failed(verdict.CodeVersionSuperseded, t.subject, message), t.current.Version != t.pinned.Version
}

// scheduled adds the part for an evaluation that may yet change what should run.
func (t *jobJudge) scheduled() {
	if eval := t.scheduler.Imminent(); eval != nil {
		t.Add(judge.Waiting(verdict.CodeEvalPending, t.subject,
			fmt.Sprintf("Job %q is waiting for the scheduler%s", t.job.State.Key, judge.Delay(eval))))
	}
}

// perNodeGap is the part for nodes on which a system or sysbatch group has no
// room, or for a job that found no node at all. Each evaluation of such a job
// looks at every node, so the last one tells.
func (t *jobJudge) perNodeGap(group string, placed bool) []verdict.Part {
	var metric *model.Metric
	if last := t.scheduler.LastRun(); last != nil {
		metric = last.FailedTGAllocs[group]
	} else if eval := t.scheduler.NewestEvaluation((*model.Evaluation).LacksRoom); eval != nil {
		return []verdict.Part{t.Blocked(t.job.State.Key, group, eval.FailedTGAllocs[group])}
	}
	switch {
	case metric.Exhausted():
		return []verdict.Part{t.Blocked(t.job.State.Key, group, metric)}
	case placed || t.scheduler.Imminent() != nil:
		return nil
	case metric == nil:
		metric = &model.Metric{}
	}
	return []verdict.Part{t.Blocked(t.job.State.Key, group, metric)}
}

// stopped judges -until=stopped.
func (t *jobJudge) stopped(vanished []*model.Allocation) {
	over := t.current == nil || t.current.Stop || (t.current.Type.Finite() && t.scheduler.Due() == nil &&
		t.scheduler.NewestEvaluation((*model.Evaluation).LacksRoom) == nil)
	if over {
		t.Add(judge.Done(t.subject, ""))
		t.scheduled()
	} else {
		t.Add(judge.Waiting(verdict.CodeJobNotStopped, t.subject, fmt.Sprintf("Job %q has not been stopped", t.job.State.Key)))
	}
	for _, a := range t.job.Allocations {
		if !a.Stopped() || !t.job.Replaced(a) {
			t.Found.Traced = append(t.Found.Traced, a)
			t.Add(t.Stopping(a))
		}
	}
	for _, a := range slices.SortedFunc(slices.Values(vanished), judge.ByAge) {
		group := t.job.State.Specs[a.JobVersion].Group(a.TaskGroup)
		if group == nil {
			group = t.pinned.TaskGroups[0]
		}
		t.Add(t.Unseen(a, group, vanished, "was purged"))
	}
}

// Scheduled judges whether the scheduler has caught up with a job.
func Scheduled(job model.JobKey, evaluations []*model.Evaluation) verdict.Verdict {
	if (&judge.JobDetail{Evaluations: evaluations}).Imminent() == nil {
		return verdict.Of(verdict.Done, verdict.Reason{})
	}
	return verdict.Of(verdict.Waiting,
		verdict.Because(verdict.CodeEvalPending, verdict.AboutGroup(job, ""), fmt.Sprintf("Job %q is waiting for the scheduler", job)))
}
