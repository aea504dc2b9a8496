package drained

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// groupProgress is how the move of one group off the node stands.
type groupProgress struct {
	job   *judge.JobView
	slots []*slot
	// stalled says that a failure, told elsewhere, keeps the rest from moving.
	stalled bool
	// pinned says that the group has nowhere to go, and may wait for its node.
	pinned bool
}

// departure judges an owed allocation's own end.
func (d *drainJudge) departure(a *model.Allocation, progress groupProgress) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := d.Names.Allocation(a)
	running := func(message string) verdict.Part {
		return judge.Waiting(verdict.CodeAllocRunning, subject, name+message).DependentIf(d.canceled())
	}
	d.WarnFailedTasks(a, judge.FailedTasks(a))
	switch {
	case a.Stopped():
		return d.Stopping(a)
	case d.seen.Vanished[a.ID]:
		gone := judge.Filter(d.seen.Owed, func(b *model.Allocation) bool { return d.seen.Vanished[b.ID] && !b.Stopped() })
		part := d.Unseen(a, a.Group(), gone, "was purged or collected")
		if part.Code == verdict.CodeStopUnbounded {
			part.Details = append(part.Details, `Once it has ended, "nomad-ext node-restore" lets the next drain forget it.`)
		}
		return part
	case a.ClientStatus == model.ClientLost && a.ModifyIndex < d.seen.Left && !d.seen.Node.Unreachable():
		// Its client is back, and would report on any task of it that it still ran.
		return d.WaitedOut(a, a.Group().ShutdownTime(), "was lost before the drain")
	case !a.Live():
		return d.Stopping(a)
	case a.DesiredTransition.Migrate:
		return judge.Waiting(verdict.CodeAllocStopping, subject, name+" is stopping")
	case a.Job.StopsLast():
		return running(" stops last").DependentIf(true).QuietIf(true)
	case !d.seen.Node.Draining():
		return running(" has yet to be moved").DependentIf(progress.stalled || d.canceled()).QuietIf(true)
	case a.JobType.Finite():
		return running(" may finish its work " + d.untilDeadline())
	case a.Group().Migrate.MaxParallel == 0:
		return running(" stays " + d.untilDeadline() + ": its migrate block has max_parallel = 0").AsNotable()
	default:
		return d.turn(a, progress)
	}
}

// untilDeadline words how long the drain leaves an allocation alone.
func (d *drainJudge) untilDeadline() string {
	strategy := d.seen.Node.DrainStrategy
	switch {
	case strategy == nil || strategy.Deadline < 0:
		return "until the deadline"
	case strategy.Deadline == 0:
		return "indefinitely, as the drain has no deadline"
	default:
		return "until the deadline, " + strategy.ForceDeadline.UTC().Format(time.RFC3339)
	}
}

// turn judges a service that Nomad's drainer has yet to pick. It picks one while
// more than count - max_parallel of the group have a health status, good or bad,
// on any node.
func (d *drainJudge) turn(a *model.Allocation, progress groupProgress) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := d.Names.Allocation(a)
	group := a.Group()
	if detail := progress.job.State.Detail; detail != nil && detail.Job.Group(a.TaskGroup) != nil {
		group = detail.Job.Group(a.TaskGroup)
	}
	staying := progress.job.Where(func(b *model.Allocation) bool {
		return b.TaskGroup == a.TaskGroup && b.Live() && !b.DesiredTransition.Migrate
	})
	unjudged := judge.Filter(staying, func(b *model.Allocation) bool { return b.DeploymentStatus.Healthy == nil })
	judged := len(staying) - len(unjudged)
	needed := group.Count - group.Migrate.MaxParallel + 1
	blockers := slices.Concat(unjudged, judge.Filter(progress.job.Members(a.TaskGroup), (*model.Allocation).FailedInPlace))
	// What becomes of this drain's own replacements is told anyway.
	stranger := slices.IndexFunc(blockers, func(b *model.Allocation) bool { return !isTip(progress.slots, b) })
	underWay := slices.ContainsFunc(progress.slots, func(s *slot) bool {
		return (s.owed || s.old.DesiredTransition.Migrate) && s.status == MoveWaiting
	})

	part := judge.Waiting(verdict.CodeAllocRunning, subject, "").DependentIf(progress.stalled || d.canceled())
	switch {
	case judged >= needed:
		part.Message = name + " moves next"
		part.Dependent = d.canceled()
		part.Quiet = true
	case progress.pinned && len(unjudged) == 0:
		part.Code = verdict.CodePinnedHeld
		part.Message = fmt.Sprintf("%s stays %s: Nomad moves no more of a group that has nowhere to go", name, d.untilDeadline())
		part.Details = []string{"To stop it now, run: nomad alloc stop " + a.ID}
		part.Notable = true
	case stranger >= 0:
		part = d.heldBy(part, progress.job, a, blockers[stranger])
	case len(blockers) > 0:
		part = d.heldBy(part, progress.job, a, blockers[0])
		part.Quiet = !part.Notable
	default:
		part.Message = fmt.Sprintf("%s moves once %d of its group are healthy; %d are", name, needed, judged)
		part.Quiet = underWay || progress.stalled
	}
	return part
}

