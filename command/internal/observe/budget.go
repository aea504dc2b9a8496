package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// JobsOf is Jobs for the jobs of some full allocations.
func (o *Observer) JobsOf(ctx context.Context, allocations []*model.Allocation) (judge.Jobs, error) {
	keys := make([]model.JobKey, len(allocations))
	for i, a := range allocations {
		keys[i] = a.JobKey()
		o.learn(a.Job)
	}
	return o.Jobs(ctx, model.DistinctJobs(keys))
}

// Obstacles looks for what would keep some full service allocations from ever being moved
// safely. stranded holds the groups that would wait for their node.
func Obstacles(services []*model.Allocation, rules budget.Rules, stranded map[verdict.Subject]bool, goal judge.Goal) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		if _, err := o.JobsOf(ctx, judge.Filter(services, budget.JudgedApart)); err != nil {
			return verdict.Verdict{}, err
		}
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
			j := judge.NewJudgement(evidence, goal)
			j.Add(judge.Done(verdict.Subject{}, ""))
			rules.Obstacles(j, services, stranded)
			return j.Found
		})
	}
}

// WhollyDown finds the groups of some full allocations whose services serve nowhere.
func WhollyDown(
	ctx context.Context, client *cluster.Client, services []*model.Allocation, rules budget.Rules, goal judge.Goal,
) (down map[verdict.Subject]bool, err error) {
	// One that Nomad holds to be healthy, and that has no checks, is not worth a request.
	suspects := judge.Filter(services, func(a *model.Allocation) bool {
		return !a.Healthy() || !judge.TasksUp(a, a.Group()) || a.Group().CheckProvider() != ""
	})
	if len(suspects) == 0 {
		return nil, nil
	}
	o := New(client)
	if _, err := o.JobsOf(ctx, suspects); err != nil {
		return nil, err
	}
	_, err = o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
		j := judge.NewJudgement(evidence, goal)
		down = rules.WhollyDown(j, suspects)
		return j.Found
	})
	return down, err
}

// Lowering watches whether the counts that a surge raised may go back.
func Lowering(raise model.Raise, goal judge.Goal) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		if _, err := o.Jobs(ctx, []model.JobKey{raise.Job}); err != nil {
			return verdict.Verdict{}, err
		}
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict { return budget.Lowering(evidence, raise, goal) })
	}
}

// Budgets gives the present budgets of some full service allocations, by group.
func Budgets(
	ctx context.Context, client *cluster.Client, services []*model.Allocation, rules budget.Rules, goal judge.Goal,
) (map[verdict.Subject]budget.Budget, error) {
	o := New(client)
	if _, err := o.JobsOf(ctx, services); err != nil {
		return nil, err
	}
	budgets := map[verdict.Subject]budget.Budget{}
	_, err := o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
		j := judge.NewJudgement(evidence, goal)
		for _, a := range services {
			job := evidence.Jobs.View(a.JobKey())
			if detail := j.Detail(job); detail != nil {
				budgets[judge.GroupOf(a)] = rules.Of(j, job, rules.ServiceOf(detail.Job, a.JobKey(), a.TaskGroup))
			}
		}
		return j.Found
	})
	return budgets, err
}
