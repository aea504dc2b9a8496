package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Fleet is the evidence on the nodes that system jobs may belong on.
type Fleet struct {
	// Listed is set once this round has asked for Nodes, and Denied if the token
	// may not list them.
	Listed, Denied bool
	// Nodes holds every node's stub, by name.
	Nodes []*model.Node
	// Full holds the nodes that were asked for, by ID. One may be older than its stub.
	Full map[string]*model.Node
	// Serving tells which of the nodes that were asked about run a service or batch
	// work, by ID.
	Serving map[string]bool
	// Plans holds the scheduler's answers, by their wants' keys.
	Plans map[string]GroupPlan
}

// GroupPlan is what the scheduler would do with a group on some nodes.
type GroupPlan struct {
	// Refused says why the scheduler could not be asked, if it could not.
	Refused string
	// Failure is nil if it would place the group on at least one, and has room on
	// all that suit it.
	Failure *model.Metric
}

// WantFleet asks for the Fleet's Nodes.
type WantFleet struct{}

// Key is constant: there is one list.
func (WantFleet) Key() string { return "" }

// WantFullNode asks for a node in the Fleet's Full, at least as new as its stub.
type WantFullNode struct{ Stub *model.Node }

// Key identifies the node.
func (w WantFullNode) Key() string { return w.Stub.ID }

// WantServing asks for a node in the Fleet's Serving.
type WantServing struct{ NodeID string }

// Key identifies the node.
func (w WantServing) Key() string { return w.NodeID }

// WantGroupPlan asks the scheduler about nodes that lack a system job's group.
type WantGroupPlan struct {
	Job   *model.Job
	Group string
	Nodes []*model.Node
}

// Key changes with the job and with any of the nodes.
func (w WantGroupPlan) Key() string {
	var changes uint64
	for _, node := range w.Nodes {
		changes += node.ModifyIndex
	}
	return fmt.Sprintf("%q %q %d %d %d", w.Job.Key(), w.Group, w.Job.JobModifyIndex, len(w.Nodes), changes)
}
