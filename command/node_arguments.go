package command

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// nodeName gives the one node that a command was asked about, which is empty
// for -self. It makes no request.
func (m *Meta) nodeName(ctx context.Context, args []string, self bool) (string, error) {
	given, err := m.readArguments(ctx, args, listSeparators)
	switch {
	case err != nil:
		return "", err
	case self && len(args) == 0:
		return "", nil
	case !self && len(given.names) == 1:
		return given.names[0], nil
	default:
		return "", usageError("Name exactly one node, or pass -self")
	}
}

// resolveNode reads a node by name, or the agent's own if name is empty.
func resolveNode(ctx context.Context, s wait.Session, name string) (*model.Node, error) {
	if name == "" {
		var err error
		name, err = s.Client.SelfID(ctx)
		if err != nil {
			return nil, err
		}
	}
	return s.Client.ResolveNode(ctx, name)
}
