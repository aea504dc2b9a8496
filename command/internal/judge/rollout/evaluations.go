package rollout

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// takeoverGrace is how long a failed or cancelled evaluation may be without a
// successor. The leader marks one failed and creates its follow-up in two steps.
const takeoverGrace = time.Second

// EvaluationSnapshot is the evidence about the evaluations being monitored.
type EvaluationSnapshot struct {
	// Targets are the evaluations as they were first read.
	Targets []*model.Evaluation
	// Evaluations lists each job's evaluations.
	Evaluations map[model.JobKey][]*model.Evaluation
	// PlacedBy remembers the evaluations that each allocation was seen with,
	// because an in-place update rewrites its EvalID.
	PlacedBy map[string][]string
}

// EvaluationResult is one evaluation's line in eval-monitor's results.
type EvaluationResult struct {
	ID          string
	Namespace   string
	JobID       string
	TriggeredBy model.Trigger
	Status      model.EvalStatus
	// FailedGroups are the task groups that it could not place.
	FailedGroups []string
}

// evalJudge follows one evaluation and those that carry on its work.
type evalJudge struct {
	*judge.Judgement
	job    *judge.JobView
	evals  *judge.JobDetail
	target *model.Evaluation
	// completed is set once the target, or one that took over, is complete.
	completed bool
	// chain holds the evaluations visited, and nexts those reached by NextEval.
	chain, nexts map[string]bool
	// takenOver is the index from which allocations count as the target's,
	// whichever evaluation made them. It is 0 unless the target was superseded.
	takenOver uint64
	results   []EvaluationResult
	unplaced  map[string]bool
}

// Evaluations judges whether evaluations placed all that they had to.
func Evaluations(evidence *judge.Evidence, s EvaluationSnapshot, goal judge.Goal) (verdict.Verdict, []EvaluationResult) {
	j := judge.NewJudgement(evidence, goal)
	results := []EvaluationResult{}
	for _, target := range s.Targets {
		key := target.JobKey()
		e := &evalJudge{
			Judgement: j, job: evidence.Jobs.View(key), evals: &judge.JobDetail{Evaluations: s.Evaluations[key]},
			target: target, chain: map[string]bool{}, nexts: map[string]bool{}, unplaced: map[string]bool{},
		}
		if current := e.evals.Evaluation(target.ID); current != nil {
			e.evaluation(current)
			// A blocked evaluation forgets its failures when it completes,
			// whether or not it placed anything.
			if target.LacksRoom() && current.Status != model.EvalBlocked {
				e.failures(target)
			}
			e.systemEvaluated(current)
		} else {
			e.Add(judge.Failed(verdict.CodeEvalGone, e.about(target), e.name(target)+" was garbage-collected or purged"))
		}
		e.allocations(s.PlacedBy)
		results = append(results, e.results...)
	}
	return j.Found, results
}

func (e *evalJudge) name(eval *model.Evaluation) string {
	return fmt.Sprintf("Evaluation %q", e.Names.ID(eval.ID))
}

func (e *evalJudge) about(eval *model.Evaluation) verdict.Subject {
	return verdict.Subject{Namespace: eval.Namespace, JobID: eval.JobID, EvalID: eval.ID}
}

func (e *evalJudge) evaluation(eval *model.Evaluation) {
	if e.chain[eval.ID] {
		return
	}
	e.chain[eval.ID] = true
	subject := e.about(eval)
	name := e.name(eval)
	e.results = append(e.results, EvaluationResult{
		ID: eval.ID, Namespace: eval.Namespace, JobID: eval.JobID, TriggeredBy: eval.TriggeredBy, Status: eval.Status,
		FailedGroups: append([]string{}, slices.Sorted(maps.Keys(eval.FailedTGAllocs))...),
	})
	e.Tell(verdict.EventEvalTriggered, subject,
		fmt.Sprintf("%s of job %q was triggered by %s", name, eval.JobKey(), eval.TriggeredBy))

	switch {
	case eval.Status == model.EvalComplete:
		e.completed = true
		e.Add(e.complete(eval))
		e.failures(eval)
		e.withoutNodes(eval)
	case eval.LacksRoom() && len(eval.FailedTGAllocs) > 0:
		e.Tell(verdict.EventEvalStatus, subject, name+" is blocked")
		e.failures(eval)
	case eval.LacksRoom():
		e.Add(judge.Waiting(verdict.CodePlacementBlocked, subject, name+" is blocked").
			Lapses(e.Goal.PlacementGrace, verdict.Unplaced, verdict.CodePlacementBlocked, name+" is blocked for lack of room"))
	case eval.Status == model.EvalFailed || eval.Status == model.EvalCanceled:
		e.superseded(eval)
	default:
		e.Add(judge.Waiting(verdict.CodeEvalPending, subject, fmt.Sprintf("%s is %s%s", name, eval.Status, judge.Delay(eval))))
	}

	e.followUps(eval)
}

