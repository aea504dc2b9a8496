package roll

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/semaphore"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// steering decides which of the nodes that are still to do take work. By default all do,
// with -retire none, and with -steer as few as leave room.
type steering struct {
	*crew
	// changing is held while nodes are closed or opened, and guards the rest.
	changing *semaphore.Weighted
	// on is cleared for good once steering may do harm.
	on bool
	// closed holds the IDs of the untouched nodes that the run may hold.
	closed map[string]bool
	// inHand holds the nodes of the last batch, which are not to be opened.
	inHand []model.Target
}

func newSteering(ctx context.Context, c *crew) (*steering, error) {
	s := &steering{crew: c, changing: semaphore.NewWeighted(1), on: c.options.Steer && !c.options.Drain.Retire}
	s.closed = map[string]bool{}
	recorded, err := hold.Recorded(ctx, c.session.Client)
	for _, id := range recorded {
		s.closed[id] = true
	}
	return s, err
}

// costOf says what closing the nodes that are still to do costs everybody else.
func costOf(o Options, nodes int) []verdict.Reason {
	var message string
	switch {
	case nodes < 2:
		return nil
	case o.Drain.Retire:
		message = fmt.Sprintf("-retire makes all %d nodes ineligible at once", nodes)
	case o.Steer:
		message = fmt.Sprintf("-steer makes up to %s ineligible ahead of time", verdict.Plural(nodes-1, "node"))
	default:
		return nil
	}
	return []verdict.Reason{verdict.Because(verdict.CodeSteeringCost, verdict.Subject{}, message,
		"Meanwhile other jobs may lack room, and a system job that is updated stops on them")}
}

// start sets the nodes as this process wants them, whatever an earlier one left. While it
// steers it watches for harm, until the result is called.
func (s *steering) start(ctx context.Context) (done func(), err error) {
	if err := s.open(ctx, s.run.Targets(passedOver)); err != nil {
		return nil, err
	}
	if s.options.Drain.Retire {
		return func() {}, s.close(ctx, s.later())
	}
	if !s.on {
		return func() {}, s.open(ctx, s.later())
	}
	view := s.session.Client.NewView()
	before, err := view.WatchDisturbances(ctx)
	if err != nil {
		return nil, err
	}
	return run.Background(ctx, func(ctx context.Context) {
		why := s.awaitHarm(ctx, view, before)
		if ctx.Err() != nil {
			return
		}
		// Should this fail, the next batch or the end of the run opens them.
		if err := s.giveUp(ctx, why); err != nil && ctx.Err() == nil {
			s.session.Monitor.Tell(monitor.NodesStayClosed(wait.Cause(ctx, err)))
		}
	}), nil
}

// passedOver is the test for a node that was skipped before it was begun. One that was
// skipped later stays as it is.
func passedOver(t model.Target) bool {
	return t.Phase == model.PhaseSkipped && len(t.Seconds) == 0
}

// awaitHarm blocks until steering must end, and says why.
func (s *steering) awaitHarm(ctx context.Context, view *cluster.View, before []*model.Evaluation) string {
	for {
		var now []*model.Evaluation
		err := view.Wait(ctx, cluster.Interest{})
		if err == nil {
			now, err = view.WatchDisturbances(ctx)
		}
		if err != nil {
			return "other jobs cannot be watched: " + err.Error()
		}
		if why := fleet.SteeringHarm(before, now, s.options.Drain.Consent.Pins); why != "" {
			return why
		}
	}
}

// giveUp opens every node that is still to do, and steers no more.
func (s *steering) giveUp(ctx context.Context, why string) error {
	if err := s.changing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.changing.Release(1)
	if !s.on {
		return nil
	}
	s.end(why)
	return s.open(ctx, s.later())
}

func (s *steering) end(why string) {
	s.on = false
	s.session.Monitor.Warn(verdict.Because(verdict.CodeSteeringOff, verdict.Subject{}, "The roll no longer steers, because "+why))
}

// later gives the nodes that come after those in hand.
func (s *steering) later() []model.Target {
	return s.run.Targets(func(t model.Target) bool {
		return t.Pending() && !slices.ContainsFunc(s.inHand, func(own model.Target) bool { return own.ID == t.ID })
	})
}

