package cluster

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// write sends a change until it is known to have been made. An answer can be
// lost after Nomad has acted on the request, so applied is asked before each
// repeat; it makes single requests, as part of the attempt.
func (c *Client) write(ctx context.Context, request call, send func(*api.WriteOptions) error, applied func(context.Context) (bool, error)) error {
	sent := false
	return c.do(ctx, request, func(ctx context.Context) error {
		if sent {
			if done, err := applied(ctx); done || err != nil {
				return err
			}
		}
		sent = true
		return send(new(api.WriteOptions).WithContext(ctx))
	})
}

// writeNode is write for a change that shows on a node.
func (c *Client) writeNode(ctx context.Context, what string, node *model.Node, send func(*api.WriteOptions) error, applied func(now *model.Node) bool) error {
	request := call{what: fmt.Sprintf(what, node.Name), needs: "node:write"}
	return c.write(ctx, request, send, func(ctx context.Context) (bool, error) {
		now, err := nodeQuery(node.ID).once(ctx, c, api.QueryOptions{})
		return err == nil && now.value != nil && applied(now.value), err
	})
}

// DrainRequest is a drain to start, or to send again.
type DrainRequest struct {
	// Deadline is 0 for none and negative to force.
	Deadline     time.Duration
	IgnoreSystem bool
	Meta         map[string]string
}

// Drain sends a drain for a node, as last read. Nomad has no check-and-set for
// drains, and a repeat would restart the deadline.
func (c *Client) Drain(ctx context.Context, node *model.Node, drain DrainRequest) error {
	return c.writeNode(ctx, "drain node %q", node, func(options *api.WriteOptions) error {
		_, err := c.api.Nodes().UpdateDrainOpts(node.ID, &api.DrainOptions{
			DrainSpec: &api.DrainSpec{Deadline: drain.Deadline, IgnoreSystemJobs: drain.IgnoreSystem}, Meta: drain.Meta,
		}, options)
		return err
	}, func(now *model.Node) bool {
		if node.Draining() {
			// If this repeat is missed, the drain is noticed as stuck again.
			return !now.Draining() || now.ModifyIndex > node.ModifyIndex
		}
		if now.Draining() || now.LastDrain == nil {
			return now.Draining()
		}
		if node.LastDrain == nil || !now.LastDrain.StartedAt.Equal(node.LastDrain.StartedAt) {
			return true
		}
		return node.Eligible() && !now.Eligible() && maps.Equal(now.LastDrain.Meta, drain.Meta)
	})
}

// CancelDrain ends a node's drain if one is under way, and may make it eligible.
func (c *Client) CancelDrain(ctx context.Context, node *model.Node, eligible bool) error {
	return c.writeNode(ctx, "cancel the drain of node %q", node, func(options *api.WriteOptions) error {
		_, err := c.api.Nodes().UpdateDrainOpts(node.ID, &api.DrainOptions{MarkEligible: eligible}, options)
		return err
	}, func(now *model.Node) bool { return !now.Draining() && (now.Eligible() || !eligible) })
}

// SetEligible makes a node eligible or not.
func (c *Client) SetEligible(ctx context.Context, node *model.Node, eligible bool) error {
	return c.writeNode(ctx, "set the eligibility of node %q", node, func(options *api.WriteOptions) error {
		_, err := c.api.Nodes().ToggleEligibility(node.ID, eligible, options)
		return err
	}, func(now *model.Node) bool { return now.Eligible() == eligible })
}

// PurgeNode removes a node that is down. The state is read again before each
// try, because Nomad would purge a live node just as readily.
func (c *Client) PurgeNode(ctx context.Context, node *model.Node) error {
	return c.do(ctx, call{what: fmt.Sprintf("purge node %q", node.Name), needs: "node:write"}, func(ctx context.Context) error {
		now, err := nodeQuery(node.ID).once(ctx, c, api.QueryOptions{})
		if err != nil || now.value == nil {
			return err
		}
		if now.value.Status != model.NodeDown {
			return &Error{Kind: Conflict, Message: "it is up again"}
		}
		_, _, err = c.api.Nodes().Purge(node.ID, new(api.QueryOptions).WithContext(ctx))
		return err
	})
}
