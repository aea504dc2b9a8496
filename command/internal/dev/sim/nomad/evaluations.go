package nomad

import (
	"time"

	"github.com/hashicorp/nomad/api"
)

// schedulerDelay is how long an evaluation waits for a worker.
const schedulerDelay = 10 * time.Millisecond

type evaluation struct {
	ID, Namespace, JobID, Type string
	TriggeredBy, Status        string
	StatusDescription          string             `json:",omitempty"`
	NodeID                     string             `json:",omitempty"`
	WaitUntil                  time.Time          `json:",omitzero"`
	PreviousEval, BlockedEval  string             `json:",omitempty"`
	FailedTGAllocs             map[string]*metric `json:",omitempty"`
	JobModifyIndex             uint64             `json:",omitempty"`
	SnapshotIndex              uint64             `json:",omitempty"`
	CreateIndex, ModifyIndex   uint64
}

func (e *evaluation) key() string { return e.ID }

func (e *evaluation) jobKey() jobKey { return jobKey{e.Namespace, e.JobID} }

func (e *evaluation) open() bool {
	return e.Status == api.EvalStatusPending || e.Status == api.EvalStatusBlocked
}

func (c *Cluster) evaluationsOf(key jobKey) []*evaluation {
	return where(c.evaluations, func(e *evaluation) bool { return e.jobKey() == key })
}

func (c *Cluster) addEvaluation(key jobKey, jobType, trigger, status string) *evaluation {
	index := c.commit(evaluationsTable)
	e := &evaluation{
		ID: c.newID(), Namespace: key.namespace, JobID: key.id, Type: jobType, TriggeredBy: trigger, Status: status,
		CreateIndex: index, ModifyIndex: index,
	}
	c.evaluations = insert(c.evaluations, e)
	return e
}

// evaluate has the scheduler look at a job.
func (c *Cluster) evaluate(job *api.Job, trigger string) *evaluation {
	e := c.addEvaluation(keyOf(job), *job.Type, trigger, api.EvalStatusPending)
	c.soon(schedulerDelay+c.Backlog, func() { c.process(e) })
	return e
}

// unblock gives the blocked evaluations another try, since there may be room now.
func (c *Cluster) unblock() {
	for _, e := range c.evaluations {
		if e.Status == api.EvalStatusBlocked {
			c.soon(schedulerDelay, func() { c.process(e) })
		}
	}
}

// process runs the scheduler for an evaluation.
func (c *Cluster) process(e *evaluation) {
	if !e.open() {
		return
	}
	snapshot := c.index
	p := c.schedule(e.jobKey(), c.currentJob(e.jobKey()))
	c.apply(p, e)
	if e.Status == api.EvalStatusBlocked && len(p.failures) > 0 {
		// It is blocked again, and keeps its first account of why.
		return
	}
	for _, other := range c.evaluationsOf(e.jobKey()) {
		if other != e && other.Status == api.EvalStatusBlocked {
			other.Status = api.EvalStatusCancelled
			other.ModifyIndex = c.commit(evaluationsTable)
		}
	}
	e.FailedTGAllocs = p.failures
	if len(p.failures) > 0 {
		blocked := c.addEvaluation(e.jobKey(), e.Type, "queued-allocs", api.EvalStatusBlocked)
		blocked.StatusDescription = "created to place remaining allocations"
		blocked.PreviousEval = e.ID
		blocked.FailedTGAllocs = p.failures
		blocked.JobModifyIndex = e.JobModifyIndex
		e.BlockedEval = blocked.ID
	}
	e.Status = api.EvalStatusComplete
	e.StatusDescription = ""
	e.SnapshotIndex = snapshot
	e.ModifyIndex = c.commit(evaluationsTable)
}

// followUp makes the evaluation that reschedules a failed allocation later.
func (c *Cluster) followUp(a *allocation, parent *evaluation, at time.Time) {
	e := c.addEvaluation(a.jobKey(), parent.Type, "alloc-reschedule", api.EvalStatusPending)
	e.StatusDescription = "created for delayed rescheduling"
	e.PreviousEval = parent.ID
	e.WaitUntil = at.UTC()
	c.After(at.Sub(c.now()), func() { c.soon(schedulerDelay, func() { c.process(e) }) })
	// The plan applier rejects this update on an ineligible node.
	if n := find(c.nodes, a.NodeID); n != nil && n.eligible() {
		a.FollowupEvalID = e.ID
		c.touch(a, c.commit(allocationsTable))
	}
}

func (c *Cluster) getEvaluation(r *request) reply {
	e := find(c.evaluations, r.id)
	switch {
	case len(r.id) != uuidLength:
		return notAUUID("eval")
	case e == nil:
		return c.missing("eval", evaluationsTable)
	}
	return one(e, e.ModifyIndex)
}

func (c *Cluster) listEvaluations(r *request) reply {
	return listByID(c, r, evaluationsTable, where(c.evaluations, func(e *evaluation) bool { return r.covers(e.Namespace) }), whole)
}

func (c *Cluster) listJobEvaluations(r *request) reply {
	return ownRows(c, evaluationsTable, c.evaluationsOf(r.jobKey()), func(e *evaluation) uint64 { return e.ModifyIndex }, whole)
}
