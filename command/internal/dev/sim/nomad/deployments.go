package nomad

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

type deployment struct {
	ID, Namespace, JobID       string
	JobVersion, JobCreateIndex uint64
	Status, StatusDescription  string
	TaskGroups                 map[string]*deploymentGroup
	CreateIndex, ModifyIndex   uint64

	// progressed is when it began, or last got a healthy allocation.
	progressed time.Time
}

type deploymentGroup struct {
	AutoRevert                                   bool
	ProgressDeadline                             time.Duration
	DesiredTotal, HealthyAllocs, UnhealthyAllocs int
}

func (d *deployment) key() string { return d.ID }

func (d *deployment) jobKey() jobKey { return jobKey{d.Namespace, d.JobID} }

func (d *deployment) active() bool { return d != nil && d.Status == api.DeploymentStatusRunning }

func (d *deployment) failed() bool { return d != nil && d.Status == api.DeploymentStatusFailed }

// deploys reports whether a group takes part in deployments.
func deploys(job *api.Job, group *api.TaskGroup) bool {
	return *job.Type == api.JobTypeService && group.Update != nil && *group.Update.MaxParallel > 0
}

func (c *Cluster) deploymentsOf(key jobKey) []*deployment {
	return where(c.deployments, func(d *deployment) bool { return d.jobKey() == key })
}

func (c *Cluster) latestDeployment(key jobKey) (latest *deployment) {
	for _, d := range c.deploymentsOf(key) {
		if latest == nil || d.CreateIndex > latest.CreateIndex {
			latest = d
		}
	}
	return latest
}

func (c *Cluster) startDeployment(job *api.Job, groups map[string]*deploymentGroup) *deployment {
	index := c.commit(deploymentsTable)
	d := &deployment{
		ID: c.newID(), Namespace: *job.Namespace, JobID: *job.ID, JobVersion: *job.Version, JobCreateIndex: *job.CreateIndex,
		Status: api.DeploymentStatusRunning, StatusDescription: "Deployment is running", TaskGroups: groups,
		CreateIndex: index, ModifyIndex: index,
	}
	c.deployments = insert(c.deployments, d)
	c.noteProgress(d)
	return d
}

// noteProgress starts the progress deadline again.
func (c *Cluster) noteProgress(d *deployment) {
	since := time.Now()
	d.progressed = since
	deadline := time.Duration(0)
	for _, group := range d.TaskGroups {
		deadline = max(deadline, group.ProgressDeadline)
	}
	if deadline == 0 {
		return
	}
	c.After(deadline, func() {
		if d.active() && d.progressed.Equal(since) {
			c.giveUp(d, "Failed due to progress deadline")
		}
	})
}

func (c *Cluster) endDeployment(d *deployment, status, description string) {
	d.Status = status
	d.StatusDescription = description
	d.ModifyIndex = c.commit(deploymentsTable)
}

// countVerdict takes an allocation's health into its deployment.
func (c *Cluster) countVerdict(a *allocation) {
	d := find(c.deployments, a.DeploymentID)
	if !d.active() || d.TaskGroups[a.TaskGroup] == nil {
		return
	}
	group := d.TaskGroups[a.TaskGroup]
	d.ModifyIndex = c.commit(deploymentsTable)
	if a.healthy() {
		group.HealthyAllocs++
		c.noteProgress(d)
		c.soon(250*time.Millisecond, func() { c.evaluate(a.Job, "deployment-watcher") })
		return
	}
	group.UnhealthyAllocs++
	if group.ProgressDeadline == 0 {
		c.giveUp(d, "Failed due to unhealthy allocations")
	}
}

// succeed ends a deployment, and marks its version as stable.
func (c *Cluster) succeed(d *deployment) {
	c.endDeployment(d, api.DeploymentStatusSuccessful, "Deployment completed successfully")
	if j := find(c.jobs, d.jobKey().key()); j != nil && j.position(d.JobVersion) >= 0 {
		c.amend(j, j.position(d.JobVersion), func(job *api.Job) { job.Stable = new(true) })
	}
}

// giveUp fails a deployment, and goes back to the newest stable version if it may.
func (c *Cluster) giveUp(d *deployment, why string) {
	reverts := false
	for _, group := range d.TaskGroups {
		reverts = reverts || group.AutoRevert
	}
	j := find(c.jobs, d.jobKey().key())
	if j == nil {
		return
	}
	job := j.current()
	stable := slices.IndexFunc(j.versions, func(v *api.Job) bool { return *v.Stable })
	switch {
	case !reverts:
	case stable < 0:
		why += " - no stable job version to auto revert to"
	case sameSpecification(j.versions[stable], job):
		why += fmt.Sprintf(" - not rolling back to stable job version %d as current job has same specification",
			*j.versions[stable].Version)
	default:
		why += fmt.Sprintf(" - rolling back to job version %d", *j.versions[stable].Version)
		job = c.store(j.versions[stable])
	}
	c.endDeployment(d, api.DeploymentStatusFailed, why)
	c.evaluate(job, "deployment-watcher")
}

func (c *Cluster) failDeployment(r *request) reply {
	d := find(c.deployments, r.id)
	switch {
	case d == nil:
		return fail("deployment not found")
	case !d.active():
		return fail("can't fail terminal deployment")
	}
	c.giveUp(d, "Deployment marked as failed")
	return reply{value: object{"DeploymentModifyIndex": d.ModifyIndex}, index: d.ModifyIndex}
}

func (c *Cluster) listDeployments(r *request) reply {
	return listByID(c, r, deploymentsTable, where(c.deployments, func(d *deployment) bool { return r.covers(d.Namespace) }), whole)
}

func (c *Cluster) listJobDeployments(r *request) reply {
	return ownRows(c, deploymentsTable, c.deploymentsOf(r.jobKey()), func(d *deployment) uint64 { return d.ModifyIndex }, whole)
}
