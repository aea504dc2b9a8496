package move

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// Groups without room are planned again after a pause of at least planPause, and
	// of planRest times what the last attempt took.
	planPause = 2 * time.Second
	planRest  = 4
)

// findRoom gives the part of a wave whose replacements fit beside each other, and notes
// the groups that have no room. The result is not nil.
func (m *mover) findRoom(ctx context.Context, wave []*model.Allocation) ([]*model.Allocation, error) {
	if m.request.Plan == nil {
		return wave, nil
	}
	start := time.Now()
	fitting, err := m.plan(ctx, wave)
	for _, a := range fitting {
		delete(m.seen.NoRoom, judge.GroupOf(a))
	}
	if len(fitting) == 0 {
		m.planAt = time.Now().Add(max(planPause, planRest*time.Since(start)))
		return []*model.Allocation{}, err
	}
	return fitting, err
}

// plan tries the whole wave, and failing that one allocation of each group at a time:
// there may be room for some. Those that can do without go last, so that they take nobody's.
func (m *mover) plan(ctx context.Context, wave []*model.Allocation) ([]*model.Allocation, error) {
	groups, err := m.request.Plan(ctx, wave)
	if err != nil {
		return nil, err
	}
	fitting := judge.Filter(wave, func(a *model.Allocation) bool { return lineOf(a, groups).Status == fit.Fits })
	if len(fitting) > 0 {
		return fitting, nil
	}

	var exempt []*model.Allocation
	together := groups
	tried := map[verdict.Subject]bool{}
	for _, a := range wave {
		group := judge.GroupOf(a)
		if _, raised := m.request.Goal.Rules.Raised[group]; raised && !lineOf(a, together).Evicts {
			exempt = append(exempt, a)
			continue
		}
		if tried[group] {
			continue
		}
		tried[group] = true
		if len(wave) > 1 {
			groups, err = m.request.Plan(ctx, []*model.Allocation{a})
			if err != nil {
				return nil, err
			}
		}
		switch line := lineOf(a, groups); {
		case line.Status == fit.Fits || (line.Status == fit.Unsure && m.request.AllowUnsure):
			return []*model.Allocation{a}, nil
		case line.Status == fit.Pinned:
			exempt = append(exempt, a)
		default:
			m.seen.NoRoom[group] = budget.Misfit{Unsure: line.Status == fit.Unsure, Reasons: line.Reasons}
		}
	}
	return exempt, nil
}

// lineOf gives the line of an allocation's group in a plan. One that has none fits.
func lineOf(a *model.Allocation, groups []fit.Group) fit.Group {
	i := slices.IndexFunc(groups, func(g fit.Group) bool { return g.Subject() == judge.GroupOf(a) })
	if i < 0 {
		return fit.Group{Status: fit.Fits}
	}
	return groups[i]
}
