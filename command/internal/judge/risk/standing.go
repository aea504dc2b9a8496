package risk

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Standing notes the services of a job that are weak before any node has left.
func Standing(j *judge.Judgement, job *model.Job) (findings []Finding) {
	var rules budget.Rules
	view := j.Evidence.Jobs.View(job.Key())
	for _, group := range job.TaskGroups {
		service := rules.ServiceOf(job, job.Key(), group.Name)
		if service.Groups[0] != group.Name {
			continue
		}
		now := rules.Of(j, view, service)
		var all, absent []Node
		for _, instance := range now.Instances {
			a := view.ByID[instance.ID]
			all = append(all, Node{a.NodeID, a.NodeName})
			if !instance.Counts() {
				absent = append(absent, Node{a.NodeID, a.NodeName})
			}
		}
		if now.Up() < service.Count {
			findings = append(findings, Note(short(service, now), absent...))
		}
		if count := len(all); count > 1 && service.Count > 1 && len(slices.Compact(all)) == 1 {
			message := fmt.Sprintf("%s has all %d instances on one node, whose crash would take it down", service.Name, count)
			findings = append(findings, Note(verdict.Because(verdict.CodeOneNode, service.Subject(), message), all[0]))
		}
	}
	return findings
}

func short(service budget.Service, now budget.Budget) verdict.Reason {
	message := fmt.Sprintf("%s has %d of %d up", service.Name, now.Up(), service.Count)
	if now.Up() > 0 && now.Up() <= now.Floor {
		message += ", so a drain would wait before it moves one of those"
	}
	_, details := now.Explain(service)
	return verdict.Because(verdict.CodeGroupShort, service.Subject(), message, details...)
}
