package nomad

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// drainBatch is how long the drainer collects its choices before it marks them.
const drainBatch = time.Second

func (c *Cluster) startDrain(n *nodeRecord, spec *api.DrainSpec, started time.Time) {
	drain := &drainStrategy{Deadline: spec.Deadline, IgnoreSystemJobs: spec.IgnoreSystemJobs, StartedAt: started}
	if spec.Deadline > 0 {
		drain.ForceDeadline = c.now().Add(spec.Deadline)
	}
	n.Drain = true
	n.DrainStrategy = drain
	n.SchedulingEligibility = api.NodeSchedulingIneligible

	// Only the jobs that have work to move now are watched. The end of any other
	// allocation goes unnoticed, and leaves the drain set on an empty node.
	for _, a := range c.allocationsOn(n.ID) {
		a.awaited = a.awaited || (!a.terminal() && *a.Job.Type != api.JobTypeSystem)
	}
	c.soon(10*time.Millisecond, func() { c.finishIfEmpty(n, drain) })
	if spec.Deadline != 0 {
		details := map[string]string{"deadline_reached": "true"}
		c.After(max(spec.Deadline, 20*time.Millisecond), func() { c.finishDrain(n, drain, details) })
	}
}

func (c *Cluster) endDrain(n *nodeRecord, status api.DrainStatus) {
	n.Drain = false
	n.DrainStrategy = nil
	n.LastDrain.Status = status
	n.LastDrain.UpdatedAt = c.second()
}

// FailOver does to the drainer what a change of leader does: it loses sight of the
// allocations that were already told to stop.
func (c *Cluster) FailOver() {
	for _, a := range c.allocations {
		a.awaited = a.awaited && !a.dismissed()
	}
}

// watchDrains is the drainer's look at the jobs on draining nodes.
func (c *Cluster) watchDrains() {
	for _, n := range where(c.nodes, func(n *nodeRecord) bool { return n.Drain }) {
		for _, a := range c.allocationsOn(n.ID) {
			switch {
			case a.awaited && a.ended():
				a.awaited = false
				c.finishIfEmpty(n, n.DrainStrategy)
			case a.awaited && *a.Job.Type == api.JobTypeService && !a.chosen && !a.terminal() && c.drainerMayMove(a):
				// The choice stands even if the drain is cancelled before it is marked.
				a.chosen = true
				c.soon(drainBatch, func() { c.migrate([]*allocation{a}) })
			}
		}
	}
}

// drainerMayMove counts an allocation with any verdict as healthy, even a bad one.
func (c *Cluster) drainerMayMove(a *allocation) bool {
	job := c.currentJob(a.jobKey())
	if job == nil || job.LookupTaskGroup(a.TaskGroup) == nil {
		return false
	}
	group := job.LookupTaskGroup(a.TaskGroup)
	judged := where(c.allocationsOf(a.jobKey()), func(other *allocation) bool {
		leaving := other.chosen || other.DesiredTransition.Migrate
		return other.TaskGroup == a.TaskGroup && !other.terminal() && other.DeploymentStatus != nil && !leaving
	})
	return len(judged) > *group.Count-*group.Migrate.MaxParallel
}

// finishIfEmpty waits neither for replacements nor for system jobs.
func (c *Cluster) finishIfEmpty(n *nodeRecord, drain *drainStrategy) {
	busy := func(a *allocation) bool { return !a.ended() && *a.Job.Type != api.JobTypeSystem }
	if !slices.ContainsFunc(c.allocationsOn(n.ID), busy) {
		c.finishDrain(n, drain, nil)
	}
}

// finishDrain has all that is left stopped, and calls the drain complete without
// waiting for that.
func (c *Cluster) finishDrain(n *nodeRecord, drain *drainStrategy, details map[string]string) {
	if drain == nil || n.DrainStrategy != drain || find(c.nodes, n.ID) != n {
		return
	}
	c.migrate(where(c.allocationsOn(n.ID), func(a *allocation) bool {
		return !a.terminal() && (*a.Job.Type != api.JobTypeSystem || !drain.IgnoreSystemJobs)
	}))
	c.endDrain(n, api.DrainStatusComplete)
	c.writeNode(n, nodeEvent{Subsystem: "Drain", Message: "Node drain complete", Details: details})
}

// migrate marks allocations for the scheduler. Batch work is not placed again.
func (c *Cluster) migrate(allocations []*allocation) {
	evaluated := map[jobKey]bool{}
	for _, a := range allocations {
		a.DesiredTransition.Migrate = true
		a.DesiredTransition.MigrateDisablePlacement = *a.Job.Type == api.JobTypeBatch
		a.ModifyIndex = c.commit(allocationsTable)
		if !evaluated[a.jobKey()] {
			evaluated[a.jobKey()] = true
			c.evaluate(a.Job, "node-drain")
		}
	}
}
