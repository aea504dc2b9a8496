package restore

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Undo returns to service, without waiting for anything, a node that the caller
// made ineligible. If somebody else has drained it since, it says so instead.
func Undo(ctx context.Context, session wait.Session, id string, goal judge.Goal) (notOurs string, err error) {
	if err := surge.UndoLeftovers(ctx, session, id, goal); err != nil {
		return "", err
	}
	node, err := session.Client.Node(ctx, id)
	if err != nil || node == nil || node.Eligible() {
		return "", err
	}
	if judge.DrainedSince(node).IsZero() {
		return "", session.Client.Write().SetEligible(ctx, node, true)
	}
	if mark, why := judge.Ownership(node); mark == nil {
		return why, nil
	}
	return "", EndDrain(ctx, session.Client, node, true)
}

// EndDrain ends a node's drain if it has one, and may return it to service.
func EndDrain(ctx context.Context, client *cluster.Client, node *model.Node, eligible bool) error {
	if node.Draining() {
		return client.Write().CancelDrain(ctx, node, eligible)
	}
	if eligible {
		return client.Write().SetEligible(ctx, node, true)
	}
	return nil
}
