package move

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Replacing is the part of an Action that has allocations replaced. A stop does what
// Nomad's drainer does: the replacement is linked, and copies the disk.
type Replacing struct{ Session wait.Session }

// Stage implements Action. A stop shows in plans once the scheduler has acted on it.
func (Replacing) Stage(a *model.Allocation, acted bool) budget.Stage {
	switch {
	case !a.Live():
		return budget.Begun
	case acted || a.DesiredTransition.Migrate:
		return budget.Acting
	default:
		return budget.Waiting
	}
}

// Act implements Action.
func (r Replacing) Act(ctx context.Context, wave []*model.Allocation) error {
	return cluster.Each(ctx, wave, func(ctx context.Context, _ int, a *model.Allocation) error {
		if err := r.Session.Client.Write().StopAllocation(ctx, a); err != nil {
			return err
		}
		r.Session.Monitor.Tell(monitor.Moving(a))
		return nil
	})
}

// longestPlacement bounds the wait for the scheduler, during which nodes may be closed.
const longestPlacement = 15 * time.Second

// AwaitPlacement waits a moment for the plans that stop some allocations and place their
// replacements. If those do not come, the caller's next wait tells why.
func AwaitPlacement(ctx context.Context, s wait.Session, stopped []*model.Allocation) {
	ctx, cancel := context.WithTimeout(ctx, longestPlacement)
	defer cancel()
	s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v := verdict.Passed()
		jobs, err := o.JobsOf(ctx, stopped)
		for _, old := range stopped {
			now := jobs.View(old.JobKey()).ByID[old.ID]
			if err == nil && now != nil && now.DesiredStatus == model.DesiredRun && now.NextAllocation == "" {
				v.Add(judge.Waiting(verdict.CodePlacementPending, judge.GroupOf(old), "Waiting for the scheduler").QuietIf(true))
			}
		}
		return v, err
	})
}
