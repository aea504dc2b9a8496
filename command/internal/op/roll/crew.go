package roll

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// fullWatches is before how many batches a finished node is judged in full. After that it is
// judged by the list of nodes, and in full at the end, so the cost does not grow with the square.
const fullWatches = 10

// crew does the work.
type crew struct {
	*Work
	run      *run.Run
	steering *steering
	// rolledServers names those on the hosts of the batches so far.
	rolledServers []string
	// watches counts how often each finished node has been judged in full.
	watches map[string]int
}

// newCrew takes stock of the holds that earlier processes of the run have left.
func (w *Work) newCrew(ctx context.Context, r *run.Run) (*crew, error) {
	c := &crew{Work: w, run: r, watches: map[string]int{}}
	for _, target := range r.Targets(run.Finished) {
		c.watches[target.ID] = fullWatches - 1
	}
	if err := c.adoptInherited(ctx); err != nil {
		return nil, err
	}
	var err error
	c.steering, err = newSteering(ctx, c)
	return c, err
}

func (c *crew) Choose(ctx context.Context, candidates []model.Target, size int) ([]model.Target, error) {
	loads, err := c.loadsOf(ctx, candidates)
	if err != nil {
		return nil, err
	}
	servers, err := voter.Look(ctx, c.session.Client, nodesOf(loads))
	if err != nil {
		return nil, err
	}
	servers.Recorded = max(servers.Recorded, c.run.Servers())
	choice := chooser{Work: c.Work, run: c.run, servers: servers, observer: observe.New(c.session.Client), live: true}
	batch, err := choice.pick(ctx, loads, size)
	if err == nil && len(batch) > 0 && candidates[0].Pending() {
		batch, err = c.admit(ctx, batch)
	}
	c.rolledServers = append(c.rolledServers, servers.On(nodesOf(batch))...)
	return targetsOf(c.run, batch), err
}

// admit makes room for a batch's work, and gives the nodes that its plan lets go. It gives
// none after refusing one.
func (c *crew) admit(ctx context.Context, batch []load) ([]load, error) {
	for {
		forecast, err := c.steering.arrange(ctx, batch)
		if err != nil {
			return nil, err
		}
		v := forecast.Admit(c.options.Drain)
		// Nodes that do not fit together may fit in turn.
		if len(batch) > 1 && (v.Outcome() != verdict.Done || !fits(forecast.Plan)) && forecast.Plan.Fault == nil {
			batch = batch[:len(batch)/2]
			continue
		}
		c.session.Monitor.Warn(v.Warnings...)
		if v.Outcome() == verdict.Done {
			return batch, nil
		}
		return nil, c.run.Refuse(ctx, c.run.Target(batch[0].node.ID), v)
	}
}

// foresee is the preflight of some nodes, with what they had when they were weighed.
func (w *Work) foresee(ctx context.Context, batch []load) (drain.Forecast, error) {
	return drain.Foresee(ctx, w.session, nodesOf(batch), allocationsOf(batch), w.options.Drain)
}

// fits reports whether nothing fails in a plan. One that was switched off has no parts.
func fits(plan fit.Forecast) bool {
	return plan.Fault == nil && (len(plan.Verdict.Parts) == 0 || plan.Verdict.Outcome() == verdict.Done)
}

func (c *crew) Take(turn *run.Turn) run.Passage { return &passage{crew: c, turn: turn} }

func (c *crew) Watch(ctx context.Context, last bool) (map[string]verdict.Verdict, error) {
	finished := c.run.Watched()
	if len(finished) == 0 || c.options.Drain.Retire {
		return nil, nil
	}
	stubs, err := c.session.Client.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	listed := map[string]*model.Node{}
	for _, stub := range stubs {
		listed[stub.ID] = stub
	}
	suspects := judge.Filter(finished, func(t model.Target) bool {
		return last || c.watches[t.ID] < fullWatches || !fleet.SeemsSound(listed[t.ID], t.Drivers)
	})
	for _, target := range suspects {
		c.watches[target.ID]++
	}
	settle := func(ctx context.Context, target model.Target, step observe.Step) verdict.Verdict {
		s := c.session
		s.Monitor = s.Monitor.Within(target.Name + ": ")
		s.FailFast = true
		ctx, cancel := c.run.WithTimeout(ctx, c.Subject(target), fmt.Sprintf("Node %q did not get well", target.Name))
		defer cancel()
		return s.Until(ctx, step)
	}
	relapsed, err := c.judgeFinished(ctx, suspects, settle)
	if err != nil || len(relapsed) > 0 {
		return relapsed, err
	}
	return c.watchServers(ctx, finished)
}

// watchServers is Watch for the servers on the hosts of some nodes. One that is an agent of
// its own can die beside a sound node.
func (c *crew) watchServers(ctx context.Context, finished []model.Target) (map[string]verdict.Verdict, error) {
	var names []string
	for _, target := range finished {
		names = append(names, target.Servers...)
	}
	if len(names) == 0 {
		return nil, nil
	}
	return run.Relapses(voter.StillVote(ctx, c.session, names), finished, func(t model.Target, part verdict.Part) bool {
		return slices.Contains(t.Servers, part.Server)
	})
}

// judgeFinished looks at each of some finished nodes, and has settle judge those that are not plainly sound.
func (w *Work) judgeFinished(
	ctx context.Context, targets []model.Target, settle func(context.Context, model.Target, observe.Step) verdict.Verdict,
) (map[string]verdict.Verdict, error) {
	verdicts := make([]verdict.Verdict, len(targets))
	err := cluster.Each(ctx, targets, func(ctx context.Context, i int, target model.Target) (err error) {
		step := observe.StillSound(target.ID, target.Drivers, w.healthGoal())
		verdicts[i], err = w.session.Once(ctx, step)
		if err == nil && verdicts[i].Outcome() != verdict.Done {
			verdicts[i] = settle(ctx, target, step)
		}
		return cmp.Or(err, ctx.Err())
	})
	relapsed := map[string]verdict.Verdict{}
	for i, v := range verdicts {
		if v.Outcome() != verdict.Done {
			relapsed[targets[i].ID] = v
		}
	}
	return relapsed, err
}
