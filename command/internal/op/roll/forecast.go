package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// forecast is a plan, or the failure to make one.
type forecast struct {
	verdict verdict.Verdict
	fits    []fit.Group
	err     error
}

// plan previews the drain of some nodes, with what they had when they were weighed.
func (r *Roll) plan(ctx context.Context, batch []Load, avoid []*model.Node) (f forecast) {
	request := r.options.Drain.Preview(nodesOf(batch), allocationsOf(batch))
	request.Avoid = avoid
	f.verdict, f.fits, f.err = plan.Run(ctx, r.session.Client, request)
	return f
}

// judgePlan decides by -preflight whether the planned nodes may be drained.
func (r *Roll) judgePlan(ctx context.Context, f forecast) verdict.Verdict {
	return plan.Admit(ctx, r.session, r.options.Drain.Preflight, fit.Forecast{Verdict: f.verdict, Fits: f.fits}, f.err)
}

// passes reports whether there is a plan, and nothing in it fails.
func (f forecast) passes() bool { return f.err == nil && f.verdict.Outcome() == verdict.Done }

// roomy reports whether everything fits for sure, and at nobody's cost.
func (f forecast) roomy() bool {
	return f.passes() && !slices.ContainsFunc(f.verdict.Warnings, func(w verdict.Reason) bool {
		return w.Code == verdict.CodePreemption || w.Code == verdict.CodeFitUnsure
	}) && !slices.ContainsFunc(f.fits, func(g fit.Group) bool { return g.Status == fit.Pinned })
}

func (f forecast) tooLarge() bool {
	reason, _ := errors.AsType[verdict.Reason](f.err)
	return reason.Code == verdict.CodePlanTooLarge
}

// summary is the plan's cell in a table.
func (f forecast) summary() string {
	if f.err != nil {
		return "cannot be planned"
	}
	for _, status := range []fit.Status{fit.DoesNotFit, fit.Unsure, fit.Pinned} {
		if i := slices.IndexFunc(f.fits, func(g fit.Group) bool { return g.Status == status }); i >= 0 {
			return fmt.Sprintf("%s: %s", status, f.fits[i].Subject().JobKey())
		}
	}
	return string(fit.Fits)
}
