package drain

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/move"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// moves is the drain's action for the mover.
type moves struct {
	move.Replacing
	*drainer
	// until is how far the last replacements are followed. Each of the others lets a next
	// move start, and so must be healthy.
	until judge.Until
}

// move has allocations replaced within their budgets.
func (d *drainer) move(ctx context.Context, allocations []*model.Allocation, until judge.Until) verdict.Verdict {
	if len(allocations) == 0 {
		return verdict.Passed()
	}
	return d.following(until, func() verdict.Verdict {
		return move.Run(ctx, d.session, move.Request{
			Targets: allocations,
			Goal: budget.MoveGoal{
				Goal: d.options.Goal, Rules: budget.Rules{Consent: d.options.Consent, Raised: d.surge.Raised()},
				Regardless: d.options.Mode == Regardless, Empties: true, Replaces: true, WasDown: d.observer.WasDown,
			},
			Holder:      d.options.Hold.Holder,
			Action:      moves{Replacing: move.Replacing{Session: d.session}, drainer: d, until: until},
			Plan:        d.planMoves,
			AllowUnsure: d.options.AllowUnsure,
			OnVerdict:   d.rememberSoon,
		})
	})
}

// Act records a wave, which also shows that the node is still held, and then starts it.
func (m moves) Act(ctx context.Context, wave []*model.Allocation) error {
	// A service that has recovered since we came is ours to keep up.
	wereDown := judge.Filter(wave, func(a *model.Allocation) bool { return m.observer.WasDown[judge.GroupOf(a)] })
	if err := m.judgeDown(ctx, wereDown); err != nil {
		return err
	}
	m.observer.Moving(wave)
	if err := m.remember(ctx); err != nil {
		return err
	}
	return m.Replacing.Act(m.whileRaised(ctx), wave)
}

// Follow judges the moves under way by the drain's own rules.
func (m moves) Follow(ctx context.Context, o *observe.Observer, targets []*model.Allocation) (verdict.Verdict, error) {
	m.observer.Goal.Goal.Until = m.until
	if slices.ContainsFunc(targets, judge.Staying) {
		m.observer.Goal.Goal.Until = judge.UntilHealthy
	}
	v, err := m.storage.BesideMoves(m.losses.Excuse(m.observer.Step))(ctx, o)
	if err == nil && v.Has(verdict.CodePlacementBlocked) {
		_, err = m.tellBlocked(ctx)
	}
	// Instances that are no targets have their turn later.
	v.Parts = judge.Filter(v.Parts, func(p verdict.Part) bool { return p.IsFailure() || !m.observer.Stays(p.AllocID) })
	return drained.UnderWay(v, targets), err
}

// planMoves tells the mover which of a wave may go.
func (d *drainer) planMoves(ctx context.Context, allocations []*model.Allocation) ([]fit.Group, error) {
	lines, err := d.endangered(ctx, allocations)
	rest := judge.Filter(allocations, func(a *model.Allocation) bool {
		return !slices.ContainsFunc(lines, func(line fit.Group) bool { return line.Subject() == judge.GroupOf(a) })
	})
	if err != nil || len(rest) == 0 {
		return lines, err
	}
	others, err := d.planRoom(ctx, rest)
	return append(lines, others...), err
}

// endangered gives lines that hold back the disks which would not arrive now, though they
// would have when the drain was admitted.
func (d *drainer) endangered(ctx context.Context, allocations []*model.Allocation) ([]fit.Group, error) {
	disks := judge.Filter(allocations, func(a *model.Allocation) bool {
		return judge.Migrates(a) && !d.options.Consent.Of(a).Disposable
	})
	if lines := d.keepAfterLoss(allocations); len(lines) > 0 || len(disks) == 0 || !d.options.heedsDoubts() {
		return lines, nil
	}
	risks, err := disk.CollectorRisk(ctx, d.session.Client, d.state.Node, d.allocations)
	switch {
	case err != nil || len(risks) == 0:
		return nil, err
	case d.options.Mode == Regardless:
		return d.keepAll(disks, risks[0].Message), nil
	}
	lines := make([]fit.Group, len(disks))
	for i, a := range disks {
		lines[i] = fit.Group{
			Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup, Status: fit.Unsure, Reasons: []string{risks[0].Message},
		}
	}
	return lines, nil
}

// planRoom asks the scheduler. If OnBlocked can make room, it asks again.
func (d *drainer) planRoom(ctx context.Context, allocations []*model.Allocation) ([]fit.Group, error) {
	request := d.options.Preview([]*model.Node{d.state.Node}, allocations)
	request.RoomOnly = true
	_, lines, err := plan.Run(ctx, d.session.Client, request)
	if err != nil {
		// A host that goes down regardless keeps its data even so.
		kept := judge.Filter(lines, func(line fit.Group) bool { return line.KeepsData && d.options.Mode == Regardless })
		return kept, d.doWithoutPlan(ctx, err)
	}
	if !slices.ContainsFunc(lines, func(line fit.Group) bool { return line.Status == fit.DoesNotFit }) {
		return lines, nil
	}
	told, err := d.tellBlocked(ctx)
	if err != nil || !told {
		return lines, err
	}
	return d.planRoom(ctx, allocations)
}

// doWithoutPlan lets the guard go on by health alone where the drain itself may start
// without a plan. A failure that may pass is no reason for that.
func (d *drainer) doWithoutPlan(ctx context.Context, err error) error {
	preflight := d.options.Preflight
	excused := preflight == fit.PreflightOff || d.options.Mode == Regardless ||
		(preflight != fit.PreflightStrict && cluster.Is(err, cluster.Denied, cluster.Refused))
	if ctx.Err() != nil || !excused {
		return err
	}
	d.session.Monitor.Warn(verdict.Because(verdict.CodeGuardUnplanned, d.subject(),
		"The guard goes by health alone, and may stop what has no room elsewhere", wait.Cause(ctx, err).Message))
	return nil
}

// tellBlocked calls OnBlocked, unless there is none or it has been called.
func (d *drainer) tellBlocked(ctx context.Context) (told bool, err error) {
	onBlocked := d.options.OnBlocked
	if onBlocked == nil {
		return false, nil
	}
	d.options.OnBlocked = nil
	return true, onBlocked(ctx)
}
