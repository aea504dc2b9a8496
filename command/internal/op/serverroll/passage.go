package serverroll

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// lateStop is how long a resume waits for the stop that an earlier process's hook may have
// set going, before it runs the hook again.
const lateStop = 15 * time.Second

// passage is one server's way through the phases.
type passage struct {
	*crew
	turn *run.Turn
	name string
	// again is set if its hook has run before, and so may have left it down.
	again bool
	// permit is set once the server may go.
	permit *voter.Permit
	// lifeline is set if it was opened before the hook began.
	lifeline *cluster.Lifeline
}

func (p *passage) Do(ctx context.Context, phase model.Phase) verdict.Verdict {
	switch phase {
	case model.PhaseYielding:
		return p.yield(ctx)
	case model.PhaseExecuting:
		return p.execute(ctx)
	case model.PhaseRestarting:
		return p.awaitStop(ctx)
	case model.PhaseRejoining:
		return p.awaitVote(ctx)
	case model.PhaseVerifying:
		return p.verify(ctx)
	default:
		return p.soak(ctx)
	}
}

// forget makes what has been seen of the servers so far no evidence.
func (p *passage) forget() { p.prover = &voter.Prover{Client: p.Session.Client} }

// until waits on the servers.
func (p *passage) until(ctx context.Context, rule func(quorum.Count) verdict.Verdict) verdict.Verdict {
	return p.turn.Session.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		count, err := p.prover.Count(ctx)
		return rule(count), err
	})
}

// yield waits until the server can be spared, and no longer leads.
func (p *passage) yield(ctx context.Context) verdict.Verdict {
	// It may be starting over.
	p.Close(ctx)
	p.turn.Session.Monitor.Tell(monitor.ServerNext(p.name))
	hook := p.turn.Target().Hook
	if hook == model.HookCutOff {
		if _, v := p.awaitLateStop(ctx); v.Outcome() != verdict.Done {
			return v
		}
	}
	p.again = hook != model.HookNotBegun || p.turn.Target().Suspect
	patience := quorum.Silence
	if hook != model.HookNotBegun {
		p.forget()
		patience = max(patience, p.Options.RestartGrace)
	}
	waiting := p.run.Targets(func(t model.Target) bool { return !t.Over() && t.Name != p.name })
	v := p.until(ctx, func(count quorum.Count) verdict.Verdict {
		v := sound(count, waiting)
		if !p.again {
			v.Add(quorum.Sound(count, p.name))
		} else if own := quorum.Back(count, p.name); own.State != verdict.Done {
			// Its hook may be what brings it back. One that comes back by itself must be seen to stop again.
			own.Details = []string{fmt.Sprintf("If it is not back within %s, its -exec command runs again", patience)}
			v.Add(own.Lapses(patience, verdict.Done, "", ""))
		}
		return v
	})
	if v.Outcome() != verdict.Done {
		return v
	}

	terms := voter.Terms{Recorded: p.run.Servers(), Prover: p.prover}
	for _, done := range p.run.Targets(run.Finished) {
		terms.Done = append(terms.Done, done.Name)
	}
	p.permit, v = voter.ForServer(ctx, p.turn.Session, p.name, p.run.Holder(), terms)
	if v.Outcome() != verdict.Done {
		return v
	}
	return p.permit.Confirm(ctx)
}

func (p *passage) read(ctx context.Context) (model.Server, error) {
	servers, err := p.Session.Client.Servers(ctx)
	server, _ := quorum.Count{Servers: servers}.Find(p.name)
	server.ID = cmp.Or(server.ID, p.turn.Before.ID)
	return server, err
}

func (p *passage) execute(ctx context.Context) verdict.Verdict {
	server, err := p.read(ctx)
	if err == nil {
		p.lifeline, err = p.Session.Client.OpenLifeline(ctx, p.name)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if p.lifeline.Stopped() && !p.again {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeServerDown, p.turn.Subject(),
			fmt.Sprintf("Server %q cannot be reached, so its restart could not be seen", p.name)))
	}
	if p.lifeline.Own {
		p.turn.Session.Monitor.Tell(monitor.ServerIsOurAgent(p.name))
	}
	return p.turn.Exec(ctx, run.Hook{
		// A hook that is cut off by a server which was down already has restarted nothing.
		Command: p.Options.Exec, Env: host.ServerEnv(server), Restarts: !p.lifeline.Stopped(),
		Note: func(target *model.Target) {
			// A retry must not forget the version from which it fell.
			target.Version = cmp.Or(target.Version, server.Version)
			target.Running = server.Version
		},
	})
}

