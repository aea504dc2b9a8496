package nomad

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// plan is what the scheduler would do about one job. Making it changes nothing.
type plan struct {
	cluster *Cluster
	// job is nil if it was purged.
	job *api.Job
	// existing holds the job's allocations, ended ones included.
	existing []*allocation
	// deployment is that of the job's version, unless there is none or it has succeeded.
	deployment *deployment

	stops      []stop
	placements []*placement
	inPlace    []*allocation
	// later holds failed allocations whose reschedule is not yet due, and unplaced
	// those for which it found no room.
	later    []delayed
	unplaced []*allocation
	failures map[string]*metric
	// rollout holds the groups of a deployment that is to start.
	rollout map[string]*deploymentGroup
	// unfinished is set if a deployment has more to do.
	unfinished bool
}

type stop struct {
	*allocation
	why string
}

type delayed struct {
	*allocation
	until time.Time
}

type placement struct {
	group    *api.TaskGroup
	number   int
	previous *allocation
	// rescheduled is set if the previous one failed.
	rescheduled bool
	node        *nodeRecord
	victims     []*allocation
}

// The reasons for a stop, which the product reads.
const (
	notNeeded = "alloc not needed due to job update"
	migrating = "alloc is being migrated"
	updating  = "alloc is being updated due to job update"
	lost      = "alloc is lost since its node is down"
	tainted   = "alloc not needed as node is tainted"
	// The note of the reschedule overwrites the reason that the scheduler gave.
	rescheduled = ""
)

const noPlacement = "no placement"

func (p *plan) stop(a *allocation, why string) { p.stops = append(p.stops, stop{a, why}) }

func (p *plan) stopping(a *allocation) bool {
	return slices.ContainsFunc(p.stops, func(s stop) bool { return s.allocation == a })
}

// apply writes a plan's changes to allocations, all at one index.
func (c *Cluster) apply(p *plan, e *evaluation) {
	c.applyToDeployments(p, e.jobKey())
	for _, d := range p.later {
		if !slices.ContainsFunc(c.evaluationsOf(e.jobKey()), func(other *evaluation) bool { return other.WaitUntil.Equal(d.until) }) {
			c.followUp(d.allocation, e, d.until)
		}
	}
	if len(p.stops)+len(p.placements)+len(p.inPlace)+len(p.unplaced) == 0 {
		return
	}
	index := c.commit(allocationsTable)
	for _, s := range p.stops {
		s.DesiredStatus = api.AllocDesiredStatusStop
		s.DesiredDescription = s.why
		if s.why == lost {
			s.ClientStatus = api.AllocClientStatusLost
		}
		c.touch(s.allocation, index)
	}
	for _, a := range p.unplaced {
		a.RescheduleTracker = &rescheduleTracker{Events: valueOf(a.RescheduleTracker).Events, LastReschedule: noPlacement}
		c.touch(a, index)
	}
	for _, a := range p.inPlace {
		a.Job = p.job
		a.EvalID = e.ID
		if id := p.deploymentID(); id != a.DeploymentID {
			a.DeploymentID = id
			a.DeploymentStatus = nil
		}
		c.touch(a, index)
	}
	var victims []*allocation
	for _, placed := range p.placements {
		c.allocate(p, placed, e, index)
		victims = append(victims, placed.victims...)
	}
	for _, victim := range victims {
		c.evaluate(victim.Job, "preemption")
	}
}

func (p *plan) deploymentID() string {
	if p.deployment.active() {
		return p.deployment.ID
	}
	return ""
}

func (c *Cluster) applyToDeployments(p *plan, key jobKey) {
	switch latest := c.latestDeployment(key); {
	case !latest.active():
	case p.job == nil || *p.job.Stop:
		c.endDeployment(latest, api.DeploymentStatusCancelled, "Cancelled because job is stopped")
	case latest != p.deployment:
		c.endDeployment(latest, api.DeploymentStatusCancelled, "Cancelled due to newer version of job")
	case !p.unfinished:
		c.succeed(latest)
	}
	if len(p.rollout) > 0 {
		p.deployment = c.startDeployment(p.job, p.rollout)
	}
}

func (c *Cluster) allocate(p *plan, placed *placement, e *evaluation, index uint64) {
	a := &allocation{
		ID: c.newID(), Name: fmt.Sprintf("%s.%s[%d]", e.JobID, *placed.group.Name, placed.number), number: placed.number,
		Namespace: e.Namespace, JobID: e.JobID, Job: p.job, TaskGroup: *placed.group.Name,
		NodeID: placed.node.ID, NodeName: placed.node.Name, EvalID: e.ID,
		DeploymentID: p.deploymentID(), CreateIndex: index, CreateTime: c.now().UnixNano(),
		DesiredStatus: api.AllocDesiredStatusRun, ClientStatus: api.AllocClientStatusPending,
	}
	c.touch(a, index)
	c.allocations = insert(c.allocations, a)
	if previous := placed.previous; previous != nil {
		a.PreviousAllocation = previous.ID
		previous.NextAllocation = a.ID
		c.touch(previous, index)
	}
	if placed.rescheduled {
		c.trackReschedule(placed.previous, a)
	}
	for _, victim := range placed.victims {
		victim.DesiredStatus = api.AllocDesiredStatusEvict
		victim.DesiredDescription = "Preempted by alloc ID " + a.ID
		victim.PreemptedByAllocation = a.ID
		a.PreemptedAllocations = append(a.PreemptedAllocations, victim.ID)
		c.touch(victim, index)
	}
}

func (c *Cluster) planJob(r *request, body *api.JobPlanRequest) reply {
	job := body.Job
	if refusal, admitted := c.admit(r, job); !admitted {
		return refusal
	}
	if current := c.currentJob(keyOf(job)); current != nil {
		job.Version = new(*current.Version + 1)
		if sameSpecification(job, current) {
			job = current
		}
	}
	p := c.schedule(keyOf(job), job)
	type updates struct{ Preemptions int }
	groups := map[string]*updates{}
	for _, group := range job.TaskGroups {
		groups[*group.Name] = &updates{}
	}
	var victims []allocationStub
	for _, placed := range p.placements {
		for _, victim := range placed.victims {
			groups[*placed.group.Name].Preemptions++
			victims = append(victims, stubOf(victim))
		}
	}
	annotations := object{"DesiredTGUpdates": groups, "PreemptedAllocs": victims}
	return reply{value: object{"FailedTGAllocs": p.failures, "Annotations": annotations}, index: c.index}
}
