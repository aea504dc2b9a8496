package nomad

import (
	"bytes"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// allocation is what the servers know of one.
type allocation struct {
	ID, Name, Namespace, JobID, TaskGroup string
	NodeID, NodeName, EvalID              string
	DeploymentID                          string `json:",omitempty"`
	PreviousAllocation                    string `json:",omitempty"`
	NextAllocation, FollowupEvalID        string
	DesiredStatus, DesiredDescription     string
	DesiredTransition                     transition
	ClientStatus                          string
	TaskStates                            map[string]taskState `json:",omitempty"`
	DeploymentStatus                      *health              `json:",omitempty"`
	RescheduleTracker                     *rescheduleTracker   `json:",omitempty"`
	PreemptedAllocations                  []string             `json:",omitempty"`
	PreemptedByAllocation                 string               `json:",omitempty"`
	CreateIndex, ModifyIndex              uint64
	CreateTime, ModifyTime                int64
	Job                                   *api.Job `json:"-"`

	// number is the one in its name.
	number int
	// instance is nil until its client has heard of it.
	instance *Instance
	// awaited and chosen are the drainer's memory of it.
	awaited, chosen bool
}

type transition struct {
	Migrate                 bool `json:",omitempty"`
	MigrateDisablePlacement bool `json:",omitempty"`
	ForceReschedule         bool `json:",omitempty"`
}

type health struct {
	Healthy   bool
	Timestamp time.Time
}

type rescheduleTracker struct {
	Events         []rescheduleEvent
	LastReschedule string
}

type rescheduleEvent struct {
	RescheduleTime          int64
	PrevAllocID, PrevNodeID string
	Delay                   time.Duration
}

type taskState struct {
	State                 string
	Failed                bool
	Restarts              int
	StartedAt, FinishedAt time.Time `json:",omitzero"`
	Events                []taskEvent
}

type taskEvent struct {
	Type           string
	Time           int64
	DisplayMessage string `json:",omitempty"`
	ExitCode       int    `json:",omitempty"`
	Signal         int    `json:",omitempty"`
}

func (a *allocation) key() string { return a.ID }

func (a *allocation) jobKey() jobKey { return jobKey{a.Namespace, a.JobID} }

func (a *allocation) group() *api.TaskGroup { return a.Job.LookupTaskGroup(a.TaskGroup) }

// dismissed reports whether the servers have told it to stop.
func (a *allocation) dismissed() bool { return a.DesiredStatus != api.AllocDesiredStatusRun }

// ended reports whether its client has said that it is over, or was given up.
func (a *allocation) ended() bool {
	return a.ClientStatus != api.AllocClientStatusPending && a.ClientStatus != api.AllocClientStatusRunning
}

func (a *allocation) terminal() bool { return a.dismissed() || a.ended() }

func (a *allocation) failed() bool { return a.ClientStatus == api.AllocClientStatusFailed }

func (a *allocation) healthy() bool { return a.DeploymentStatus != nil && a.DeploymentStatus.Healthy }

func (c *Cluster) allocationsOf(key jobKey) []*allocation {
	return where(c.allocations, func(a *allocation) bool { return a.jobKey() == key })
}

func (c *Cluster) allocationsOn(nodeID string) []*allocation {
	return where(c.allocations, func(a *allocation) bool { return a.NodeID == nodeID })
}

func (c *Cluster) touch(a *allocation, index uint64) {
	a.ModifyIndex = index
	a.ModifyTime = c.now().UnixNano()
}

type allocationStub struct {
	allocation
	JobType    string
	JobVersion uint64
}

func stubOf(a *allocation) allocationStub {
	stub := allocationStub{*a, *a.Job.Type, *a.Job.Version}
	stub.DeploymentID = ""
	stub.PreviousAllocation = ""
	return stub
}

// encodeFull gives an allocation with its job.
func (c *Cluster) encodeFull(a *allocation) []byte {
	return slices.Concat([]byte(`{"Job":`), c.encodeJob(a.Job), []byte(","), encode(a)[1:])
}

func (c *Cluster) getAllocation(r *request) reply {
	a := find(c.allocations, r.id)
	switch {
	case len(r.id) != uuidLength:
		return notAUUID("alloc")
	case a == nil:
		return c.missing("alloc", allocationsTable)
	}
	return one(encoder(func() []byte { return c.encodeFull(a) }), a.ModifyIndex)
}

func (c *Cluster) listAllocations(r *request) reply {
	rows := where(c.allocations, func(a *allocation) bool { return r.covers(a.Namespace) })
	return listByID(c, r, allocationsTable, rows, func(a *allocation) any {
		stub := stubOf(a)
		if r.params.Get("task_states") == "false" {
			stub.TaskStates = nil
		}
		return stub
	})
}

func (c *Cluster) listJobAllocations(r *request) reply {
	modified := func(a *allocation) uint64 { return a.ModifyIndex }
	return ownRows(c, allocationsTable, c.allocationsOf(r.jobKey()), modified, func(a *allocation) any { return stubOf(a) })
}

// listNodeAllocations has the index of the newest, so a deletion wakes no query.
func (c *Cluster) listNodeAllocations(r *request) reply {
	rows := c.allocationsOn(r.id)
	re := reply{value: encoder(func() []byte {
		full := make([][]byte, len(rows))
		for i, a := range rows {
			full[i] = c.encodeFull(a)
		}
		return slices.Concat([]byte("["), bytes.Join(full, []byte(",")), []byte("]"))
	})}
	for _, a := range rows {
		re.index = max(re.index, a.ModifyIndex)
	}
	re.rows = re.index
	if len(rows) == 0 {
		re.index = max(c.tables[allocationsTable], 1)
	}
	return re
}

func (c *Cluster) stopAllocation(r *request) reply {
	a := find(c.allocations, r.id)
	if a == nil {
		return c.missing("allocation", allocationsTable)
	}
	a.DesiredTransition.Migrate = true
	a.ModifyIndex = c.commit(allocationsTable)
	eval := c.evaluate(a.Job, "alloc-stop")
	return reply{value: object{"EvalID": eval.ID, "Index": eval.CreateIndex}, index: eval.CreateIndex}
}

// takeReport stores what a client says of an allocation, even one that was lost.
func (c *Cluster) takeReport(a *allocation, status string, tasks map[string]taskState, verdict *health) {
	hadEnded := a.ended()
	a.ClientStatus = status
	a.TaskStates = tasks
	judged := a.DeploymentStatus == nil && verdict != nil
	if judged {
		a.DeploymentStatus = verdict
	}
	c.touch(a, c.commit(allocationsTable))
	if judged {
		c.countVerdict(a)
	}
	if hadEnded || !a.ended() {
		return
	}
	c.unblock()
	if a.failed() && !a.dismissed() {
		if _, allowed := a.rescheduleDelay(); allowed {
			c.evaluate(a.Job, "alloc-failure")
		}
	}
}
