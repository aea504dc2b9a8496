package restore

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Undo puts back a killed surge and releases a node's hold, without waiting for the
// node to work. If the terms do not allow that, it gives the reason instead.
func Undo(ctx context.Context, s wait.Session, id string, terms hold.Terms) (*verdict.Reason, error) {
	state, err := hold.Read(ctx, s.Client, id)
	if err != nil || state.Node == nil {
		return nil, err
	}
	if _, err := surge.UndoLeftovers(ctx, s, terms, state); err != nil {
		return nil, err
	}
	released, err := hold.Release(ctx, s, id, terms)
	return released.Obstacle, err
}
