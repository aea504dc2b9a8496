package restart

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Fallen gives, of all a job's allocations, those that a restart covers, that have failed,
// and whose places are still empty.
func Fallen(job *model.Job, scope model.RestartScope, allocations []*model.Allocation) (fallen []*model.Allocation) {
	type place struct{ group, node string }
	placeOf := func(a *model.Allocation) place {
		if job.Type.PerNode() {
			return place{a.TaskGroup, a.NodeID}
		}
		return place{group: a.TaskGroup}
	}
	taken := map[place]int{}
	for _, a := range judge.Filter(allocations, (*model.Allocation).Live) {
		taken[placeOf(a)]++
	}
	for _, a := range slices.Backward(slices.SortedFunc(slices.Values(allocations), judge.ByAge)) {
		open := a.FailedInPlace() && a.NextAllocation == "" && taken[placeOf(a)] < job.Wants(a.TaskGroup)
		if open && Covers(scope, job.Group(a.TaskGroup)) {
			taken[placeOf(a)]++
			fallen = append(fallen, a)
		}
	}
	return fallen
}

// BeyondRestart refuses a job whose fallen instances a restart cannot bring back, or not
// without harm. live are all its instances that have not failed.
func BeyondRestart(detail judge.JobDetail, fallen, live []*model.Allocation, names verdict.Names) verdict.Verdict {
	job := detail.Job
	outdated := slices.ContainsFunc(live, func(a *model.Allocation) bool { return a.JobVersion != job.Version })
	v := verdict.Passed()
	for _, a := range fallen {
		refuse := func(why string) {
			v.Add(judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(a), names.Allocation(a)+why,
				append(judge.LastEvents(a), judge.ResubmitAdvice)...))
		}
		switch group := job.Group(a.TaskGroup); {
		case job.Type == model.System && outdated:
			// An evaluation updates the other nodes too, even after a failed deployment.
			refuse(" has failed, and replacing it would update the nodes that run an older version")
		case job.Type == model.System:
		case detail.GaveUpOn(a):
			refuse(" has failed with its deployment, so Nomad will not reschedule it")
		case !judge.MayRunAgain(a, group):
			v.Add(notRescheduled(a, group, names))
		}
	}
	return v
}

func notRescheduled(a *model.Allocation, group *model.TaskGroup, names verdict.Names) verdict.Part {
	return judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(a),
		names.Allocation(a)+" failed, and Nomad will not reschedule it",
		append(judge.LastEvents(a), judge.RunAgainAdvice(a.JobKey(), group))...)
}
