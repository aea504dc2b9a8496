package drained

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// coverCanary judges a canary that has left. Nomad may never place another, so
// that is waited for only if the group has nothing else to serve with.
func (d *drainJudge) coverCanary(job *judge.JobView, s *slot, slots []*slot) {
	old := s.old
	if s.tip != nil && s.linked {
		d.replacements(job, []*slot{s}, nil, false)
		return
	}
	if d.servesWithout(job, slots) {
		if s.tip == nil && old.Stopped() && judge.Displaced(old) {
			d.Warn(verdict.CodeCanaryUnreplaced, verdict.AboutAllocation(old),
				d.Names.Allocation(old)+" was a canary and has no replacement; check its deployment")
		}
		s.excuse(MoveStopped)
		return
	}
	detail := d.Detail(job)
	switch {
	case detail == nil:
		s.undecided = true
		s.parts = append(s.parts, d.Placement(job, old.TaskGroup))
	case detail.Job.Wants(old.TaskGroup) == 0 || (s.tip == nil && !judge.Displaced(old)):
		s.excuse(MoveNotNeeded)
	case s.tip != nil:
		d.replacements(job, []*slot{s}, nil, false)
	case d.Goal.Until == judge.UntilStopped:
		s.status = MoveStopped
	default:
		placement := d.Placement(job, old.TaskGroup)
		s.parts = append(s.parts, placement)
		if placement.Code != verdict.CodePlacementPending {
			s.status = MoveUnplaced
		}
	}
}

// servesWithout reports whether a group has something to serve with besides its
// drained canaries: an allocation that is up, or one that this drain answers for.
func (d *drainJudge) servesWithout(job *judge.JobView, slots []*slot) bool {
	regular := func(s *slot) bool {
		return !s.old.DeploymentStatus.Canary && (s.old.Live() || (s.tip != nil && s.tip.Live()))
	}
	if slices.ContainsFunc(slots, regular) {
		return true
	}
	return slices.ContainsFunc(job.Allocations, func(a *model.Allocation) bool {
		if a.TaskGroup != slots[0].old.TaskGroup || !a.Live() || a.Unhealthy() ||
			a.NodeID == d.seen.NodeID || replacesCanary(job, slots, a) {
			return false
		}
		group := d.Spec(job, a)
		return group != nil && judge.TasksUp(a, group)
	})
}

func replacesCanary(job *judge.JobView, slots []*slot, a *model.Allocation) bool {
	return slices.ContainsFunc(slots, func(s *slot) bool { return s.old.DeploymentStatus.Canary && job.Tip(s.old).ID == a.ID })
}
