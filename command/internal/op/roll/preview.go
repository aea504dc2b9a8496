package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxPreviewed bounds the batches that are planned before a run.
const maxPreviewed = 100

// forecast is a plan, or the failure to make one.
type forecast struct {
	verdict verdict.Verdict
	fits    []judge.Fit
	err     error
}

// roomy reports whether everything fits for sure, and at nobody's cost.
func (f forecast) roomy() bool {
	return f.err == nil && f.verdict.Outcome() == verdict.Done && !slices.ContainsFunc(f.verdict.Warnings, func(w verdict.Reason) bool {
		return w.Code == verdict.CodePreemption || w.Code == verdict.CodeFitUnsure
	})
}

func (f forecast) tooLarge() bool {
	reason, _ := errors.AsType[verdict.Reason](f.err)
	return reason.Code == verdict.CodePlanTooLarge
}

func (r *Roll) plan(ctx context.Context, batch []Load, avoid []*model.Node) (f forecast) {
	nodes := nodesOf(batch)
	var allocations []*model.Allocation
	allocations, f.err = access.AllocationsOn(ctx, r.session, nodes, r.options.Drain.AllowPartialView)
	if f.err == nil {
		request := r.options.Drain.Preview(nodes, allocations)
		request.Avoid = avoid
		f.verdict, f.fits, f.err = plan.Run(ctx, r.session.Client, request)
	}
	return f
}

// preview prints the order, and each batch's plan against the cluster as it is
// now. Its verdict is that of a dry run.
func (r *Roll) preview(ctx context.Context, loads []Load) (verdict.Verdict, error) {
	if err := r.options.Drain.Surge.Check(ctx, r.session.Client, nil); err != nil {
		return verdict.Verdict{}, err
	}
	v := verdict.Passed()
	size := r.options.BatchSize.Of(len(r.progress.records))
	rows := [][]string{{"Batch", "Node", "ID", "Allocations", "Afterwards", "Plan"}}
	var retired, avoid, unplanned []Load
	if r.options.Retire {
		avoid = loads
	}
	rest := loads
	previewed := maxPreviewed
	for number := 1; len(rest) > 0; number++ {
		var batch []Load
		batch, rest = NextBatch(rest, size)
		summary := "not planned yet"
		if number <= previewed {
			// A retired node's work stays where it lands, so it adds up.
			retired = append(retired, batch...)
			if !r.options.Retire {
				retired = batch
			}
			f := r.plan(ctx, retired, nodesOf(avoid))
			switch {
			case f.tooLarge() && len(retired) > len(batch):
				previewed = 0
			case ctx.Err() != nil || (f.err != nil && r.options.Drain.Preflight == judge.PreflightStrict):
				return v, f.err
			case r.options.DryRun:
				summary = f.summary()
				v = v.Join(r.admit(ctx, f))
			default:
				summary = f.summary()
				r.session.Monitor.Warn(judge.Risks(f.verdict)...)
			}
		}
		if number > previewed {
			unplanned = append(unplanned, batch...)
		}
		for _, load := range batch {
			rows = append(rows, []string{strconv.Itoa(number), load.Node.Name, r.options.Drain.Goal.Names.ID(load.Node.ID), strconv.Itoa(load.allocations()), r.afterwards(load.Node), summary})
		}
	}
	r.session.Monitor.Table(rows)
	if len(unplanned) > 0 {
		first := unplanned[0].Node
		r.session.Monitor.Warn(verdict.Because(verdict.CodePreflightSkipped, verdict.Subject{NodeID: first.ID}, fmt.Sprintf(
			"This plan leaves out the last %s, from %q on; each is planned at its turn", verdict.Plural(len(unplanned), "node"), first.Name)))
	}
	return v, nil
}

func (f forecast) summary() string {
	if f.err != nil {
		return "cannot be planned"
	}
	for _, status := range []judge.FitStatus{judge.DoesNotFit, judge.FitUnsure} {
		if i := slices.IndexFunc(f.fits, func(fit judge.Fit) bool { return fit.Status == status }); i >= 0 {
			return fmt.Sprintf("%s: %s", status, f.fits[i].Subject().JobKey())
		}
	}
	return string(judge.Fits)
}

func (r *Roll) afterwards(node *model.Node) string {
	switch {
	case r.options.Retire:
		return "purged"
	case node.Eligible() || r.progress.record(node.ID).Cordoned:
		return "in service"
	default:
		return "ineligible"
	}
}

func (r *Roll) admit(ctx context.Context, f forecast) verdict.Verdict {
	return plan.Admit(ctx, r.session, r.options.Drain.Preflight, judge.Forecast{Verdict: f.verdict, Fits: f.fits}, f.err)
}