// complete judges a complete evaluation. One that runs after its job was stopped places
// nothing, and a purge marks it complete without running it.
func (e *evalJudge) complete(eval *model.Evaluation) verdict.Part {
	stop := e.evals.NewestEvaluation(func(other *model.Evaluation) bool {
		since := other.CreateIndex > e.target.CreateIndex && other.CreateIndex <= cmp.Or(eval.SnapshotIndex, eval.ModifyIndex)
		return since && other.TriggeredBy == model.TriggerDeregister
	})
	if stop == nil || e.target.TriggeredBy == model.TriggerDeregister {
		return judge.Done(e.about(eval), e.name(eval)+" is complete")
	}
	return judge.Failed(verdict.CodeJobStopped, e.about(eval),
		fmt.Sprintf("Job %q was stopped before evaluation %q could place anything", eval.JobKey(), e.Names.ID(eval.ID)))
}

// launches reports whether an evaluation is the first for a version of its job, or does the
// work of one. The broker keeps one of a job's pending evaluations, whatever their triggers.
func (e *evalJudge) launches(eval *model.Evaluation) bool {
	return eval.Launches() || (e.takenOver > 0 && e.target.Launches())
}

// followUps judges the evaluations to which one has left some of its work.
func (e *evalJudge) followUps(eval *model.Evaluation) {
	subject := e.about(eval)
	name := e.name(eval)
	for _, later := range e.evals.Evaluations {
		// Before 2.0, one that waits out a reschedule's delay is linked only backwards.
		if later.PreviousEval == eval.ID && !later.WaitUntil.IsZero() && later.TriggeredBy != model.TriggerDisconnectTimeout {
			e.nexts[later.ID] = true
			e.evaluation(later)
		}
	}
	if eval.NextEval == "" {
		return
	}
	e.nexts[eval.NextEval] = true
	switch next := e.evals.Evaluation(eval.NextEval); {
	case next != nil && next.TriggeredBy == model.TriggerDisconnectTimeout:
		// From 2.0 it is linked like a follow-up, but places nothing for this one.
	case next != nil:
		e.evaluation(next)
	default:
		subject.EvalID = eval.NextEval
		e.Add(judge.Waiting(verdict.CodeEvalPending, subject, name+" has a follow-up that is not listed").
			Lapses(takeoverGrace, verdict.Failed, verdict.CodeEvalGone, name+" has a follow-up that was garbage-collected"))
	}
}

// superseded judges a failed or cancelled evaluation by the one that took over.
// Both happen in normal operation.
func (e *evalJudge) superseded(eval *model.Evaluation) {
	name := e.name(eval)
	e.Tell(verdict.EventEvalStatus, e.about(eval), fmt.Sprintf("%s is %s: %s", name, eval.Status, eval.StatusDescription))
	if e.takenOver == 0 {
		e.takenOver = eval.CreateIndex
	}
	if eval.NextEval != "" {
		return
	}
	if heir := e.heir(eval); heir != nil {
		e.Tell(verdict.EventEvalSuperseded, e.about(eval), fmt.Sprintf("%s took over from %q", e.name(heir), e.Names.ID(eval.ID)))
		e.evaluation(heir)
		if eval.Status == model.EvalCanceled && e.Goal.PlacementGrace > 0 {
			e.failures(eval)
		}
		return
	}
	code := verdict.CodeEvalCanceled
	if eval.Status == model.EvalFailed {
		code = verdict.CodeEvalFailed
	}
	e.Add(judge.Waiting(verdict.CodeEvalPending, e.about(eval), name+" has no successor yet").
		Lapses(takeoverGrace, verdict.Failed, code,
			fmt.Sprintf("%s is %s, and no other took over its work: %s", name, eval.Status, eval.StatusDescription)))
}

