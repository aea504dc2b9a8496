package model

import (
	"slices"
	"strings"
	"time"
)

// TaskStatus is the state of one task.
type TaskStatus string

// The task states.
const (
	TaskPending TaskStatus = "pending"
	TaskRunning TaskStatus = "running"
	TaskDead    TaskStatus = "dead"
)

// EventType is the kind of a task event.
type EventType string

// The task events that decisions depend on.
const (
	EventReceived        EventType = "Received"
	EventSetup           EventType = "Task Setup"
	EventStarted         EventType = "Started"
	EventRestarting      EventType = "Restarting"
	EventRestartSignaled EventType = "Restart Signaled"
	EventReconnected     EventType = "Reconnected"
	EventTerminated      EventType = "Terminated"
	EventKilling         EventType = "Killing"
	EventKilled          EventType = "Killed"
	EventSiblingFailed   EventType = "Sibling Task Failed"
	EventDriverFailure   EventType = "Driver Failure"
	EventSetupFailure    EventType = "Setup Failure"
	EventInvalid         EventType = "Failed Validation"
	EventArtifact        EventType = "Failed Artifact Download"
	EventHookFailed      EventType = "Task hook failed"
)

// TaskState is what a client reports of one task.
type TaskState struct {
	State     TaskStatus
	Failed    bool
	Restarts  int
	StartedAt time.Time
	// FinishedAt is set on every task once the allocation has ended, dead or not.
	FinishedAt time.Time
	Events     []TaskEvent
}

// TaskEvent is one of a task's last ten events.
type TaskEvent struct {
	Type           EventType
	Time           int64
	DisplayMessage string
	KillReason     string `json:",omitempty"`
	ExitCode       int
	Signal         int
	Details        EventDetails
}

// EventDetails are an event's optional annotations.
type EventDetails struct {
	OOMKilled string `json:"oom_killed,omitempty"`
	// ExitMessage is the driver's own error on waiting for the task.
	ExitMessage string `json:"exit_message,omitempty"`
}

// String gives the event as Nomad words it.
func (e TaskEvent) String() string {
	if e.DisplayMessage == "" {
		return string(e.Type)
	}
	return string(e.Type) + ": " + e.DisplayMessage
}

// Last is the newest event of one of the given types, or nil.
func (t TaskState) Last(kinds ...EventType) *TaskEvent {
	for i, event := range slices.Backward(t.Events) {
		if slices.Contains(kinds, event.Type) {
			return &t.Events[i]
		}
	}
	return nil
}

// Succeeded reports whether the task ran to its own successful end. A task that
// Nomad stops is not marked failed, and may well exit 0 on the signal.
func (t TaskState) Succeeded() bool {
	if t.State != TaskDead || t.Failed || t.StartedAt.IsZero() {
		return false
	}
	exit := t.Last(EventTerminated, EventRestarting)
	if exit == nil || exit.Type != EventTerminated || exit.ExitCode != 0 || exit.Signal != 0 || t.OutOfSight() {
		return false
	}
	kill := t.Killing()
	return kill == nil || kill.Time > exit.Time
}

// Killing is the first order to stop the task's latest run, or nil. Nomad may
// give several, and older versions give them to tasks that have long ended too.
func (t TaskState) Killing() *TaskEvent {
	var first *TaskEvent
	for i, event := range slices.Backward(t.Events) {
		// "Started" is no boundary: an order can come while the driver starts the task.
		if event.Type == EventRestarting {
			break
		}
		if event.Type == EventKilling {
			first = &t.Events[i]
		}
	}
	return first
}

// OutOfSight reports whether the task last "ended" only in that its driver lost
// touch with it, as when dockerd or an executor dies. It may still be running.
func (t TaskState) OutOfSight() bool {
	exit := t.Last(EventTerminated)
	if exit == nil || exit.Details.ExitMessage == "" || exit.Details.OOMKilled == "true" {
		return false
	}
	// Docker gives a message with every real failure too, but never with code 0.
	return (exit.ExitCode == 0 && exit.Signal == 0) || strings.HasPrefix(exit.Details.ExitMessage, "executor:")
}

// RunsLast reports whether a task exists and starts once the main ones have ended.
func (t *Task) RunsLast() bool {
	return t != nil && t.Lifecycle != nil && t.Lifecycle.Hook == "poststop"
}

// RunsFirst reports whether the task starts before the main ones.
func (t *Task) RunsFirst() bool { return t.Lifecycle != nil && t.Lifecycle.Hook == "prestart" }

// Sidecar reports whether the task runs beside the others until Nomad stops it.
func (t *Task) Sidecar() bool { return !t.Main() && t.Lifecycle.Sidecar && !t.RunsLast() }
