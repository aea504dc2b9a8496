package rollout

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// work judges a batch or sysbatch job by the last attempt of each allocation.
func (t *jobJudge) work() {
	version := t.pinned.Version
	if t.pinned.Stop {
		// Stopping a job makes a new version, which runs nothing.
		version = 0
		for _, a := range t.own("", func(a *model.Allocation) bool { return a.JobVersion <= t.pinned.Version }) {
			version = max(version, a.JobVersion)
		}
	}
	ofVersion := func(a *model.Allocation) bool { return a.JobVersion == version }
	placed := len(t.own("", ofVersion)) > 0
	replaced, isReplaced := t.replacedBy()

	var parts []verdict.Part
	for _, group := range t.pinned.TaskGroups {
		attempts := t.own(group.Name, ofVersion)
		t.Found.Traced = append(t.Found.Traced, attempts...)
		last := t.lastAttempts(attempts)
		for _, a := range attempts {
			if next := t.job.Next(a); next != nil && ofVersion(next) {
				t.TellReplaced(a, next)
			}
		}
		for _, a := range last {
			parts = append(parts, t.lastAttempt(a, isReplaced))
		}
		switch {
		case isReplaced && (!placed || (t.pinned.Type == model.Batch && len(last) < group.Count)):
			parts = append(parts, replaced)
		case isReplaced:
		case t.pinned.Type == model.Sysbatch && (placed || len(t.scheduler.Evaluations) > 0):
			parts = append(parts, t.perNodeGap(group.Name, placed)...)
			parts = append(parts, t.collectedFailures(group, last)...)
		case len(last) < group.Count:
			parts = append(parts, t.missing(group.Name))
		}
	}
	t.Add(parts...)
	switch {
	case !isReplaced:
		t.Add(judge.Done(t.subject, ""))
		t.scheduled()
	case len(parts) == 0 || slices.ContainsFunc(parts, func(p verdict.Part) bool { return p.State != verdict.Done }):
		t.Add(replaced)
	}
}

// lastAttempts keeps the last attempt at each piece of work. Nomad may give a
// replacement another name, and a name to two allocations.
func (t *jobJudge) lastAttempts(attempts []*model.Allocation) []*model.Allocation {
	if t.pinned.Type.PerNode() {
		return latest(attempts)
	}
	attempts = judge.Filter(attempts, func(a *model.Allocation) bool {
		next := t.job.Next(a)
		return !a.Dismissed() && (next == nil || next.JobVersion != a.JobVersion)
	})
	// A link that leads to a collected attempt leaves only the name to go by.
	last := latest(attempts)
	return judge.Filter(attempts, func(a *model.Allocation) bool { return a.Live() || slices.Contains(last, a) })
}

// lastAttempt judges the last attempt at one piece of work.
func (t *jobJudge) lastAttempt(a *model.Allocation, jobOver bool) verdict.Part {
	part := t.Follow(t.job, a, judge.Following{Until: t.until, FinishedOK: true, OwnLimit: true, Final: jobOver})
	if part.Code != verdict.CodeAllocStopped && part.Code != verdict.CodeAllocLost {
		return part
	}
	// Work that was cut short may be done again elsewhere.
	blocked, _ := t.scheduler.Blocked(a.TaskGroup)
	redone := !jobOver && !a.JobType.PerNode() && !a.DesiredTransition.MigrateDisablePlacement
	switch {
	case redone && (blocked != nil || t.scheduler.Due() != nil):
		return t.Placement(t.job, a.TaskGroup)
	case a.DesiredTransition.Migrate:
		part.Code = verdict.CodeBatchKilled
		part.Message = t.Names.Allocation(a) + " was killed by a drain before it finished, and was not run again"
	}
	return part
}

// collectedFailures gives a part if a sysbatch group may have failed on a node, and Nomad
// has collected that run. Unlike a batch job's, its runs go one by one. The job's summary
// goes on counting them, but for all versions together.
func (t *jobJudge) collectedFailures(group *model.TaskGroup, last []*model.Allocation) []verdict.Part {
	if len(last) == 0 || slices.ContainsFunc(last, (*model.Allocation).Live) {
		return nil
	}
	t.Want(judge.WantSummary{Job: t.job.State.Key})
	listed := t.own(group.Name, func(a *model.Allocation) bool {
		return a.ClientStatus == model.ClientFailed || a.ClientStatus == model.ClientLost
	})
	if summary := t.job.State.Summary[group.Name]; summary.Failed+summary.Lost <= len(listed) {
		return nil
	}
	var details []string
	if t.pinned.Version > 0 {
		gaps, told := fleet.SystemGaps(t.Judgement, t.job, t.scheduler, group, func(node *model.Node) bool {
			ran := slices.ContainsFunc(last, func(a *model.Allocation) bool { return a.NodeID == node.ID })
			return !ran && node.CreateIndex < t.pinned.JobModifyIndex
		})
		if told && len(gaps) == 0 {
			return nil
		}
		details = []string{"They may be of an earlier version, but this one was not seen on every node; seeing that takes node:read"}
	}
	return []verdict.Part{judge.Failed(verdict.CodeAllocGone, verdict.AboutGroup(t.job.State.Key, group.Name),
		judge.GroupName(t.job.State.Key, group.Name)+" has failed allocations that were garbage-collected", details...)}
}

// missing judges work that has no allocation. If the scheduler has nothing to
// say of it, it ran, and the record is gone.
func (t *jobJudge) missing(group string) verdict.Part {
	open := t.scheduler.NewestEvaluation(func(e *model.Evaluation) bool { return e.LacksRoom() || e.FailedTGAllocs[group] != nil })
	if open != nil || t.scheduler.Due() != nil {
		return t.Placement(t.job, group)
	}
	subject := verdict.AboutGroup(t.job.State.Key, group)
	name := judge.GroupName(t.job.State.Key, group)
	return judge.Waiting(verdict.CodePlacementPending, subject, name+" has no allocation").
		Lapses(takeoverGrace, verdict.Failed, verdict.CodeAllocGone,
			fmt.Sprintf("%s has allocations that were garbage-collected, so its outcome cannot be known", name))
}
