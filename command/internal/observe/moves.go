package observe

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Moves builds the snapshots for allocations that are moved one wave at a time.
type Moves struct {
	// Seen is the last snapshot. Its Started and NoRoom are the caller's to
	// keep current.
	Seen budget.MoveSnapshot
	// Wave is what the last judgement let go.
	Wave budget.Wave

	goal   budget.MoveGoal
	follow Follow
}

// Follow judges the moves of those targets that have begun to move.
type Follow func(ctx context.Context, o *Observer, targets []*model.Allocation) (verdict.Verdict, error)

// NewMoves starts to observe the moves of some full allocations.
func NewMoves(targets []*model.Allocation, goal budget.MoveGoal, follow Follow) *Moves {
	seen := budget.MoveSnapshot{
		Targets: slices.Clone(targets), Started: map[string]bool{}, NoRoom: map[verdict.Subject]budget.Misfit{},
	}
	return &Moves{Seen: seen, goal: goal, follow: follow}
}

// Step judges the moves under way, and which may start.
func (m *Moves) Step(ctx context.Context, o *Observer) (verdict.Verdict, error) {
	keys := map[model.JobKey]bool{}
	for _, a := range m.Seen.Targets {
		keys[a.JobKey()] = true
		o.learn(a.Job)
	}
	jobs, err := o.Jobs(ctx, slices.Collect(maps.Keys(keys)))
	if err != nil {
		return verdict.Verdict{}, err
	}
	m.update(jobs)
	m.Seen.UnderWay, err = m.follow(ctx, o, m.Seen.Targets)
	if err != nil {
		return verdict.Verdict{}, err
	}
	// Following may have put other jobs in evidence. These are in the view by now.
	if _, err := o.Jobs(ctx, slices.Collect(maps.Keys(keys))); err != nil {
		return verdict.Verdict{}, err
	}
	return o.Judge(ctx, func(evidence *judge.Evidence) (v verdict.Verdict) {
		v, m.Wave = budget.NextMoves(evidence, m.Seen, m.goal)
		return v
	})
}

// update brings the targets up to date from their jobs' lists. One that is no
// longer listed was purged or collected, and there is nothing left to stop.
func (m *Moves) update(jobs judge.Jobs) {
	listed := map[string]*model.Allocation{}
	for _, job := range jobs {
		for _, a := range job.Allocations {
			listed[a.ID] = a
		}
	}
	var targets []*model.Allocation
	for _, known := range m.Seen.Targets {
		if listed[known.ID] == nil {
			continue
		}
		newer := *listed[known.ID]
		newer.Job = known.Job
		targets = append(targets, &newer)
	}
	m.Seen.Targets = targets
}
