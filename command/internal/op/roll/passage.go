package roll

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// retirePatience lets autopilot drop the server of a host that was retired before the next goes.
const retirePatience = 2 * time.Minute

// passage is one node's way through the phases.
type passage struct {
	*crew
	turn *run.Turn
	// health judges the node once it is back. watch keeps what it has seen from one phase to the next.
	health observe.Step
	watch  *wait.Loop
	// replaced is set if a host that is being retired has a successor, which its hook must not meet.
	replaced bool
	// drained is set once this process has drained it, which outdates the batch's plan.
	drained bool
}

func (p *passage) id() string { return p.turn.Target().ID }

func (p *passage) Do(ctx context.Context, phase model.Phase) verdict.Verdict {
	if phase == model.PhaseDraining {
		if err := p.catchUp(ctx); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	if p.replaced && phase != model.PhasePurging {
		return verdict.Passed()
	}
	node, err := p.session.Client.Node(ctx, p.id())
	switch {
	case err != nil:
		return wait.Failed(ctx, err)
	case phase == model.PhaseRestarting:
		return p.awaitReturn(ctx, node)
	case phase == model.PhasePurging:
		return p.purge(ctx)
	case node == nil:
		return verdict.Of(verdict.Failed, removed(p.turn.Target()))
	case phase == model.PhaseDraining:
		return p.drain(ctx, node)
	case phase == model.PhaseExecuting:
		return p.execute(ctx, node)
	case phase == model.PhaseRestoring:
		return p.restore(ctx, node)
	case phase == model.PhaseVerifying:
		p.watch.Step = p.health
		return p.turn.Verify(ctx, p.options.Verify, host.NodeEnv(node), p.watch.Run)
	default:
		p.watch.Step = observe.Soak(p.health, node.ID, p.options.Soak)
		return p.watch.Run(ctx)
	}
}

// removed is the failure of a node that was begun. Nomad collects one that has been down for
// a day, so its absence does not show that anybody gave it up.
func removed(target model.Target) verdict.Reason {
	return verdict.Because(verdict.CodeNodeGone, verdict.Subject{NodeID: target.ID},
		fmt.Sprintf("Node %q was removed from the cluster, and is not done", target.Name),
		"-skip="+judge.ShellWord(target.Name)+" goes on without it")
}

func (p *passage) drain(ctx context.Context, node *model.Node) verdict.Verdict {
	target := p.turn.Target()
	if err := p.takeOver(ctx, node.ID); err != nil {
		return wait.Failed(ctx, err)
	}
	options := p.options.Drain
	options.Hold = p.ownHold()
	options.Planned = p.turn.Before.Pending() && !p.drained
	options.Rollback = options.Rollback && !target.Unsound()
	options.Servers = voter.Terms{Recorded: p.run.Servers(), Done: p.rolledServers}
	if options.Retire {
		options.Servers.Patience = retirePatience
	}
	if target.Hook == model.HookCutOff && !node.Eligible() {
		// They have passed, and might not on a host that is half patched.
		options.Gates = nil
	}
	options.OnBlocked = func(ctx context.Context) error { return p.steering.giveUp(ctx, "a replacement finds no room") }
	v, _ := drain.Run(ctx, p.turn.Session, node, options)
	p.drained = true
	return v
}

// execute runs the hook, having recorded what a restart will be told by.
func (p *passage) execute(ctx context.Context, node *model.Node) verdict.Verdict {
	before, err := p.baseline(ctx, node)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	note := func(target *model.Target) {
		target.Before = before
		target.Index = node.ModifyIndex
		target.Address = host.NodeAddress(node)
		target.Hook = model.HookNotBegun
	}
	if p.options.Exec == "" {
		return wait.FailedIf(ctx, p.turn.Note(ctx, note))
	}
	if err := p.markHook(ctx, node.ID, true); err != nil {
		return wait.Failed(ctx, err)
	}
	restarts := p.options.Restart != fleet.RestartNone
	return p.turn.Exec(ctx, run.Hook{Command: p.options.Exec, Env: host.NodeEnv(node), Restarts: restarts, Note: note})
}

func (p *passage) baseline(ctx context.Context, node *model.Node) (model.Baseline, error) {
	if p.options.Restart == fleet.RestartNone {
		return model.Baseline{}, nil
	}
	stats, err := p.session.Client.HostStats(ctx, node.ID)
	before := fleet.Sample(p.turn.Target().Before, node, stats)
	if err == nil && p.options.Restart == fleet.RestartHost && before.Sampled == 0 {
		err = verdict.Because(verdict.CodeNodeNotReady, p.turn.Subject(),
			fmt.Sprintf("Node %q does not report its uptime, so a reboot could not be seen", node.Name))
	}
	return before, err
}

// awaitReturn waits for the restart. A hook that was cut off has failed if the node stays up
// without one. The host may come back as another node, if its hook reinstalled it.
func (p *passage) awaitReturn(ctx context.Context, last *model.Node) verdict.Verdict {
	target := p.turn.Target()
	if target.Hook == model.HookDone && last != nil {
		if err := p.markHook(ctx, target.ID, false); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	o := p.options
	var successor *model.Node
	v := p.turn.Session.Until(ctx, func(ctx context.Context, observer *observe.Observer) (verdict.Verdict, error) {
		node, stats, err := observer.Machine(ctx, target.ID)
		successor = nil
		if err == nil {
			successor, err = successorOf(ctx, observer, target, stats)
		}
		// A node that is newer than the hook was followed by a process that was then killed.
		followed := node != nil && target.Index > 0 && node.CreateIndex > target.Index && target.Before == model.Baseline{}
		if successor != nil || followed {
			return verdict.Passed(), err
		}
		v := fleet.Returned(target.ID, node, stats, target.Before, o.Restart, o.Drain.Goal)
		if target.Hook == model.HookCutOff {
			v = fleet.CutOff(v, node, o.RestartGrace, p.turn.Output)
		}
		return v, err
	})
	if v.Outcome() != verdict.Done || successor == nil {
		return v
	}
	return wait.FailedIf(ctx, p.follow(ctx, successor))
}

func (p *passage) purge(ctx context.Context) verdict.Verdict {
	id := p.id()
	for {
		var node *model.Node
		v := p.turn.Session.Until(ctx, func(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
			node, err = o.View.WatchNode(ctx, id)
			return fleet.Retired(id, node, p.options.Drain.Goal), err
		})
		if v.Outcome() != verdict.Done {
			return v
		}
		if node == nil {
			return wait.FailedIf(ctx, cmp.Or(hold.Forget(ctx, p.session.Client, id), voter.Free(ctx, p.session.Client, id)))
		}
		// The next round sees it gone, or waits for it to go down again.
		if err := p.session.Client.Write().PurgeNode(ctx, node); err != nil && !cluster.Is(err, cluster.Conflict) {
			return wait.Failed(ctx, err)
		}
	}
}

// Mended takes a node that an operator has returned to service for finished by hand. It must
// still prove that it works.
func (p *passage) Mended(ctx context.Context) (mended bool, how string, err error) {
	node, err := p.session.Client.Node(ctx, p.id())
	switch {
	case err != nil:
		return false, "", err
	case node == nil:
		return false, "", removed(p.turn.Target())
	case p.options.Drain.Retire:
		return false, "", nil
	}
	return node.Eligible(), fmt.Sprintf(`Or finish it by hand, and run "nomad-ext node-restore -force %s"`,
		model.Short(node.ID)), nil
}

func (p *passage) Failed(ctx context.Context, phase model.Phase) verdict.Verdict {
	switch {
	case phase.Proves():
		return p.withdraw(ctx)
	case phase == model.PhaseDraining && p.options.Drain.Rollback && !p.turn.Target().Unsound():
		// A drain that was refused has not let go of the hold by which the node was steered around.
		return wait.FailedIf(ctx, p.steering.release(ctx, p.id()))
	default:
		return verdict.Passed()
	}
}

func (*passage) Close(context.Context) {}
