// Package move replaces allocations without taking their groups below strength.
//
// Nomad's own drainer takes an unhealthy replacement as leave to stop the next
// instance. Here each wave needs its groups healthy now and room for its
// replacements, and the first bad replacement ends the run. Nothing is kept
// between waves but what Nomad shows, so a run can be killed at any point.
//
// The package knows allocations, not nodes. Where replacements may go, and what
// else makes a move complete, is the caller's to say.
package move

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Request is a set of allocations to move.
type Request struct {
	// Allocations are full, and of services. Those that have begun to move, as
	// after a run that was killed, are seen out.
	Allocations []*model.Allocation
	Goal        budget.MoveGoal
	Follow      observe.Follow
	// Plan tells for each group whether replacements for these allocations would fit.
	// A group that it leaves out needs no room.
	Plan func(context.Context, []*model.Allocation) ([]fit.Group, error)
	// AllowUnsure takes a plan that is unsure for one that fits.
	AllowUnsure bool
	Claims      Claims
	// OnFailure, if set, is shown each verdict that has a failure, while the moves
	// under way are seen out.
	OnFailure func(context.Context, verdict.Verdict)
}

// mover is one run.
type mover struct {
	session  wait.Session
	request  Request
	observer *observe.Moves
	// planAt is when the groups that had no room are planned again.
	planAt time.Time
	// staked is the wave that has room and is claimed, and awaits a last look.
	staked *stake
	// rival names the run whose claim keeps the next wave from starting, if any, and
	// collisions counts how often in a row one has.
	rival      string
	collisions int
	// claiming is set while a claim of ours stands and may be withdrawn.
	claiming bool
	// failures are kept, since the run must fail even if their cause passes.
	failures []verdict.Part
}

// Run moves the allocations, and waits until the moves are complete. After a
// failure it starts no more, and ends when those under way have.
func Run(ctx context.Context, s wait.Session, request Request) verdict.Verdict {
	m := &mover{session: s, request: request, observer: observe.NewMoves(request.Allocations, request.Goal, request.Follow)}
	loop := wait.Loop{Session: s, Step: m.step, Act: m.act}
	v := loop.Run(ctx)
	m.withdraw(ctx)
	return v
}

func (m *mover) step(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
	v, err := m.observer.Step(ctx, o)
	if len(m.observer.Wave) == 0 {
		m.rival = ""
	}
	if m.rival != "" {
		v.Add(m.rivalPart())
	}
	for _, failure := range m.failures {
		if !slices.ContainsFunc(v.Parts, func(p verdict.Part) bool { return p.IsFailure() && p.Key() == failure.Key() }) {
			v.Add(failure)
		}
	}
	return v, err
}

// act takes a wave through two rounds. The first plans and claims it. The second
// follows a judgement made wholly of new reads, and stops what that still allows.
func (m *mover) act(ctx context.Context, v verdict.Verdict) (bool, error) {
	switch {
	case slices.ContainsFunc(v.Parts, verdict.Part.IsFailure):
		m.halt(ctx, v)
		return false, nil
	case m.staked != nil:
		return true, m.stop(ctx)
	}
	m.withdrawIfPlaced(ctx)
	if m.rival != "" {
		return m.awaitRival(ctx)
	}
	wave, changed, err := m.findRoom(ctx, m.observer.Wave)
	if err != nil || len(wave) == 0 {
		return changed, err
	}
	return true, m.stake(ctx, wave)
}

// halt keeps the failures, and says once what follows from them.
func (m *mover) halt(ctx context.Context, v verdict.Verdict) {
	if m.failures == nil && slices.ContainsFunc(m.observer.Seen.Targets, judge.Staying) {
		m.session.Monitor.Tell(monitor.NoMoreMoves)
	}
	m.staked = nil
	m.failures = slices.DeleteFunc(slices.Clone(v.Parts), func(p verdict.Part) bool { return !p.IsFailure() })
	m.withdrawIfPlaced(ctx)
	if m.request.OnFailure != nil {
		m.request.OnFailure(ctx, v)
	}
}

// stop carries out the staked wave, as far as the latest judgement agrees.
func (m *mover) stop(ctx context.Context) error {
	staked := m.staked
	m.staked = nil
	allocations := staked.confirm(m.observer.Wave)
	stopping, cancel := context.WithDeadline(ctx, staked.until)
	defer cancel()
	for _, a := range allocations {
		m.observer.Seen.Started[a.ID] = true
	}
	err := cluster.Each(stopping, allocations, func(ctx context.Context, _ int, a *model.Allocation) error {
		if err := m.session.Client.Write().StopAllocation(ctx, a); err != nil {
			return err
		}
		m.session.Monitor.Tell(monitor.Moving(a))
		return nil
	})
	if err == nil {
		return nil
	}
	// A stop that went unanswered may still arrive, so its claim is left to expire.
	m.claiming = false
	if ctx.Err() == nil && !time.Now().Before(staked.until) {
		// The decision has grown old, and is made anew.
		return nil
	}
	return err
}
