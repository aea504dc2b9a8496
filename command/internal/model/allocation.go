// Package model holds the parts of Nomad's objects that decisions depend on,
// in the server's own JSON shape.
//
// The api package's types are not used for reading: its allocation stub drops
// DesiredTransition, its statuses are bare strings, and a node's list would
// keep a whole job specification in memory for each allocation.
package model

import (
	"maps"
	"slices"
	"time"
)

// DesiredStatus is what the servers want an allocation to do.
type DesiredStatus string

// The desired statuses.
const (
	DesiredRun   DesiredStatus = "run"
	DesiredStop  DesiredStatus = "stop"
	DesiredEvict DesiredStatus = "evict"
)

// ClientStatus is what an allocation's client last reported.
type ClientStatus string

// The client statuses.
const (
	ClientPending  ClientStatus = "pending"
	ClientRunning  ClientStatus = "running"
	ClientComplete ClientStatus = "complete"
	ClientFailed   ClientStatus = "failed"
	ClientLost     ClientStatus = "lost"
	ClientUnknown  ClientStatus = "unknown"
)

// The descriptions that tell what no other field does.
const (
	describedMigrating   = "alloc is being migrated"
	describedRescheduled = "alloc was rescheduled because it failed"
	describedDismissed   = "alloc not needed due to disconnected client reconnect"
	describedLost        = "alloc is lost since its node is down"
	describedTimedOut    = "allocation exceeded max_run_duration"
)

// Allocation is either a list stub or a full allocation. Only a full one has
// Job and DeploymentID.
type Allocation struct {
	ID           string
	Name         string
	Namespace    string
	JobID        string
	JobType      JobType
	JobVersion   uint64
	TaskGroup    string
	NodeID       string
	NodeName     string
	EvalID       string
	DeploymentID string `json:",omitempty"`
	// NextAllocation is never cleared, even when it has stopped being true.
	NextAllocation string
	// PreviousAllocation is missing from stubs.
	PreviousAllocation string `json:",omitempty"`
	// PreemptedAllocations holds the IDs of those that were stopped to make room for it.
	PreemptedAllocations []string `json:",omitempty"`
	FollowupEvalID       string
	DesiredStatus        DesiredStatus
	DesiredDescription   string
	DesiredTransition    Transition
	ClientStatus         ClientStatus
	ClientDescription    string `json:",omitempty"`
	TaskStates           map[string]TaskState
	DeploymentStatus     Health
	RescheduleTracker    RescheduleTracker `json:",omitzero"`
	CreateIndex          uint64
	ModifyIndex          uint64
	// AllocModifyIndex is that of the scheduler's last change. Stubs lack it.
	AllocModifyIndex uint64 `json:",omitempty"`
	CreateTime       int64
	ModifyTime       int64
	Job              *Job `json:",omitempty"`
}

// Transition is the drainer's mark on an allocation.
type Transition struct {
	Migrate bool
	// MigrateDisablePlacement marks batch work that a drain kills without
	// replacing it (1.11 and later).
	MigrateDisablePlacement bool
	// ForceReschedule marks a failed allocation that an operator has had
	// rescheduled whatever its policy says.
	ForceReschedule bool `json:",omitempty"`
}

// Health is an allocation's health status, which Nomad gives once and never
// revises.
type Health struct {
	Healthy *bool
	Canary  bool
	// Timestamp is when it was given, on the client's clock.
	Timestamp time.Time `json:",omitzero"`
}

// JobKey names the allocation's job.
func (a *Allocation) JobKey() JobKey { return JobKey{a.Namespace, a.JobID} }

// Group is the task group of a full allocation, or nil for a stub.
func (a *Allocation) Group() *TaskGroup { return a.Job.Group(a.TaskGroup) }

// Ended reports whether the client has reported an end. Tasks may still run:
// see Stopped.
func (a *Allocation) Ended() bool {
	return a.ClientStatus == ClientComplete || a.ClientStatus == ClientFailed
}

// TimedOut reports whether max_run_duration cut the allocation off, which Nomad
// calls "complete" (2.0.3 and later).
func (a *Allocation) TimedOut() bool { return a.ClientDescription == describedTimedOut }

// Stopped reports whether every task is known to be dead. Nomad sets "failed"
// before poststop tasks have run, and "lost" without hearing from the client.
func (a *Allocation) Stopped() bool {
	for _, task := range a.TaskStates {
		if task.State != TaskDead {
			return false
		}
	}
	return a.Ended()
}

// Live reports whether the allocation is meant to run and has not ended.
func (a *Allocation) Live() bool {
	return a.DesiredStatus == DesiredRun && !a.Ended() && a.ClientStatus != ClientLost
}

// Healthy reports whether the health status is in and good.
func (a *Allocation) Healthy() bool {
	return a.DeploymentStatus.Healthy != nil && *a.DeploymentStatus.Healthy
}

// Unhealthy reports whether the health status is in and bad.
func (a *Allocation) Unhealthy() bool {
	return a.DeploymentStatus.Healthy != nil && !*a.DeploymentStatus.Healthy
}

// StoppedToMigrate reports whether the scheduler stopped the allocation in order
// to place it elsewhere.
func (a *Allocation) StoppedToMigrate() bool { return a.DesiredDescription == describedMigrating }

// WasLost reports whether the allocation was given up with its node. Its client
// status stops saying so once the node is back.
func (a *Allocation) WasLost() bool {
	return a.ClientStatus == ClientLost || a.DesiredDescription == describedLost
}

// Dismissed reports whether the allocation stood in for one on a disconnected
// node, and was stopped because that one came back.
func (a *Allocation) Dismissed() bool { return a.DesiredDescription == describedDismissed }

// Reconnected reports whether the allocation's events show a return from a
// disconnect.
func (a *Allocation) Reconnected() bool { return !a.FirstEvent(EventReconnected).IsZero() }

// FailedPoststop names a poststop task that failed as a full allocation was moved off its
// node, or is empty. Such a task often saves what the others leave.
func (a *Allocation) FailedPoststop() string {
	for _, task := range a.Group().Tasks {
		if a.DesiredTransition.Migrate && task.RunsLast() && a.TaskStates[task.Name].Failed {
			return task.Name
		}
	}
	return ""
}

// TaskNames lists the tasks that have a state, in a stable order.
func (a *Allocation) TaskNames() []string { return slices.Sorted(maps.Keys(a.TaskStates)) }

// CopyOver reports whether the attempt to copy a predecessor's disk has ended,
// well or badly. Task states alone prove nothing: an in-place update creates
// them before the copy. Nomad keeps ten events a task, so StartedAt counts too.
func (a *Allocation) CopyOver() bool {
	for _, task := range a.TaskStates {
		if !task.StartedAt.IsZero() {
			return true
		}
	}
	return !a.FirstEvent(EventSetup).IsZero()
}

// FirstEvent is the time, on the client's clock, of the earliest kept event of
// that type in any task. It is zero if there is none.
func (a *Allocation) FirstEvent(kind EventType) time.Time {
	var first time.Time
	for _, task := range a.TaskStates {
		for _, event := range task.Events {
			if at := time.Unix(0, event.Time); event.Type == kind && (first.IsZero() || at.Before(first)) {
				first = at
			}
		}
	}
	return first
}

// Short is the eight-character form of an ID.
func Short(id string) string { return id[:min(len(id), 8)] }
