package rebalance

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/balance"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Status is how a group that was wrong stands now.
type Status string

// The statuses.
const (
	Balanced Status = "balanced"
	Due      Status = "to move"
	Left     Status = "left"
	Failed   Status = "failed"
)

// Result is one group's line in the results.
type Result struct {
	Namespace, JobID, TaskGroup string
	// Before and After count its instances by the names of their nodes.
	Before, After map[string]int
	// Forecast is how many moves it seemed to need, and Moves how many were made.
	Forecast, Moves int
	Status          Status
	// Reason is why it is left.
	Reason verdict.Code
}

// group is one that has been found wrong.
type group struct {
	Result
	subject verdict.Subject
	// left has the warning or failure for a group that stays wrong.
	left    verdict.Verdict
	givenUp bool
}

func newGroup(job model.JobKey, name string) *group {
	return &group{Result: Result{Namespace: job.Namespace, JobID: job.ID, TaskGroup: name}, subject: verdict.AboutGroup(job, name)}
}

func (r *rebalancer) results() []Result {
	results := []Result{}
	for _, g := range r.groups {
		results = append(results, g.Result)
	}
	return results
}

// byDesign are the obstacles that lie in a job's own wishes or the cluster's size. They are
// no failure of a run over all jobs, which would otherwise never succeed.
var byDesign = []verdict.Code{
	verdict.CodeDiskLeftBehind, verdict.CodeVolumeLeftBehind, verdict.CodeDowntime, verdict.CodeGuardRefused,
	verdict.CodeSteeringCost, verdict.CodeDoesNotFit, verdict.CodeTooFewNodes,
}

// wrong says what is wrong with a group.
func (g *group) wrong(layout balance.Layout) verdict.Reason {
	name := judge.GroupName(g.subject.JobKey(), g.TaskGroup)
	if layout.Bunched() {
		return verdict.Because(verdict.CodeOneNode, g.subject, fmt.Sprintf("%s is left wholly on node %q", name, layout.Hosts[0].Name))
	}
	return verdict.Because(verdict.CodeUneven, g.subject, name+" is left with its spread unmet")
}

// leave notes that a group stays wrong, and why.
func (r *rebalancer) leave(g *group, layout balance.Layout, obstacles ...verdict.Reason) {
	g.Status = Left
	g.Reason = obstacles[0].Code
	reason := g.wrong(layout)
	lasting := true
	for _, obstacle := range obstacles {
		reason.Details = slices.Concat(reason.Details, []string{obstacle.Message}, obstacle.Details)
		lasting = lasting && slices.Contains(byDesign, obstacle.Code)
	}
	// A spread is promised only as far as there is room.
	promised := g.Reason != verdict.CodeTooFewNodes && (g.Reason != verdict.CodeDoesNotFit || layout.Bunched())
	switch {
	case lasting && (!r.options.Named || !promised):
		g.left = verdict.Verdict{Warnings: []verdict.Reason{reason}}
	case g.Reason == verdict.CodeDoesNotFit:
		g.left = verdict.Of(verdict.Unplaced, reason)
	default:
		g.left = verdict.Of(verdict.Failed, reason)
	}
}
