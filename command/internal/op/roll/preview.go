package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxPreviewed bounds the batches that are planned before a run.
const maxPreviewed = 100

// forecast is a plan, or the failure to make one.
type forecast struct {
	verdict.Verdict
	fits []verdict.Fit
	err  error
}

// roomy reports whether everything fits for sure, and at nobody's cost.
func (f forecast) roomy() bool {
	return f.err == nil && f.Outcome() == verdict.Done && !slices.ContainsFunc(f.Warnings, func(w verdict.Reason) bool {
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
	if allocations, f.err = r.Drain.AllocationsOn(ctx, r.Session, nodes); f.err == nil {
		request := r.Drain.Preview(nodes, allocations)
		request.Avoid = avoid
		f.Verdict, f.fits, f.err = plan.Run(ctx, r.Client, request)
	}
	return f
}

// preview prints the order, and each batch's plan against the cluster as it is
// now. Its verdict is that of a dry run.
func (r *Roll) preview(ctx context.Context, loads []Load) (verdict.Verdict, error) {
	if err := r.Drain.CheckSurge(ctx, r.Client, nil); err != nil {
		return verdict.Verdict{}, err
	}
	v, size := verdict.Passed(), r.BatchSize.Of(len(r.progress.records))
	rows := [][]string{{"Batch", "Node", "ID", "Allocations", "Afterwards", "Plan"}}
	var retired, avoid, unplanned []Load
	if r.Retire {
		avoid = loads
	}
	for number, rest, previewed := 1, loads, maxPreviewed; len(rest) > 0; number++ {
		var batch []Load
		batch, rest = NextBatch(rest, size)
		summary := "not planned yet"
		if number <= previewed {
			// A retired node's work stays where it lands, so it adds up.
			if retired = append(retired, batch...); !r.Retire {
				retired = batch
			}
			f := r.plan(ctx, retired, nodesOf(avoid))
			switch {
			case f.tooLarge() && len(retired) > len(batch):
				previewed = 0
			case ctx.Err() != nil || (f.err != nil && r.Drain.Preflight == drain.PreflightStrict):
				return v, f.err
			case r.DryRun:
				summary, v = f.summary(), v.Join(r.Drain.Preflight.Admit(ctx, r.Session, f.Verdict, f.fits, f.err))
			default:
				summary = f.summary()
				r.Monitor.Warn(drain.Risks(f.Verdict)...)
			}
		}
		if number > previewed {
			unplanned = append(unplanned, batch...)
		}
		for _, load := range batch {
			rows = append(rows, []string{strconv.Itoa(number), load.Node.Name, r.Drain.ID(load.Node.ID), strconv.Itoa(load.allocations()), r.afterwards(load.Node), summary})
		}
	}
	r.Monitor.Table(rows)
	if len(unplanned) > 0 {
		first := unplanned[0].Node
		r.Monitor.Warn(verdict.Because(verdict.CodePreflightSkipped, verdict.Subject{NodeID: first.ID}, fmt.Sprintf(
			"This plan leaves out the last %s, from %q on; each is planned at its turn", verdict.Plural(len(unplanned), "node"), first.Name)))
	}
	return v, nil
}

func (f forecast) summary() string {
	if f.err != nil {
		return "cannot be planned"
	}
	for _, status := range []verdict.FitStatus{verdict.DoesNotFit, verdict.FitUnsure} {
		if i := slices.IndexFunc(f.fits, func(fit verdict.Fit) bool { return fit.Status == status }); i >= 0 {
			return fmt.Sprintf("%s: %s", status, f.fits[i].Subject().JobKey())
		}
	}
	return string(verdict.Fits)
}

func (r *Roll) afterwards(node *model.Node) string {
	switch {
	case r.Retire:
		return "purged"
	case node.Eligible() || r.progress.record(node.ID).Held:
		return "in service"
	default:
		return "ineligible"
	}
}
