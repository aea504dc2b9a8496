package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// NodeAllocations applies a rule to a node, which is nil if there is none, and its
// full allocations.
func NodeAllocations(id string, rule func(*model.Node, []*model.Allocation) verdict.Verdict) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		node, err := o.View.WatchNode(ctx, id)
		if err != nil || node == nil {
			return rule(nil, nil), err
		}
		allocations, err := o.View.WatchNodeAllocations(ctx, node)
		return rule(node, allocations), err
	}
}
