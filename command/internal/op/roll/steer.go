package roll

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// steering decides which of the nodes that are still to do take work. By default all
// do, with -retire none, and with -steer as few as leave room.
type steering struct {
	roll *Roll
	// mu is held while nodes are closed or opened.
	mu sync.Mutex
	// on is cleared for good once steering may do harm.
	on bool
	// inHand holds the nodes of the last batch, which are not to be opened.
	inHand []string
}

// warnOfCost says what closing the nodes that are still to do costs everybody else.
func (s *steering) warnOfCost(nodes int) {
	const harm = "Meanwhile other jobs may lack room, and a system job that is updated stops on them"
	var message string
	switch {
	case nodes < 2:
		return
	case s.roll.options.Retire:
		message = fmt.Sprintf("-retire makes all %d nodes ineligible at once", nodes)
	case s.on:
		message = fmt.Sprintf("-steer makes up to %s ineligible ahead of time", verdict.Plural(nodes-1, "node"))
	default:
		return
	}
	s.roll.session.Monitor.Warn(verdict.Because(verdict.CodeSteeringCost, verdict.Subject{}, message, harm))
}

// start sets the nodes as this process wants them, whatever an earlier one left. While
// it steers it watches for harm, until the result is called.
func (s *steering) start(ctx context.Context) (done func(), err error) {
	r := s.roll
	if r.options.Retire {
		_, err := r.cordon(ctx, r.progress.where(Record.pending)...)
		return func() {}, err
	}
	if !s.on {
		return func() {}, r.releasePending(ctx)
	}
	view := r.session.Client.NewView()
	before, err := view.WatchDisturbances(ctx)
	if err != nil {
		return nil, err
	}
	return background(ctx, func(ctx context.Context) {
		why := s.awaitHarm(ctx, view, before)
		if ctx.Err() != nil {
			return
		}
		// Should this fail, the next batch or the end of the run opens them.
		if err := s.giveUp(ctx, why); err != nil && ctx.Err() == nil {
			r.session.Monitor.Tell(monitor.NodesStayClosed(wait.Cause(ctx, err)))
		}
	}), nil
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
		if why := fleet.SteeringHarm(before, now, s.roll.options.Drain.Consent.Pins); why != "" {
			return why
		}
	}
}

// giveUp opens every node that is still to do, and steers no more.
func (s *steering) giveUp(ctx context.Context, why string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.on {
		return nil
	}
	s.end(why)
	return s.roll.release(ctx, s.later())
}

func (s *steering) end(why string) {
	s.on = false
	s.roll.session.Monitor.Warn(verdict.Because(verdict.CodeSteeringOff, verdict.Subject{}, "The roll no longer steers, because "+why))
}

// later gives the nodes that come after those in hand.
func (s *steering) later() []Record {
	return slices.DeleteFunc(s.roll.progress.where(Record.pending), func(record Record) bool { return slices.Contains(s.inHand, record.ID) })
}

// arrange sets the later nodes for a batch, and gives the plan for how it left things.
func (s *steering) arrange(ctx context.Context, batch []Load) (forecast, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.roll
	s.inHand = idsOfLoads(batch)
	later := s.later()
	var err error
	switch moves := slices.ContainsFunc(batch, func(l Load) bool { return l.moves() > 0 }); {
	case r.options.Retire:
		_, err = r.cordon(ctx, later...)
	case !s.on:
		err = r.release(ctx, later)
	case moves:
		return s.steer(ctx, batch, later)
	}
	if err != nil {
		return forecast{}, err
	}
	return r.plan(ctx, batch, nil), ctx.Err()
}

// steer keeps a batch's replacements off the later nodes, by making those ineligible.
// Where that leaves no room it opens the last of them again, twice as many each time.
func (s *steering) steer(ctx context.Context, batch []Load, later []Record) (forecast, error) {
	r := s.roll
	if _, err := r.cordon(ctx, later...); err != nil {
		return forecast{}, err
	}
	for opened := 0; ; {
		f := r.plan(ctx, batch, nil)
		if f.roomy() || opened == len(later) || ctx.Err() != nil {
			return f, ctx.Err()
		}
		if f.err != nil {
			// No second plan is sent, since the leader may still be working on the first.
			s.end("that is safe only with a plan: " + f.err.Error())
			return f, r.release(ctx, later)
		}
		opened = min(max(1, 2*opened), len(later))
		if err := r.release(ctx, later[len(later)-opened:]); err != nil {
			return f, err
		}
	}
}