// heir finds the evaluation that does a superseded one's work. The broker keeps
// no link, and its survivor can be the older of the two, so any that ran on a
// state which held the superseded one's change will do.
func (e *evalJudge) heir(eval *model.Evaluation) *model.Evaluation {
	for _, takesOver := range []func(*model.Evaluation) bool{
		func(other *model.Evaluation) bool { return other.ID == eval.BlockedEval },
		func(other *model.Evaluation) bool { return strings.Contains(eval.StatusDescription, other.ID) },
		func(other *model.Evaluation) bool {
			return other.Status == model.EvalComplete && other.SnapshotIndex >= eval.CreateIndex &&
				(eval.Status == model.EvalCanceled || other.ModifyIndex > eval.ModifyIndex) && len(eval.FailedTGAllocs) == 0
		},
		func(other *model.Evaluation) bool { return other.Due() || other.LacksRoom() },
		func(other *model.Evaluation) bool {
			return other.Status == model.EvalComplete && other.SnapshotIndex >= eval.CreateIndex
		},
	} {
		heir := e.evals.NewestEvaluation(func(other *model.Evaluation) bool {
			return other.ID != eval.ID && other.Status != model.EvalCanceled && takesOver(other)
		})
		if heir != nil {
			return heir
		}
	}
	return nil
}

// failures judges each group that an evaluation could not place.
func (e *evalJudge) failures(eval *model.Evaluation) {
	for _, group := range slices.Sorted(maps.Keys(eval.FailedTGAllocs)) {
		metric := eval.FailedTGAllocs[group]
		if e.unplaced[group] || (eval.Type.PerNode() && !metric.Exhausted() && !e.placedNowhere(eval)) {
			continue
		}
		e.unplaced[group] = true
		if e.Goal.PlacementGrace == 0 || eval.Status == model.EvalBlocked && e.evals.Evaluation(eval.ID).LacksRoom() {
			e.Add(e.Blocked(e.job.State.Key, group, metric))
		} else {
			e.Add(e.retried(eval, group))
		}
	}
}

// placedNowhere reports whether a system job was registered and found no node
// at all. Short of that, nodes that its constraints exclude are no failure.
func (e *evalJudge) placedNowhere(eval *model.Evaluation) bool {
	return e.launches(eval) && len(e.job.Where(func(a *model.Allocation) bool {
		return a.DesiredStatus == model.DesiredRun
	})) == 0
}

// withoutNodes judges a system job that was registered with no eligible node in
// its datacenters and pool, for which Nomad records no failure at all.
func (e *evalJudge) withoutNodes(eval *model.Evaluation) {
	own := func(a *model.Allocation) bool { return a.EvalID == eval.ID }
	if !eval.Type.PerNode() || !e.launches(eval) || slices.ContainsFunc(e.job.Allocations, own) {
		return
	}
	if e.Goal.PlacementGrace > 0 && e.takenOver == 0 {
		// System jobs have no blocked evaluation: a node's arrival brings a new one.
		e.takenOver = eval.CreateIndex
	}
	if len(eval.FailedTGAllocs) > 0 || !e.placedNowhere(eval) {
		return
	}
	detail := e.Detail(e.job)
	if detail == nil {
		e.Add(e.Placement(e.job, ""))
		return
	}
	if detail.Job == nil {
		return
	}
	for _, group := range detail.Job.TaskGroups {
		if detail.Job.Wants(group.Name) > 0 && !e.unplaced[group.Name] {
			e.unplaced[group.Name] = true
			e.Add(e.Blocked(e.job.State.Key, group.Name, &model.Metric{}))
		}
	}
}

