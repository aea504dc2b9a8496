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

// FailedForGood refuses a service with fallen instances that Nomad will not run again. It could
// not be healthy after the restart.
func FailedForGood(job *model.Job, fallen []*model.Allocation, names verdict.Names) verdict.Verdict {
	v := verdict.Passed()
	for _, a := range fallen {
		if job.Type == model.Service && !judge.MayRunAgain(a, job.Group(a.TaskGroup)) {
			v.Add(notRescheduled(a, names))
		}
	}
	return v
}

func notRescheduled(a *model.Allocation, names verdict.Names) verdict.Part {
	return judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(a),
		names.Allocation(a)+" failed, and Nomad will not reschedule it", append(judge.LastEvents(a), judge.RunAgainAdvice(a.JobKey()))...)
}
