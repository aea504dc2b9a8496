package budget

import (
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

// Stage is how far the move of one allocation has come.
type Stage uint8

// The stages of a move.
const (
	// Waiting has not been acted on.
	Waiting Stage = iota
	// Acting has been, and still looks to others as it did before.
	Acting
	// Begun shows its move to everybody.
	Begun
)

// MoveGoal says which allocations may be stopped when.
type MoveGoal struct {
	Goal  judge.Goal
	Rules Rules
	// Regardless is for allocations that will soon stop whatever we do. It waits only for
	// the moves under way, and passes over what has no room.
	Regardless bool
	// Empties is set if the allocations are leaving a node, for which pinned ones then wait.
	Empties bool
	// Replaces is set if the migrate block will judge what becomes of the allocations.
	Replaces bool
	// WasDown holds the groups whose services served nowhere before. What becomes of
	// their replacements stops no other move.
	WasDown map[verdict.Subject]bool
}

// Misfit is a plan's account of a group that it found no room for.
type Misfit struct {
	// Unsure is set if there may be room after all.
	Unsure  bool
	Reasons []string
}

// MoveSnapshot is the evidence about allocations that are being moved.
type MoveSnapshot struct {
	// Targets are the full allocations to move, whether or not they have begun to.
	Targets []*model.Allocation
	Stages  map[string]Stage
	// UnderWay is the verdict on the moves that have begun.
	UnderWay verdict.Verdict
	// Started holds the IDs of the targets that this process has acted on.
	Started map[string]bool
	// NoRoom holds the groups that the last plan found no room for.
	NoRoom map[verdict.Subject]Misfit
}

type moveJudge struct {
	*judge.Judgement
	seen MoveSnapshot
	goal MoveGoal
	// wave is what may be stopped now, as far as the budget goes.
	wave []*model.Allocation
	// unread counts the jobs that have been asked for. No more are than one wave can take.
	unread int
	// open holds, by ID, what the targets that have begun still wait for.
	open map[string]verdict.Part
}

// NextMoves adds to the verdict on the moves under way what the other targets wait for,
// and gives the ones whose turn has come. Their parts depend on the others, so after a
// failure the verdict is over once the moves under way are.
func NextMoves(evidence *judge.Evidence, s MoveSnapshot, goal MoveGoal) (verdict.Verdict, []*model.Allocation) {
	m := &moveJudge{Judgement: judge.NewJudgement(evidence, goal.Goal), seen: s, goal: goal}
	m.Found = s.UnderWay
	m.Found.Parts = slices.Clone(s.UnderWay.Parts)
	m.Found.Warnings = slices.Clone(s.UnderWay.Warnings)
	m.Found.Wants = nil
	m.open = map[string]verdict.Part{}
	for _, part := range s.UnderWay.Parts {
		if part.State != verdict.Done && s.Stages[part.AllocID] != Waiting {
			m.open[part.AllocID] = part
		}
	}

	byJob := map[model.JobKey][]*model.Allocation{}
	for _, a := range slices.SortedFunc(slices.Values(s.Targets), judge.ByAge) {
		byJob[a.JobKey()] = append(byJob[a.JobKey()], a)
	}
	order := slices.SortedFunc(maps.Keys(byJob), model.JobKey.Compare)
	views := map[model.JobKey]*judge.JobView{}
	paused := false
	for _, key := range order {
		views[key] = evidence.Jobs.View(key)
		troubled := m.review(views[key], byJob[key])
		paused = paused || troubled
	}
	paused = paused || slices.ContainsFunc(m.Found.Parts, m.pauses)
	for _, key := range order {
		m.queueJob(views[key], byJob[key], paused)
	}
	if !goal.Regardless && slices.ContainsFunc(m.Found.Parts, verdict.Part.IsFailure) {
		return m.Found, nil
	}
	return m.Found, m.wave
}

// troubled reports whether a part is of a move that has gone wrong, or may yet be found to.
func troubled(p verdict.Part) bool {
	return p.IsFailure() || slices.Contains([]verdict.Code{
		verdict.CodeAllocUnhealthy, verdict.CodeCheckFailing, verdict.CodeReschedulePending,
		verdict.CodePlacementBlocked, verdict.CodePlacementDropped,
	}, p.Code)
}

// pauses reports whether a part keeps every service from starting a move: it is in
// trouble, or is a replacement that still needs its room.
func (m *moveJudge) pauses(p verdict.Part) bool {
	if p.State == verdict.Done || m.goal.Regardless {
		return false
	}
	switch p.Code {
	case verdict.CodePlacementPending, verdict.CodePlacementBlocked, verdict.CodePlacementDropped:
		_, raised := m.goal.Rules.Raised[verdict.AboutGroup(p.JobKey(), p.TaskGroup)]
		return !raised || p.IsFailure()
	case verdict.CodeReschedulePending:
		// A target that has failed by itself says nothing about our moves.
		return !slices.ContainsFunc(m.seen.Targets, func(a *model.Allocation) bool { return a.ID == p.AllocID })
	default:
		return troubled(p)
	}
}

// review looks at a job's moves under way, and reports whether the next wave must wait.
// A replacement that fails ends the run even if Nomad reschedules it.
func (m *moveJudge) review(job *judge.JobView, targets []*model.Allocation) (wait bool) {
	for _, old := range targets {
		// Until the scheduler has placed a replacement, a plan cannot see its room.
		if m.seen.Stages[old.ID] == Acting {
			wait = true
			m.awaitEffect(old)
		}
		if !m.seen.Started[old.ID] || m.goal.WasDown[judge.GroupOf(old)] {
			continue
		}
		failing := m.reviewReplacements(job, old)
		wait = wait || (failing && !m.goal.Regardless)
	}
	return wait
}

// reviewReplacements reports whether one of an allocation's replacements has a failed task.
// A reschedule is seen out only on a node where none of them has failed yet.
func (m *moveJudge) reviewReplacements(job *judge.JobView, old *model.Allocation) (failing bool) {
	failedOn := map[string]bool{}
	for _, next := range job.Chain(old)[1:] {
		failing = failing || judge.HasFailedTask(next)
		// One that its job has stopped reads as failed too, if a poststop task then fails.
		stoppedByJob := !next.FailedInPlace() && !next.StoppedToReschedule() && !job.Replaced(next)
		switch {
		case next.ClientStatus == model.ClientFailed && !stoppedByJob:
			m.replacementFailed(old, next)
			failedOn[next.NodeID] = true
		case failedOn[next.NodeID]:
			m.Found.Parts = slices.DeleteFunc(m.Found.Parts, func(p verdict.Part) bool {
				return p.AllocID == next.ID && p.State == verdict.Waiting
			})
		}
	}
	return failing
}

// awaitEffect keeps the verdict open for an allocation that still looks healthy.
func (m *moveJudge) awaitEffect(old *model.Allocation) {
	told := func(p verdict.Part) bool { return p.AllocID == old.ID && p.State == verdict.Waiting && !p.Dependent }
	if !slices.ContainsFunc(m.Found.Parts, told) {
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
	message := fmt.Sprintf("%s, the replacement of %q, failed on %q", m.Names.Allocation(next), m.Names.ID(old.ID), next.NodeName)
	m.Add(judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(next), message, judge.LastEvents(next)...))
}
