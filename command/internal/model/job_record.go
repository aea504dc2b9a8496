package model

import (
	"slices"
	"time"
)

// JobRecord is what a restart or a rebalance has left unfinished in one job.
type JobRecord struct {
	Job     JobKey
	Moves   []OwedMove `json:",omitempty"`
	Restart *Restart   `json:",omitempty"`
}

// Empty reports whether the record has nothing left to describe.
func (r JobRecord) Empty() bool { return len(r.Moves) == 0 && r.Restart == nil }

// OwedMove is an allocation that we have stopped on a node that stays in service, and
// whose replacement has yet to be seen healthy, with its disk.
type OwedMove struct {
	Owed
	NodeID, NodeName string
	// Failed is set once a command has reported that the replacement is bad.
	Failed bool `json:",omitempty"`
}

// RestartScope is what a restart was asked to do. Its lists are sorted, and an empty one
// stands for all.
type RestartScope struct {
	Groups     []string `json:",omitempty"`
	Tasks      []string `json:",omitempty"`
	AllTasks   bool     `json:",omitempty"`
	Reschedule bool     `json:",omitempty"`
}

// Equal reports whether two restarts ask for the same.
func (s RestartScope) Equal(other RestartScope) bool {
	return slices.Equal(s.Groups, other.Groups) && slices.Equal(s.Tasks, other.Tasks) &&
		s.AllTasks == other.AllTasks && s.Reschedule == other.Reschedule
}

// Restart is one restart of a job, which may take several processes.
type Restart struct {
	Scope RestartScope
	// JobCreated is the Raft index at which the job was made. An allocation that was made
	// after Index is new, and needs no restart.
	JobCreated, Index uint64
	// Version is the job's when the restart began.
	Version uint64
	// Counts says how many instances each group in its scope had.
	Counts map[string]int
	// By and Since are for people to read.
	By    Holder
	Since time.Time
	// Stored is when the restart last went on, by the leader's clock.
	Stored time.Time
	// Sent holds, by ID, the allocations that have been told to restart, or are about to be.
	Sent map[string]SentRestart `json:",omitempty"`
}

// SentRestart is what it takes to tell that one allocation has restarted. It is empty once
// that has been seen.
type SentRestart struct {
	// Before holds the tasks that restart in place, as they were.
	Before map[string]TaskRun `json:",omitempty"`
	// NodeID and Group say where the replacement of a system allocation belongs.
	NodeID string `json:",omitempty"`
	Group  string `json:",omitempty"`
}

// TaskRun identifies one run of a task.
type TaskRun struct {
	State     TaskStatus
	Restarts  int
	StartedAt time.Time
}
