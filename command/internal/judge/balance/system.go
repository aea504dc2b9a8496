package balance

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// SystemAtRest judges whether the nodes of some live system allocations may be closed. An
// evaluation stops an outdated one on an ineligible node, and places no other.
func SystemAtRest(evidence *judge.Evidence, allocations []*model.Allocation, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	for _, a := range allocations {
		subject := verdict.AboutGroup(a.JobKey(), "")
		updating := judge.Waiting(verdict.CodeSystemUpdating, subject,
			fmt.Sprintf("No node is closed while system job %q is being updated", a.JobKey())).AsNotable()
		switch detail := j.Detail(evidence.Jobs.View(a.JobKey())); {
		case detail == nil:
			j.Add(updating)
		case detail.Job == nil || detail.Job.Stop:
		case detail.ActiveDeployment() != nil:
			j.Add(updating)
		case a.JobVersion == detail.Job.Version:
		case detail.Due() != nil:
			j.Add(updating)
		default:
			j.Add(updating.Lapses(goal.PlacementGrace, verdict.Failed, verdict.CodeSystemUpdating,
				fmt.Sprintf("Closing node %q would stop system job %q, whose update has not reached it", a.NodeName, a.JobKey())))
		}
	}
	return j.Found
}
