// Package access checks that a token sees all that a node command must see.
package access

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// CheckView refuses a token that may not see every allocation on a node, or
// only warns if that is allowed.
func CheckView(ctx context.Context, s wait.Session, allowPartial bool) error {
	cause, err := s.Client.BlindSpot(ctx)
	if err != nil || cause == "" {
		return err
	}
	return partialView(s, cause, allowPartial)
}

// Allocations reads a node's allocations, and treats proof that some are hidden
// as CheckView does.
func Allocations(ctx context.Context, s wait.Session, node *model.Node, allowPartial bool) ([]*model.Allocation, error) {
	allocations, hidden, err := s.Client.VisibleAllocations(ctx, node.ID)
	if err == nil && hidden {
		err = partialView(s,
			fmt.Sprintf("node %q has allocations in a namespace where the token lacks read-job", node.Name), allowPartial)
	}
	return allocations, err
}

func partialView(s wait.Session, cause string, allowed bool) error {
	message := "Nomad may hide allocations from this command, because " + cause
	if !allowed {
		return verdict.Because(verdict.CodePartialView, verdict.Subject{}, message+"; grant it, or pass -allow-partial-view")
	}
	s.Monitor.Warn(verdict.Because(verdict.CodePartialView, verdict.Subject{}, message+"; the result covers only what it can see"))
	return nil
}

// AllocationsOn is Allocations for several nodes.
func AllocationsOn(ctx context.Context, s wait.Session, nodes []*model.Node, allowPartial bool) ([]*model.Allocation, error) {
	lists := make([][]*model.Allocation, len(nodes))
	err := cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) (err error) {
		lists[i], err = Allocations(ctx, s, node, allowPartial)
		return err
	})
	return slices.Concat(lists...), err
}
