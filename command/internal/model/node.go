package model

import (
	"fmt"
	"slices"
	"time"
)

// NodeStatus is whether the servers hear from a node.
type NodeStatus string

// The node statuses.
const (
	NodeReady        NodeStatus = "ready"
	NodeDown         NodeStatus = "down"
	NodeDisconnected NodeStatus = "disconnected"
)

// Eligibility is whether the scheduler may place work on a node.
type Eligibility string

// The two eligibilities.
const (
	Eligible   Eligibility = "eligible"
	Ineligible Eligibility = "ineligible"
)

// DrainStatus is how a node's last drain stands.
type DrainStatus string

// The drain statuses.
const (
	DrainComplete DrainStatus = "complete"
	DrainCanceled DrainStatus = "canceled"
)

// Node is either a list stub or a full node. A stub has Drain and Address; a full node has
// HTTPAddr, DrainStrategy, Meta, Attributes and Events.
type Node struct {
	ID                    string
	Name                  string
	Datacenter            string
	NodeClass             string
	NodePool              string
	HTTPAddr              string
	Address               string
	TLSEnabled            bool
	Status                NodeStatus
	SchedulingEligibility Eligibility
	Drain                 bool
	DrainStrategy         *DrainStrategy
	LastDrain             *LastDrain
	Drivers               map[string]Driver
	Attributes            map[string]string
	Meta                  map[string]string
	HostVolumes           map[string]struct{ ID string }
	CSINodePlugins        map[string]CSIPlugin
	CSIControllerPlugins  map[string]CSIPlugin
	NodeResources         NodeResources `json:",omitzero"`
	ReservedResources     NodeResources `json:",omitzero"`
	Events                []NodeEvent
	// StatusUpdatedAt is in seconds, on the leader's clock.
	StatusUpdatedAt int64
	// LastAllocUpdateIndex is that of the client's last report on any allocation.
	LastAllocUpdateIndex uint64
	CreateIndex          uint64
	ModifyIndex          uint64
}

// DrainStrategy is a drain under way.
type DrainStrategy struct {
	// Deadline is 0 for none and negative for a forced drain.
	Deadline         time.Duration
	IgnoreSystemJobs bool
	ForceDeadline    time.Time
}

// LastDrain records the latest drain, finished or not. StartedAt is rounded
// down to a second.
type LastDrain struct {
	StartedAt time.Time
	Status    DrainStatus
	Meta      map[string]string
}

// Driver is a task driver's state on a node.
type Driver struct {
	Detected          bool
	Healthy           bool
	HealthDescription string
	UpdateTime        time.Time
}

// CSIPlugin is a plugin's last report from a node. It outlives its allocation by
// some seconds.
type CSIPlugin struct {
	AllocID           string
	Healthy           bool
	HealthDescription string
}

// NodeEvent is one of a node's last ten events.
type NodeEvent struct {
	Message     string
	Details     map[string]string
	Timestamp   time.Time
	CreateIndex uint64
}

// Draining reports whether a drain is under way.
func (n *Node) Draining() bool { return n.Drain || n.DrainStrategy != nil }

// Eligible reports whether the scheduler may place work on the node.
func (n *Node) Eligible() bool { return n.SchedulingEligibility == Eligible }

// Unreachable reports whether the servers have stopped hearing from the node.
func (n *Node) Unreachable() bool { return n.Status == NodeDown || n.Status == NodeDisconnected }

// RunsAtLeast reports whether a full node's agent is of a release of Nomad, or a later one.
func (n *Node) RunsAtLeast(release ...int) bool {
	var version [3]int
	_, err := fmt.Sscanf(n.Attributes["nomad.version"], "%d.%d.%d", &version[0], &version[1], &version[2])
	return err == nil && slices.Compare(version[:], release) >= 0
}

// LeaderTime is a time that the leader's clock has reached: its latest stamp on a full
// node, or on some allocations.
func (n *Node) LeaderTime(allocations []*Allocation) time.Time {
	latest := time.Unix(n.StatusUpdatedAt, 0).UnixNano()
	for _, a := range allocations {
		latest = max(latest, a.ModifyTime)
	}
	return time.Unix(0, latest)
}

// HostStats is what a client reports of its machine.
type HostStats struct {
	// Uptime is the host's, in seconds, and runs on across agent restarts.
	Uptime        int64
	Timestamp     int64
	AllocDirStats struct{ UsedPercent, InodesUsedPercent float64 }
}
