package verdict

import (
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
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
	// FullIDs puts whole IDs in messages.
	FullIDs bool
}

// ID gives an ID at the length that the user asked for.
func (g Goal) ID(id string) string {
	if g.FullIDs {
		return id
	}
	return model.Short(id)
}

// Allocation names an allocation at the start of a message.
func (g Goal) Allocation(a *model.Allocation) string {
	return fmt.Sprintf("Allocation %q (%s)", g.ID(a.ID), a.Name)
}

// NodeName names a node within a message.
func (g Goal) NodeName(n *model.Node) string { return fmt.Sprintf("%q (%s)", n.Name, g.ID(n.ID)) }

// judge accumulates one verdict.
type judge struct {
	Goal
	Verdict
}

func groupName(job model.JobKey, group string) string {
	return fmt.Sprintf("Group %q of job %q", group, job)
}
