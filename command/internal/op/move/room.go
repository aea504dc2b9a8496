package move

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
)

const (
	// Groups without room are planned again after a pause of at least planPause, and
	// of planRest times what the last attempt took.
	planPause = 2 * time.Second
	planRest  = 4
)

// findRoom gives the part of a wave whose replacements fit beside each other.
// changed says that a group was newly found to have no room.
func (m *mover) findRoom(ctx context.Context, wave budget.Wave) (fitting budget.Wave, changed bool, err error) {
	noRoom := m.observer.Seen.NoRoom
	start := time.Now()
	if start.Before(m.planAt) {
		wave = slices.DeleteFunc(slices.Clone(wave), func(g budget.WaveGroup) bool {
			_, planned := noRoom[g.Subject]
			return planned
		})
	}
	if len(wave) == 0 {
		return nil, false, nil
	}
	before := len(noRoom)
	fitting, err = m.plan(ctx, wave)
	for _, group := range fitting {
		delete(noRoom, group.Subject)
	}
	if len(fitting) == 0 {
		m.planAt = time.Now().Add(max(planPause, planRest*time.Since(start)))
	}
	return fitting, len(noRoom) > before, err
}

// plan tries the whole wave, and failing that one allocation at a time: there may
// be room for some. Groups that need none go last, so that they take nobody's.
func (m *mover) plan(ctx context.Context, wave budget.Wave) (budget.Wave, error) {
	fits, err := m.request.Plan(ctx, wave.Allocations())
	if err != nil {
		return nil, err
	}
	fitting := slices.DeleteFunc(slices.Clone(wave), func(g budget.WaveGroup) bool { return misfitOf(g, fits) != nil })
	if len(fitting) > 0 {
		return fitting, nil
	}
	var exempt budget.Wave
	for _, group := range wave {
		if !m.request.Goal.NeedsRoom(group.Subject) {
			exempt = append(exempt, group)
			continue
		}
		group.Stop = group.Stop[:1]
		if len(wave.Allocations()) > 1 {
			fits, err = m.request.Plan(ctx, group.Stop)
			if err != nil {
				return nil, err
			}
		}
		misfit := misfitOf(group, fits)
		if misfit == nil || (misfit.Status == fit.Unsure && m.request.AllowUnsure) {
			return budget.Wave{group}, nil
		}
		m.observer.Seen.NoRoom[group.Subject] = budget.Misfit{Unsure: misfit.Status == fit.Unsure, Reasons: misfit.Reasons}
	}
	return exempt, nil
}

// misfitOf gives a group's line in a plan, unless the group surely fits.
func misfitOf(group budget.WaveGroup, fits []fit.Group) *fit.Group {
	i := slices.IndexFunc(fits, func(f fit.Group) bool { return f.Subject() == group.Subject })
	if i < 0 || fits[i].Status == fit.Fits {
		return nil
	}
	return &fits[i]
}
