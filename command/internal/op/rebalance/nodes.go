package rebalance

import (
	"cmp"
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// nodeList reads the cluster's nodes in full, each again only if it has changed.
type nodeList struct {
	all   []*model.Node
	byID  map[string]*model.Node
	fresh bool
	// toggled is the index of the last change of eligibility in the first reading, if there was one.
	toggled *uint64
}

func (n *nodeList) expire() { n.fresh = false }

func (n *nodeList) read(ctx context.Context, client *cluster.Client) error {
	if n.fresh {
		return nil
	}
	nodes, err := client.Nodes(ctx)
	if err != nil {
		return err
	}
	err = cluster.Each(ctx, nodes, func(ctx context.Context, i int, stub *model.Node) (err error) {
		nodes[i] = n.byID[stub.ID]
		if nodes[i] == nil || nodes[i].ModifyIndex < stub.ModifyIndex {
			nodes[i], err = client.Node(ctx, stub.ID)
		}
		return err
	})
	if err != nil {
		return err
	}
	nodes = judge.Filter(nodes, func(node *model.Node) bool { return node != nil })
	*n = nodeList{all: nodes, byID: map[string]*model.Node{}, fresh: true, toggled: n.toggled}
	for _, node := range n.all {
		n.byID[node.ID] = node
	}
	n.toggled = cmp.Or(n.toggled, new(lastToggle(nodes)))
	return nil
}

func lastToggle(nodes []*model.Node) (index uint64) {
	for _, node := range nodes {
		index = max(index, owner.Toggled(node))
	}
	return index
}

// nodesChanged reports whether a node has been closed or opened since this was last asked.
// Another process may have hidden the better ones, to steer a move of its own.
func (r *rebalancer) nodesChanged(ctx context.Context) (bool, error) {
	before := r.nodes.toggled
	if before == nil {
		return false, nil
	}
	if err := hold.Lapse(ctx, r.session, r.options.Holder.Command); err != nil {
		return false, err
	}
	r.nodes.toggled = nil
	r.nodes.expire()
	err := r.nodes.read(ctx, r.session.Client)
	return lastToggle(r.nodes.all) > *before, err
}
