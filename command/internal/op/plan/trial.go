package plan

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// A few groups are tried more often, because with a few large pieces the order
// of placement matters most, and because their trials are cheap.
const (
	fewGroups              = 12
	manyTrials, someTrials = 32, 6
	// quickTrials is for a caller that plans again before each move.
	quickTrials = 3
)

// outcome is what the scheduler said of some groups that were planned together.
type outcome struct {
	trials []fit.Trial
	// privileged is a trial at their highest priority, if one was made.
	privileged *fit.Trial
}

func (p *planner) trialsFor(groups []*group) int {
	switch {
	case len(groups) == 1:
		// Allocations that are all alike fit in any order or in none.
		return 1
	case p.request.RoomOnly:
		return quickTrials
	case len(groups) <= fewGroups:
		return manyTrials
	default:
		return someTrials
	}
}

// tryIn plans groups at once, several times, as one job in a namespace.
func (p *planner) tryIn(ctx context.Context, groups []*group, namespace string) (outcome, error) {
	if err := p.locateVolumes(ctx, groups, namespace); err != nil {
		return outcome{}, err
	}
	lowest := *groups[0].job.Whole.Priority
	highest := 0
	for _, g := range groups {
		lowest = min(lowest, *g.job.Whole.Priority)
		highest = max(highest, *g.job.Whole.Priority)
	}
	if len(p.victims) > 0 {
		// The displaced groups must preempt as they would. The victims' stand-ins could too,
		// which the judgement looks out for.
		lowest = highest
	}
	// Nomad may refuse a probe for a reason that the trials do not share.
	trial, settled, err := p.settle(ctx, groups, namespace, highest)
	if settled || (err != nil && !cluster.Is(err, cluster.Refused)) {
		return outcome{trials: []fit.Trial{trial}}, err
	}
	stand := p.standIn(groups, namespace)
	// The first goes alone, since it may be refused, or settle the matter.
	first, hopeless, err := p.try(ctx, stand, lowest, 0)
	if err != nil || hopeless || p.exclusion.total() {
		return outcome{trials: []fit.Trial{first}}, err
	}
	trials := p.trialsFor(groups)
	if len(first.Preempted) > 0 {
		// Whom the scheduler preempts is a matter of chance.
		trials = max(trials, quickTrials)
	}
	more := make([]fit.Trial, trials-1)
	err = cluster.Each(ctx, more, func(ctx context.Context, i int, _ fit.Trial) (err error) {
		more[i], _, err = p.try(ctx, stand, lowest, i+1)
		return err
	})
	result := outcome{trials: append(more, first)}
	switch {
	case err != nil:
		return result, err
	case slices.ContainsFunc(result.trials, func(t fit.Trial) bool { return len(t.Failed) == 0 }):
		return result, p.widenVictims(ctx, stand, groups, result.trials)
	case highest == lowest:
		return result, nil
	}
	privileged, _, err := p.try(ctx, stand, highest, 0)
	result.privileged = &privileged
	return result, err
}

// try makes one trial. It is hopeless if every group failed, and none for lack of
// room: no other order or priority would do better.
func (p *planner) try(ctx context.Context, stand *standIn, priority, order int) (trial fit.Trial, hopeless bool, err error) {
	job := *stand.job
	job.Priority = &priority
	job.TaskGroups = slices.Clone(job.TaskGroups)
	// A real drain places groups in whatever order their evaluations run. Every plan
	// tries the same orders, so that no chance of ours sets two commands at odds.
	orders := rand.New(rand.NewPCG(uint64(order), 0))
	orders.Shuffle(len(job.TaskGroups), func(i, j int) {
		job.TaskGroups[i], job.TaskGroups[j] = job.TaskGroups[j], job.TaskGroups[i]
	})
	result, err := p.client.PlanOnce(ctx, stand.key, &job, p.exclusion.size(&job))
	if err != nil {
		return fit.Trial{}, false, err
	}
	trial = fit.Trial{Failed: map[verdict.Subject]*fit.Refusal{}, Preempted: result.Annotations.PreemptedAllocs}
	hopeless = true
	for _, group := range stand.job.TaskGroups {
		metric, failed := result.FailedTGAllocs[*group.Name]
		hopeless = hopeless && failed && !metric.Exhausted()
		origin := stand.origins[*group.Name]
		if failed {
			trial.Failed[origin.group.displaced.Subject] = explain(metric, group, origin.meanings, stand.exclusions)
		}
		if result.Annotations.DesiredTGUpdates[*group.Name].Preemptions > 0 {
			trial.Evicting = append(trial.Evicting, origin.group.displaced.Subject)
		}
	}
	return trial, hopeless, nil
}

// tryAlone cross-checks the jobs whose rules the stand-in only approximates, by
// planning each real job with the nodes ruled out.
func (p *planner) tryAlone(ctx context.Context) error {
	var jobs []*cluster.Specification
	for _, g := range p.groups {
		if len(p.request.Extra) == 0 && p.approximate(g) && !slices.Contains(jobs, g.job) {
			jobs = append(jobs, g.job)
		}
	}
	exclusions := p.exclusion.texts()
	results := make([]*cluster.PlanResult, len(jobs))
	err := cluster.Each(ctx, jobs, func(ctx context.Context, i int, spec *cluster.Specification) error {
		job := allAtOnce(spec.Whole, p.exclusion.constraints)
		result, err := p.client.Plan(ctx, job, p.exclusion.size(job))
		if cluster.WantsVaultToken(err) {
			result, err = p.client.Plan(ctx, cluster.WithoutVault(job), p.exclusion.size(job))
		}
		if err == nil {
			results[i] = result
		} else if cluster.Is(err, cluster.Denied, cluster.Refused) {
			return nil
		}
		return err
	})
	p.snapshot.Checks = map[model.JobKey]fit.Trial{}
	for i, result := range results {
		if result == nil {
			continue
		}
		key := jobs[i].Outline.Key()
		trial := fit.Trial{Failed: map[verdict.Subject]*fit.Refusal{}}
		for name, metric := range result.FailedTGAllocs {
			if metric.CoalescedFailures < p.stayingOnClosed(key, name) {
				continue
			}
			trial.Failed[verdict.AboutGroup(key, name)] = explain(metric, jobs[i].Whole.LookupTaskGroup(name), nil, exclusions)
		}
		p.snapshot.Checks[key] = trial
	}
	return err
}

// stayingOnClosed counts a group's instances that the plan of its real job displaces too, though
// they are not leaving now. That many need find no room, unless each has a volume of its own.
func (p *planner) stayingOnClosed(job model.JobKey, name string) int {
	i := slices.IndexFunc(p.groups, func(g *group) bool { return g.displaced.Subject == verdict.AboutGroup(job, name) })
	if i < 0 || p.groups[i].perAlloc() {
		return 0
	}
	staying := 0
	for _, a := range p.snapshot.Elsewhere[job] {
		if a.TaskGroup == name && p.closes(a.NodeID) {
			staying++
		}
	}
	return staying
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
