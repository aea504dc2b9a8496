package drain

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Forecast is what a drain of some nodes would meet, whoever's token sends it.
type Forecast struct {
	// Plan is the scheduler's part. It has no groups if the preflight is off.
	Plan fit.Forecast
	// Obstacles are the refusals that have nothing to do with room.
	Obstacles verdict.Verdict
}

// Foresee looks for all that would refuse a drain of some full nodes, together. It is the
// drain's own preflight, and writes nothing. The allocations are all that are on them.
func Foresee(
	ctx context.Context, s wait.Session, nodes []*model.Node, allocations []*model.Allocation, o Options,
) (Forecast, error) {
	var forecast Forecast
	if o.Preflight != fit.PreflightOff && !o.Planned {
		var err error
		forecast.Plan.Verdict, forecast.Plan.Fits, err = plan.Run(ctx, s.Client, o.Preview(nodes, allocations))
		if err != nil {
			forecast.Plan.Fault = new(wait.Cause(ctx, err))
		}
	}
	forecast.Obstacles = verdict.Passed()
	if o.Mode == Regardless || ctx.Err() != nil {
		return forecast, ctx.Err()
	}

	if !o.ProvesQuorum {
		var err error
		forecast.Obstacles, err = o.serverObstacles(ctx, s, nodes)
		if err != nil {
			return forecast, err
		}
	}

	if o.states == nil {
		var err error
		o.states, err = hold.Glance(ctx, s.Client, nodes)
		if err != nil {
			return forecast, err
		}
	}

	checks := []func(context.Context, wait.Session, *model.Node, []*model.Allocation) (verdict.Verdict, error){
		o.metadataObstacles, o.dataObstacles, o.diskObstacles,
		func(ctx context.Context, s wait.Session, node *model.Node, own []*model.Allocation) (verdict.Verdict, error) {
			return o.moveObstacles(ctx, s, own, forecast.Plan.Fits)
		},
		func(ctx context.Context, s wait.Session, node *model.Node, own []*model.Allocation) (verdict.Verdict, error) {
			return surge.New(s, o.Hold.Holder, node, o.PlanGoal()).Preview(ctx, own)
		},
	}
	byNode := map[string][]*model.Allocation{}
	for _, a := range allocations {
		byNode[a.NodeID] = append(byNode[a.NodeID], a)
	}
	for _, node := range nodes {
		for _, check := range checks {
			v, err := check(ctx, s, node, byNode[node.ID])
			if err != nil {
				return forecast, err
			}
			forecast.Obstacles.Gather(v)
		}
	}
	return forecast, nil
}

// Admit decides whether the drain may start, and lists every obstacle at once. What does
// not stop it becomes a warning.
func (f Forecast) Admit(o Options) verdict.Verdict {
	if o.Planned {
		o.Preflight = fit.PreflightOff
	}
	v := fit.Admit(f.Plan, o.Preflight)
	if f.Obstacles.Outcome() == verdict.Done {
		return v.Join(f.Obstacles)
	}
	obstacles := f.Obstacles
	obstacles.Parts = judge.Filter(obstacles.Parts, func(p verdict.Part) bool {
		return !slices.ContainsFunc(v.Parts, func(q verdict.Part) bool { return q.Key() == p.Key() })
	})
	if v.Outcome() == verdict.Done {
		v = v.Abort(verdict.Because(verdict.CodePreflightRefused, verdict.Subject{}, "Nothing was drained"))
	}
	return obstacles.Join(v)
}

// metadataObstacles refuses what flags and metadata ask for, and cannot be had.
func (o Options) metadataObstacles(
	_ context.Context, _ wait.Session, _ *model.Node, own []*model.Allocation,
) (verdict.Verdict, error) {
	v := verdict.Passed()
	if o.Mode == Guarded {
		for _, reason := range consent.Unknown(own) {
			v.Add(verdict.Part{Reason: reason, State: verdict.Failed})
		}
	}
	for _, a := range own {
		if terms := o.Consent.Of(a); a.Live() && terms.Pinned && !terms.Disposable && judge.Migrates(a) {
			v.Add(fit.PinnedDisk(judge.GroupOf(a)))
		}
	}
	return v, nil
}

// dataObstacles refuses the data that would stay behind, and the containers that would run on.
func (o Options) dataObstacles(
	ctx context.Context, s wait.Session, node *model.Node, own []*model.Allocation,
) (verdict.Verdict, error) {
	var known []*model.Allocation
	for _, a := range own {
		if judge.HasLocalData(a) && judge.AwaitsReschedule(a) && !o.Retire {
			// Stopping a job leaves its failed allocations as they are.
			job, err := s.Client.Job(ctx, a.JobKey())
			if err != nil {
				return verdict.Verdict{}, err
			}
			if job.Wants(a.TaskGroup) == 0 {
				continue
			}
		}
		known = append(known, a)
	}
	for _, owed := range o.states[node.ID].Owed() {
		if !slices.ContainsFunc(own, func(a *model.Allocation) bool { return a.ID == owed.ID }) {
			// Nomad has collected it, and its data may still lie there.
			known = append(known, owed.Recall(node))
		}
	}
	return drained.WithStrays(fit.LocalData(known, o.DrainGoal()), node, own, o.DrainGoal()), nil
}

// diskObstacles refuses a node that has lost a disk: whatever cost one may cost the next.
func (o Options) diskObstacles(
	ctx context.Context, s wait.Session, node *model.Node, own []*model.Allocation,
) (verdict.Verdict, error) {
	if o.losses == nil {
		state := o.states[node.ID]
		if state.Node == nil {
			return verdict.Passed(), nil
		}
		var err error
		o.losses, err = disk.OpenLosses(ctx, s, state, o.AcceptedDisks)
		if err != nil {
			return verdict.Verdict{}, err
		}
	}
	v, err := o.losses.Review(ctx, judge.Filter(own, func(a *model.Allocation) bool { return !o.Consent.Of(a).Disposable }))
	if o.Mode == Plain && o.Preflight != fit.PreflightStrict {
		// That drain goes ahead, and fails at its end.
		passed := verdict.Passed()
		passed.Warnings = slices.Concat(v.Warnings, v.Reasons())
		return passed, err
	}
	return v, err
}

// moveObstacles refuses the services that the guard could never move.
func (o Options) moveObstacles(
	ctx context.Context, s wait.Session, own []*model.Allocation, lines []fit.Group,
) (verdict.Verdict, error) {
	services := o.guarded(stayingServices(own))
	if len(services) == 0 {
		return verdict.Passed(), nil
	}
	stranded := map[verdict.Subject]bool{}
	for _, line := range lines {
		stranded[line.Subject()] = line.Status == fit.Pinned
	}
	return s.Once(ctx, observe.Obstacles(services, budget.Rules{Consent: o.Consent}, stranded, o.Goal))
}

// guarded keeps the allocations that the guard moves. Nomad's own drain would stop pinned
// work at its deadline, whatever else is away, so that obeys the budget in every mode.
func (o Options) guarded(allocations []*model.Allocation) []*model.Allocation {
	return judge.Filter(allocations, func(a *model.Allocation) bool {
		terms := o.Consent.Of(a)
		return a.JobType == model.Service && (o.Mode != Plain || (o.Deadline >= 0 && terms.Pinned && !terms.Anytime))
	})
}
