package judge

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Ready judges whether a node can take work. node is nil if it is not
// registered. stats is nil if its agent does not answer: a dead agent stays
// "ready" until its heartbeats lapse.
func Ready(id string, node *model.Node, stats *model.HostStats, goal Goal) verdict.Verdict {
	subject := verdict.Subject{NodeID: id}
	if node == nil {
		return verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodeNotReady, subject, fmt.Sprintf("Node %q is not registered", goal.Names.ID(id))))
	}
	var v verdict.Verdict
	name := "Node " + goal.Names.Node(node)
	switch {
	case node.Status != model.NodeReady:
		v.Add(waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("%s is %s", name, node.Status)))
	case stats == nil:
		v.Add(waiting(verdict.CodeNodeNotReady, subject, name+" has an agent that does not answer").Polled())
	default:
		v.Add(done(subject, name+" is ready"))
	}
	for _, driver := range slices.Sorted(maps.Keys(node.Drivers)) {
		if state := node.Drivers[driver]; state.Detected && !state.Healthy {
			v.Add(waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("%s has an unhealthy driver %q: %s", name, driver, state.HealthDescription)).AsNotable())
		}
	}
	return v
}

// evaluationLag covers the gap between a change to a node and the evaluations
// that the leader creates for it in a second step.
const evaluationLag = 500 * time.Millisecond

// ServiceSnapshot is the evidence about the system jobs of one node.
type ServiceSnapshot struct {
	NodeID string
	Node   *model.Node
	// Allocations are the node's, in full.
	Allocations []*model.Allocation
	// Evaluations lists those of each system job that may belong on the node.
	Evaluations map[model.JobKey][]*model.Evaluation
	// Evaluated is set if the node's latest change is known to have its evaluations.
	Evaluated bool
}

// InService judges whether a node takes work and runs its system jobs. Nomad's
// scheduler says which belong there: it evaluates each one for a node that
// returns, and leaves a blocked evaluation naming the node where one has no room.
func InService(evidence *Evidence, s ServiceSnapshot, goal Goal) verdict.Verdict {
	j := newJudgement(evidence, goal)
	subject := verdict.Subject{NodeID: s.NodeID}
	if s.Node == nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeNodeGone, subject, fmt.Sprintf("Node %q was removed from the cluster", j.names.ID(s.NodeID))))
	}
	name := "Node " + j.names.Node(s.Node)
	switch {
	case !s.Node.Eligible():
		j.add(failed(verdict.CodeNotOurs, subject, name+" was taken out of service again").AsFatal())
	case s.Node.Status != model.NodeReady:
		j.add(waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("%s is %s", name, s.Node.Status)))
	case !s.Evaluated:
		j.add(waiting(verdict.CodeEvalPending, subject, name+" is eligible").Lapses(evaluationLag, verdict.Done, "", name+" is eligible"))
	default:
		j.add(done(subject, name+" is eligible"))
	}
	for _, key := range slices.SortedFunc(maps.Keys(s.Evaluations), model.JobKey.Compare) {
		j.systemJobOn(s, key)
	}
	return j.found
}

func (j *judgement) systemJobOn(s ServiceSnapshot, key model.JobKey) {
	evals := &JobDetail{Evaluations: s.Evaluations[key]}
	state := &JobState{Key: key, Specs: map[uint64]*model.Job{}}
	for _, a := range s.Allocations {
		if a.JobKey() == key {
			state.Allocations = append(state.Allocations, a)
			state.Specs[a.JobVersion] = a.Job
		}
	}
	job := Jobs{key: state}.view(key)
	pending := evals.newestEvaluation(func(e *model.Evaluation) bool { return e.Due() && e.Wait == 0 })
	if pending != nil {
		j.add(waiting(verdict.CodePlacementPending, verdict.AboutGroup(key, ""), fmt.Sprintf("Job %q is waiting for the scheduler", key)))
		return
	}

	ours := evals.newestEvaluation(func(e *model.Evaluation) bool { return e.NodeID == s.NodeID })
	newest := map[string]*model.Allocation{}
	for _, a := range job.allocations {
		// A failure from before the node was last evaluated is history.
		if a.Live() || (a.DesiredStatus == model.DesiredRun && a.ClientStatus == model.ClientFailed && (ours == nil || a.CreateIndex > ours.CreateIndex)) {
			newest[a.TaskGroup] = a
		}
	}
	for _, group := range slices.Sorted(maps.Keys(newest)) {
		j.add(j.follow(job, newest[group], following{until: UntilRunning, final: true}))
	}

	// Any later run covers this node too.
	last := evals.lastRun()
	if ours != nil && ours.Status == model.EvalFailed && len(newest) == 0 && (last == nil || last.ModifyIndex < ours.ModifyIndex) {
		if retry := evals.due(); retry != nil {
			j.add(waiting(verdict.CodePlacementPending, verdict.AboutGroup(key, ""), fmt.Sprintf("Job %q is waiting for the scheduler to try again", key)))
		} else {
			j.add(failed(verdict.CodeEvalFailed, verdict.AboutGroup(key, ""), fmt.Sprintf("The scheduler gave up on job %q: %s", key, ours.StatusDescription)))
		}
	}

	blocked := evals.newestEvaluation(func(e *model.Evaluation) bool { return e.LacksRoom() && e.NodeID == s.NodeID })
	if blocked != nil && last != nil {
		for _, group := range slices.Sorted(maps.Keys(last.FailedTGAllocs)) {
			if metric := last.FailedTGAllocs[group]; metric.Exhausted() && newest[group] == nil {
				j.add(j.blocked(key, group, metric))
			}
		}
	}
}