// retried judges a failed placement during its grace period. The blocked
// evaluation may be replaced by another, or complete without placing anything,
// so the job's state decides.
func (e *evalJudge) retried(eval *model.Evaluation, group string) verdict.Part {
	key := e.job.State.Key
	if blocked, metric := e.evals.Blocked(group); blocked != nil {
		e.Tell(verdict.EventEvalStatus, e.about(blocked), fmt.Sprintf("%s is blocked", e.name(blocked)))
		return e.Blocked(key, group, metric)
	}
	placed := e.job.Where(func(a *model.Allocation) bool {
		return a.TaskGroup == group && a.CreateIndex > eval.ModifyIndex && a.EvalID != eval.NextEval && !e.nexts[a.EvalID]
	})
	if last := e.evals.LastRun(); len(placed) > 0 && last != nil &&
		!last.FailedTGAllocs[group].Exhausted() && e.evals.Imminent() == nil {
		for _, a := range placed {
			e.chain[a.EvalID] = true
		}
		return judge.Done(verdict.AboutGroup(key, group), judge.GroupName(key, group)+" has been placed")
	}
	if detail := e.Detail(e.job); detail != nil && detail.Job.Wants(group) == 0 {
		return judge.Failed(verdict.CodeJobStopped, verdict.AboutGroup(key, group),
			judge.GroupName(key, group)+" was stopped before it could be placed")
	}
	return e.Blocked(key, group, eval.FailedTGAllocs[group])
}

// allocations tells of the chain's allocations, and follows them if asked to.
func (e *evalJudge) allocations(placedBy map[string][]string) {
	inChain := func(id string) bool { return e.chain[id] }
	// Without a grace period, a placement failure is reported at once.
	dependent := len(e.unplaced) > 0 && e.Goal.PlacementGrace == 0
	followed := map[string]bool{}
	for _, a := range e.job.Allocations {
		if !inChain(a.EvalID) && !slices.ContainsFunc(placedBy[a.ID], inChain) && (e.takenOver == 0 || a.CreateIndex < e.takenOver) {
			continue
		}
		verb := "created"
		if eval := e.evals.Evaluation(a.EvalID); eval != nil && a.CreateIndex < eval.CreateIndex {
			verb = "modified"
		}
		e.Tell(verdict.EventPlaced, verdict.AboutAllocation(a), fmt.Sprintf("%s %s on %q", e.Names.Allocation(a), verb, a.NodeName))
		if e.Goal.Until == judge.UntilPlaced {
			e.Found.Traced = append(e.Found.Traced, a)
			e.Tell(verdict.EventAllocStatus, verdict.AboutAllocation(a), fmt.Sprintf("%s is %s", e.Names.Allocation(a), a.ClientStatus))
		} else if tip := e.job.Tip(a); !followed[tip.ID] {
			followed[tip.ID] = true
			e.Add(e.placed(a).DependentIf(dependent))
		}
	}
	for _, id := range slices.Sorted(maps.Keys(placedBy)) {
		if e.Goal.Until != judge.UntilPlaced && e.job.ByID[id] == nil && slices.ContainsFunc(placedBy[id], inChain) {
			subject := verdict.AboutGroup(e.job.State.Key, "")
			subject.AllocID = id
			e.Add(judge.Failed(verdict.CodeAllocGone, subject,
				fmt.Sprintf("Allocation %q was garbage-collected or purged before it was seen to be %s", e.Names.ID(id), e.Goal.Until)))
		}
	}
}

func (e *evalJudge) placed(a *model.Allocation) verdict.Part {
	if e.Goal.Until == judge.UntilHealthy && a.JobType.Finite() {
		return judge.Failed(verdict.CodeUnreachableState, verdict.AboutAllocation(a),
			e.Names.Allocation(a)+" is batch work, which never gets a health status; use -until=running")
	}
	how := judge.Following{Until: e.Goal.Until, Origin: a.RescheduledFrom(), FinishedOK: true}
	a, pending := successor(e.Judgement, e.job, a)
	if pending != nil {
		return *pending
	}
	return e.Follow(e.job, a, how)
}