// heldBy words the part for an allocation whose turn waits for a blocker, which may
// be the allocation itself.
func (d *drainJudge) heldBy(part verdict.Part, job *judge.JobView, a, blocker *model.Allocation) verdict.Part {
	name := d.Names.Allocation(a)
	other := fmt.Sprintf("%q (%s) on %q", d.Names.ID(blocker.ID), blocker.Name, blocker.NodeName)
	if !blocker.Live() {
		part.Message = fmt.Sprintf("%s waits for %s, which has failed, to be replaced", name, other)
		return part
	}
	lack := d.neverJudged(job, blocker)
	switch {
	case lack != "":
		if blocker.ID == a.ID {
			other = "it"
		}
		part.Message = fmt.Sprintf("%s stays %s: %s has no health status", name, d.untilDeadline(), other)
		part.Details = []string{lack, "Nomad's drain waits for one; our own moves and -force do not."}
		part.Notable = true
	case blocker.ID == a.ID:
		part.Message = name + " moves once it is healthy itself"
	default:
		part.Message = fmt.Sprintf("%s waits for %s to be healthy", name, other)
	}
	return part
}

// neverJudged says why Nomad will not give an allocation a health status by
// itself, or is empty.
func (d *drainJudge) neverJudged(job *judge.JobView, a *model.Allocation) string {
	group := job.State.Specs[a.JobVersion].Group(a.TaskGroup)
	if group == nil || (group.Update.MaxParallel > 0 && !group.ManualHealth()) {
		return ""
	}
	deployment, known := job.State.DeploymentOf[judge.RevisionOf(a)]
	switch {
	case !known:
		d.Want(judge.WantRevision{Allocation: a})
		return ""
	case deployment == "":
		return ""
	case group.Update.MaxParallel == 0:
		return "Its group has update.max_parallel = 0, and so gets none during another group's deployment."
	default:
		return "Its health checks are manual, and no operator has set its health."
	}
}

// warnGoingOn tells that Nomad's drainer is about to do more harm: it takes an
// unhealthy replacement as leave to stop the next instance.
func (d *drainJudge) warnGoingOn(slots []*slot) {
	left := len(judge.Filter(slots, func(s *slot) bool { return s.old.Live() && !d.seen.Vanished[s.old.ID] }))
	i := slices.IndexFunc(slots, func(s *slot) bool {
		return s.tip != nil && s.tip.Live() && s.tip.Unhealthy() && !judge.HasFailedTask(s.tip)
	})
	if !d.seen.Node.Draining() || left == 0 || i < 0 {
		return
	}
	bad := slots[i].tip
	d.Warn(verdict.CodeDrainGoesOn, verdict.AboutGroup(bad.JobKey(), bad.TaskGroup),
		fmt.Sprintf("%s is unhealthy, yet Nomad will go on to stop the %s of its group still on this node",
			d.Names.Allocation(bad), verdict.Plural(left, "instance")),
		"To stop it, run: nomad node drain -disable "+d.seen.NodeID,
		"The next one may be chosen already. Our default drain stops at the first bad replacement.")
}