// awaitStop waits until the server is seen to stop. A hook may return long before that.
func (p *passage) awaitStop(ctx context.Context) verdict.Verdict {
	if p.lifeline == nil {
		stopped, v := p.awaitLateStop(ctx)
		if v.Outcome() == verdict.Done && !stopped {
			p.turn.Session.Monitor.Tell(monitor.RestartUnseen(p.name))
			p.turn.StartOver()
		}
		return v
	}
	grace := p.Options.RestartGrace
	idle := verdict.Lapse{After: grace, State: verdict.Failed, Code: verdict.CodeHookFailed, Message: fmt.Sprintf(
		"Server %q did not stop within %s of its -exec command (-restart-grace)", p.name, grace)}
	_, v := p.watchForStop(ctx, p.lifeline, idle)
	return v
}

func (p *passage) awaitLateStop(ctx context.Context) (stopped bool, v verdict.Verdict) {
	lifeline, err := p.Session.Client.OpenLifeline(ctx, p.name)
	if err != nil {
		return false, wait.Failed(ctx, err)
	}
	defer lifeline.Close()
	return p.watchForStop(ctx, lifeline, verdict.Lapse{After: min(lateStop, p.Options.RestartGrace), State: verdict.Done})
}

// watchForStop takes a new version for proof too. idle is what a server that goes on running comes to.
func (p *passage) watchForStop(
	ctx context.Context, lifeline *cluster.Lifeline, idle verdict.Lapse,
) (stopped bool, v verdict.Verdict) {
	target := p.turn.Target()
	v = p.turn.Session.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		stopped = stopped || lifeline.Stopped()
		if !stopped && !target.Suspect {
			members, err := p.Session.Client.Members(ctx)
			if err != nil {
				return verdict.Verdict{}, err
			}
			server, known := quorum.Count{Servers: members}.Find(p.name)
			stopped = lifeline.Stopped() || (known && server.Version != "" && target.Running != "" && server.Version != target.Running)
		}
		if stopped {
			return verdict.Of(verdict.Done, verdict.Reason{Message: fmt.Sprintf("Server %q was seen to stop", p.name)}), nil
		}
		reason := verdict.Because(verdict.CodeRestartPending, p.turn.Subject(), fmt.Sprintf("Server %q has not stopped yet", p.name))
		reason.Details = p.turn.Output
		return verdict.Verdict{Parts: []verdict.Part{{Reason: reason, Lapse: &idle, Poll: true}}}, nil
	})
	return stopped, v
}

func (p *passage) awaitVote(ctx context.Context) verdict.Verdict {
	p.forget()
	before := p.turn.Target().Version
	v := p.until(ctx, func(count quorum.Count) verdict.Verdict {
		back := verdict.Verdict{Parts: []verdict.Part{quorum.Returned(count, p.name)}}
		if back.Outcome() != verdict.Done {
			return back
		}
		server, _ := count.Find(p.name)
		return back.Join(quorum.Upgraded(server, before))
	})
	if v.Outcome() != verdict.Done {
		return v
	}
	if err := p.giveBack(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	return v
}

func (p *passage) verify(ctx context.Context) verdict.Verdict {
	server, err := p.read(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	return p.turn.Verify(ctx, p.Options.Verify, host.ServerEnv(server), func(ctx context.Context) verdict.Verdict {
		p.forget()
		return p.until(ctx, func(count quorum.Count) verdict.Verdict { return sound(count, []model.Target{p.turn.Target()}) })
	})
}

// soak fails a server that falls behind, or stops for however short a time.
func (p *passage) soak(ctx context.Context) verdict.Verdict {
	lifeline, err := p.Session.Client.OpenLifeline(ctx, p.name)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	defer lifeline.Close()
	subject := p.turn.Subject()
	return p.until(ctx, func(count quorum.Count) verdict.Verdict {
		if lifeline.Stopped() {
			return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeSoakFailed, subject,
				fmt.Sprintf("During the soak: server %q stopped", p.name)))
		}
		v := sound(count, []model.Target{p.turn.Target()})
		watching := verdict.Because(verdict.CodeSoaking, subject, fmt.Sprintf("Watching it for %s (-soak)", p.Options.Soak))
		v.Add(verdict.Part{Reason: watching}.Polled().DependentIf(true).Lapses(p.Options.Soak, verdict.Done, "", ""))
		return v
	})
}

// giveBack frees the server's place, and one that an earlier process kept for it.
func (p *passage) giveBack(ctx context.Context) error {
	if p.permit != nil {
		p.permit.Release(ctx)
	}
	return voter.Free(ctx, p.Session.Client, p.name)
}

// Mended is never so: nothing shows that somebody has restarted a server by hand.
func (p *passage) Mended(context.Context) (bool, string, error) { return false, "", nil }

// Failed frees the place. If the server is down, a barrier shows that to whoever asks next.
func (p *passage) Failed(ctx context.Context, _ model.Phase) verdict.Verdict {
	// A place that stays says how to end it.
	_ = p.giveBack(ctx)
	return verdict.Passed()
}

func (p *passage) Close(ctx context.Context) {
	if p.lifeline != nil {
		p.lifeline.Close()
	}
	p.permit.Leave(ctx)
	p.lifeline = nil
	p.permit = nil
}
