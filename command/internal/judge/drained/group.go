package drained

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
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
func (d *drainJudge) group(job *judge.JobView, owed []*model.Allocation) {
	slots := make([]*slot, len(owed))
	for i, old := range owed {
		d.Found.Traced = append(d.Found.Traced, old)
		slots[i] = d.slot(job, old)
	}
	shared := d.cover(job, judge.Filter(slots, func(s *slot) bool { return !s.old.DeploymentStatus.Canary }))
	for _, s := range slots {
		if s.owed && s.old.DeploymentStatus.Canary {
			d.coverCanary(job, s, slots)
		}
	}
	progress := groupProgress{job: job, slots: slots}
	if d.drainGoal.Consent.Of(owed[0]).Pinned && d.emptiesNode() {
		shared, progress.pinned = d.excusePinned(slots, shared)
	}
	progress.stalled = slices.ContainsFunc(shared, stalls) ||
		slices.ContainsFunc(slots, func(s *slot) bool { return slices.ContainsFunc(s.parts, stalls) })
	d.warnGoingOn(slots)

	for _, s := range slots {
		departure := d.departure(s.old, progress)
		disk, diskParts := d.disk(job, s)
		parts := slices.Concat([]verdict.Part{departure}, diskParts, d.stickyLeft(s), s.parts)
		d.Add(parts...)
		if s.owed && s.tip == nil {
			parts = append(parts, shared...)
		}
		d.Count(parts)
		move := s.move(disk, departure)
		move.DiskLoss = d.losses[s.old.ID]
		d.moves = append(d.moves, move)
	}
	d.Add(shared...)
}

// stalls reports whether a part keeps Nomad from moving the rest of its group.
// An unhealthy replacement does not: the drainer takes any health status as leave.
func stalls(p verdict.Part) bool {
	return slices.Contains([]verdict.Code{
		verdict.CodePlacementBlocked, verdict.CodePlacementDropped, verdict.CodeAllocFailed, verdict.CodeRescheduleLimit,
	}, p.Code)
}

// slot applies each job type's rule on what is owed, and finds the replacement.
func (d *drainJudge) slot(job *judge.JobView, old *model.Allocation) *slot {
	s := &slot{old: old, status: MoveWaiting}
	finite := old.JobType.Finite()
	finished := finite && judge.Succeeded(old, old.Group())
	killed := finite && old.DesiredTransition.Migrate && !old.Live() && !finished
	if killed && old.Stopped() {
		s.parts = d.killed(old)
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
	case finished && job.Linked(old) == nil:
		s.status = MoveComplete
		return s
	}
	d.findTip(job, s, finite && !killed)
	return s
}

// findTip fills in the slot of an allocation that has left. ownEnd is set for batch work
// that the drain did not kill.
func (d *drainJudge) findTip(job *judge.JobView, s *slot, ownEnd bool) {
	old := s.old
	tip := d.Trace(job, old)
	switch {
	case tip != old && tip.NodeID == d.seen.NodeID && !d.endedUnowed(tip, old):
		// The replacement is on this node too, and is owed in its own right.
		s.status = MoveStopped
	case ownEnd && (failedByItself(old) || (tip == old && !d.runsAgain(job, old))):
		s.status = MoveStopped
	default:
		s.owed = true
		if (!judge.Vacates(tip) || tip.FailedInPlace()) && !tip.Dismissed() && !d.seen.Vanished[tip.ID] {
			s.tip = tip
			s.linked = !slices.ContainsFunc(job.Chain(old)[1:], func(a *model.Allocation) bool { return job.Lineage().Unlinked[a.ID] })
		}
	}
}

// endedUnowed reports whether a service's replacement, which a rollback brought back, failed for
// good before this drain. It is then not owed itself, and the move that led to it has failed.
func (d *drainJudge) endedUnowed(tip, old *model.Allocation) bool {
	owed := slices.ContainsFunc(d.seen.Owed, func(a *model.Allocation) bool { return a.ID == tip.ID })
	return old.JobType == model.Service && !owed && tip.FailedInPlace() && !judge.MayRunAgain(tip, old.Group())
}

// failedByItself reports whether full batch work has failed through no act of a drain, and has
// no disk on the node for a retry to fetch. What becomes of it is its job's affair.
func failedByItself(a *model.Allocation) bool {
	return a.ClientStatus == model.ClientFailed && !a.DesiredTransition.Migrate && !judge.Migrates(a)
}

