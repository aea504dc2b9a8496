// Package move acts on allocations in waves, without taking a service below its budget:
// reserve, act, wait until healthy, and stop at the first bad one. Nomad's own drainer
// takes an unhealthy replacement as leave to stop the next instance.
//
// It knows allocations and the budget, not nodes or drains. What is done to an allocation,
// and what makes that complete, is the caller's to say. Nothing is kept between waves, so
// a process can be killed at any point.
package move

import (
	"context"
	"errors"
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

// staleLook is how old a judgement may be when it is acted on.
const staleLook = 3 * time.Second

// deadLook is the age at which a judgement allows no further write, as after a pause of this
// process or an election.
const deadLook = 20 * time.Second

// Action is what is done to each allocation.
type Action interface {
	// Stage says how far a target has come. acted is set if this process has acted on it.
	Stage(a *model.Allocation, acted bool) budget.Stage
	// Act starts a wave.
	Act(ctx context.Context, wave []*model.Allocation) error
	// Follow judges the targets that have begun. While some are waiting, it must not call
	// one done before that is healthy.
	Follow(ctx context.Context, o *observe.Observer, targets []*model.Allocation) (verdict.Verdict, error)
}

// Request is a set of allocations to move.
type Request struct {
	// Targets are full allocations. Those that have begun to move, as after a process that
	// was killed, are seen out.
	Targets []*model.Allocation
	Goal    budget.MoveGoal
	Holder  model.Holder
	Action  Action
	// Plan, if set, tells for each group whether replacements for these allocations would
	// fit. A group that it leaves out needs no room.
	Plan func(context.Context, []*model.Allocation) ([]fit.Group, error)
	// AllowUnsure takes a plan that is unsure for one that fits.
	AllowUnsure bool
	// OnVerdict, if set, is shown each confirmed verdict that leaves the run open.
	OnVerdict func(context.Context, verdict.Verdict) error
}

// mover is one run.
type mover struct {
	session      wait.Session
	request      Request
	reservations *reservations
	seen         budget.MoveSnapshot
	// wave is what the last judgement let go, and judged is when that was.
	wave   []*model.Allocation
	judged time.Time
	// planned holds what has been found room for under the present reservation, and is
	// nil until there has been a plan.
	planned []*model.Allocation
	// planAt is when the groups that had no room are planned again.
	planAt time.Time
	// failures are kept, since the run must fail even if their cause passes.
	failures []verdict.Part
}

// Run moves the allocations, and waits until the moves are complete. After a failure it
// starts no more, and ends when those under way have.
func Run(ctx context.Context, s wait.Session, request Request) verdict.Verdict {
	m := &mover{session: s, request: request, reservations: newReservations(s, request)}
	m.seen = budget.MoveSnapshot{
		Targets: slices.Clone(request.Targets), Started: map[string]bool{}, NoRoom: map[verdict.Subject]budget.Misfit{},
	}
	defer m.reservations.release(ctx)
	return (&wait.Loop{Session: s, Step: m.step, Act: m.act}).Run(ctx)
}

// step judges the moves under way, and which may start. The reservations are read first:
// one that has gone was for a move that the allocations then show.
func (m *mover) step(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
	goal := m.request.Goal
	if m.anyAt(budget.Waiting) {
		goal.Rules.Reserved, err = m.reservations.look(ctx, o)
		if err != nil {
			return v, err
		}
	}
	if err := m.refresh(ctx, o); err != nil {
		return v, err
	}
	m.seen.UnderWay, err = m.request.Action.Follow(ctx, o, m.seen.Targets)
	if err != nil {
		return v, err
	}
	// Following may have put other jobs in evidence. These are in the view by now.
	if _, err := o.JobsOf(ctx, m.seen.Targets); err != nil {
		return v, err
	}
	v, err = o.Judge(ctx, func(evidence *judge.Evidence) (v verdict.Verdict) {
		v, m.wave = budget.NextMoves(evidence, m.seen, goal)
		return v
	})
	m.judged = time.Now()
	if len(m.wave) > 0 {
		v.Add(m.reservations.rivalParts()...)
	}
	for _, failure := range m.failures {
		if !slices.ContainsFunc(v.Parts, func(p verdict.Part) bool { return p.IsFailure() && p.Key() == failure.Key() }) {
			v.Add(failure)
		}
	}
	return v, err
}

// refresh brings the targets up to date from their jobs' lists. One that is no longer
// listed was purged or collected, and there is nothing left to stop.
func (m *mover) refresh(ctx context.Context, o *observe.Observer) error {
	jobs, err := o.JobsOf(ctx, m.seen.Targets)
	if err != nil {
		return err
	}
	listed := map[string]*model.Allocation{}
	for _, job := range jobs {
		for _, a := range job.Allocations {
			listed[a.ID] = a
		}
	}
	m.seen.Stages = map[string]budget.Stage{}
	for i, known := range m.seen.Targets {
		if listed[known.ID] == nil {
			m.seen.Stages[known.ID] = budget.Begun
			continue
		}
		newer := *listed[known.ID]
		newer.Job = known.Job
		m.seen.Targets[i] = &newer
		m.seen.Stages[known.ID] = m.request.Action.Stage(&newer, m.seen.Started[known.ID])
	}
	return nil
}

func (m *mover) anyAt(stage budget.Stage) bool {
	return slices.ContainsFunc(m.seen.Targets, func(a *model.Allocation) bool { return m.seen.Stages[a.ID] == stage })
}

// act takes a wave through two rounds. The first reserves it. The second follows a
// judgement made wholly of new reads, plans what that still allows, and starts it.
func (m *mover) act(ctx context.Context, v verdict.Verdict) (acted bool, err error) {
	if m.request.OnVerdict != nil {
		if err := m.request.OnVerdict(ctx, v); err != nil {
			return false, err
		}
	}
	m.noteFailures(v)
	if m.anyAt(budget.Acting) {
		return false, nil
	}

	wave := m.reservations.within(m.wave)
	if len(wave) == 0 {
		m.reservations.release(ctx)
		m.planned = nil
		return m.reserve(ctx)
	}
	if len(m.reservations.rivalParts()) > 0 {
		return false, nil
	}
	if m.planned == nil {
		m.planned, err = m.findRoom(ctx, wave)
		if err != nil {
			return false, err
		}
		if time.Since(m.judged) > staleLook && len(m.planned) > 0 {
			return true, nil
		}
	}
	return true, m.start(ctx, among(wave, m.planned))
}

// noteFailures keeps a verdict's failures, and says once what follows from them.
func (m *mover) noteFailures(v verdict.Verdict) {
	failures := judge.Filter(v.Parts, verdict.Part.IsFailure)
	if m.failures == nil && len(failures) > 0 && m.anyAt(budget.Waiting) && !m.request.Goal.Regardless {
		m.session.Monitor.Tell(monitor.NoMoreMoves)
	}
	m.failures = failures
}

// reserve reserves the next wave, less the groups that have just been found to lack room.
func (m *mover) reserve(ctx context.Context) (acted bool, err error) {
	wave := judge.Filter(m.wave, func(a *model.Allocation) bool {
		_, misfit := m.seen.NoRoom[judge.GroupOf(a)]
		return !misfit || time.Now().After(m.planAt)
	})
	if len(wave) == 0 || (len(m.failures) > 0 && !m.request.Goal.Regardless) {
		return false, nil
	}
	return true, m.reservations.reserve(ctx, wave)
}

// start acts on a wave. Its reservation stays until others can see that.
func (m *mover) start(ctx context.Context, wave []*model.Allocation) error {
	m.planned = nil
	if len(wave) == 0 {
		m.reservations.release(ctx)
		return nil
	}
	judged := m.judged
	err := m.request.Action.Act(cluster.Fenced(m.reservations.guard(ctx), func(context.Context) error {
		if time.Since(judged) > deadLook {
			return verdict.Because(verdict.CodeMoveClaimed, verdict.Subject{}, "The decision on a wave has grown old")
		}
		return nil
	}), wave)
	if reason, _ := errors.AsType[verdict.Reason](err); reason.Code == verdict.CodeMoveClaimed {
		// We were paused for so long that the decision is made anew.
		m.reservations.release(ctx)
		return nil
	}
	if err != nil {
		// A request that went unanswered may still arrive.
		m.reservations.abandon()
		return err
	}
	for _, a := range wave {
		m.seen.Started[a.ID] = true
	}
	m.reservations.spend()
	return nil
}

// among keeps the allocations that are in another list too.
func among(allocations, others []*model.Allocation) []*model.Allocation {
	return judge.Filter(allocations, func(a *model.Allocation) bool {
		return slices.ContainsFunc(others, func(b *model.Allocation) bool { return b.ID == a.ID })
	})
}
