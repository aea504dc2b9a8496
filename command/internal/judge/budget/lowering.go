package budget

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Lowering judges whether the counts that a surge raised may go back now. That stops
// instances like any other stop, and the usual count must stay up. The verdict waits only
// for instances that may yet prove to be serving.
func Lowering(evidence *judge.Evidence, raise model.Raise, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal)
	job := evidence.Jobs.View(raise.Job)
	detail := j.Detail(job)
	if detail == nil {
		j.Add(judge.Waiting(verdict.CodeSurgeBusy, verdict.AboutGroup(raise.Job, ""), "").QuietIf(true))
		return j.Found
	}
	j.Add(judge.Done(verdict.Subject{}, ""))
	rules := Rules{Raised: RaisedBy(raise)}
	raised := raise.StillRaised(detail.Job)
	for _, group := range raised {
		service := rules.ServiceOf(detail.Job, raise.Job, group)
		var surplus []string
		for _, name := range judge.Filter(raised, service.Has) {
			surplus = append(surplus, surplusOf(job, name, raise.Counts[name].Original)...)
		}
		budget := rules.Of(j, job, service)
		if len(budget.Spare(surplus)) == len(surplus) {
			continue
		}

		_, details := budget.Explain(service)
		part := judge.Waiting(verdict.CodeSurgeLeft, verdict.AboutGroup(raise.Job, group), fmt.Sprintf(
			"%s must keep %d up, and a lower count would stop an instance that it needs for that", service.Name, budget.Floor), details...)
		part.Poll = true
		if hoped := budget.atBest(); len(hoped.Spare(surplus)) < len(surplus) {
			part.State = verdict.Failed
		}
		j.Add(part)
	}
	return j.Found
}

// atBest is the budget if every instance that may be serving turned out to be.
func (b Budget) atBest() Budget {
	b.Instances = slices.Clone(b.Instances)
	for i, instance := range b.Instances {
		if instance.Standing == Unproven {
			b.Instances[i].Standing = Serving
		}
	}
	return b
}

// surplusOf gives the IDs of the live allocations that a lower count would stop, once
// those that have failed are replaced.
func surplusOf(job *judge.JobView, group string, count int) []string {
	members := judge.Filter(job.Members(group), func(a *model.Allocation) bool { return a.Live() || a.FailedInPlace() })
	return beyond(members, count)
}

// overCount gives the IDs of a service's instances that its counts have no place for, if its job
// has been read. A lower count lowers the floor at once, and stops them only when it is evaluated.
func overCount(job *judge.JobView, service Service) (ids []string) {
	detail := job.State.Detail
	if detail == nil || detail.Job == nil || detail.Job.Type != model.Service {
		return nil
	}
	// Nomad stops none for the sake of a disconnected one, however long that stays.
	counted := func(a *model.Allocation) bool { return a.Live() && a.ClientStatus != model.ClientUnknown }
	for _, group := range service.Groups {
		ids = append(ids, beyond(judge.Filter(job.Members(group), counted), detail.Job.Wants(group))...)
	}
	return ids
}

// beyond gives the IDs of the live ones among a group's members that exceed a count. Nomad stops
// the highest indexes.
func beyond(members []*model.Allocation, count int) []string {
	slices.SortStableFunc(members, func(a, b *model.Allocation) int { return cmp.Compare(a.Index(), b.Index()) })
	var ids []string
	for _, a := range members[min(count, len(members)):] {
		if a.Live() {
			ids = append(ids, a.ID)
		}
	}
	return ids
}

// RaisedBy gives the groups of some surges, as Rules has them.
func RaisedBy(raises ...model.Raise) map[verdict.Subject]model.SurgeCount {
	raised := map[verdict.Subject]model.SurgeCount{}
	for _, raise := range raises {
		for group, count := range raise.Counts {
			raised[verdict.AboutGroup(raise.Job, group)] = count
		}
	}
	return raised
}
