package plan

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
)

// maxVictims bounds the preempted allocations that are looked into. More have no room.
const maxVictims = 32

// widenVictims adds, to the first of some trials that has preempted, what could have been taken
// instead. A trial ranks only a few shuffled nodes, and runs at the lowest priority, where a
// higher one reaches more. Nomad hardly prefers the lower victim when it compares nodes.
func (p *planner) widenVictims(ctx context.Context, stand *standIn, groups []*group, trials []fit.Trial) error {
	first := slices.IndexFunc(trials, func(t fit.Trial) bool { return len(t.Evicting) > 0 })
	if first < 0 || len(p.victims) > 0 {
		return nil
	}
	priority := 0
	for _, g := range groups {
		if slices.ContainsFunc(trials, func(t fit.Trial) bool { return slices.Contains(t.Evicting, g.displaced.Subject) }) {
			priority = max(priority, *g.job.Whole.Priority)
		}
	}
	count := manyTrials
	if len(groups) > fewGroups {
		count = someTrials
	}
	more := make([]fit.Trial, count)
	err := cluster.Each(ctx, more, func(ctx context.Context, i int, _ fit.Trial) (err error) {
		more[i], _, err = p.try(ctx, stand, priority, i)
		return err
	})
	for _, trial := range more {
		trials[first].AtRisk = fit.Costliest(trials[first].AtRisk, trial.Preempted)
	}
	return err
}

// readInFull reads some stubs' allocations. One that cannot be read is nil.
func (p *planner) readInFull(ctx context.Context, stubs []*model.Allocation) ([]*model.Allocation, error) {
	full := make([]*model.Allocation, len(stubs))
	err := cluster.Each(ctx, stubs, func(ctx context.Context, i int, stub *model.Allocation) (err error) {
		full[i], err = p.client.Allocation(ctx, stub.ID)
		return ignoreUnreadable(err)
	})
	return full, err
}

// followVictims finds out what would become of the work that the trials preempt.
func (p *planner) followVictims(ctx context.Context) error {
	stubs := p.snapshot.Victims()
	if len(stubs) == 0 || len(stubs) > maxVictims {
		return nil
	}
	read, err := p.readInFull(ctx, slices.Concat(stubs, p.snapshot.AtRisk()))
	if err != nil || slices.Contains(read, nil) {
		return err
	}
	evictions := &p.snapshot.Evictions
	evictions.Victims = read[:len(stubs)]
	evictions.AtRisk = read[len(stubs):]
	services := judge.Filter(evictions.Threatened(), func(a *model.Allocation) bool { return a.JobType == model.Service })
	if len(services) == 0 {
		return nil
	}
	goal := p.request.Goal.Drain
	evictions.Budgets, err = observe.Budgets(ctx, p.client, services, budget.Rules{Consent: goal.Consent}, goal.Goal)
	if err != nil {
		return err
	}

	beside := newPlanner(p.client, p.request)
	beside.request.RoomOnly = true
	beside.request.Allocations = slices.Concat(p.request.Allocations, services)
	beside.victims = services
	if err := beside.readJobs(ctx); err != nil {
		return err
	}
	err = beside.tryTogether(ctx)
	evictions.Trials = beside.snapshot.Trials
	return err
}

// isVictim reports whether an allocation is planned for because it would be preempted.
func (p *planner) isVictim(a *model.Allocation) bool {
	return slices.ContainsFunc(p.victims, func(victim *model.Allocation) bool { return victim.ID == a.ID })
}
