package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// WatchedNode gives a node, or nil if there is none.
func (v *View) WatchedNode(ctx context.Context, id string) (*model.Node, error) {
	e := entryFor(v, nodeQuery(id), topic{node: id}, rankNode, 0)
	err := refresh(ctx, v, e)
	return e.value, err
}

// WatchedMachine gives a node as WatchedNode does, and its agent's statistics if
// it is ready and answers.
func (v *View) WatchedMachine(ctx context.Context, id string) (*model.Node, *model.HostStats, error) {
	node, err := v.WatchedNode(ctx, id)
	if err != nil || node == nil || node.Status != model.NodeReady {
		return node, nil, err
	}
	stats, err := v.HostStats(ctx, id)
	return node, stats, err
}

// AllocationsOn gives a node's full allocations, as of the given state of the
// node or later. The list is large, and is not read again to confirm a verdict
// while the node stays ineligible: nothing can be added to it then.
func (v *View) AllocationsOn(ctx context.Context, node *model.Node) ([]*model.Allocation, error) {
	e := entryFor(v, nodeAllocationsQuery(node.ID), topic{node: node.ID}, rankNode, node.ModifyIndex)
	e.settled = !node.Eligible()
	err := refresh(ctx, v, e)
	return e.value, err
}

// WatchedAllocations gives full allocations by ID, with nil for a missing one.
func (v *View) WatchedAllocations(ctx context.Context, ids []string) (map[string]*model.Allocation, error) {
	entries := make([]*entry[*model.Allocation], len(ids))
	for i, id := range ids {
		entries[i] = entryFor(v, allocationQuery(id), topic{alloc: id}, rankAllocations, 0)
	}
	if err := refresh(ctx, v, entries...); err != nil {
		return nil, err
	}
	allocations := make(map[string]*model.Allocation, len(ids))
	for i, id := range ids {
		allocations[id] = entries[i].value
	}
	return allocations, nil
}

// WantHosts adds nodes to those that Hosts gives, and reports whether any is new.
func (v *View) WantHosts(ids []string) bool {
	before := len(v.hosts)
	for _, id := range ids {
		v.hosts[model.Short(id)] = true
	}
	return len(v.hosts) > before
}

// Hosts gives the stubs of the nodes that have been wanted, by ID.
func (v *View) Hosts(ctx context.Context) (map[string]*model.Node, error) {
	var entries []*entry[[]*model.Node]
	for _, filter := range matchFilters("ID", slices.Sorted(maps.Keys(v.hosts)), "") {
		entries = append(entries, entryFor(v, nodesQuery("filter", filter), topic{}, unwatched, 0))
	}
	if err := refresh(ctx, v, entries...); err != nil {
		return nil, err
	}
	hosts := map[string]*model.Node{}
	for _, e := range entries {
		for _, node := range e.value {
			hosts[node.ID] = node
		}
	}
	return hosts, nil
}

// NodeEvaluations gives the evaluations that changes to a node brought about,
// as of the given state of the node or later.
func (v *View) NodeEvaluations(ctx context.Context, node *model.Node) ([]*model.Evaluation, error) {
	q := evaluationsQuery(
		call{what: fmt.Sprintf("list the evaluations of node %q", node.Name), needs: "read-job"},
		withParams("/v1/evaluations", "namespace", AllNamespaces, "filter", fmt.Sprintf("NodeID == %q", node.ID)))
	e := entryFor(v, q, topic{node: node.ID}, unwatched, node.ModifyIndex)
	err := refresh(ctx, v, e)
	return e.value, err
}
