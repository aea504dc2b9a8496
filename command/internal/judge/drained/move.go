package drained

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// MoveStatus sums up what became of a drained allocation.
type MoveStatus string

// The statuses of a move.
const (
	MoveWaiting   MoveStatus = "waiting"
	MoveHealthy   MoveStatus = "healthy"
	MoveRunning   MoveStatus = "running"
	MoveComplete  MoveStatus = "complete"
	MoveStopped   MoveStatus = "stopped"
	MoveSystem    MoveStatus = "stopped (system job)"
	MoveNotNeeded MoveStatus = "stopped (no longer needed)"
	MovePinned    MoveStatus = "stopped (waits for its node)"
	MoveKilled    MoveStatus = "killed"
	MoveUnplaced  MoveStatus = "unplaced"
	MoveFailed    MoveStatus = "failed"
)

// Move is one drained allocation and its replacement.
type Move struct {
	Namespace   string
	JobID       string
	TaskGroup   string
	Name        string
	OldID       string
	NewID       string
	NewNodeID   string
	NewNodeName string
	// OldVersion and NewVersion are the job versions that the two run. NewVersion
	// is nil without a replacement.
	OldVersion uint64
	NewVersion *uint64
	Disk       storage.DiskStatus
	// DiskLoss is the cause of a lost disk.
	DiskLoss string `json:",omitempty"`
	Status   MoveStatus
}

// Outcome words the status for a table, with the version if that has changed.
func (m Move) Outcome() string {
	if m.NewVersion == nil || *m.NewVersion == m.OldVersion {
		return string(m.Status)
	}
	return fmt.Sprintf("%s (version %d -> %d)", m.Status, m.OldVersion, *m.NewVersion)
}

func (s *slot) move(disk storage.DiskStatus, departure verdict.Part) Move {
	move := Move{
		Namespace: s.old.Namespace, JobID: s.old.JobID, TaskGroup: s.old.TaskGroup, Name: s.old.Name,
		OldID: s.old.ID, OldVersion: s.old.JobVersion, Disk: disk, Status: s.status,
	}
	// One that has failed and awaits its reschedule is its own tip.
	if s.tip != nil && s.tip.ID != s.old.ID {
		move.NewID = s.tip.ID
		move.NewNodeID = s.tip.NodeID
		move.NewNodeName = s.tip.NodeName
		move.NewVersion = new(s.tip.JobVersion)
	}
	if departure.State == verdict.Waiting && departure.Lapse == nil && move.Status != MoveUnplaced && move.Status != MoveFailed {
		move.Status = MoveWaiting
	}
	return move
}

func moveStatus(part verdict.Part, tip *model.Allocation) MoveStatus {
	switch {
	case part.State == verdict.Failed || part.Code == verdict.CodeAllocUnhealthy:
		return MoveFailed
	case part.Code == verdict.CodePlacementBlocked:
		return MoveUnplaced
	case part.State != verdict.Done:
		return MoveWaiting
	case tip.Ended():
		return MoveComplete
	case tip.Healthy():
		return MoveHealthy
	default:
		return MoveRunning
	}
}

// Seen gives what a move shows of its old allocation, which is as last read.
func (m Move) Seen(old *model.Allocation) model.Seen {
	seen := model.OwedOf(old).Seen
	seen.Arrived = m.Disk == storage.DiskVerified
	if m.Disk == storage.DiskLost {
		seen.DiskLost = m.DiskLoss
	}
	open := slices.Contains([]MoveStatus{MoveWaiting, MoveUnplaced, MoveFailed, MoveKilled}, m.Status)
	seen.Settled = judge.Staying(old) || (!open && m.Disk != storage.DiskWaiting)
	// Nomad may have collected the mark by which its own drain moved it.
	seen.Moved = seen.Moved || (old.JobType == model.Service && !seen.Settled)
	return seen
}
