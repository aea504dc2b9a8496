// Package roll takes a fleet through drain, hook and restore. It is a kind of run, and adds
// the order of the nodes to the drain and the restore.
package roll

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Noun is what this kind of run calls a target.
const Noun = "node"

// Options describe what is done to each node.
type Options struct {
	Drain   drain.Options
	Exec    string
	Restart fleet.Restart
	// RestartGrace is how long a node may stay up after its hook was cut off.
	RestartGrace time.Duration
	Verify       []string
	Soak         time.Duration
	Steer        bool
	Rebalance    bool
	DryRun       bool
	// Select reads the nodes that were asked for.
	Select func(context.Context) ([]*model.Node, error)
}

// Work is a roll of nodes.
type Work struct {
	session wait.Session
	options Options
	// selected holds the loads that Select has read, by node ID.
	selected map[string]load
	// services are those that Rebalance looks at.
	services []model.JobKey
}

// New prepares a roll.
func New(s wait.Session, options Options) *Work {
	// The run's drains prove the servers' quorum, so its plans need not foresee that.
	options.Drain.ProvesQuorum = true
	options.Drain.Hold.Purpose = model.ForRun
	options.Drain.Hold.Message = options.Drain.Meta["message"]
	return &Work{session: s, options: options}
}

// CheckRestart refuses a resume that would wait for less of a restart than its run has so far.
func CheckRestart(stored run.Stored, now fleet.Restart) error {
	weakestFirst := []fleet.Restart{fleet.RestartNone, fleet.RestartAgent, fleet.RestartHost}
	for _, typed := range stored.Choices["wait-restart"] {
		before := fleet.Restart(strings.ToLower(strings.TrimSpace(typed)))
		if !stored.Closed && slices.Index(weakestFirst, before) > slices.Index(weakestFirst, now) {
			return run.Weakened(stored.ID, "-wait-restart="+string(before))
		}
	}
	return nil
}

// Noun implements run.Work.
func (*Work) Noun() string { return Noun }

// Subject implements run.Work.
func (*Work) Subject(t model.Target) verdict.Subject { return verdict.Subject{NodeID: t.ID} }

// Phases implements run.Work.
func (w *Work) Phases() []model.Phase {
	o := w.options
	phases := []model.Phase{model.PhaseDraining}
	add := func(needed bool, more ...model.Phase) {
		if needed {
			phases = append(phases, more...)
		}
	}
	add(o.Exec != "" || o.Restart != fleet.RestartNone, model.PhaseExecuting)
	add(!o.Drain.Retire, model.PhaseRestarting, model.PhaseRestoring)
	add(len(o.Verify) > 0, model.PhaseVerifying)
	add(o.Soak > 0, model.PhaseSoaking)
	add(o.Drain.Retire, model.PhasePurging)
	return phases
}

// Select implements run.Work.
func (w *Work) Select(ctx context.Context) (state model.Run, err error) {
	nodes, err := w.options.Select(ctx)
	if err != nil {
		return state, err
	}
	loads, err := w.weigh(ctx, nodes)
	if err != nil {
		return state, err
	}
	outlook, err := voter.Look(ctx, w.session.Client, nodes)
	if !w.options.Drain.Retire {
		state.Servers = outlook.Expected()
	}
	w.selected = map[string]load{}
	for _, l := range order(loads, outlook) {
		target := model.Target{ID: l.node.ID, Name: l.node.Name, Phase: model.PhasePending}
		if l.down() {
			target.Phase = model.PhaseSkipped
		}
		state.Targets = append(state.Targets, target)
		w.selected[target.ID] = l
		for _, a := range l.services {
			if a.Group().Count > 1 || len(a.Job.Spreads)+len(a.Group().Spreads) > 0 {
				state.Services = append(state.Services, a.JobKey())
			}
		}
	}
	state.Services = model.DistinctJobs(state.Services)
	return state, err
}

// Perform implements run.Work.
func (w *Work) Perform(ctx context.Context, r *run.Run) verdict.Verdict {
	w.selected = nil
	w.services = r.Services()
	waiting, cancel := r.BeforeStart(ctx)
	defer cancel()
	if v := hold.AwaitNoTurns(waiting, w.session); v.Outcome() != verdict.Done {
		return v
	}
	c, err := w.newCrew(ctx, r)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	done, err := c.steering.start(ctx)
	v := wait.FailedIf(ctx, err)
	if err == nil {
		v = r.Drive(ctx, c)
		done()
	}
	return v.Join(r.Tidy(ctx, "return the untouched nodes to service", c.steering.openAll))
}

// Undo implements run.Work.
func (w *Work) Undo(ctx context.Context, r *run.Run) error {
	c, err := w.newCrew(ctx, r)
	if err != nil {
		return err
	}
	if err := c.steering.openAll(ctx); err != nil {
		return err
	}
	for _, target := range r.Targets(model.Target.Begun) {
		if err := c.undo(ctx, target); err != nil {
			return err
		}
	}
	return nil
}

// healthGoal is how far a node that returns is followed. -until is about replacements alone.
func (w *Work) healthGoal() judge.Goal {
	goal := w.options.Drain.Goal
	goal.Until = judge.UntilHealthy
	return goal
}
