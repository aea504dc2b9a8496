package drain

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Preflight is what a plan must say before a drain starts.
type Preflight string

// The values of -preflight.
const (
	PreflightAuto   Preflight = "auto"
	PreflightStrict Preflight = "strict"
	PreflightOff    Preflight = "off"
)

// Preview is the request that plans this very drain for some nodes.
func (o Options) Preview(nodes []*model.Node, allocations []*model.Allocation) plan.Request {
	return plan.Request{
		Nodes: nodes, Allocations: allocations,
		Goal: verdict.PlanGoal{DrainGoal: o.DrainGoal, Deadline: o.Deadline, AllowUnsure: o.AllowUnsure, Surged: o.Surges},
	}
}

func (d *drainer) preflight(ctx context.Context, allocations []*model.Allocation) verdict.Verdict {
	if d.Preflight == PreflightOff {
		return verdict.Passed()
	}
	v, fits, err := plan.Run(ctx, d.Client, d.Preview([]*model.Node{d.node}, allocations))
	return d.Preflight.Admit(ctx, d.Session, v, fits, err)
}

// Risks are the warnings of a plan that are worth giving before a real drain,
// which reports each migrating disk by itself.
func Risks(v verdict.Verdict) []verdict.Reason {
	return slices.DeleteFunc(slices.Clone(v.Warnings), func(w verdict.Reason) bool { return w.Code == verdict.CodeDiskMigrates })
}

// Admit decides from a plan, or the failure to make one, whether a drain may
// start. What does not stop it becomes a warning.
func (p Preflight) Admit(ctx context.Context, s wait.Session, v verdict.Verdict, fits []verdict.Fit, err error) verdict.Verdict {
	refusal := func(message string) verdict.Reason {
		return verdict.Because(verdict.CodePreflightRefused, verdict.Subject{}, "Nothing was drained: "+message)
	}
	switch {
	case p == PreflightOff:
		return verdict.Passed()
	case ctx.Err() != nil:
		return wait.Failed(ctx, ctx.Err())
	case err != nil && p == PreflightStrict:
		return wait.Failed(ctx, err).Abort(refusal("-preflight=strict needs a plan; pass -preflight=auto or -preflight=off to drain without one"))
	case err != nil:
		s.Monitor.Warn(verdict.Because(verdict.CodePreflightSkipped, verdict.Subject{}, fmt.Sprintf("Draining without a plan. %s", err)))
		return verdict.Passed()
	}

	s.Monitor.Warn(Risks(v)...)
	v.Warnings = nil
	stranded := slices.ContainsFunc(fits, func(f verdict.Fit) bool { return f.MigratingDisk && f.Status == verdict.DoesNotFit })
	switch {
	case stranded:
		return v.Abort(refusal("a migrating disk has nowhere to go, and would never be copied; add capacity, or pass -preflight=off"))
	case p == PreflightStrict && v.Outcome() != verdict.Done:
		return v.Abort(refusal("-preflight=strict needs everything to fit; add capacity, or pass -preflight=auto or -preflight=off"))
	}
	s.Monitor.Warn(v.Reasons()...)
	return verdict.Passed()
}

// AllocationsOn reads the full allocations of several nodes.
func (o Options) AllocationsOn(ctx context.Context, s wait.Session, nodes []*model.Node) ([]*model.Allocation, error) {
	lists := make([][]*model.Allocation, len(nodes))
	err := cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) (err error) {
		lists[i], err = Allocations(ctx, s, node, o.AllowPartialView)
		return err
	})
	return slices.Concat(lists...), err
}

// PreviewSurge gives the refusals that -surge would meet on each node.
func (o Options) PreviewSurge(ctx context.Context, s wait.Session, nodes []*model.Node, allocations []*model.Allocation) (v verdict.Verdict, err error) {
	for _, node := range nodes {
		d := &drainer{Session: s, Options: o, node: node, surge: &surge{}}
		_, refusals, err := d.candidates(ctx, slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return a.NodeID != node.ID }))
		if err != nil {
			return v, err
		}
		v = v.Join(refusals)
	}
	return v, nil
}