// runsAgain reports whether Nomad may yet replace batch work that the drain did
// not kill. Work that failed for good is its job's affair, and no fault of the drain.
func (d *drainJudge) runsAgain(job *judge.JobView, a *model.Allocation) bool {
	if a.FailedInPlace() {
		return d.Failure(job, a, a.Group(), judge.Following{Origin: a.ID}).State != verdict.Failed
	}
	return a.JobType == model.Batch && judge.Displaced(a)
}

// cover judges whether a group is whole again, and fills in its slots. It returns
// the parts that belong to no one slot. Where Nomad has no link to show, counts
// have the last word.
func (d *drainJudge) cover(job *judge.JobView, slots []*slot) []verdict.Part {
	owed := judge.Filter(slots, func(s *slot) bool { return s.owed })
	staying := slices.ContainsFunc(slots, func(s *slot) bool { return s.old.Live() && s.old.JobType == model.Service })
	if len(owed) == 0 && !staying {
		return nil
	}
	group := slots[0].old.Group()
	members := job.Members(group.Name)
	unlinked := judge.Filter(owed, func(s *slot) bool { return !s.linked })
	inTrouble := slices.ContainsFunc(owed, (*slot).inTrouble)
	want := group.Count
	if inTrouble || (staying && len(judge.Filter(members, (*model.Allocation).Live)) < want) {
		detail := d.Detail(job)
		if detail == nil {
			for _, s := range owed {
				s.undecided = true
			}
			return []verdict.Part{d.Placement(job, group.Name)}
		}
		want = detail.Job.Wants(group.Name)
	}

	unfilled := judge.Filter(owed, func(s *slot) bool { return s.tip == nil })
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
	return append(shared, d.shortfall(job, group.Name, lack{want, gap, staying, unfilled, len(unlinked) > 0})...)
}

// lack is how far a group is from whole.
type lack struct {
	want, gap int
	// staying is set while some of it still runs on the node.
	staying  bool
	unfilled []*slot
	// unlinked is set if Nomad's links do not lead to every replacement.
	unlinked bool
}

// shortfall gives the part for a placement that the drain must wait for, if there is one.
func (d *drainJudge) shortfall(job *judge.JobView, group string, l lack) []verdict.Part {
	if job.State.Detail == nil {
		return nil
	}
	// A sibling that failed holds its place, and holds up the rest for as long as its
	// reschedule has no room.
	blocked, _ := job.State.Detail.Blocked(group)
	heldUp := l.staying && blocked != nil && len(judge.Filter(job.Members(group), (*model.Allocation).Live)) < l.want
	if l.gap <= 0 && !heldUp {
		return nil
	}
	placement := d.Placement(job, group)
	if placement.Code != verdict.CodePlacementPending {
		for _, s := range l.unfilled {
			s.status = MoveUnplaced
		}
	}
	ours := len(l.unfilled) > 0 || (l.unlinked && l.gap > d.vacantElsewhere(job, group))
	// With -until=stopped, a placement matters only if it holds the drain up.
	if (ours && d.Goal.Until != judge.UntilStopped) || (l.staying && placement.Code == verdict.CodePlacementBlocked) {
		return []verdict.Part{placement}
	}
	return nil
}

func (s *slot) inTrouble() bool { return !s.linked || s.tip.Ended() || s.tip.Unhealthy() }

// excuse lets a slot do without a replacement.
func (s *slot) excuse(status MoveStatus) {
	s.owed = false
	s.tip = nil
	s.status = status
}

// holding counts the allocations that hold one of the group's places. Failed
// siblings explain a gap only once every owed slot has a replacement.
func holding(job *judge.JobView, members []*model.Allocation, owed []*slot, filled bool) int {
	var current *model.Job
	if job.State.Detail != nil {
		current = job.State.Detail.Job
	}
	return len(judge.Filter(members, func(a *model.Allocation) bool {
		return a.Live() || isTip(owed, a) || judge.WorkedAt(current, a) || (filled && a.ClientStatus == model.ClientFailed)
	}))
}

