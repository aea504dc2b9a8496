package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// slot is one owed allocation and what stands in for it.
type slot struct {
	old *model.Allocation
	// owed is set while the job still wants the old allocation replaced.
	owed bool
	// undecided is set while the job's detail, which would tell, is unread.
	undecided bool
	// tip is the newest replacement, linked or not.
	tip    *model.Allocation
	status MoveStatus
	parts  []verdict.Part
}

// group judges the owed allocations of one task group.
func (d *drainJudge) group(job *jobView, owed []*model.Allocation) {
	slots := make([]*slot, len(owed))
	for i, old := range owed {
		d.found.Traced = append(d.found.Traced, old)
		slots[i] = d.slot(job, old)
	}
	shared := d.cover(job, slots)
	stalled := slices.ContainsFunc(shared, stalls)
	for _, s := range slots {
		stalled = stalled || slices.ContainsFunc(s.parts, stalls)
	}
	for _, s := range slots {
		departure := d.departure(s.old, stalled)
		disk, diskParts := d.disk(job, s)
		parts := slices.Concat([]verdict.Part{departure}, diskParts, s.parts)
		d.add(parts...)
		if s.owed && s.tip == nil {
			parts = append(parts, shared...)
		}
		d.count(parts)
		d.moves = append(d.moves, s.move(disk, departure))
	}
	d.add(shared...)
}

// stalls reports whether a part keeps Nomad from moving the rest of its group.
// An unhealthy replacement does not: the drainer takes any verdict as leave.
func stalls(p verdict.Part) bool {
	return slices.Contains([]verdict.Code{verdict.CodePlacementBlocked, verdict.CodePlacementDropped, verdict.CodeAllocFailed, verdict.CodeRescheduleLimit}, p.Code)
}

func (s *slot) move(disk DiskStatus, departure verdict.Part) Move {
	move := Move{
		Namespace: s.old.Namespace, JobID: s.old.JobID, TaskGroup: s.old.TaskGroup, Name: s.old.Name,
		OldID: s.old.ID, Disk: disk, Status: s.status,
	}
	if s.tip != nil {
		move.NewID = s.tip.ID
		move.NewNodeID = s.tip.NodeID
		move.NewNodeName = s.tip.NodeName
	}
	if departure.State == verdict.Waiting && departure.Lapse == nil && move.Status != MoveUnplaced && move.Status != MoveFailed {
		move.Status = MoveWaiting
	}
	return move
}

// slot applies each job type's rule on what is owed, and finds a linked replacement.
func (d *drainJudge) slot(job *jobView, old *model.Allocation) *slot {
	s := &slot{old: old, status: MoveWaiting}
	subject := verdict.AboutAllocation(old)
	name := d.names.Allocation(old)
	finished := succeeded(old, old.Group())
	killed := old.JobType.Finite() && old.DesiredTransition.Migrate && !old.Live() && !finished
	if killed && old.Stopped() {
		fate := "; Nomad does not run it again"
		if old.JobType == model.Batch && !old.DesiredTransition.MigrateDisablePlacement {
			fate = "; it starts again from the beginning"
		}
		d.warn(verdict.CodeBatchKilled, subject, name+" was killed by the drain before it finished"+fate)
	}
	tip := d.replaced(job, old)
	switch {
	case old.JobType == model.System:
		s.status = MoveSystem
	case old.Live() && !d.seen.Vanished[old.ID]:
	case killed && (old.JobType == model.Sysbatch || old.DesiredTransition.MigrateDisablePlacement):
		s.status = MoveKilled
	case old.JobType.Finite() && finished && tip == old:
		s.status = MoveComplete
	case old.JobType.Finite() && !killed:
		s.status = MoveStopped
	case tip != old && tip.NodeID == d.seen.NodeID:
		// The replacement is on this node too, and is owed in its own right.
		s.status = MoveStopped
	case old.DeploymentStatus.Canary && tip == old:
		s.status = MoveStopped
		d.canary(job, old)
	default:
		s.owed = true
		if tip.DesiredStatus == model.DesiredRun && tip.ClientStatus != model.ClientLost && !d.seen.Vanished[tip.ID] {
			s.tip = tip
		}
	}
	return s
}

