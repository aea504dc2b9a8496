package roll

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// restore returns the node to service, unless somebody else keeps it out, and waits until it works.
func (p *passage) restore(ctx context.Context, node *model.Node) verdict.Verdict {
	var err error
	if p.turn.Target().Hook == model.HookDone {
		err = p.markHook(ctx, node.ID, false)
	}
	if err == nil {
		err = hold.EndShutdown(ctx, p.turn.Session, node.ID)
	}
	state, readErr := hold.Read(ctx, p.session.Client, node.ID)
	if err := cmp.Or(err, readErr); err != nil {
		return wait.Failed(ctx, err)
	}
	if obstacle := p.terms().Obstacle(state, p.options.Drain.Goal.Names); obstacle != nil {
		return p.leaveOut(ctx, state, *obstacle)
	}
	v, restored := restore.Run(ctx, p.turn.Session, node.ID, restore.Options{
		Goal: p.healthGoal(), Holder: p.run.Holder(), AllowPartialView: p.options.Drain.AllowPartialView,
	})
	if v.Outcome() != verdict.Done {
		return v
	}
	drivers := healthyDrivers(restored.Node)
	p.watch = restored.Watch
	p.health = observe.StillWorks(p.watch.Step, observe.NodeReady(node.ID, drivers, p.healthGoal()))
	// A host that has died while its system jobs were being watched still reads as ready.
	p.watch.Step = p.health
	if v := p.watch.Run(ctx); v.Outcome() != verdict.Done {
		return v
	}
	return p.noteWorking(ctx, restored.Node)
}

// leaveOut gives up a node that takes no work, once it could.
func (p *passage) leaveOut(ctx context.Context, state hold.State, obstacle verdict.Reason) verdict.Verdict {
	s := p.turn.Session
	var drivers []string
	if absence := state.Standing.Absence; absence != nil {
		drivers = absence.Drivers
	}
	p.health = observe.NodeReady(state.Node.ID, drivers, p.healthGoal())
	p.watch = &wait.Loop{Session: s, Step: p.health}
	if v := p.watch.Run(ctx); v.Outcome() != verdict.Done {
		return v
	}
	if v := voter.AwaitVotes(ctx, s, state.Node); v.Outcome() != verdict.Done {
		return v
	}
	others := slices.ContainsFunc(state.Standing.Holds(), func(held model.Hold) bool { return !p.ownHold().Same(held) })
	if others {
		s.Monitor.Warn(obstacle)
	} else {
		s.Monitor.Tell(monitor.NodeStaysOut)
		if err := voter.Free(ctx, s.Client, state.Node.ID); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	if _, err := hold.Release(ctx, s, state.Node.ID, p.terms()); err != nil {
		return wait.Failed(ctx, err)
	}
	return p.noteWorking(ctx, state.Node)
}

func healthyDrivers(node *model.Node) []string {
	var working model.Absence
	owner.NoteWorking(&working, node, nil)
	return working.Drivers
}

// noteWorking stores what must go on working once the node is done.
func (p *passage) noteWorking(ctx context.Context, node *model.Node) verdict.Verdict {
	servers, err := voter.Beside(ctx, p.session.Client, node)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	return wait.FailedIf(ctx, p.turn.Note(ctx, func(target *model.Target) {
		target.Drivers = healthyDrivers(node)
		target.Servers = servers
	}))
}

// withdraw makes a node that does not work ineligible again. What has started on it stays.
func (p *passage) withdraw(ctx context.Context) verdict.Verdict {
	target := p.turn.Target()
	node, err := p.session.Client.Node(ctx, target.ID)
	if err == nil && node != nil {
		err = p.take(ctx, target.ID)
	}
	if err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeTidyFailed, p.turn.Subject(),
			fmt.Sprintf("Node %q could not be made ineligible again, and may be given work", target.Name), wait.Cause(ctx, err).Message))
	}
	if node != nil && node.Eligible() {
		p.turn.Session.Monitor.Warn(verdict.Because(verdict.CodeNodeWithdrawn, p.turn.Subject(),
			fmt.Sprintf("Node %q is ineligible again, since it does not work", target.Name)))
	}
	return verdict.Passed()
}
