package model

import "fmt"

// Holder is one process of a command.
type Holder struct {
	Command string
	// RunID names the run that the process works for.
	RunID string `json:",omitempty"`
	User  string `json:",omitempty"`
	Host  string `json:",omitempty"`
	PID   int    `json:",omitempty"`
	// Process lets another process on the same machine tell whether this one lives.
	Process string `json:",omitempty"`
}

// String names the holder within a sentence.
func (h Holder) String() string {
	name := h.Command
	if h.RunID != "" {
		name = fmt.Sprintf("%s run %q", name, h.RunID)
	}
	if h.Host != "" {
		name = fmt.Sprintf("%s (%s@%s)", name, h.User, h.Host)
	}
	return name
}

// The commands that a record may name without their having written it.
const (
	CommandDrain = "node-drain-wait"
	CommandRoll  = "node-roll"
)