// canary reports a drained canary that has no successor. Nomad may never place
// one, and the old version still serves, so it is not waited for.
func (d *drainJudge) canary(job *jobView, old *model.Allocation) {
	successors := job.where(func(a *model.Allocation) bool {
		return a.TaskGroup == old.TaskGroup && a.Live() && a.JobVersion >= old.JobVersion && a.CreateIndex > old.CreateIndex
	})
	if len(successors) == 0 && old.Stopped() {
		d.warn(verdict.CodeCanaryUnreplaced, verdict.AboutAllocation(old), d.names.Allocation(old)+" was a canary and has no replacement; check its deployment")
	}
}

// cover judges whether a group is whole again, filling in its slots. It returns
// the parts that belong to no one slot. Counts decide, because a placement that
// was blocked first has no link to the allocation that it replaces.
func (d *drainJudge) cover(job *jobView, slots []*slot) []verdict.Part {
	group := slots[0].old.Group()
	owed := filter(slots, func(s *slot) bool { return s.owed })
	staying := slices.ContainsFunc(slots, func(s *slot) bool { return s.old.Live() && s.old.JobType == model.Service })
	if len(owed) == 0 && !staying {
		return nil
	}
	members := job.where(func(a *model.Allocation) bool {
		return a.TaskGroup == group.Name && !a.DeploymentStatus.Canary && a.DesiredStatus == model.DesiredRun && a.NextAllocation == ""
	})
	inTrouble := slices.ContainsFunc(owed, func(s *slot) bool { return s.tip == nil || s.tip.Ended() || s.tip.Unhealthy() })
	want := group.Count
	if inTrouble || (staying && len(filter(members, (*model.Allocation).Live)) < want) {
		detail := d.detail(job)
		if detail == nil {
			for _, s := range owed {
				s.undecided = true
			}
			return []verdict.Part{d.placement(job, group.Name)}
		}
		want = detail.Job.Wants(group.Name)
	}

	unlinked := filter(owed, func(s *slot) bool { return s.tip == nil })
	extra := d.claim(members, owed, unlinked)
	unfilled := filter(unlinked, func(s *slot) bool { return s.tip == nil })
	short := d.holding(job, members, owed, len(unfilled) == 0) < want
	for _, s := range owed {
		if want == 0 || (s.tip == nil && !short) {
			s.owed = false
			s.tip = nil
			s.status = MoveNotNeeded
		}
	}
	if want == 0 {
		return nil
	}

	shared := d.replacements(job, members, owed, extra, inTrouble, want)
	if !short || job.state.Detail == nil {
		return shared
	}
	placement := d.placement(job, group.Name)
	if placement.Code != verdict.CodePlacementPending {
		for _, s := range unfilled {
			s.status = MoveUnplaced
		}
	}
	// With -until=stopped, a placement matters only if it holds the drain up.
	if (len(unlinked) > 0 && d.goal.Until != UntilStopped) || (staying && placement.Code == verdict.CodePlacementBlocked) {
		shared = append(shared, placement)
	}
	return shared
}

// claim pairs slots that have no linked replacement with allocations made since
// the drain began, same name first. It returns the unpaired ones: which is whose
// cannot be known, so they are followed too.
func (d *drainJudge) claim(members []*model.Allocation, owed, unlinked []*slot) []*model.Allocation {
	if len(unlinked) == 0 {
		return nil
	}
	fresh := filter(members, func(a *model.Allocation) bool {
		taken := slices.ContainsFunc(owed, func(s *slot) bool { return s.tip != nil && s.tip.ID == a.ID })
		recent := slices.ContainsFunc(unlinked, func(s *slot) bool {
			return a.CreateIndex > s.old.CreateIndex && (a.Name == s.old.Name || a.CreateTime >= d.seen.Since.UnixNano())
		})
		return !taken && recent && a.NodeID != d.seen.NodeID && a.ClientStatus != model.ClientLost
	})
	for _, byName := range []bool{true, false} {
		for _, s := range unlinked {
			i := slices.IndexFunc(fresh, func(a *model.Allocation) bool { return !byName || a.Name == s.old.Name })
			if s.tip == nil && i >= 0 {
				s.tip = fresh[i]
				fresh = slices.Delete(fresh, i, i+1)
				d.tellReplaced(s.old, s.tip)
			}
		}
	}
	return fresh
}

