package model

import "time"

// AgentSettings is the part of a client's configuration that only its agent can tell.
type AgentSettings struct {
	GC GCLimits
	// MaxKillTimeout caps every task's kill_timeout.
	MaxKillTimeout time.Duration
	// StateDir and AllocDir are paths on the client's machine.
	StateDir, AllocDir string
}

// GCLimits are a client's garbage collection thresholds. Above one, it deletes the
// directory of an allocation as soon as that stops.
type GCLimits struct {
	DiskPercent, InodePercent float64
	Allocations               int
	// Assumed is set when the client's own settings could not be read.
	Assumed bool
}

// DefaultGCLimits are Nomad's defaults.
var DefaultGCLimits = GCLimits{DiskPercent: 80, InodePercent: 70, Allocations: 50, Assumed: true}

// Leftover is an allocation's directory on a client, for which the servers list nothing.
type Leftover struct {
	AllocID string
	// Processes holds the IDs of those that run its tasks.
	Processes []string
}
