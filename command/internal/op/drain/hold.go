package drain

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// rememberEvery is the least time between two writes that only add what has been seen. What
// a kill loses of that is seen again, unless Nomad collects it first.
// A large record takes several requests, so each allocation earns a rest of its own.
const (
	rememberEvery = 2 * time.Second
	restForEach   = 40 * time.Millisecond
)

// take records what the drain answers for, and then takes the node out of service.
func (d *drainer) take(ctx context.Context) error {
	client := d.session.Client
	node := d.state.Node
	if run := d.state.Standing.Find(model.ForRun); run != nil && !run.Same(d.options.Hold) {
		d.session.Monitor.Tell(monitor.HeldBy(node, run.Holder))
	}
	request, err := d.holdRequest(ctx)
	if err != nil {
		return err
	}
	own, err := hold.Take(ctx, client, node.ID, request)
	if own != nil {
		if d.own == nil {
			d.stopBeating = own.Beat(ctx)
		}
		d.own = own
		d.reached = max(d.reached, held)
	}
	if err != nil {
		return err
	}
	d.state = own.State()
	if !own.Remembers() {
		d.forgetful(ctx)
		return nil
	}
	if d.options.Hold.Purpose != model.ForRun {
		hold.Sweep(ctx, client, node.ID)
	}
	// Work may have been placed up to the moment when the node became ineligible.
	allocations, err := client.NodeAllocations(ctx, node.ID)
	if err == nil {
		d.allocations = allocations
	}
	return err
}

// forgetful says what a drain without the ledger cannot remember.
func (d *drainer) forgetful(ctx context.Context) {
	cause := wait.Cause(ctx, d.own.State().Refusal())
	if d.options.Mode == Regardless && !d.unguarded {
		d.fallBack(cause)
	}
	d.session.Monitor.Warn(verdict.Because(verdict.CodeHoldUnrecorded, d.subject(),
		"This drain cannot remember lost disks, other holders, or allocations that Nomad collects", cause.Message))
}

// holdRequest describes our hold, and what is on the node.
func (d *drainer) holdRequest(ctx context.Context) (request hold.Request, err error) {
	request = hold.Request{
		Hold: d.options.Hold, Allocations: d.allocations, Forgetful: d.options.Mode == Regardless || !d.needsLedger(),
	}
	request.Hold.Message = d.options.Meta["message"]
	if d.turn != nil {
		request.Hold.Turn = d.options.TurnGroup
	}
	request.Vouched, err = surge.Cordoned(ctx, d.session.Client, d.state, d.allocations)
	if err != nil {
		return request, err
	}
	if err := d.findDown(ctx); err != nil {
		return request, err
	}
	var present []model.Owed
	for _, a := range d.allocations {
		if a.Stopped() || d.observer.Goal.Ignores(a) {
			continue
		}
		present = append(present, model.OwedOf(a))
		if a.JobType == model.Service && d.options.Consent.Of(a).Pinned {
			request.Pinned = append(request.Pinned, a.JobKey())
		}
	}
	if d.state.Standing.Absence == nil {
		for _, owed := range d.state.Owed() {
			d.session.Monitor.Tell(monitor.StillOwed(d.state.Node, owed))
		}
	}
	request.Owed = func(recorded []model.Owed) []model.Owed {
		return d.observer.Annotate(model.MergeOwed(recorded, present))
	}
	return request, nil
}

// findDown notes the services on the node that serve nowhere, and not through a move of ours.
func (d *drainer) findDown(ctx context.Context) error {
	moved := map[model.JobKey]bool{}
	for _, owed := range d.state.Owed() {
		moved[owed.Job] = moved[owed.Job] || owed.Seen.Moved
		if owed.Seen.WasDown {
			d.observer.WasDown[verdict.AboutGroup(owed.Job, owed.Group)] = true
		}
	}
	services := judge.Filter(d.allocations, func(a *model.Allocation) bool {
		failed := a.FailedInPlace() && a.NextAllocation == ""
		here := failed || (judge.Staying(a) && !d.state.Drained() && !d.state.Node.Unreachable())
		return a.JobType == model.Service && here && (!moved[a.JobKey()] || d.observer.WasDown[judge.GroupOf(a)])
	})
	return d.judgeDown(ctx, services)
}

// judgeDown notes for the groups of some full allocations whether they serve nowhere now.
func (d *drainer) judgeDown(ctx context.Context, services []*model.Allocation) error {
	down, err := observe.WhollyDown(ctx, d.session.Client, services, budget.Rules{Consent: d.options.Consent}, d.options.Goal)
	if err != nil {
		return err
	}
	for _, a := range services {
		d.observer.WasDown[judge.GroupOf(a)] = down[judge.GroupOf(a)]
	}
	return nil
}

// seen adds to a record all that this process has seen.
func (d *drainer) seen(record *model.NodeRecord) {
	record.Owed = d.storage.Record(d.observer.Annotate(model.MergeOwed(record.Owed, d.observer.Seen())))
	record.LostDisks = d.losses.Merge(record.LostDisks)
}

// remember brings the record up to date.
func (d *drainer) remember(ctx context.Context) error {
	d.remembered = time.Now()
	return d.ledgerFault(ctx, d.own.Update(ctx, d.seen))
}

// rememberSoon does that after a confirmed verdict. A lost disk is stored at once.
func (d *drainer) rememberSoon(ctx context.Context, v verdict.Verdict) error {
	lost := d.losses.Note(v, d.observer.Moves)
	rest := max(rememberEvery, restForEach*time.Duration(len(d.observer.Moves)))
	if d.own == nil || (!lost && time.Since(d.remembered) < rest) {
		return nil
	}
	return d.remember(ctx)
}

// ledgerFault passes over a record that has been damaged under a drain regardless.
func (d *drainer) ledgerFault(ctx context.Context, err error) error {
	if ledger.Unreadable(err) {
		return d.unlessRegardless(ctx, err)
	}
	return err
}

// settle records that the node has been called safe, so that no other process's rollback
// returns it.
func (d *drainer) settle(ctx context.Context, v verdict.Verdict) verdict.Verdict {
	if err := d.ledgerFault(ctx, d.own.Settle(ctx, model.HoldSafe, d.seen)); err != nil {
		return v.Abort(wait.Cause(ctx, err))
	}
	return v
}
