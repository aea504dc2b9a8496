package disk

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// ResolveAccepted turns the values of -accept-lost-disk into whole allocation IDs. It
// refuses one that names no disk which has left one of the nodes.
func ResolveAccepted(ctx context.Context, client *cluster.Client, nodes []*model.Node, texts []string) ([]string, error) {
	ids := make([]string, len(texts))
	for i, text := range texts {
		prefix, ok := cluster.ParsePrefix(text)
		if !ok {
			return nil, badAcceptance(fmt.Sprintf("%.60q, which is not an allocation ID", text))
		}
		a, err := client.ResolveAllocation(ctx, prefix, cluster.AllNamespaces)
		switch {
		case err == nil:
			ids[i] = a.ID
			err = checkAccepted(a, nodes)
		case wait.Cause(ctx, err).Code == verdict.CodeNotFound:
			ids[i], err = findRemembered(ctx, client, nodes, prefix)
		}
		if err != nil {
			return nil, err
		}
	}
	return ids, nil
}

func badAcceptance(what string) error {
	return verdict.Because(verdict.CodeUsage, verdict.Subject{}, "-accept-lost-disk names "+what)
}

func checkAccepted(a *model.Allocation, nodes []*model.Node) error {
	name := fmt.Sprintf("allocation %q (%s)", model.Short(a.ID), a.Name)
	switch {
	case !slices.ContainsFunc(nodes, func(n *model.Node) bool { return n.ID == a.NodeID }):
		return badAcceptance(fmt.Sprintf("%s, which is on node %q; give the one whose disk was lost, not its replacement",
			name, a.NodeName))
	case !judge.Migrates(a):
		return badAcceptance(name + ", which has no migrating disk")
	case a.Live() && !a.DesiredTransition.Migrate:
		return badAcceptance(name + ", which still runs with its disk")
	default:
		return nil
	}
}

// findRemembered looks in the nodes' records for an allocation that Nomad has collected.
func findRemembered(ctx context.Context, client *cluster.Client, nodes []*model.Node, prefix cluster.Prefix) (string, error) {
	for _, node := range nodes {
		state, err := hold.Read(ctx, client, node.ID)
		if err != nil {
			return "", err
		}
		for _, loss := range state.Record.LostDisks {
			if prefix.Matches(loss.AllocID) {
				return loss.AllocID, nil
			}
		}
	}
	return "", verdict.Because(verdict.CodeNotFound, verdict.Subject{},
		fmt.Sprintf(`-accept-lost-disk names %q, and no such disk is known; "nomad-ext status" lists the lost ones`, prefix))
}
