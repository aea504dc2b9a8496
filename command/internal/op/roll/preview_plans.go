package roll

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// planAll plans as many of the first batches as it can, and looks for the other obstacles of all.
func (f *forecaster) planAll(ctx context.Context) error {
	planEach := f.planEach
	if f.options.Drain.Retire {
		planEach = f.planTogether
	}
	planned, err := planEach(ctx)
	if err != nil {
		return err
	}
	rest := slices.Concat(f.batches[planned:]...)
	if len(rest) > 0 {
		first := rest[0].node
		f.session.Monitor.Warn(verdict.Because(verdict.CodePreflightSkipped, verdict.Subject{NodeID: first.ID},
			fmt.Sprintf("This plan leaves out the last %s, from %q on; each is planned when the roll reaches it",
				verdict.Plural(len(rest), "node"), first.Name)))
	}
	if f.options.Drain.Retire {
		rest = slices.Concat(f.batches...)
	}
	options := f.options.Drain
	options.Planned = true
	forecast, err := drain.Foresee(ctx, f.session, nodesOf(rest), allocationsOf(rest), options)
	f.obstacles.Gather(forecast.Obstacles)
	return err
}

// planEach gives the number of batches that it could plan.
func (f *forecaster) planEach(ctx context.Context) (int, error) {
	batches := f.batches[:min(len(f.batches), maxPreviewed)]
	var number atomic.Int64
	defer f.session.Monitor.Doing(func() string { return fmt.Sprintf("Planning batch %d of %d", number.Load(), len(batches)) })()
	for i, batch := range batches {
		number.Add(1)
		forecast, err := f.foresee(ctx, batch)
		if err != nil || (f.returning && forecast.Plan.Fault == nil && !fits(forecast.Plan)) {
			// The plan lacks the nodes that will be back by then.
			return i, err
		}
		f.obstacles.Gather(forecast.Obstacles)
		if err := f.accept(forecast.Plan); err != nil {
			return i, err
		}
		f.sumUp(batch, f.summary(forecast.Plan))
		if fault := forecast.Plan.Fault; fault != nil && fault.Code == verdict.CodeUnreachable {
			// The leader may still be working on that plan.
			return i + 1, nil
		}
	}
	return len(batches), nil
}

// planTogether is planEach for -retire. A retired node's work stays where it lands, so it
// adds up: if all of it fits, every batch does. Otherwise the first that does not is found by halving.
func (f *forecaster) planTogether(ctx context.Context) (int, error) {
	count := len(f.batches)
	if count == 0 {
		return 0, nil
	}
	defer f.session.Monitor.Doing(func() string { return "Planning where the work of the retired nodes goes" })()
	avoid := nodesOf(slices.Concat(slices.Concat(f.batches...), f.known(f.run.Targets(model.Target.Pending))))
	planFirst := func(count int) fit.Forecast { return f.plan(ctx, slices.Concat(f.batches[:count]...), avoid) }
	whole := planFirst(count)
	for whole.Fault != nil && whole.Fault.Code == verdict.CodePlanTooLarge && count > 1 {
		count /= 2
		whole = planFirst(count)
	}
	if err := f.accept(whole); err != nil {
		return 0, err
	}
	fitting := 0
	if whole.Fault == nil && f.summary(whole) != string(fit.Fits) {
		fitting = sort.Search(count-1, func(i int) bool { return f.summary(planFirst(i+1)) != string(fit.Fits) })
	}
	f.sumUp(slices.Concat(f.batches[:fitting]...), string(fit.Fits))
	f.sumUp(slices.Concat(f.batches[fitting:count]...), f.summary(whole))
	return count, ctx.Err()
}

// accept takes in a plan. Its error says that none can be made, and one is needed.
func (f *forecaster) accept(plan fit.Forecast) error {
	preflight := f.options.Drain.Preflight
	if plan.Fault != nil && preflight == fit.PreflightStrict {
		return *plan.Fault
	}
	f.plans.Gather(fit.Admit(plan, preflight))
	return nil
}

func (f *forecaster) sumUp(loads []load, summary string) {
	for _, l := range loads {
		f.rows[l.node.ID][planColumn] = summary
	}
}

// summary is a plan's cell in the table.
func (f *forecaster) summary(plan fit.Forecast) string {
	if plan.Fault != nil {
		return "cannot be planned"
	}
	for _, status := range []fit.Status{fit.DoesNotFit, fit.Unsure, fit.Pinned} {
		if i := slices.IndexFunc(plan.Fits, func(group fit.Group) bool { return group.Status == status }); i >= 0 {
			return fmt.Sprintf("%s: %s", status, plan.Fits[i].Subject().JobKey())
		}
	}
	if f.options.Drain.Preflight == fit.PreflightOff && len(plan.Verdict.Parts) == 0 {
		return "not planned"
	}
	return string(fit.Fits)
}
