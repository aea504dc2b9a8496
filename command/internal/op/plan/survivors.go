package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// fewSiblings is how many of a service's other instances are looked at. One that serves
// is enough, and each may cost a request to its node.
const fewSiblings = 3

// findSurvivors asks each service's budget whether anything of it serves on other nodes.
func (p *planner) findSurvivors(ctx context.Context) error {
	if p.request.Goal.RoomOnly {
		return nil
	}
	rules := budget.Rules{Consent: p.request.Goal.Drain.Consent}
	_, err := p.observer.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
		j := judge.NewJudgement(evidence, p.request.Goal.Drain.Goal)
		for _, g := range p.groups {
			key := g.displaced.Subject.JobKey()
			service := rules.ServiceOf(g.job.Outline, key, g.displaced.Subject.TaskGroup)
			siblings := judge.Jobs{key: {Key: key, Allocations: likeliest(p.snapshot.Elsewhere[key], service)}}
			g.displaced.Survives = g.job.Outline.Type == model.Service && rules.Of(j, siblings.View(key), service).Up() > 0
		}
		return j.Found
	})
	return err
}

// likeliest picks the instances of a service that most likely serve.
func likeliest(allocations []*model.Allocation, service budget.Service) []*model.Allocation {
	doubt := func(a *model.Allocation) int {
		if a.Healthy() && a.ClientStatus == model.ClientRunning && judge.Staying(a) && !a.DeploymentStatus.Canary {
			return 0
		}
		return 1
	}
	own := judge.Filter(allocations, func(a *model.Allocation) bool { return service.Has(a.TaskGroup) })
	slices.SortFunc(own, func(a, b *model.Allocation) int { return cmp.Or(cmp.Compare(doubt(a), doubt(b)), judge.ByAge(a, b)) })
	return own[:min(len(own), fewSiblings)]
}