// holding counts the allocations that hold one of the group's places. Failed
// siblings explain a gap only once every owed slot has a replacement.
func (d *drainJudge) holding(job *jobView, members []*model.Allocation, owed []*slot, filled bool) int {
	return len(filter(members, func(a *model.Allocation) bool {
		isTip := slices.ContainsFunc(owed, func(s *slot) bool { return s.tip != nil && s.tip.ID == a.ID })
		finished := a.JobType.Finite() && a.Ended() && job.state.Detail != nil && job.state.Detail.Job != nil && a.JobVersion == job.state.Detail.Job.Version
		return a.Live() || isTip || finished || (filled && a.ClientStatus == model.ClientFailed)
	}))
}

// replacements follows the slots' tips, and returns the parts for the extra ones.
func (d *drainJudge) replacements(job *jobView, members []*model.Allocation, owed []*slot, extra []*model.Allocation, inTrouble bool, want int) []verdict.Part {
	// A group that is at full strength elsewhere owes nothing, whatever became
	// of one replacement.
	whole := false
	if inTrouble {
		trial := *d
		trial.judgement = newJudgement(d.evidence, d.goal)
		whole = want <= len(filter(members, func(a *model.Allocation) bool {
			return a.NodeID != d.seen.NodeID && a.Live() && trial.replacement(job, a, "").State == verdict.Done
		}))
		d.found.Wants = append(d.found.Wants, trial.found.Wants...)
	}
	for _, s := range owed {
		if s.tip == nil {
			continue
		}
		part := d.replacement(job, s.tip, s.old.ID)
		s.status = moveStatus(part, s.tip)
		switch {
		case d.goal.Until == UntilStopped && part.State != verdict.Done:
			s.status = MoveStopped
		case whole && part.State != verdict.Done:
			s.status = MoveNotNeeded
		default:
			s.parts = append(s.parts, part)
		}
	}
	var shared []verdict.Part
	for _, a := range extra {
		if !whole && d.goal.Until != UntilStopped {
			shared = append(shared, d.replacement(job, a, ""))
		}
	}
	return shared
}

// replacement judges one replacement, which counts only on a node that is there
// to stay.
func (d *drainJudge) replacement(job *jobView, a *model.Allocation, origin string) verdict.Part {
	until := d.goal.Until
	if until == UntilStopped {
		until = UntilRunning
	}
	part := d.follow(job, a, following{until: until, origin: origin, manualOK: true, finishedOK: true})
	host := d.host(a)
	if part.State == verdict.Done && !a.Ended() &&
		(host == nil || host.Status != model.NodeReady || host.Draining() || a.DesiredTransition.Migrate) {
		return waiting(verdict.CodeAllocPending, part.Subject,
			fmt.Sprintf("%s is on %q, which is draining or not ready, so it may move again", d.names.Allocation(a), a.NodeName))
	}
	return part
}

func moveStatus(part verdict.Part, tip *model.Allocation) MoveStatus {
	switch {
	case part.State == verdict.Failed || part.Code == verdict.CodeAllocUnhealthy:
		return MoveFailed
	case part.Code == verdict.CodePlacementBlocked:
		return MoveUnplaced
	case part.State != verdict.Done:
		return MoveWaiting
	case tip.Ended():
		return MoveComplete
	case tip.Healthy():
		return MoveHealthy
	default:
		return MoveRunning
	}
}
