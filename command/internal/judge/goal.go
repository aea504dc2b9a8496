package judge

import (
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Until is how far a wait follows its subject.
type Until string

// The values of -until. Each command accepts some of them.
const (
	UntilPlaced   Until = "placed"
	UntilRunning  Until = "running"
	UntilHealthy  Until = "healthy"
	UntilCanaries Until = "canaries"
	UntilComplete Until = "complete"
	UntilStopped  Until = "stopped"
)

// Goal holds the settings that every judgement shares.
type Goal struct {
	Until          Until
	PlacementGrace time.Duration
	// StuckAfter is how long an allocation may stay pending; 0 is for ever.
	StuckAfter time.Duration
	// MaxReschedules is how many reschedules of one allocation are followed.
	MaxReschedules int
	Names          verdict.Names
}

// The values of -until that only nodes have.
const (
	UntilReady Until = "ready"
	UntilDown  Until = "down"
	UntilGone  Until = "gone"
)

// Departs reports whether the goal is a node's leaving, and not its arrival.
func (u Until) Departs() bool { return u == UntilDown || u == UntilGone }

// Suits reports whether jobs of a type can ever reach the state.
func (u Until) Suits(jobType model.JobType) bool {
	switch u {
	case UntilComplete:
		return jobType.Finite()
	case UntilHealthy, UntilCanaries:
		return !jobType.Finite()
	default:
		return true
	}
}
