package plan

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
)

// maxVictims bounds the preempted allocations that are looked into. More have no room.
const maxVictims = 32

// followVictims finds out what would become of the work that the trials preempt.
func (p *planner) followVictims(ctx context.Context) error {
	stubs := p.snapshot.Victims()
	if len(stubs) == 0 || len(stubs) > maxVictims {
		return nil
	}
	victims := make([]*model.Allocation, len(stubs))
	err := cluster.Each(ctx, stubs, func(ctx context.Context, i int, stub *model.Allocation) (err error) {
		victims[i], err = p.client.Allocation(ctx, stub.ID)
		return err
	})
	if err != nil || slices.Contains(victims, nil) {
		return ignoreUnreadable(err)
	}
	evictions := &p.snapshot.Evictions
	evictions.Victims = victims
	services := judge.Filter(victims, func(a *model.Allocation) bool { return a.JobType == model.Service })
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
