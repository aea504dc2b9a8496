package model

import (
	"slices"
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
	EventReceived      EventType = "Received"
	EventSetup         EventType = "Task Setup"
	EventTerminated    EventType = "Terminated"
	EventKilling       EventType = "Killing"
	EventLeaderDead    EventType = "Leader Task Dead"
	EventMainDead      EventType = "Main Tasks Dead"
	EventSiblingFailed EventType = "Sibling Task Failed"
	EventDriverFailure EventType = "Driver Failure"
	EventSetupFailure  EventType = "Setup Failure"
	EventInvalid       EventType = "Failed Validation"
	EventArtifact      EventType = "Failed Artifact Download"
	EventHookFailed    EventType = "Task hook failed"
)

// TaskState is what a client reports of one task.
type TaskState struct {
	State     TaskStatus
	Failed    bool
	Restarts  int
	StartedAt time.Time
	Events    []TaskEvent
}

// TaskEvent is one of a task's last ten events.
type TaskEvent struct {
	Type           EventType
	Time           int64
	DisplayMessage string
	ExitCode       int
	Signal         int
	Details        EventDetails
}

// EventDetails are an event's optional annotations.
type EventDetails struct {
	OOMKilled string `json:"oom_killed,omitempty"`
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
	if t.Last(EventLeaderDead, EventMainDead) != nil {
		return true
	}
	exit := t.Last(EventTerminated)
	if exit == nil || exit.ExitCode != 0 || exit.Signal != 0 {
		return false
	}
	kill := t.Last(EventKilling)
	return kill == nil || kill.Time > exit.Time
}

// RunsLast reports whether a task exists and starts once the main ones have ended.
func (t *Task) RunsLast() bool {
	return t != nil && t.Lifecycle != nil && t.Lifecycle.Hook == "poststop"
}