// arrange sets the later nodes for a batch, and gives the forecast for how it left things.
func (s *steering) arrange(ctx context.Context, batch []load) (drain.Forecast, error) {
	if err := s.changing.Acquire(ctx, 1); err != nil {
		return drain.Forecast{}, err
	}
	defer s.changing.Release(1)
	s.inHand = targetsOf(s.run, batch)
	var err error
	switch moves := slices.ContainsFunc(batch, func(l load) bool { return len(l.services) > 0 }); {
	case s.options.Drain.Retire:
		err = s.close(ctx, s.later())
	case !s.on:
		err = s.open(ctx, s.later())
	case moves:
		err = s.steer(ctx, batch, s.later())
	}
	if err != nil {
		return drain.Forecast{}, err
	}
	return s.foresee(ctx, batch)
}

// steer keeps a batch's replacements off the later nodes, by making those ineligible.
// Where that leaves no room it opens the last of them again, twice as many each time.
func (s *steering) steer(ctx context.Context, batch []load, later []model.Target) error {
	err := s.close(ctx, later)
	for opened := 0; err == nil && opened < len(later); {
		forecast := s.plan(ctx, batch, nil)
		if roomy(forecast) || ctx.Err() != nil {
			return ctx.Err()
		}
		if forecast.Fault != nil {
			s.end("that is safe only with a plan: " + forecast.Fault.Message)
			return s.open(ctx, later)
		}
		opened = min(max(1, 2*opened), len(later))
		err = s.open(ctx, later[len(later)-opened:])
	}
	return err
}

// plan asks the scheduler about some nodes, as if some others took no work either.
func (w *Work) plan(ctx context.Context, batch []load, avoid []*model.Node) (forecast fit.Forecast) {
	request := w.options.Drain.Preview(nodesOf(batch), allocationsOf(batch))
	request.Avoid = avoid
	var err error
	forecast.Verdict, forecast.Fits, err = plan.Run(ctx, w.session.Client, request)
	if err != nil {
		forecast.Fault = new(wait.Cause(ctx, err))
	}
	return forecast
}

// roomy reports whether everything fits for sure, and at nobody's cost.
func roomy(plan fit.Forecast) bool {
	doubtful := slices.ContainsFunc(plan.Verdict.Warnings, func(w verdict.Reason) bool {
		return w.Code == verdict.CodePreemption || w.Code == verdict.CodeFitUnsure
	})
	return fits(plan) && !doubtful &&
		!slices.ContainsFunc(plan.Fits, func(group fit.Group) bool { return group.Status == fit.Pinned })
}

// close makes those of some nodes ineligible that take work.
func (s *steering) close(ctx context.Context, targets []model.Target) error {
	if len(targets) == 0 {
		return nil
	}
	stubs, err := s.session.Client.Nodes(ctx)
	if err != nil {
		return err
	}
	eligible := map[string]bool{}
	for _, stub := range stubs {
		eligible[stub.ID] = stub.Eligible()
	}
	targets = judge.Filter(targets, func(t model.Target) bool { return eligible[t.ID] })
	for _, target := range targets {
		s.closed[target.ID] = true
	}
	return cluster.Each(ctx, targets, func(ctx context.Context, _ int, t model.Target) error { return s.take(ctx, t.ID) })
}

// open lets go of some untouched nodes.
func (s *steering) open(ctx context.Context, targets []model.Target) error {
	targets = judge.Filter(targets, func(t model.Target) bool { return s.closed[t.ID] })
	err := cluster.Each(ctx, targets, func(ctx context.Context, _ int, t model.Target) error { return s.release(ctx, t.ID) })
	for _, target := range targets {
		s.closed[target.ID] = err != nil
	}
	return err
}

// openAll is for the end of a process.
func (s *steering) openAll(ctx context.Context) error {
	return s.open(ctx, s.run.Targets(func(t model.Target) bool { return t.Pending() || passedOver(t) }))
}

// release ends the run's hold on a node, or finishes a release that was cut short.
func (s *steering) release(ctx context.Context, id string) error {
	state, err := hold.Read(ctx, s.session.Client, id)
	absence := state.Record.Absence
	if err != nil || absence == nil || (!absence.Returning() && !slices.ContainsFunc(absence.Holds, s.ownHold().Same)) {
		return err
	}
	_, err = hold.Release(ctx, s.session, id, s.terms())
	return err
}
