package judge

import (
	"fmt"
	"slices"
	"time"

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
	// tip is the newest replacement, or the old allocation while it awaits its reschedule.
	tip *model.Allocation
	// linked is set if Nomad's own links lead all the way to tip.
	linked bool
	status MoveStatus
	parts  []verdict.Part
}

func isTip(slots []*slot, a *model.Allocation) bool {
	return slices.ContainsFunc(slots, func(s *slot) bool { return s.tip != nil && s.tip.ID == a.ID })
}

// group judges the owed allocations of one task group.
func (d *drainJudge) group(job *jobView, owed []*model.Allocation) {
	slots := make([]*slot, len(owed))
	for i, old := range owed {
		d.found.Traced = append(d.found.Traced, old)
		slots[i] = d.slot(job, old)
	}
	shared := d.cover(job, filter(slots, func(s *slot) bool { return !s.old.DeploymentStatus.Canary }))
	for _, s := range slots {
		if s.owed && s.old.DeploymentStatus.Canary {
			d.coverCanary(job, s, slots)
		}
	}
	progress := groupProgress{job: job, slots: slots}
	if d.drainGoal.Pinned != nil && d.drainGoal.Pinned(job.state.Key) {
		shared, progress.pinned = d.excusePinned(slots, shared)
	}
	progress.stalled = slices.ContainsFunc(shared, stalls) ||
		slices.ContainsFunc(slots, func(s *slot) bool { return slices.ContainsFunc(s.parts, stalls) })
	d.warnGoingOn(slots)

	for _, s := range slots {
		departure := d.departure(s.old, progress)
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
// An unhealthy replacement does not: the drainer takes any health status as leave.
func stalls(p verdict.Part) bool {
	return slices.Contains([]verdict.Code{verdict.CodePlacementBlocked, verdict.CodePlacementDropped, verdict.CodeAllocFailed, verdict.CodeRescheduleLimit}, p.Code)
}

// slot applies each job type's rule on what is owed, and finds the replacement.
func (d *drainJudge) slot(job *jobView, old *model.Allocation) *slot {
	s := &slot{old: old, status: MoveWaiting}
	finite := old.JobType.Finite()
	finished := finite && succeeded(old, old.Group())
	killed := finite && old.DesiredTransition.Migrate && !old.Live() && !finished
	if killed && old.Stopped() {
		d.warnKilled(old)
	}
	switch {
	case old.JobType == model.System:
		s.status = MoveSystem
		return s
	case old.Live() && !d.seen.Vanished[old.ID]:
		return s
	case killed && (old.JobType == model.Sysbatch || old.DesiredTransition.MigrateDisablePlacement):
		s.status = MoveKilled
		return s
	case finished && job.linked(old) == nil:
		s.status = MoveComplete
		return s
	}

	tip := d.trace(job, old)
	switch {
	case tip != old && tip.NodeID == d.seen.NodeID:
		// The replacement is on this node too, and is owed in its own right.
		s.status = MoveStopped
	case tip == old && finite && !killed && !d.runsAgain(job, old):
		s.status = MoveStopped
	default:
		s.owed = true
		if (!vacates(tip) || tip.FailedInPlace()) && !tip.Dismissed() && !d.seen.Vanished[tip.ID] {
			s.tip = tip
			s.linked = !slices.ContainsFunc(job.chain(old)[1:], func(a *model.Allocation) bool { return job.lineage().unlinked[a.ID] })
		}
	}
	return s
}

func (d *drainJudge) warnKilled(a *model.Allocation) {
	fate := "; Nomad does not run it again"
	if a.JobType == model.Batch && !a.DesiredTransition.MigrateDisablePlacement {
		fate = "; it starts again from the beginning"
	}
	d.warn(verdict.CodeBatchKilled, verdict.AboutAllocation(a), d.names.Allocation(a)+" was killed by the drain before it finished"+fate)
}

// runsAgain reports whether Nomad may yet replace batch work that the drain did
// not kill. Work that failed for good is its job's affair, and no fault of the drain.
func (d *drainJudge) runsAgain(job *jobView, a *model.Allocation) bool {
	if a.FailedInPlace() {
		return d.failure(job, a, a.Group(), following{origin: a.ID}).State != verdict.Failed
	}
	return a.JobType == model.Batch && displaced(a)
}

// cover judges whether a group is whole again, and fills in its slots. It returns
// the parts that belong to no one slot. Where Nomad has no link to show, counts
// have the last word.
func (d *drainJudge) cover(job *jobView, slots []*slot) []verdict.Part {
	owed := filter(slots, func(s *slot) bool { return s.owed })
	staying := slices.ContainsFunc(slots, func(s *slot) bool { return s.old.Live() && s.old.JobType == model.Service })
	if len(owed) == 0 && !staying {
		return nil
	}
	group := slots[0].old.Group()
	members := job.members(group.Name)
	unlinked := filter(owed, func(s *slot) bool { return !s.linked })
	inTrouble := slices.ContainsFunc(owed, func(s *slot) bool { return !s.linked || s.tip.Ended() || s.tip.Unhealthy() })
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

	unfilled := filter(owed, func(s *slot) bool { return s.tip == nil })
	gap := want - holding(job, members, owed, len(unfilled) == 0)
	for _, s := range owed {
		if want == 0 || (s.tip == nil && gap <= 0) {
			s.excuse(MoveNotNeeded)
		}
	}
	if want == 0 {
		return nil
	}

	var doubtful []*model.Allocation
	if len(unlinked) > 0 {
		doubtful = d.doubtful(job, members, owed, len(unfilled) > 0 && gap <= 0)
	}
	shared := d.replacements(job, owed, doubtful, inTrouble && d.wholeElsewhere(job, members, want))
	if job.state.Detail == nil {
		return shared
	}
	// A sibling that failed holds its place, and holds up the rest for as long as its
	// reschedule has no room.
	blocked, _ := job.state.Detail.blocked(group.Name)
	heldUp := staying && blocked != nil && len(filter(members, (*model.Allocation).Live)) < want
	if gap <= 0 && !heldUp {
		return shared
	}
	placement := d.placement(job, group.Name)
	if placement.Code != verdict.CodePlacementPending {
		for _, s := range unfilled {
			s.status = MoveUnplaced
		}
	}
	ours := len(unfilled) > 0 || (len(unlinked) > 0 && gap > d.vacantElsewhere(job, group.Name))
	// With -until=stopped, a placement matters only if it holds the drain up.
	if (ours && d.goal.Until != UntilStopped) || (staying && placement.Code == verdict.CodePlacementBlocked) {
		shared = append(shared, placement)
	}
	return shared
}

// excuse lets a slot do without a replacement.
func (s *slot) excuse(status MoveStatus) {
	s.owed = false
	s.tip = nil
	s.status = status
}

// holding counts the allocations that hold one of the group's places. Failed
// siblings explain a gap only once every owed slot has a replacement.
func holding(job *jobView, members []*model.Allocation, owed []*slot, filled bool) int {
	var current *model.Job
	if job.state.Detail != nil {
		current = job.state.Detail.Job
	}
	return len(filter(members, func(a *model.Allocation) bool {
		return a.Live() || isTip(owed, a) || workedAt(current, a) || (filled && a.ClientStatus == model.ClientFailed)
	}))
}

// vacantElsewhere counts a group's allocations that have had to leave other nodes
// and have no replacement. They are for those nodes' drains to answer for.
func (d *drainJudge) vacantElsewhere(job *jobView, group string) int {
	return len(job.where(func(a *model.Allocation) bool {
		return a.TaskGroup == group && a.NodeID != d.seen.NodeID && !a.DeploymentStatus.Canary && vacates(a) && displaced(a) &&
			job.next(a) == nil && !job.replaced(a) && !d.inChain(job, a)
	}))
}

// inChain reports whether an allocation descends from one on the drained node.
func (d *drainJudge) inChain(job *jobView, a *model.Allocation) bool {
	for range len(job.allocations) {
		a = job.lineage().previous[a.ID]
		if a == nil {
			return false
		}
		if a.NodeID == d.seen.NodeID {
			return true
		}
	}
	return false
}

// doubtful lists the members made since the drain began that might be what really
// took an unlinked slot's place, and so are followed too. If they are all that
// excuses a slot, even those that replace another count.
func (d *drainJudge) doubtful(job *jobView, members []*model.Allocation, owed []*slot, excusing bool) []*model.Allocation {
	return filter(members, func(a *model.Allocation) bool {
		recent := a.CreateIndex > owed[0].old.CreateIndex && !time.Unix(0, a.CreateTime).Before(d.seen.Since)
		spare := excusing || job.lineage().previous[a.ID] == nil
		return recent && spare && !isTip(owed, a) && a.NodeID != d.seen.NodeID && a.ClientStatus != model.ClientLost
	})
}

// wholeElsewhere reports whether a group is at full strength on other nodes. It
// then owes nothing, whatever became of one replacement.
func (d *drainJudge) wholeElsewhere(job *jobView, members []*model.Allocation, want int) bool {
	elsewhere := filter(members, func(a *model.Allocation) bool { return a.NodeID != d.seen.NodeID && a.Live() })
	if len(elsewhere) < want {
		return false
	}
	trial := *d
	trial.judgement = newJudgement(d.evidence, d.goal)
	good := filter(elsewhere, func(a *model.Allocation) bool { return trial.replacement(job, a, "").State == verdict.Done })
	d.found.Wants = append(d.found.Wants, trial.found.Wants...)
	return len(good) >= want
}

// replacements follows the slots' tips, and returns the parts for the doubtful ones.
func (d *drainJudge) replacements(job *jobView, owed []*slot, doubtful []*model.Allocation, whole bool) []verdict.Part {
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
	if whole || d.goal.Until == UntilStopped {
		return nil
	}
	var shared []verdict.Part
	for _, a := range doubtful {
		shared = append(shared, d.replacement(job, a, ""))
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
	if part.State != verdict.Done || a.Ended() {
		return part
	}
	var doubt string
	switch {
	case host == nil:
		doubt = "cannot be read"
	case host.Status != model.NodeReady:
		doubt = "is " + string(host.Status)
	case host.Draining():
		doubt = "is being drained too"
	case a.DesiredTransition.Migrate:
		doubt = "it has been told to leave"
	default:
		return part
	}
	return waiting(verdict.CodeAllocPending, part.Subject, fmt.Sprintf("%s may move again: it is on %q, which %s", d.names.Allocation(a), a.NodeName, doubt))
}
