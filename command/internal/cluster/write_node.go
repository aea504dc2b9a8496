package cluster

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// writeNode is write for a change that shows on a node.
func (w Writer) writeNode(
	ctx context.Context, what string, node *model.Node, send func(*api.WriteOptions) error, applied func(now *model.Node) bool,
) error {
	request := call{what: fmt.Sprintf(what, node.Name), needs: "node:write"}
	return w.write(ctx, request, send, func(ctx context.Context) (bool, error) {
		now, err := nodeQuery(node.ID).once(ctx, w.client, api.QueryOptions{})
		return err == nil && now.value != nil && applied(now.value), err
	})
}

// DrainRequest is a drain to start, or to send again.
type DrainRequest struct {
	// Deadline is 0 for none and negative to force.
	Deadline     time.Duration
	IgnoreSystem bool
	// SparePlugins leaves system jobs to a second drain, without that being the
	// operator's wish.
	SparePlugins bool
	Meta         map[string]string
}

// Drain sends a drain for a node, as last read. Nomad has no check-and-set for
// drains, and a repeat would restart the deadline.
func (w Writer) Drain(ctx context.Context, node *model.Node, drain DrainRequest) error {
	return w.writeNode(ctx, "drain node %q", node, func(options *api.WriteOptions) error {
		_, err := w.client.api.Nodes().UpdateDrainOpts(node.ID, &api.DrainOptions{
			DrainSpec: &api.DrainSpec{Deadline: drain.Deadline, IgnoreSystemJobs: drain.IgnoreSystem || drain.SparePlugins},
			Meta:      drain.Meta,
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

// CancelDrain ends a node's drain if one is under way, and leaves it ineligible. Any
// metadata replaces the drain's.
func (w Writer) CancelDrain(ctx context.Context, node *model.Node, meta map[string]string) error {
	return w.writeNode(ctx, "cancel the drain of node %q", node, func(options *api.WriteOptions) error {
		_, err := w.client.api.Nodes().UpdateDrainOpts(node.ID, &api.DrainOptions{Meta: meta}, options)
		return err
	}, func(now *model.Node) bool { return !now.Draining() })
}

// SetEligible makes a node eligible or not.
func (w Writer) SetEligible(ctx context.Context, node *model.Node, eligible bool) error {
	return w.writeNode(ctx, "set the eligibility of node %q", node, func(options *api.WriteOptions) error {
		_, err := w.client.api.Nodes().ToggleEligibility(node.ID, eligible, options)
		return err
	}, func(now *model.Node) bool { return now.Eligible() == eligible })
}

// PurgeNode removes a node that is down. The state is read again before each
// try, because Nomad would purge a live node just as readily.
func (w Writer) PurgeNode(ctx context.Context, node *model.Node) error {
	return w.do(ctx, call{what: fmt.Sprintf("purge node %q", node.Name), needs: "node:write"}, func(ctx context.Context) error {
		now, err := nodeQuery(node.ID).once(ctx, w.client, api.QueryOptions{})
		if err != nil || now.value == nil {
			return err
		}
		if now.value.Status != model.NodeDown {
			return &Error{Kind: Conflict, Message: "it is up again"}
		}
		_, _, err = w.client.api.Nodes().Purge(node.ID, new(api.QueryOptions).WithContext(ctx))
		return err
	})
}
