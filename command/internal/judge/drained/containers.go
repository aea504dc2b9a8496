package drained

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const dockerDriver = "docker"

// StrayContainers judges the tasks on a node that Nomad took for dead when dockerd died,
// however long before a drain, since their containers run on. The allocations are full.
func StrayContainers(node *model.Node, allocations []*model.Allocation, goal Goal) verdict.Verdict {
	j := judge.NewJudgement(&judge.Evidence{}, goal.Goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	strays := map[string]*model.Allocation{}
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		stray := func(task *model.Task) bool { return task.Driver == dockerDriver && mayRunOn(a, task, node) }
		if slices.ContainsFunc(a.Group().Tasks, stray) {
			strays[a.ID] = a
			j.WarnOutOfSight(a)
		}
	}
	return goal.unlessAccepted(j.Found, node, func(id string) *model.Allocation { return strays[id] })
}

// mayRunOn reports whether a task that its driver lost may still be running. A driver
// that has come back since, as dockerd does or after a reboot, has dealt with it.
func mayRunOn(a *model.Allocation, task *model.Task, node *model.Node) bool {
	if task == nil || !a.TaskStates[task.Name].OutOfSight() {
		return false
	}
	driver := node.Drivers[task.Driver]
	lost := time.Unix(0, a.TaskStates[task.Name].Last(model.EventTerminated).Time)
	return !driver.Healthy || driver.UpdateTime.Before(lost)
}

// WithStrays adds StrayContainers to a drain's verdict, which may tell of some already.
func WithStrays(drain verdict.Verdict, node *model.Node, allocations []*model.Allocation, goal Goal) verdict.Verdict {
	strays := StrayContainers(node, allocations, goal)
	strays.Parts = judge.Filter(strays.Parts, func(p verdict.Part) bool {
		return p.State == verdict.Done || !slices.ContainsFunc(drain.Parts, func(q verdict.Part) bool { return q.Key() == p.Key() })
	})
	return drain.Join(strays)
}
