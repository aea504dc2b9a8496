package drain

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// PlanGoal describes this very drain to the planner.
func (o Options) PlanGoal() judge.PlanGoal {
	return judge.PlanGoal{Drain: o.DrainGoal(), Deadline: o.Deadline, AllowUnsure: o.AllowUnsure, Surged: o.Surge.Covers}
}

// Preview is the request that plans this very drain for some nodes.
func (o Options) Preview(nodes []*model.Node, allocations []*model.Allocation) plan.Request {
	return plan.Request{Nodes: nodes, Allocations: allocations, Goal: o.PlanGoal()}
}

func (d *drainer) preflight(ctx context.Context, allocations []*model.Allocation) verdict.Verdict {
	if d.options.Preflight == judge.PreflightOff {
		return verdict.Passed()
	}
	v, fits, err := plan.Run(ctx, d.session.Client, d.options.Preview([]*model.Node{d.node}, allocations))
	return plan.Admit(ctx, d.session, d.options.Preflight, judge.Forecast{Verdict: v, Fits: fits}, err)
}
