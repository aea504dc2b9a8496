package nomad

import (
	"slices"

	"github.com/hashicorp/nomad/api"
)

// Collect forgets all that "nomad system gc" would: dead jobs, finished evaluations
// with their allocations, finished deployments, and nodes that are down and empty.
// Clients then delete those allocations' directories.
func (c *Cluster) Collect() {
	for _, j := range slices.Clone(c.jobs) {
		busy := slices.ContainsFunc(c.evaluationsOf(j.jobKey), (*evaluation).open) ||
			slices.ContainsFunc(c.allocationsOf(j.jobKey), func(a *allocation) bool { return !c.collectable(a) })
		if job := j.current(); *job.Status == "dead" && (*job.Stop || *job.Type == api.JobTypeBatch) && !busy {
			c.purgeJob(j.jobKey)
		}
	}
	c.allocations = slices.DeleteFunc(c.allocations, c.collectable)
	c.evaluations = slices.DeleteFunc(c.evaluations, func(e *evaluation) bool {
		return !e.open() && !slices.ContainsFunc(c.allocations, func(a *allocation) bool { return a.EvalID == e.ID })
	})
	c.deployments = slices.DeleteFunc(c.deployments, func(d *deployment) bool {
		member := func(a *allocation) bool { return a.DeploymentID == d.ID && !a.terminal() }
		return !d.active() && !slices.ContainsFunc(c.allocations, member)
	})
	c.commit(allocationsTable, evaluationsTable, deploymentsTable)
	for _, n := range slices.Clone(c.nodes) {
		if n.gone() && !slices.ContainsFunc(c.allocationsOn(n.ID), func(a *allocation) bool { return !a.terminal() }) {
			c.deleteNode(n)
		}
	}
}

func (c *Cluster) collectable(a *allocation) bool {
	job := c.currentJob(a.jobKey())
	switch {
	case !a.terminal() || a.ClientStatus == api.AllocClientStatusRunning:
		return false
	case job == nil || *job.Stop || *job.Status == "dead":
		return true
	case *job.Type == api.JobTypeBatch:
		// The scheduler would run it again.
		return *a.Job.Version != *job.Version
	case a.dismissed() || !a.failed():
		return true
	}
	policy := valueOf(a.group().ReschedulePolicy)
	return !valueOf(policy.Unlimited) && valueOf(policy.Attempts) == 0
}

func (c *Cluster) putCollect(*request) reply {
	c.Collect()
	return reply{}
}
