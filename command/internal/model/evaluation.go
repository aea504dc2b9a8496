package model

import "time"

// EvalStatus is an evaluation's status.
type EvalStatus string

// The evaluation statuses.
const (
	EvalPending  EvalStatus = "pending"
	EvalBlocked  EvalStatus = "blocked"
	EvalComplete EvalStatus = "complete"
	EvalFailed   EvalStatus = "failed"
	EvalCanceled EvalStatus = "canceled"
)

// Trigger is why an evaluation was created.
type Trigger string

// The triggers that decisions depend on.
const (
	TriggerRegister   Trigger = "job-register"
	TriggerDeregister Trigger = "job-deregister"
	TriggerPeriodic   Trigger = "periodic-job"
	// TriggerDisconnectTimeout marks an evaluation that waits until a disconnected
	// node is given up. It stays pending after the node's return.
	TriggerDisconnectTimeout Trigger = "max-disconnect-timeout"
	// TriggerPlanConflict marks an evaluation that is blocked because its
	// plans kept being rejected.
	TriggerPlanConflict Trigger = "max-plan-attempts"
)

// Evaluation is one run of the scheduler for a job.
type Evaluation struct {
	ID                string
	Namespace         string
	JobID             string
	Type              JobType
	NodeID            string
	TriggeredBy       Trigger
	Status            EvalStatus
	StatusDescription string
	Wait              time.Duration
	WaitUntil         time.Time
	NextEval          string
	PreviousEval      string
	BlockedEval       string
	FailedTGAllocs    map[string]*Metric
	JobModifyIndex    uint64
	SnapshotIndex     uint64
	CreateIndex       uint64
	ModifyIndex       uint64
	CreateTime        int64
	ModifyTime        int64
}

// JobKey names the evaluation's job.
func (e *Evaluation) JobKey() JobKey { return JobKey{e.Namespace, e.JobID} }

// Launches reports whether the evaluation is the first for a version of its job.
func (e *Evaluation) Launches() bool {
	return e.TriggeredBy == TriggerRegister || e.TriggeredBy == TriggerPeriodic
}

// LacksRoom reports whether the evaluation is parked until the cluster changes.
// A reschedule from an ineligible node that finds no room also has its plans
// rejected, and goes on like that for ever.
func (e *Evaluation) LacksRoom() bool {
	return e.Status == EvalBlocked && (e.TriggeredBy != TriggerPlanConflict || len(e.FailedTGAllocs) > 0)
}

// Due reports whether the scheduler will run the evaluation without any change
// to the cluster. The end of a disconnect's grace, hours away, is not what
// anything waits for.
func (e *Evaluation) Due() bool {
	if e.Status == EvalPending {
		return e.TriggeredBy != TriggerDisconnectTimeout
	}
	return e.Status == EvalBlocked && !e.LacksRoom()
}

// Metric is the scheduler's account of a placement that it could not make.
type Metric struct {
	NodesEvaluated     int
	NodesFiltered      int
	NodesInPool        int
	NodePool           string
	NodesAvailable     map[string]int
	ClassFiltered      map[string]int
	ConstraintFiltered map[string]int
	NodesExhausted     int
	ClassExhausted     map[string]int
	DimensionExhausted map[string]int
	QuotaExhausted     []string
	CoalescedFailures  int
}

// Exhausted reports whether a suitable node was found but had no room.
func (m *Metric) Exhausted() bool {
	return m != nil && (m.NodesExhausted > 0 || len(m.DimensionExhausted) > 0 || len(m.QuotaExhausted) > 0)
}
