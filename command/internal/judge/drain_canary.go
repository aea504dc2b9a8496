package judge

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// coverCanary judges a canary that has left. Nomad may never place another, so
// that is waited for only if the group has nothing else to serve with.
func (d *drainJudge) coverCanary(job *jobView, s *slot, slots []*slot) {
	old := s.old
	if s.tip != nil && s.linked {
		d.replacements(job, []*slot{s}, nil, false)
		return
	}
	if d.servesWithout(job, slots) {
		if s.tip == nil && old.Stopped() && displaced(old) {
			d.warn(verdict.CodeCanaryUnreplaced, verdict.AboutAllocation(old), d.names.Allocation(old)+" was a canary and has no replacement; check its deployment")
		}
		s.excuse(MoveStopped)
		return
	}
	detail := d.detail(job)
	switch {
	case detail == nil:
		s.undecided = true
		s.parts = append(s.parts, d.placement(job, old.TaskGroup))
	case detail.Job.Wants(old.TaskGroup) == 0 || (s.tip == nil && !displaced(old)):
		s.excuse(MoveNotNeeded)
	case s.tip != nil:
		d.replacements(job, []*slot{s}, nil, false)
	case d.goal.Until == UntilStopped:
		s.status = MoveStopped
	default:
		placement := d.placement(job, old.TaskGroup)
		s.parts = append(s.parts, placement)
		if placement.Code != verdict.CodePlacementPending {
			s.status = MoveUnplaced
		}
	}
}

// servesWithout reports whether a group has something to serve with besides its
// drained canaries: an allocation that is up, or one that this drain answers for.
func (d *drainJudge) servesWithout(job *jobView, slots []*slot) bool {
	regular := func(s *slot) bool {
		return !s.old.DeploymentStatus.Canary && (s.old.Live() || (s.tip != nil && s.tip.Live()))
	}
	if slices.ContainsFunc(slots, regular) {
		return true
	}
	return slices.ContainsFunc(job.allocations, func(a *model.Allocation) bool {
		if a.TaskGroup != slots[0].old.TaskGroup || !a.Live() || a.Unhealthy() || a.NodeID == d.seen.NodeID || replacesCanary(job, slots, a) {
			return false
		}
		group := d.spec(job, a)
		return group != nil && tasksUp(a, group)
	})
}

func replacesCanary(job *jobView, slots []*slot, a *model.Allocation) bool {
	return slices.ContainsFunc(slots, func(s *slot) bool { return s.old.DeploymentStatus.Canary && job.tip(s.old).ID == a.ID })
}
