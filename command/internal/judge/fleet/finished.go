package fleet

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// reconnection is how long a client's agent may fail to answer and still be sound. After the
// restart of its server, it connects again only with its next heartbeat.
const reconnection = 45 * time.Second

// StillSound judges a node that has been seen to work, from the verdict on its present
// health. It has no cause to be away, so it is not waited for.
func StillSound(health verdict.Verdict, id string, node *model.Node, goal judge.Goal) verdict.Verdict {
	subject := verdict.Subject{NodeID: id}
	switch {
	case node == nil:
		return verdict.Of(verdict.Failed,
			verdict.Because(verdict.CodeNodeGone, subject, fmt.Sprintf("Node %q was removed from the cluster", goal.Names.ID(id))))
	case node.Unreachable():
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeNodeDown, subject,
			fmt.Sprintf("Node %s had come back, and is now %s", goal.Names.Node(node), node.Status)))
	}
	health.Parts = slices.Clone(health.Parts)
	for i, part := range health.Parts {
		if part.Code == verdict.CodeNodeNotReady && part.Lapse == nil {
			health.Parts[i] = part.Lapses(reconnection, verdict.Failed, verdict.CodeNodeNotReady, part.Message)
		}
	}
	return health
}

// SeemsSound reports whether a node's stub, which may be nil, shows it ready with some drivers.
func SeemsSound(stub *model.Node, drivers []string) bool {
	if stub == nil || stub.Status != model.NodeReady {
		return false
	}
	return !slices.ContainsFunc(drivers, func(name string) bool { return !stub.Drivers[name].Healthy })
}

// Reinstalled gives the node that a target's host has become, among the stubs of all nodes, or
// nil. It has the same name, and registered after the hook began. Names need not be unique,
// so it must have the same address too, unless no other node could be meant.
func Reinstalled(target model.Target, stubs []*model.Node) *model.Node {
	namesakes := judge.Filter(stubs, func(node *model.Node) bool {
		return node.Name == target.Name && node.Status != model.NodeDown
	})
	found := judge.Filter(namesakes, func(node *model.Node) bool {
		isNew := node.ID != target.ID && target.Index > 0 && node.CreateIndex > target.Index
		return isNew && (node.Address == target.Address || len(namesakes) == 1)
	})
	if len(found) != 1 {
		return nil
	}
	return found[0]
}
