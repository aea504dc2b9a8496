package model

import "time"

// Place is one of a lease's places, as it is stored. N is what the lease's user notes
// in it.
type Place[N any] struct {
	// Owner identifies the node or run that the place is for, and Name names it.
	Owner string `json:",omitempty"`
	Name  string `json:",omitempty"`
	// Kept is set once the place belongs to its owner, and so outlasts its process.
	Kept bool `json:",omitempty"`
	// Since is for people to read.
	Since  time.Time `json:",omitzero"`
	Holder Holder
	// Session is set while a process has the place, and Beat rises while that lives.
	Session string `json:",omitempty"`
	Beat    int    `json:",omitempty"`
	Note    N
	// Inherited marks a place that an earlier release took.
	Inherited bool `json:",omitempty"`
}

// Ticket is a process's place in the queue for a lease.
type Ticket struct {
	Owner, Name string
	Holder      Holder
	// Pace is how often the process rewrites its ticket.
	Pace time.Duration
	Beat int
}
