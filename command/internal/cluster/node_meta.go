package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// ErrNoNodeMeta says that a node's dynamic metadata is out of reach: its agent is
// away, or older than 1.5.
var ErrNoNodeMeta = errors.New("its agent does not answer, or is older than Nomad 1.5")

func nodeMetaCall(verb, needs string, node *model.Node) call {
	return call{what: fmt.Sprintf("%s the metadata of node %q", verb, node.Name), needs: needs, brief: forwarded / 5}
}

func hasNodeMeta(node *model.Node) bool {
	var version [2]int
	_, err := fmt.Sscanf(node.Attributes["nomad.version"], "%d.%d", &version[0], &version[1])
	return err == nil && slices.Compare(version[:], []int{1, 5}) >= 0 && !node.Unreachable()
}

// askAgent makes a request that is forwarded to a node's agent. The agent is blamed
// only for failing after the servers have answered.
func (c *Client) askAgent(ctx context.Context, node *model.Node, ask func() error) error {
	if !hasNodeMeta(node) {
		return ErrNoNodeMeta
	}
	err := ask()
	for blamed := false; Is(err, Unreachable) && !blamed; {
		before := c.CutOff()
		if _, err := c.Node(ctx, node.ID); err != nil {
			return err
		}
		blamed = c.CutOff() == before
		err = ask()
	}
	if Is(err, NotFound, Unreachable, Refused) {
		return ErrNoNodeMeta
	}
	return err
}

// NodeMeta reads a full node's metadata from its agent. The servers' copy lags by
// some seconds.
func (c *Client) NodeMeta(ctx context.Context, node *model.Node) (map[string]string, error) {
	var reply api.NodeMetaResponse
	q := query[api.NodeMetaResponse]{
		call: nodeMetaCall("read", "node:read", node), path: withParams("/v1/client/metadata", "node_id", node.ID),
	}
	err := c.askAgent(ctx, node, func() (err error) {
		reply, err = q.get(ctx, c)
		return err
	})
	return reply.Meta, err
}

// SetNodeMeta sets one key of a full node's dynamic metadata, or removes it if the
// value is nil.
func (w Writer) SetNodeMeta(ctx context.Context, node *model.Node, key string, value *string) error {
	request := &api.NodeMetaApplyRequest{NodeID: node.ID, Meta: map[string]*string{key: value}}
	return w.client.askAgent(ctx, node, func() error {
		return w.do(ctx, nodeMetaCall("write", "node:write", node), func(ctx context.Context) error {
			_, err := w.client.api.Nodes().Meta().Apply(request, new(api.QueryOptions).WithContext(ctx))
			return err
		})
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
