// Package budget judges which instances a service can spare.
package budget

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxWave bounds the moves that start together. The cost of a plan grows with the
// square of its size, and a decision must not grow old while it is carried out.
const maxWave = 64

// MoveGoal says which allocations may be stopped when.
type MoveGoal struct {
	Goal judge.Goal
	// Raised gives the usual count of each group that has extra instances. That
	// many must stay healthy, and its replacements need no room.
	Raised map[verdict.Subject]int
	// Pinned, if set, tells which jobs may be left without a replacement.
	Pinned func(model.JobKey) bool
}

// NeedsRoom reports whether a group's allocations move only to where there is room.
func (g MoveGoal) NeedsRoom(group verdict.Subject) bool {
	_, raised := g.Raised[group]
	return !raised && !g.pins(group.JobKey())
}

func (g MoveGoal) pins(job model.JobKey) bool { return g.Pinned != nil && g.Pinned(job) }

// MoveSnapshot is the evidence about allocations that are being moved.
type MoveSnapshot struct {
	// Targets are the full allocations to move, whether or not they have begun to.
	Targets []*model.Allocation
	// UnderWay is the verdict on the moves that have begun.
	UnderWay verdict.Verdict
	// Started holds the IDs of the targets that this run has stopped.
	Started map[string]bool
	// NoRoom holds the groups that the last plan found no room for.
	NoRoom map[verdict.Subject]Misfit
}

// Misfit is a plan's account of a group that it found no room for.
type Misfit struct {
	// Unsure is set if there may be room after all.
	Unsure  bool
	Reasons []string
}

// Wave is what may be stopped now, as far as health goes. So may any part of it.
type Wave []WaveGroup

// WaveGroup is one task group's share of a wave.
type WaveGroup struct {
	Subject verdict.Subject
	Stop    []*model.Allocation
	// Siblings are all the group's live allocations, which others may be moving too.
	Siblings []*model.Allocation
}

// Allocations lists all that the wave stops.
func (w Wave) Allocations() []*model.Allocation {
	var all []*model.Allocation
	for _, group := range w {
		all = append(all, group.Stop...)
	}
	return all
}

// Siblings lists the live allocations of the wave's groups.
func (w Wave) Siblings() []*model.Allocation {
	var all []*model.Allocation
	for _, group := range w {
		all = append(all, group.Siblings...)
	}
	return all
}

type moveJudge struct {
	*judge.Judgement
	seen     MoveSnapshot
	moveGoal MoveGoal
	wave     Wave
	// places is how many more allocations the wave can take.
	places int
}

// NextMoves adds to the verdict on the moves under way what the other targets wait
// for, and gives the ones whose turn has come. Their parts depend on the others, so
// after a failure the verdict is over once the moves under way are.
func NextMoves(evidence *judge.Evidence, s MoveSnapshot, goal MoveGoal) (verdict.Verdict, Wave) {
	m := &moveJudge{Judgement: judge.NewJudgement(evidence, goal.Goal), seen: s, moveGoal: goal, places: maxWave}
	m.Found = s.UnderWay
	m.Found.Parts = slices.Clone(s.UnderWay.Parts)
	m.Found.Warnings = slices.Clone(s.UnderWay.Warnings)
	m.Found.Wants = nil

	groups := map[verdict.Subject][]*model.Allocation{}
	for _, a := range slices.SortedFunc(slices.Values(s.Targets), judge.ByAge) {
		groups[judge.GroupOf(a)] = append(groups[judge.GroupOf(a)], a)
	}
	order := slices.SortedFunc(maps.Keys(groups), func(a, b verdict.Subject) int {
		return cmp.Or(a.JobKey().Compare(b.JobKey()), cmp.Compare(a.TaskGroup, b.TaskGroup))
	})
	paused := false
	for _, group := range order {
		troubled := m.review(evidence.Jobs.View(group.JobKey()), groups[group])
		paused = paused || troubled
	}
	paused = paused || slices.ContainsFunc(m.Found.Parts, m.pauses)
	for _, group := range order {
		m.queue(evidence.Jobs.View(group.JobKey()), groups[group], paused)
	}
	if slices.ContainsFunc(m.Found.Parts, verdict.Part.IsFailure) {
		return m.Found, nil
	}
	return m.Found, m.wave
}

