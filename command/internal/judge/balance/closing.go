package balance

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Exposed reports whether the closing of its node could harm a full allocation.
func Exposed(a *model.Allocation, given consent.Given) bool {
	if a.JobType == model.System {
		return a.Live()
	}
	sticky := a.JobType == model.Service && judge.HasLocalData(a) && !judge.Migrates(a) && !given.Of(a).Disposable
	return sticky && (a.Live() || judge.AwaitsReschedule(a))
}

// AtRest judges whether the nodes of some exposed allocations may be closed.
func AtRest(evidence *judge.Evidence, allocations []*model.Allocation, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	systemAtRest(j, judge.Filter(allocations, func(a *model.Allocation) bool { return a.JobType == model.System }))
	stickyAtRest(j, judge.Filter(allocations, func(a *model.Allocation) bool { return a.JobType != model.System }))
	return j.Found
}

// stickyAtRest waits while an allocation with a sticky disk may be replaced. Nomad prefers its
// node only while that is eligible, and elsewhere the replacement starts empty.
func stickyAtRest(j *judge.Judgement, allocations []*model.Allocation) {
	for _, a := range allocations {
		detail := j.Detail(j.Evidence.Jobs.View(a.JobKey()))
		if detail == nil || aboutToBeReplaced(a, detail) {
			message := j.Names.Allocation(a) + " is about to be replaced, and would lose its sticky disk if its node were closed"
			part := judge.Waiting(verdict.CodeDiskAtRisk, judge.GroupOf(a), message).AsNotable().QuietIf(detail == nil)
			j.Add(part.Lapses(judge.DefaultHealthyDeadline, verdict.Failed, verdict.CodeDiskAtRisk, message))
		}
	}
}

func aboutToBeReplaced(a *model.Allocation, detail *judge.JobDetail) bool {
	if detail.Job.Wants(a.TaskGroup) == 0 {
		return false
	}
	if a.Live() {
		return detail.Deployment(detail.Job.Version).Replaces(a)
	}
	return !detail.GaveUpOn(a)
}

// systemAtRest waits while a system job is updated. An evaluation stops an outdated allocation
// on an ineligible node, and places no other.
func systemAtRest(j *judge.Judgement, allocations []*model.Allocation) {
	for _, a := range allocations {
		subject := verdict.AboutGroup(a.JobKey(), "")
		updating := judge.Waiting(verdict.CodeSystemUpdating, subject,
			fmt.Sprintf("No node is closed while system job %q is being updated", a.JobKey())).AsNotable()
		switch detail := j.Detail(j.Evidence.Jobs.View(a.JobKey())); {
		case detail == nil:
			j.Add(updating)
		case detail.Job == nil || detail.Job.Stop:
		case detail.ActiveDeployment() != nil:
			j.Add(updating)
		case a.JobVersion == detail.Job.Version:
		case detail.Due() != nil:
			j.Add(updating)
		default:
			j.Add(updating.Lapses(j.Goal.PlacementGrace, verdict.Failed, verdict.CodeSystemUpdating,
				fmt.Sprintf("Closing node %q would stop system job %q, whose update has not reached it", a.NodeName, a.JobKey())))
		}
	}
}
