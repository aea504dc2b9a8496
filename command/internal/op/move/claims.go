package move

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// withdrawLimit is how long a run tries to withdraw its claim.
	withdrawLimit = 3 * time.Second
	// firstBackOff and lastBackOff bound the random pause after two claims collide.
	firstBackOff = 250 * time.Millisecond
	lastBackOff  = 4 * time.Second
	// slowPlan is how long a plan may take without the claim being renewed.
	slowPlan = 5 * time.Second
)

// Claims lets one run at a time start a wave, so that two never take the same spare
// instance or the same room.
//
// Nomad has no check-and-set for a stop. So a run makes its claim first, and then
// looks for those of others: of two at the same instant, at least one sees the
// other. One that does withdraws, and tries again after a random pause. A claim
// stands until the wave's replacements are placed, when every plan and every count
// of health shows them.
type Claims interface {
	// Claim makes or renews this run's claim, and gives the time up to which others
	// respect it.
	Claim(context.Context) (until time.Time, err error)
	// Withdraw ends this run's claim.
	Withdraw(context.Context) error
	// Rival names a run whose claim stands, if there is one. It misses none that
	// could move one of the given allocations. alone says that no other run is at work.
	Rival(ctx context.Context, siblings []*model.Allocation) (name string, alone bool, err error)
}

// stake is a wave that is claimed and has room.
type stake struct {
	wave budget.Wave
	// until is when the claim is too old to act on.
	until time.Time
}

// stake claims a wave that has room. If another run is at work, that may have taken
// the room since the plan, which is then made again.
func (m *mover) stake(ctx context.Context, wave budget.Wave) error {
	until, alone, err := m.claim(ctx, wave)
	if err == nil && m.rival == "" && !alone {
		start := time.Now()
		wave, err = m.plan(ctx, wave)
		if err == nil && time.Since(start) > slowPlan {
			until, _, err = m.claim(ctx, wave)
		}
	}
	switch {
	case err != nil:
		return err
	case m.rival != "":
		m.withdraw(ctx)
		return m.backOff(ctx)
	case len(wave) > 0:
		m.collisions = 0
		m.staked = &stake{wave: wave, until: until}
	}
	return nil
}

func (m *mover) claim(ctx context.Context, wave budget.Wave) (until time.Time, alone bool, err error) {
	m.claiming = true
	until, err = m.request.Claims.Claim(ctx)
	if err != nil {
		return until, false, err
	}
	m.rival, alone, err = m.request.Claims.Rival(ctx, wave.Siblings())
	return until, alone, err
}

// awaitRival looks again at the claim that kept the last wave from starting, and
// reports whether that has changed anything.
func (m *mover) awaitRival(ctx context.Context) (changed bool, err error) {
	before := m.rival
	m.rival, _, err = m.request.Claims.Rival(ctx, m.observer.Wave.Siblings())
	return m.rival != before, err
}

// rivalPart explains the wait for another run's claim.
func (m *mover) rivalPart() verdict.Part {
	reason := verdict.Because(verdict.CodeMoveClaimed, verdict.Subject{}, fmt.Sprintf("Waiting for %s to place its moves", m.rival))
	return verdict.Part{Reason: reason, Dependent: true, Poll: true}
}

// confirm gives the staked allocations that a later wave still holds.
func (s *stake) confirm(later budget.Wave) []*model.Allocation {
	staked := s.wave.Allocations()
	return slices.DeleteFunc(later.Allocations(), func(a *model.Allocation) bool {
		return !slices.ContainsFunc(staked, func(b *model.Allocation) bool { return b.ID == a.ID })
	})
}

// backOff lets one of two runs that have both withdrawn go first.
func (m *mover) backOff(ctx context.Context) error {
	limit := min(firstBackOff<<min(m.collisions, 8), lastBackOff)
	m.collisions++
	return cluster.Sleep(ctx, rand.N(limit))
}

// withdrawIfPlaced ends our claim, unless the scheduler has yet to act on a stop.
func (m *mover) withdrawIfPlaced(ctx context.Context) {
	if !slices.ContainsFunc(m.observer.Seen.Targets, judge.Marked) {
		m.withdraw(ctx)
	}
}

// withdraw ends our claim. If that fails, it expires.
func (m *mover) withdraw(ctx context.Context) {
	if !m.claiming {
		return
	}
	m.claiming = false
	ctx, cancel := wait.Tidy(ctx, withdrawLimit)
	defer cancel()
	_ = m.request.Claims.Withdraw(ctx)
}
