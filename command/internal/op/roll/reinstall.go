package roll

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
)

// successorOf gives the node that a target's host has become, or nil. stats is the answer of
// the target's own agent, and nil if it gave none.
func successorOf(ctx context.Context, o *observe.Observer, target model.Target, stats *model.HostStats) (*model.Node, error) {
	if stats != nil {
		return nil, nil
	}
	stubs, err := o.View.WatchFleet(ctx, false)
	return fleet.Reinstalled(target, stubs), err
}

// reinstalled is successorOf for a target whose hook an earlier process may have run.
func (w *Work) reinstalled(ctx context.Context, target model.Target) (*model.Node, error) {
	if target.Index == 0 {
		return nil, nil
	}
	observer := observe.New(w.session.Client)
	_, stats, err := observer.Machine(ctx, target.ID)
	if err != nil {
		return nil, err
	}
	return successorOf(ctx, observer, target, stats)
}

// catchUp finds out whether an earlier hook has reinstalled the host. The new node has been
// taking work, so that is the one to drain before the hook runs again.
func (p *passage) catchUp(ctx context.Context) error {
	successor, err := p.reinstalled(ctx, p.turn.Target())
	switch {
	case err != nil || successor == nil:
		return err
	case p.options.Drain.Retire:
		p.replaced = true
		return nil
	default:
		return p.follow(ctx, successor)
	}
}

// follow goes on with the node that a host has become, which takes over what the old one had
// to prove. The old one stays ineligible, since it may read as ready for a while yet.
func (p *passage) follow(ctx context.Context, successor *model.Node) error {
	client := p.session.Client
	target := p.turn.Target()
	p.turn.Session.Monitor.Tell(monitor.Reinstalled(successor))
	old, err := hold.Read(ctx, client, target.ID)
	if err != nil {
		return err
	}
	request := hold.Request{Hold: p.ownHold()}
	request.Hold.HookOpen = p.options.Exec != "" && target.Unsound()
	// Without a hold, it has been handed over by a process that was then killed.
	if absence := old.Record.Absence; absence != nil && !absence.Returning() {
		request.Before = absence
	}
	if _, err := hold.Take(ctx, client, successor.ID, request); err != nil {
		return err
	}
	if err := voter.Transfer(ctx, client, target.ID, successor.ID); err != nil {
		return err
	}
	if err := hold.Forget(ctx, client, target.ID); err != nil {
		return err
	}
	return p.turn.Note(ctx, func(t *model.Target) {
		t.ID = successor.ID
		t.Before = model.Baseline{}
	})
}
