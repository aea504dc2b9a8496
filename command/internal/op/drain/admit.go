package drain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// admit decides whether the drain may go on, from the token's rights and a forecast.
func (d *drainer) admit(ctx context.Context) verdict.Verdict {
	lacks, err := d.lacks(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if d.options.Mode == Regardless {
		return d.admitRegardless(ctx, lacks)
	}
	refusals := verdict.Passed()
	for _, lack := range lacks {
		refusals.Add(verdict.Part{Reason: lack, State: verdict.Failed})
	}
	if !d.needsDrain() {
		return refusals.Join(d.checkAttach())
	}

	forecast, err := d.foresee(ctx)
	if err != nil {
		return refusals.Join(wait.Failed(ctx, err))
	}
	forecast.Obstacles = refusals.Join(forecast.Obstacles)
	v := forecast.Admit(d.options)
	if v.Outcome() != verdict.Done {
		// A refusal lists every obstacle. Otherwise the servers are proved, which is better.
		if servers, err := d.options.serverObstacles(ctx, d.session, []*model.Node{d.state.Node}); err == nil {
			v = servers.Join(v)
		}
	}
	d.session.Monitor.Warn(v.Warnings...)
	return v
}

func (d *drainer) foresee(ctx context.Context) (Forecast, error) {
	options := d.options
	options.losses = d.losses
	options.states = map[string]hold.State{d.state.Node.ID: d.state}
	options.ProvesQuorum = true
	return Foresee(ctx, d.session, []*model.Node{d.state.Node}, d.allocations, options)
}

// checkAttach is for a drain that is under way. If that moves services, it is Nomad's own,
// and all that is left to us is to tell how it ends.
func (d *drainer) checkAttach() verdict.Verdict {
	node := d.state.Node
	if d.options.Mode != Guarded || !node.Draining() || len(stayingServices(d.allocations)) == 0 {
		return verdict.Passed()
	}
	why := fmt.Sprintf("Nomad is already draining the services of node %q", node.Name)
	if d.options.GuardGiven {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeGuardRefused, d.subject(), "It is too late for -guard: "+why,
			`Leave it out to attach to that drain, or end it with "nomad-ext node-restore -force" first.`))
	}
	d.session.Monitor.Warn(verdict.Because(verdict.CodeGuardOff, d.subject(), "Attaching without the guard, since "+why,
		"Nomad's own drain goes on after an unhealthy replacement."))
	return verdict.Passed()
}

// lacks lists what this drain needs, and the token or Nomad does not have.
func (d *drainer) lacks(ctx context.Context) ([]verdict.Reason, error) {
	o := d.options
	var lacks []verdict.Reason
	if refusal := d.state.Refusal(); refusal != nil && (d.needsLedger() || ledger.Unreadable(refusal)) {
		lacks = append(lacks, wait.Cause(ctx, refusal))
	}
	if d.needsDrain() {
		rights, err := o.Lacks(ctx, d.session.Client, d.allocations)
		if err != nil {
			return nil, err
		}
		lacks = append(lacks, rights...)
	}
	for i, lack := range lacks {
		if o.Mode == Guarded && lack.Code != verdict.CodeRecordUnreadable {
			lacks[i].Details = append(lack.Details, orDoWithout)
		}
		if pinned := o.guarded(stayingServices(d.allocations)); o.Mode == Plain && len(pinned) > 0 {
			lacks[i].Details = append(lack.Details, consent.Anytime.Advice("leave a pinned job to Nomad", pinned[0].JobKey())...)
		}
	}
	return lacks, nil
}

const orDoWithout = "Or pass -regardless if the host goes down anyway, or -guard=false for Nomad's own drain"

// needsLedger reports whether the drain is more than Nomad's own.
func (d *drainer) needsLedger() bool {
	o := d.options
	surges := func(a *model.Allocation) bool { return o.Consent.Of(a).Surge }
	services := stayingServices(d.allocations)
	moves := len(o.guarded(services)) > 0 || slices.ContainsFunc(services, surges)
	return o.Mode != Plain || o.MaxConcurrent > 0 || o.Hold.Purpose == model.ForRun || (moves && d.needsDrain())
}

// Lacks lists the rights that a drain of some full allocations needs, and the token does
// not have. The plan finds out about its own.
func (o Options) Lacks(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) ([]verdict.Reason, error) {
	var lacks []verdict.Reason
	ask := func(
		capability, purpose string, needing []*model.Allocation, may func(context.Context, *model.Allocation) (bool, error),
	) error {
		for _, a := range oneOfEachNamespace(needing) {
			allowed, err := may(ctx, a)
			if err != nil {
				return err
			}
			if !allowed {
				lacks = append(lacks, verdict.Because(verdict.CodeDenied, verdict.AboutGroup(a.JobKey(), a.TaskGroup),
					fmt.Sprintf("The token lacks %s in namespace %q, which it takes to %s", capability, a.Namespace, purpose),
					fmt.Sprintf("Add %q to the capabilities of that namespace in its policy", capability)))
			}
		}
		return nil
	}
	var moved []*model.Allocation
	if !o.rehearsal {
		moved = o.guarded(stayingServices(allocations))
	}
	if err := ask("alloc-lifecycle", "move services safely", moved, client.MayStop); err != nil {
		return nil, err
	}
	disks := judge.Filter(allocations, func(a *model.Allocation) bool {
		return o.Mode == Guarded && judge.Staying(a) && judge.Migrates(a) && !o.Consent.Of(a).Disposable
	})
	return lacks, ask("read-fs", "verify a migrating disk", disks, client.MayReadFiles)
}

func oneOfEachNamespace(allocations []*model.Allocation) []*model.Allocation {
	samples := map[string]*model.Allocation{}
	for _, a := range allocations {
		// A node's own agent checks the token only for an allocation that it has received.
		if samples[a.Namespace] == nil || a.ClientStatus == model.ClientRunning {
			samples[a.Namespace] = a
		}
	}
	return slices.SortedFunc(maps.Values(samples), func(a, b *model.Allocation) int { return cmp.Compare(a.Namespace, b.Namespace) })
}
