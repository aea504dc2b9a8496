package drain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// briefShare is the part of its deadline that a host which goes down regardless spends on
// waiting for a turn, for another surge, or for its extra instances.
const briefShare = 4

// briefly bounds a wait that a drain regardless can do without.
func (d *drainer) briefly(ctx context.Context) (context.Context, context.CancelFunc) {
	if d.options.Mode != Regardless {
		return context.WithCancel(ctx)
	}
	limit := cmp.Or(d.options.Deadline, time.Hour) / briefShare
	if end, bounded := ctx.Deadline(); bounded {
		limit = min(limit, time.Until(end)/briefShare)
	}
	return context.WithTimeoutCause(ctx, limit, verdict.Because(verdict.CodeDeadlinePassed, d.subject(),
		fmt.Sprintf("The host goes down regardless, so this wait is given up after %s", limit.Round(time.Second))))
}

// leaseSurges takes the leases for the node's surges, and what a dead process left of them.
// A live one is waited for: a drain now would stop the instances that it has yet to replace.
func (d *drainer) leaseSurges(ctx context.Context) (disturbed bool, err error) {
	if d.state.Fault != nil || d.unguarded {
		return false, nil
	}
	var allocations []*model.Allocation
	if d.needsDrain() {
		allocations = d.allocations
	} else if len(d.options.Consent.Surge) > 0 && len(stayingServices(d.allocations)) > 0 {
		defer d.warnLateSurge()
	}
	waiting, cancel := d.briefly(ctx)
	defer cancel()
	disturbed, err = d.surge.Lease(waiting, allocations, surge.Suspects(d.state, d.allocations), surge.WaitForLive)
	if err != nil {
		return true, d.unlessRegardless(ctx, wait.Cause(waiting, err))
	}
	return disturbed, nil
}

// skipWishedSurges lets Nomad's own drain work without the ledger, whatever jobs ask for.
func (d *drainer) skipWishedSurges() {
	if d.options.Mode != Plain || d.options.AttachOnly || d.state.Remembered() {
		return
	}
	before := d.options.Consent
	d.options.Consent.Hurried = true
	for _, a := range stayingServices(d.allocations) {
		if before.Of(a).Surge && !d.options.Consent.Of(a).Surge {
			d.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, judge.GroupOf(a),
				judge.GroupName(a.JobKey(), a.TaskGroup)+" moves without the surge that it asks for, which needs our records"))
		}
	}
}

func (d *drainer) warnLateSurge() {
	if len(d.surge.Raised()) == 0 {
		d.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, d.subject(),
			"It is too late for -surge: the drain is under way"))
	}
}

// raise starts the extra instances.
func (d *drainer) raise(ctx context.Context) verdict.Verdict {
	waiting, cancel := d.briefly(ctx)
	defer cancel()
	v := d.moveSickFirst(waiting)
	if v.Outcome() == verdict.Done {
		v = d.surge.Raise(waiting, d.allocations)
	}
	for group := range d.surge.Raised() {
		if d.options.OnRaised != nil {
			d.options.OnRaised(group.JobKey())
		}
	}
	if v.Outcome() == verdict.Done || d.options.Mode != Regardless || ctx.Err() != nil {
		return v
	}
	d.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, d.subject(), "Moving without a surge", v.Err().Error()))
	return wait.FailedIf(ctx, d.unlessRegardless(ctx, d.surge.Undo(ctx)))
}

// moveSickFirst moves the instances of surging jobs that are known not to serve. That costs
// nothing, and the deployment that raises the count would wait for them in vain.
func (d *drainer) moveSickFirst(ctx context.Context) verdict.Verdict {
	surging := judge.Filter(stayingServices(d.allocations), func(a *model.Allocation) bool { return d.options.Consent.Of(a).Surge })
	if len(surging) == 0 || d.unguarded || !d.own.Remembers() {
		return verdict.Passed()
	}
	client := d.session.Client
	rules := budget.Rules{Consent: d.options.Consent}
	budgets, err := observe.Budgets(ctx, client, surging, rules, d.options.Goal)
	sick := judge.Filter(surging, func(a *model.Allocation) bool {
		isSick := func(i budget.Instance) bool { return i.ID == a.ID && i.Sick && i.Standing == budget.Idle }
		return slices.ContainsFunc(budgets[judge.GroupOf(a)].Instances, isSick) && rules.Obstacle(a, a.Job) == nil
	})
	if err != nil || len(sick) == 0 {
		return wait.FailedIf(ctx, err)
	}
	ctx, end := d.beginGuarding(ctx)
	defer end()
	if v := d.move(ctx, sick, judge.UntilHealthy); v.Outcome() != verdict.Done {
		return v
	}
	allocations, err := client.NodeAllocations(ctx, d.state.Node.ID)
	if err == nil {
		d.allocations = allocations
	}
	return wait.FailedIf(ctx, err)
}

// lowerIfMoved puts the counts back, unless a raised group is among the allocations that
// have yet to move.
func (d *drainer) lowerIfMoved(ctx context.Context, later []*model.Allocation) verdict.Verdict {
	raised := d.surge.Raised()
	awaited := slices.ContainsFunc(later, func(a *model.Allocation) bool {
		_, isRaised := raised[judge.GroupOf(a)]
		return isRaised
	})
	if awaited || d.options.Mode != Guarded {
		return verdict.Passed()
	}
	return d.surge.Lower(ctx)
}

// whileRaised gives the context for a write that counts on the extra instances.
func (d *drainer) whileRaised(ctx context.Context) context.Context {
	if d.options.Mode == Regardless {
		return ctx
	}
	return d.surge.Guard(ctx)
}
