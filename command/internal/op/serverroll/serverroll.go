// Package serverroll restarts or upgrades a region's servers, one at a time.
package serverroll

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Noun is what this kind of run calls a target.
const Noun = "server"

// Options describe what is done to each server.
type Options struct {
	// Names are the servers that were asked for, or empty for all.
	Names []string
	Exec  string
	// RestartGrace is how long a server may go on running after its hook.
	RestartGrace time.Duration
	Verify       []string
	Soak         time.Duration
	DryRun       bool
}

// Work is a roll of servers.
type Work struct {
	Session wait.Session
	Options Options
}

// Noun implements run.Work.
func (Work) Noun() string { return Noun }

// Subject implements run.Work.
func (Work) Subject(t model.Target) verdict.Subject { return verdict.Subject{Server: t.Name} }

// Phases implements run.Work.
func (w Work) Phases() []model.Phase {
	phases := []model.Phase{model.PhaseYielding, model.PhaseExecuting, model.PhaseRestarting, model.PhaseRejoining}
	if len(w.Options.Verify) > 0 {
		phases = append(phases, model.PhaseVerifying)
	}
	if w.Options.Soak > 0 {
		phases = append(phases, model.PhaseSoaking)
	}
	return phases
}

// Select implements run.Work.
func (w Work) Select(ctx context.Context) (model.Run, error) {
	servers, err := w.Session.Client.Servers(ctx)
	if err != nil {
		return model.Run{}, err
	}
	count := quorum.Count{Servers: servers}
	present := quorum.Present(servers)
	names := quorum.Names(present)
	if len(w.Options.Names) > 0 {
		names = nil
	}
	for _, typed := range w.Options.Names {
		name, err := pick(present, typed)
		if err != nil {
			return model.Run{}, err
		}
		names = append(names, name)
	}
	slices.Sort(names)

	state := model.Run{Servers: count.Expected()}
	for _, leads := range []bool{false, true} {
		for _, name := range slices.Compact(slices.Clone(names)) {
			if server, _ := count.Find(name); server.Leader == leads {
				state.Targets = append(state.Targets, model.Target{ID: server.ID, Name: name, Phase: model.PhasePending})
			}
		}
	}
	return state, nil
}

// pick finds a server by its name, with or without the region, or by its address or the start of its ID.
func pick(servers []model.Server, typed string) (string, error) {
	prefix, isPrefix := cluster.ParsePrefix(typed)
	for _, matches := range []func(model.Server) bool{
		func(s model.Server) bool { return s.Name == typed },
		func(s model.Server) bool {
			return strings.EqualFold(s.Name, typed) || strings.EqualFold(s.Name+"."+s.Region, typed)
		},
		func(s model.Server) bool { return s.Address == typed || (isPrefix && prefix.Matches(s.ID)) },
	} {
		names := quorum.Names(slices.DeleteFunc(slices.Clone(servers), func(s model.Server) bool { return !matches(s) }))
		if len(names) == 1 {
			return names[0], nil
		}
		if len(names) > 1 {
			return "", verdict.Because(verdict.CodeAmbiguous, verdict.Subject{}, fmt.Sprintf("%q matches several servers", typed),
				names...)
		}
	}
	return "", verdict.Because(verdict.CodeNotFound, verdict.Subject{},
		fmt.Sprintf("No server of this region is called %q; it has %s", typed, strings.Join(quorum.Names(servers), ", ")))
}

// Perform implements run.Work.
func (w Work) Perform(ctx context.Context, r *run.Run) verdict.Verdict {
	if err := w.release(ctx, r.Targets(func(t model.Target) bool { return t.Excluded })); err != nil {
		return wait.Failed(ctx, err)
	}
	v := r.Drive(ctx, &crew{Work: w, run: r})
	if v.Outcome() != verdict.Done {
		return v
	}
	servers, err := w.Session.Client.Members(ctx)
	if err != nil {
		return v.Abort(wait.Cause(ctx, err))
	}
	w.Session.Monitor.Warn(quorum.Differing(servers)...)
	return v
}

// Undo implements run.Work. Nothing but a place is ever kept for a server.
func (w Work) Undo(ctx context.Context, r *run.Run) error { return w.release(ctx, r.Targets(run.Any)) }

func (w Work) release(ctx context.Context, targets []model.Target) error {
	for _, target := range targets {
		if err := voter.Free(ctx, w.Session.Client, target.Name); err != nil {
			return err
		}
	}
	return nil
}

// crew does the work.
type crew struct {
	Work
	run *run.Run
	// prover has the evidence since the last watch, which serves the next server too.
	prover *voter.Prover
}

// Choose looks at who leads each time, since an election can come at any moment.
func (c *crew) Choose(ctx context.Context, candidates []model.Target, _ int) ([]model.Target, error) {
	if len(candidates) == 1 {
		return candidates, nil
	}
	servers, err := c.Session.Client.Servers(ctx)
	return followerOf(quorum.Count{Servers: servers}, candidates), err
}

func followerOf(count quorum.Count, candidates []model.Target) []model.Target {
	i := max(0, slices.IndexFunc(candidates, func(t model.Target) bool { return !count.Leads([]string{t.Name}) }))
	return candidates[i : i+1]
}

func (c *crew) Take(turn *run.Turn) run.Passage {
	return &passage{crew: c, turn: turn, name: turn.Before.Name}
}

func (c *crew) Watch(ctx context.Context, _ bool) (map[string]verdict.Verdict, error) {
	c.prover = &voter.Prover{Client: c.Session.Client}
	finished := c.run.Watched()
	if len(finished) == 0 {
		return nil, nil
	}
	s := c.Session
	s.Monitor = s.Monitor.Aside()
	s.FailFast = true
	v := s.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		count, err := c.prover.Count(ctx)
		return sound(count, finished), err
	})
	return relapses(v, finished)
}

func relapses(v verdict.Verdict, targets []model.Target) (map[string]verdict.Verdict, error) {
	return run.Relapses(v, targets, func(t model.Target, part verdict.Part) bool { return part.Server == t.Name })
}

// sound judges whether some servers are up and vote, on no older version than they had.
func sound(count quorum.Count, targets []model.Target) verdict.Verdict {
	v := verdict.Passed()
	for _, target := range targets {
		server, _ := count.Find(target.Name)
		v.Add(quorum.Sound(count, target.Name))
		v = v.Join(quorum.Upgraded(server, target.Version))
	}
	return v
}