// pauses reports whether a part keeps every group from starting a move: it is a
// failure, may become one, or is a replacement that still needs its room.
func (m *moveJudge) pauses(p verdict.Part) bool {
	if p.State != verdict.Waiting {
		return p.IsFailure()
	}
	switch p.Code {
	case verdict.CodeAllocUnhealthy, verdict.CodeCheckFailing:
		return true
	case verdict.CodePlacementPending, verdict.CodePlacementBlocked, verdict.CodePlacementDropped:
		return m.moveGoal.NeedsRoom(verdict.AboutGroup(p.JobKey(), p.TaskGroup))
	case verdict.CodeReschedulePending:
		// A target that has failed by itself says nothing about our moves.
		return !slices.ContainsFunc(m.seen.Targets, func(a *model.Allocation) bool { return a.ID == p.AllocID })
	default:
		return false
	}
}

// review looks at a group's moves under way, and reports whether the next wave must
// wait. A replacement that fails ends the run even if Nomad reschedules it.
func (m *moveJudge) review(job *judge.JobView, targets []*model.Allocation) (troubled bool) {
	for _, old := range targets {
		// Until the scheduler has placed a replacement, a plan cannot see its room.
		if judge.Marked(old) {
			troubled = true
			m.awaitScheduler(old)
		}
		if !m.seen.Started[old.ID] {
			continue
		}
		for _, next := range job.Chain(old)[1:] {
			troubled = troubled || judge.HasFailedTask(next)
			// One that its job has stopped reads as failed too, if a poststop task then fails.
			stoppedByJob := !next.FailedInPlace() && !next.StoppedToReschedule() && !job.Replaced(next)
			if next.ClientStatus == model.ClientFailed && !stoppedByJob {
				m.replacementFailed(old, next)
				break
			}
		}
	}
	return troubled
}

// awaitScheduler keeps the verdict open for an allocation that still looks healthy.
func (m *moveJudge) awaitScheduler(old *model.Allocation) {
	if !slices.ContainsFunc(m.Found.Parts, func(p verdict.Part) bool { return p.AllocID == old.ID && p.Code == verdict.CodeAllocStopping }) {
		m.Add(judge.Waiting(verdict.CodeAllocStopping, verdict.AboutAllocation(old), m.Names.Allocation(old)+" is stopping"))
	}
}

// replacementFailed puts a failure in the place of the wait for a reschedule.
func (m *moveJudge) replacementFailed(old, next *model.Allocation) {
	m.Found.Parts = slices.DeleteFunc(m.Found.Parts, func(p verdict.Part) bool {
		return p.AllocID == next.ID && p.Code == verdict.CodeReschedulePending
	})
	if slices.ContainsFunc(m.Found.Parts, func(p verdict.Part) bool { return p.AllocID == next.ID && p.IsFailure() }) {
		return
	}
	m.Add(judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(next),
		fmt.Sprintf("%s, the replacement of %q, failed on %q", m.Names.Allocation(next), m.Names.ID(old.ID), next.NodeName), judge.LastEvents(next)...))
}

// MoveObstacle says why an allocation can never be moved without harm, or is empty.
func MoveObstacle(a *model.Allocation, group *model.TaskGroup, raised bool) string {
	switch {
	case a.DeploymentStatus.Canary && group.EphemeralDisk.Migrate:
		return "Nomad copies no disk for a canary; promote or fail its deployment first"
	case group.Migrate.MaxParallel == 0 && !raised:
		return "its migrate block has max_parallel = 0, so no instance may be down; pass -surge=" + a.JobKey().String()
	default:
		return ""
	}
}

// RefuseMove is the reason for an obstacle.
func RefuseMove(a *model.Allocation, obstacle string) verdict.Reason {
	return verdict.Because(verdict.CodeGuardRefused, judge.GroupOf(a), judge.GroupName(a.JobKey(), a.TaskGroup)+" cannot be moved under the guard: "+obstacle)
}
