package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// WatchNode gives a node, or nil if there is none.
func (v *View) WatchNode(ctx context.Context, id string) (*model.Node, error) {
	e := entryFor(v, nodeQuery(id), topic{node: id}, rankNode, 0)
	err := refresh(ctx, v, e)
	return e.value, err
}

// WatchNodeAllocations gives what NodeAllocations does, as of the given state of
// the node or later. The list is large, and is not read again to confirm a verdict
// while the node stays ineligible: nothing can be added to it then.
func (v *View) WatchNodeAllocations(ctx context.Context, node *model.Node) ([]*model.Allocation, error) {
	known, decided := v.onNodes[node.ID]
	if !decided {
		crowded, err := v.client.isCrowded(ctx, node.ID)
		if err != nil {
			return nil, err
		}
		if crowded {
			known = fullAllocations{}
		}
		v.onNodes[node.ID] = known
	}
	if known == nil {
		return watchNodeList(ctx, v, node, nodeAllocationsQuery(node.ID))
	}
	open := entryFor(v, openEvaluationsQuery(), topic{node: node.ID}, unwatched, node.ModifyIndex)
	if err := refresh(ctx, v, open); err != nil {
		return nil, err
	}
	stubs, err := watchNodeList(ctx, v, node, sparingQuery(node.ID))
	if err != nil {
		return nil, err
	}
	return known.fill(ctx, v.client, node, stubs, open.value)
}

// IsCrowded reports whether WatchNodeAllocations has left finished runs out of a
// node's list.
func (v *View) IsCrowded(nodeID string) bool { return v.onNodes[nodeID] != nil }

func watchNodeList[T any](ctx context.Context, v *View, node *model.Node, q query[T]) (T, error) {
	e := entryFor(v, q, topic{node: node.ID}, rankNode, node.ModifyIndex)
	e.state.settled = !node.Eligible()
	err := refresh(ctx, v, e)
	return e.value, err
}

// WatchAllocations gives full allocations by ID, with nil for a missing one.
func (v *View) WatchAllocations(ctx context.Context, ids []string) (map[string]*model.Allocation, error) {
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

// WatchNodes gives the stubs of the nodes whose IDs have the given starts, by ID.
func (v *View) WatchNodes(ctx context.Context, prefixes []string) (map[string]*model.Node, error) {
	param := "prefix"
	// A filter makes the server scan every node, and is seldom the same twice.
	if !v.client.Remembers() {
		param = "filter"
		prefixes = matchFilters("ID", slices.Sorted(slices.Values(prefixes)), "")
	}
	var entries []*entry[[]*model.Node]
	for _, value := range prefixes {
		entries = append(entries, entryFor(v, nodesQuery(param, value), topic{}, unwatched, 0))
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

// WatchNodeEvaluations gives the evaluations that changes to a node brought about,
// as of the given state of the node or later.
func (v *View) WatchNodeEvaluations(ctx context.Context, node *model.Node) ([]*model.Evaluation, error) {
	q := evaluationsQuery(
		call{what: fmt.Sprintf("list the evaluations of node %q", node.Name), needs: "read-job"},
		withParams("/v1/evaluations", "namespace", AllNamespaces, "filter", fmt.Sprintf("NodeID == %q", node.ID)))
	e := entryFor(v, q, topic{node: node.ID}, unwatched, node.ModifyIndex)
	err := refresh(ctx, v, e)
	return e.value, err
}
