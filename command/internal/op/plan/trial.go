package plan

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// A few groups are tried more often, because with a few large pieces the order
// of placement matters most, and because their trials are cheap.
const (
	fewGroups              = 12
	manyTrials, someTrials = 32, 6
)

// tryTogether plans every displaced group at once, several times.
func (p *planner) tryTogether(ctx context.Context) error {
	if len(p.groups) == 0 {
		return nil
	}
	if err := p.readNeighbours(ctx); err != nil {
		return err
	}
	stand := p.standIn()
	lowest := *p.groups[0].job.Whole.Priority
	highest := 0
	for _, g := range p.groups {
		lowest = min(lowest, *g.job.Whole.Priority)
		highest = max(highest, *g.job.Whole.Priority)
	}
	count := someTrials
	if len(p.groups) == 1 {
		// Allocations that are all alike fit in any order or in none.
		count = 1
	} else if len(p.groups) <= fewGroups {
		count = manyTrials
	}

	trials := make([]judge.Trial, count)
	namespace, err := p.inAnyNamespace(ctx, func(namespace string) error {
		return cluster.Each(ctx, trials, func(ctx context.Context, i int, _ judge.Trial) (err error) {
			trials[i], err = p.try(ctx, stand, namespace, lowest)
			return err
		})
	})
	p.snapshot.Trials = trials
	if err != nil || highest == lowest || slices.ContainsFunc(trials, func(t judge.Trial) bool { return len(t.Failed) == 0 }) {
		return err
	}
	privileged, err := p.try(ctx, stand, namespace, highest)
	p.snapshot.Privileged = &privileged
	return err
}

// inAnyNamespace finds a namespace in which the token may plan. Any will do, even an
// empty one kept for the purpose.
func (p *planner) inAnyNamespace(ctx context.Context, plan func(namespace string) error) (string, error) {
	first := p.groups[0].displaced.Subject.Namespace
	denied := plan(first)
	if !cluster.Is(denied, cluster.Denied) {
		return first, denied
	}
	namespaces, err := p.client.Namespaces(ctx)
	if err != nil {
		return "", denied
	}
	for _, namespace := range slices.DeleteFunc(namespaces, func(name string) bool { return name == first }) {
		if err := plan(namespace); !cluster.Is(err, cluster.Denied) {
			return namespace, err
		}
	}
	return "", denied
}

func (p *planner) try(ctx context.Context, stand *standIn, namespace string, priority int) (judge.Trial, error) {
	job := *stand.job
	job.Namespace = &namespace
	job.Priority = &priority
	job.TaskGroups = slices.Clone(job.TaskGroups)
	// A real drain places groups in whatever order their evaluations run.
	rand.Shuffle(len(job.TaskGroups), func(i, j int) { job.TaskGroups[i], job.TaskGroups[j] = job.TaskGroups[j], job.TaskGroups[i] })
	result, err := p.client.Plan(ctx, &job)
	if err != nil {
		return judge.Trial{}, err
	}
	trial := judge.Trial{Failed: map[verdict.Subject][]string{}, Preempted: result.Annotations.PreemptedAllocs}
	for name, metric := range result.FailedTGAllocs {
		if origin := stand.origins[name]; origin != nil {
			trial.Failed[origin.group.displaced.Subject] = explain(metric, stand.job.LookupTaskGroup(name), origin.meanings, stand.exclusions)
		}
	}
	return trial, nil
}

// tryAlone cross-checks the jobs whose rules the stand-in only approximates, by
// planning each real job with the nodes ruled out.
func (p *planner) tryAlone(ctx context.Context) error {
	var jobs []*cluster.Specification
	for _, g := range p.groups {
		if len(p.request.Extra) == 0 && g.approximate() && !slices.Contains(jobs, g.job) {
			jobs = append(jobs, g.job)
		}
	}
	constraints, exclusions := p.exclusions()
	results := make([]*cluster.PlanResult, len(jobs))
	err := cluster.Each(ctx, jobs, func(ctx context.Context, i int, spec *cluster.Specification) error {
		result, err := p.client.Plan(ctx, allAtOnce(spec.Whole, constraints))
		if err == nil {
			results[i] = result
		} else if cluster.Is(err, cluster.Denied, cluster.Refused) {
			return nil
		}
		return err
	})
	p.snapshot.Checks = map[model.JobKey]judge.Trial{}
	for i, result := range results {
		if result == nil {
			continue
		}
		key := jobs[i].Outline.Key()
		trial := judge.Trial{Failed: map[verdict.Subject][]string{}}
		for name, metric := range result.FailedTGAllocs {
			trial.Failed[verdict.AboutGroup(key, name)] = explain(metric, jobs[i].Whole.LookupTaskGroup(name), nil, exclusions)
		}
		p.snapshot.Checks[key] = trial
	}
	return err
}

// allAtOnce is a job with more constraints, and without the canaries and pacing
// that would make a plan look at only some of its allocations.
func allAtOnce(original *api.Job, constraints []*api.Constraint) *api.Job {
	job := *original
	job.Constraints = slices.Concat(job.Constraints, constraints)
	job.Update = nil
	job.TaskGroups = nil
	for _, original := range original.TaskGroups {
		group := *original
		group.Update = nil
		if *job.Type == api.JobTypeService {
			group.Update = &api.UpdateStrategy{MaxParallel: new(0)}
		}
		job.TaskGroups = append(job.TaskGroups, &group)
	}
	return &job
}
