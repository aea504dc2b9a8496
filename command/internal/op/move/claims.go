package move

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// unclaimedLife is how long a decision that needed no claim may be acted on.
	unclaimedLife = 30 * time.Second
	// withdrawLimit is how long a run that is ending tries to withdraw its claim.
	withdrawLimit = 3 * time.Second
	// firstBackOff and lastBackOff bound the random pause after two claims collide.
	firstBackOff = 250 * time.Millisecond
	lastBackOff  = 4 * time.Second
)

// Claims keeps two runs that share a group from both taking its spare instance.
//
// Nomad has no check-and-set for a stop. So a run first claims what it means to
// stop, then reads the claims of others, then reads the group, and counts what
// others claim as gone. Of two runs at the same instant, at least one sees the
// other's claim. If both do, both withdraw and try again after a random pause.
type Claims interface {
	// Claim replaces this run's claim, and gives the time up to which others
	// respect it.
	Claim(context.Context, []*model.Allocation) (until time.Time, err error)
	// Withdraw ends this run's claim.
	Withdraw(context.Context) error
	// Others gives the IDs of those of the allocations that other runs claim.
	Others(context.Context, []*model.Allocation) (map[string]bool, error)
}

// stake is a wave that is about to be stopped.
type stake struct {
	wave judge.Wave
	// until is when the decision is too old to act on.
	until time.Time
}

// rivalry is what is known of other runs that share a group with this one.
type rivalry struct {
	// witnesses are the instances whose claims were read.
	witnesses  []*model.Allocation
	collisions int
}

// stake claims a wave, and reads the claims of others. A group that may lose all
// its instances counts on none, and needs neither.
func (m *mover) stake(ctx context.Context, wave judge.Wave) error {
	shared := slices.DeleteFunc(slices.Clone(wave), func(g judge.WaveGroup) bool { return len(g.Witnesses) == 0 })
	if len(shared) == 0 {
		m.staked = &stake{wave: wave, until: time.Now().Add(unclaimedLife)}
		return nil
	}
	m.claiming = true
	until, err := m.request.Claims.Claim(ctx, shared.Allocations())
	if err != nil {
		return err
	}
	for _, a := range shared.Witnesses() {
		if !containsID(m.rivalry.witnesses, a) {
			m.rivalry.witnesses = append(m.rivalry.witnesses, a)
		}
	}
	m.observer.Seen.Claimed, err = m.request.Claims.Others(ctx, m.rivalry.witnesses)
	m.staked = &stake{wave: wave, until: until}
	return err
}

// confirm gives the staked allocations that a later wave still holds. A group
// that now counts on an instance whose claims were not read must wait.
func (s *stake) confirm(later judge.Wave) []*model.Allocation {
	var confirmed []*model.Allocation
	for _, now := range later {
		i := slices.IndexFunc(s.wave, func(g judge.WaveGroup) bool { return g.Subject == now.Subject })
		if i < 0 || slices.ContainsFunc(now.Witnesses, func(a *model.Allocation) bool { return !containsID(s.wave[i].Witnesses, a) }) {
			continue
		}
		for _, a := range now.Stop {
			if containsID(s.wave[i].Stop, a) {
				confirmed = append(confirmed, a)
			}
		}
	}
	return confirmed
}

func containsID(list []*model.Allocation, a *model.Allocation) bool {
	return slices.ContainsFunc(list, func(b *model.Allocation) bool { return b.ID == a.ID })
}

// watchRivals reads the claims that keep a group waiting again. Those that a staked
// wave is judged by must stay as they were read, which was before the group.
func (m *mover) watchRivals(ctx context.Context) (err error) {
	if m.staked == nil && len(m.observer.Seen.Claimed) > 0 {
		m.observer.Seen.Claimed, err = m.request.Claims.Others(ctx, m.rivalry.witnesses)
	}
	return err
}

// forgetRivals ends the watch on the claims of others, until the next wave.
func (m *mover) forgetRivals() {
	m.observer.Seen.Claimed = nil
	m.rivalry.witnesses = nil
}

// backOff lets one of two runs that have both withdrawn go first.
func (m *mover) backOff(ctx context.Context) error {
	limit := min(firstBackOff<<min(m.rivalry.collisions, 8), lastBackOff)
	m.rivalry.collisions++
	return cluster.Sleep(ctx, rand.N(limit))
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