// vacantElsewhere counts a group's allocations that have had to leave other nodes
// and have no replacement. They are for those nodes' drains to answer for.
func (d *drainJudge) vacantElsewhere(job *judge.JobView, group string) int {
	return len(job.Where(func(a *model.Allocation) bool {
		return a.TaskGroup == group && a.NodeID != d.seen.NodeID &&
			!a.DeploymentStatus.Canary && judge.Vacates(a) && judge.Displaced(a) &&
			job.Next(a) == nil && !job.Replaced(a) && !d.inChain(job, a)
	}))
}

// inChain reports whether an allocation descends from one on the drained node.
func (d *drainJudge) inChain(job *judge.JobView, a *model.Allocation) bool {
	for range len(job.Allocations) {
		a = job.Lineage().Previous[a.ID]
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
func (d *drainJudge) doubtful(job *judge.JobView, members []*model.Allocation, owed []*slot, excusing bool) []*model.Allocation {
	return judge.Filter(members, func(a *model.Allocation) bool {
		recent := a.CreateIndex > owed[0].old.CreateIndex && a.CreateIndex >= d.seen.Left
		spare := excusing || job.Lineage().Previous[a.ID] == nil
		return recent && spare && !isTip(owed, a) && a.NodeID != d.seen.NodeID && a.ClientStatus != model.ClientLost
	})
}

// wholeElsewhere reports whether a group is at full strength on other nodes. It
// then owes nothing, whatever became of one replacement.
func (d *drainJudge) wholeElsewhere(job *judge.JobView, members []*model.Allocation, want int) bool {
	elsewhere := judge.Filter(members, func(a *model.Allocation) bool { return a.NodeID != d.seen.NodeID && a.Live() })
	if len(elsewhere) < want {
		return false
	}
	trial := *d
	trial.Judgement = judge.NewJudgement(d.Evidence, d.Goal)
	good := judge.Filter(elsewhere, func(a *model.Allocation) bool { return trial.replacement(job, a, "").State == verdict.Done })
	d.Found.Wants = append(d.Found.Wants, trial.Found.Wants...)
	return len(good) >= want
}

// replacements follows the slots' tips, and returns the parts for the doubtful ones.
func (d *drainJudge) replacements(job *judge.JobView, owed []*slot, doubtful []*model.Allocation, whole bool) []verdict.Part {
	for _, s := range owed {
		if s.tip == nil {
			continue
		}
		part := d.replacement(job, s.tip, s.old.ID)
		s.status = moveStatus(part, s.tip)
		switch {
		case d.Goal.Until == judge.UntilStopped && part.State != verdict.Done:
			s.status = MoveStopped
		case whole && part.State != verdict.Done:
			s.status = MoveNotNeeded
		default:
			s.parts = append(s.parts, part)
		}
	}
	if whole || d.Goal.Until == judge.UntilStopped {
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
func (d *drainJudge) replacement(job *judge.JobView, a *model.Allocation, origin string) verdict.Part {
	until := d.Goal.Until
	if until == judge.UntilStopped {
		until = judge.UntilRunning
	}
	d.drainGoal.Victims(d.Judgement, a)
	part := d.Follow(job, a, judge.Following{Until: until, Origin: origin, ManualOK: true, FinishedOK: true})
	if d.seen.WasDown[judge.GroupOf(a)] && staysDown(a, origin, part) {
		d.Warn(verdict.CodeServiceDown, judge.GroupOf(a),
			judge.GroupName(a.JobKey(), a.TaskGroup)+" served nowhere before this drain, and its move has not cured that", part.Message)
		return judge.Done(part.Subject, "")
	}
	host := d.Host(a)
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
	return judge.Waiting(verdict.CodeAllocPending, part.Subject,
		fmt.Sprintf("%s may move again: it is on %q, which %s", d.Names.Allocation(a), a.NodeName, doubt))
}

// staysDown reports whether the replacement of an instance that was sick is sick too. One
// that has failed stands for its own reschedule, which gets one chance.
func staysDown(a *model.Allocation, origin string, part verdict.Part) bool {
	retried := a.RescheduledFrom() != "" && a.RescheduledFrom() != origin && !a.Healthy()
	restarted := slices.ContainsFunc(a.TaskNames(), func(task string) bool { return a.TaskStates[task].Restarts > 0 })
	bad := part.IsFailure() || a.Unhealthy() || restarted || a.ClientStatus == model.ClientFailed
	return part.State != verdict.Done && (retried || (bad && a.ID != origin))
}
