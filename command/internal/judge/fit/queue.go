package fit

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Queued is a group with instances that wait for room anywhere in the cluster.
type Queued struct {
	Job   *model.Job
	Group *model.TaskGroup
	Count int
	// Failure is the scheduler's account of its first try, if that is kept.
	Failure *model.Metric
}

// Home is a full node that pinned work would wait for, and its full allocations.
type Home struct {
	Node        *model.Node
	Allocations []*model.Allocation
}

// Queue is the work that would compete for a node when it comes back.
type Queue struct {
	Groups []Queued
	// Homes holds the nodes by ID. It is empty if Groups is.
	Homes map[string]Home
}

// overtaken says why a pinned group might not get its room back, or is empty. When a
// node returns, Nomad runs all blocked evaluations at once, and priority does not
// decide between them. leaving holds the groups that have room elsewhere.
func (j *planJudge) overtaken(group Displaced, leaving map[verdict.Subject]bool) []string {
	for _, a := range group.Allocations {
		home, known := j.seen.Queue.Homes[a.NodeID]
		if !known {
			continue
		}
		returning := judge.Filter(home.Allocations, func(b *model.Allocation) bool {
			return b.Live() && (b.JobType == model.System || (j.planGoal.Drain.Consent.Of(b).Pinned && !leaving[judge.GroupOf(b)]))
		})
		if rival := j.seen.Queue.rival(group, home.Node, returning); rival != nil {
			return []string{
				fmt.Sprintf("Job %q is queued for room, and could take this group's when node %q comes back", rival.Key(), home.Node.Name),
				"Let the queue empty first, or add capacity",
			}
		}
	}
	return nil
}

// rival finds a queued job that could leave too little of a node for what returns to it.
func (q Queue) rival(pinned Displaced, node *model.Node, returning []*model.Allocation) *model.Job {
	spare := node.Room()
	for _, a := range returning {
		spare = spare.Plus(-1, a.Group().RoomOn(node))
	}
	for _, queued := range q.Groups {
		offered := node.Room()
		for _, a := range judge.Filter(returning, queued.yieldsTo) {
			offered = offered.Plus(-1, a.Group().RoomOn(node))
		}
		each := queued.Group.RoomOn(node)
		if queued.Job.Key() == pinned.Subject.JobKey() || !offered.Holds(each) {
			continue
		}
		instances := queued.instancesOn(node, returning)
		if instances == 0 {
			continue
		}
		spare = spare.Plus(-instances, each)
		if !spare.Holds(model.Room{}) || queued.Group.SharesPort(pinned.Spec) {
			return queued.Job
		}
	}
	return nil
}

// yieldsTo reports whether a full allocation gets its room back in any case. A system job
// preempts, but only work of a priority that is at least ten lower.
func (q Queued) yieldsTo(a *model.Allocation) bool {
	const gap = 10
	return a.JobType == model.System && a.Job.Priority-q.Job.Priority >= gap
}

// instancesOn is how many queued instances a node's rules would admit, room aside.
func (q Queued) instancesOn(node *model.Node, returning []*model.Allocation) int {
	suits, sure := fleet.Suits(q.Job, q.Group, node)
	// One that no node was too full for is queued for another reason.
	hopeless := q.Failure != nil && (len(q.Failure.QuotaExhausted) > 0 || (!sure && !q.Failure.Exhausted()))
	portTaken := slices.ContainsFunc(returning, func(a *model.Allocation) bool {
		return q.yieldsTo(a) && a.Group().SharesPort(q.Group)
	})
	present := slices.ContainsFunc(returning, func(a *model.Allocation) bool {
		return a.JobKey() == q.Job.Key() && a.TaskGroup == q.Group.Name
	})
	alone := q.Job.Type.PerNode() || len(q.Group.StaticPorts()) > 0 || fleet.KeepsApart(q.Job.Constraints, q.Group.Constraints)
	switch {
	case !suits || hopeless || portTaken || (alone && present):
		return 0
	case alone:
		return 1
	default:
		return q.Count
	}
}
