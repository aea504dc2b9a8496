package judge

import (
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// failure judges a failed allocation that has no successor yet.
func (j *judgement) failure(job *jobView, a *model.Allocation, group *model.TaskGroup, how following) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.names.Allocation(a)
	forGood := failed(verdict.CodeAllocFailed, subject, name+" failed, and Nomad will not reschedule it", lastEvents(a)...)
	if how.final {
		return failed(verdict.CodeAllocFailed, subject, name+" failed", lastEvents(a)...)
	}
	policy := group.ReschedulePolicy
	tries := job.reschedules(a, how.origin)
	if a.JobType.PerNode() || (!policy.Unlimited && policy.Attempts == 0) {
		return forGood
	}
	detail := j.detail(job)
	if detail == nil || a.NextAllocation != "" {
		return waiting(verdict.CodeReschedulePending, subject, name+" failed")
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
	case tries >= j.goal.MaxReschedules && a.ID != how.origin && (policy.Unlimited || !how.ownLimit):
		return failed(verdict.CodeRescheduleLimit, subject,
			fmt.Sprintf("%s failed after %s, the limit of -max-reschedules", name, verdict.Plural(tries, "reschedule")), lastEvents(a)...)
	case blocked != nil:
		return j.blocked(job.state.Key, a.TaskGroup, metric)
	case eval != nil && !eval.WaitUntil.IsZero():
		return waiting(verdict.CodeReschedulePending, subject, name+" failed; its reschedule waits"+delay(eval), lastEvents(a)...)
	default:
		return waiting(verdict.CodeReschedulePending, subject, name+" failed")
	}
}

// replaced tells of each link from an allocation to its tip, and returns the tip.
func (j *judgement) replaced(job *jobView, a *model.Allocation) *model.Allocation {
	tip := job.tip(a)
	for a != tip {
		j.found.Traced = append(j.found.Traced, a)
		next := job.byID[a.NextAllocation]
		j.tellReplaced(a, next)
		a = next
	}
	return tip
}

func (j *judgement) tellReplaced(old, next *model.Allocation) {
	j.tell(verdict.EventReplaced, verdict.AboutAllocation(old), fmt.Sprintf("%s replaced by %q on %q", j.names.Allocation(old), j.names.ID(next.ID), next.NodeName))
}

// stopping judges an allocation that must stop with all its tasks dead.
func (j *judgement) stopping(a *model.Allocation) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.names.Allocation(a)
	switch {
	case a.Stopped():
		return done(subject, name+" has stopped")
	case a.ClientStatus == model.ClientLost:
		return failed(verdict.CodeAllocLost, subject, fmt.Sprintf("%s was lost with node %q, so its tasks were not seen to stop", name, a.NodeName))
	case a.Live():
		return waiting(verdict.CodeAllocRunning, subject, fmt.Sprintf("%s is %s", name, a.ClientStatus))
	default:
		return waiting(verdict.CodeAllocStopping, subject, name+" is stopping")
	}
}

// purgeMargin is the time allowed for a client to hear of a purge.
const purgeMargin = 3 * time.Second

// unseen judges an allocation whose end cannot be watched. From 1.8 a purge
// deletes allocations from the API at once, while their tasks still shut down,
// so the longest shutdown that the job allows is waited out.
func (j *judgement) unseen(a *model.Allocation, group *model.TaskGroup, cause string) verdict.Part {
	wait := group.ShutdownTime() + purgeMargin
	name := j.names.Allocation(a) + " " + cause
	return waiting(verdict.CodeAllocStopping, verdict.AboutAllocation(a), fmt.Sprintf("%s; allowing %s for its tasks to stop", name, wait)).
		Lapses(wait, verdict.Done, verdict.CodeStopUnseen, fmt.Sprintf("%s, so it was not seen to stop; its longest shutdown (%s) has passed", name, wait))
}
