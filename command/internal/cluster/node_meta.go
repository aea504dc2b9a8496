package cluster

import (
	"context"
	"fmt"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func nodeMetaCall(verb, needs string, node *model.Node) call {
	return call{what: fmt.Sprintf("%s the metadata of node %q", verb, node.Name), needs: needs, brief: forwarded / 5}
}

// NodeMeta reads a full node's metadata from its agent, or else as the servers last heard
// of it. An agent has it only from Nomad 1.5.
func (c *Client) NodeMeta(ctx context.Context, node *model.Node) (map[string]string, error) {
	if node.Unreachable() {
		return node.Meta, nil
	}
	reply, err := query[api.NodeMetaResponse]{
		call: nodeMetaCall("read", "node:read", node), path: withParams("/v1/client/metadata", "node_id", node.ID),
	}.get(ctx, c)
	if Is(err, NotFound, Unreachable, Refused) {
		return node.Meta, nil
	}
	return reply.Meta, err
}

// RemoveNodeMeta removes keys from a node's dynamic metadata.
func (w Writer) RemoveNodeMeta(ctx context.Context, node *model.Node, keys ...string) error {
	request := &api.NodeMetaApplyRequest{NodeID: node.ID, Meta: map[string]*string{}}
	for _, key := range keys {
		request.Meta[key] = nil
	}
	return w.do(ctx, nodeMetaCall("write", "node:write", node), func(ctx context.Context) error {
		_, err := w.client.api.Nodes().Meta().Apply(request, new(api.QueryOptions).WithContext(ctx))
		return err
	})
}

// NodesWithMeta lists the stubs of the nodes whose metadata, as the servers know
// it, has a key.
func (c *Client) NodesWithMeta(ctx context.Context, key string) ([]*model.Node, error) {
	return nodesQuery("filter", fmt.Sprintf("%q in Meta", key)).get(ctx, c)
}

// IneligibleNodes lists the stubs of the nodes that take no work.
func (c *Client) IneligibleNodes(ctx context.Context) ([]*model.Node, error) {
	return nodesQuery("filter", fmt.Sprintf("SchedulingEligibility == %q", model.Ineligible)).get(ctx, c)
}
