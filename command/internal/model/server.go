package model

import "time"

// MemberStatus is what gossip says of a server. It takes 40 s to notice a death.
type MemberStatus string

// The member statuses that matter to us. Autopilot turns a failed server into one that has left.
const (
	MemberAlive MemberStatus = "alive"
	MemberLeft  MemberStatus = "left"
)

// Server is one server of a region.
type Server struct {
	ID string
	// Name is without the region. It stays when a host is reinstalled, and ID does not.
	Name, Region string
	// Address is where the other servers reach it, and ClientAddress where clients do. Neither has a port.
	Address, ClientAddress string
	Version                string
	Status                 MemberStatus
	// Expect is its bootstrap_expect.
	Expect int
	// Standby is set for one that is configured never to vote.
	Standby bool

	// The rest is autopilot's word. When it cannot reach a server, it repeats what it last heard.
	Voter, Leader, Healthy bool
	// LastIndex is the last Raft entry that the server has stored.
	LastIndex uint64
	// LastContact is the age of the leader's last message to it. It is 0 if there was none.
	LastContact time.Duration
}

// ServerAbsence is what a host notes in its place among those that may take a server away.
type ServerAbsence struct {
	// Servers names those on the host.
	Servers []string
	// NodeID is empty if the host is known only as a server.
	NodeID string `json:",omitempty"`
	// Expected is how many servers there should be. Autopilot soon forgets one that is away.
	Expected int `json:",omitempty"`
	// Granted is set once it may go. Until then it is waiting.
	Granted bool `json:",omitempty"`
}
