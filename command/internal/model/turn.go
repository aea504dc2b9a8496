package model

import "time"

// Turn is a node's leave to be out of service.
type Turn struct {
	NodeID, NodeName string
	// Since is on the servers' clock.
	Since  time.Time
	Holder Holder
	// Session is set while a process works on the node, and Beat rises while it lives.
	Session string `json:",omitempty"`
	Beat    int    `json:",omitempty"`
	// Returning is set from just before a restore makes the node eligible. The turn
	// then lasts until the node is seen to be healthy.
	Returning bool `json:",omitempty"`
}
