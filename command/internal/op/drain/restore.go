package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// RestoreOptions say whose decision node-restore may undo.
type RestoreOptions struct {
	verdict.Goal
	// Force undoes anybody's; IfOurs makes somebody else's no failure.
	Force, IfOurs    bool
	AllowPartialView bool
}

// Restored is what Restore found and did.
type Restored struct {
	// Node is nil if it never appeared.
	Node *model.Node
	// Changed is set if the node was made eligible by this run.
	Changed bool
	// LeftAlone is set if it stays out of service by somebody else's decision.
	LeftAlone bool
}

// Restore returns a node to service, and waits for its system jobs.
func Restore(ctx context.Context, s wait.Session, id string, options RestoreOptions) (verdict.Verdict, Restored) {
	var result Restored
	if err := CheckView(ctx, s, options.AllowPartialView); err != nil {
		return wait.Failed(ctx, err), result
	}
	if err := lowerLeftovers(ctx, s, id, options.Goal); err != nil {
		return wait.Failed(ctx, err), result
	}
	v := s.Until(ctx, func(ctx context.Context, view *cluster.View) (v verdict.Verdict, err error) {
		var stats *model.HostStats
		if result.Node, stats, err = view.WatchedMachine(ctx, id); err != nil {
			return v, err
		}
		if refusal := options.refusal(result.Node); refusal != nil {
			return *refusal, nil
		}
		return verdict.Ready(id, result.Node, stats, options.Goal), nil
	})
	if result.LeftAlone = options.refusal(result.Node) != nil; result.LeftAlone || v.Outcome() != verdict.Done {
		return v, result
	}
	if !result.Node.Eligible() {
		s.Monitor.Heading(fmt.Sprintf("Returning node %s to service", options.NodeName(result.Node)))
		if err := undo(ctx, s.Client, result.Node, true); err != nil {
			return wait.Failed(ctx, err), result
		}
		result.Changed = true
	}
	return s.Until(ctx, func(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
		snapshot, err := readService(ctx, view, id)
		snapshot.Evaluated = result.Changed
		return verdict.InService(snapshot, options.Goal), err
	}), result
}

// refusal is the verdict for a node that must stay out of service, or nil.
func (o RestoreOptions) refusal(node *model.Node) *verdict.Verdict {
	if node == nil || node.Eligible() || o.Force {
		return nil
	}
	mark, why := verdict.Ownership(node)
	if mark != nil {
		if mark.WasEligible {
			return nil
		}
		why = "it was ineligible before our drain"
	}
	reason := verdict.Because(verdict.CodeNotOurs, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf("Node %s stays out of service: %s; -force overrides that", o.NodeName(node), why))
	v := verdict.Of(verdict.Failed, reason)
	if o.IfOurs {
		v = verdict.Passed()
		v.Warnings = []verdict.Reason{reason}
	}
	return &v
}

// readService reads evaluations before allocations, so that a finished
// evaluation is never seen without what it placed.
func readService(ctx context.Context, view *cluster.View, id string) (verdict.ServiceSnapshot, error) {
	s := verdict.ServiceSnapshot{NodeID: id}
	var err error
	if s.Node, err = view.WatchedNode(ctx, id); err != nil || s.Node == nil {
		return s, err
	}
	evals, err := view.NodeEvaluations(ctx, s.Node)
	if err != nil {
		return s, err
	}
	keys := map[model.JobKey]bool{}
	for _, eval := range evals {
		if eval.Type == model.System {
			keys[eval.JobKey()] = true
		}
	}
	if _, err = view.Evaluations(ctx, slices.Collect(maps.Keys(keys))); err != nil {
		return s, err
	}
	if s.Allocations, err = view.AllocationsOn(ctx, s.Node); err != nil {
		return s, err
	}
	for _, a := range s.Allocations {
		if a.JobType == model.System {
			keys[a.JobKey()] = true
		}
	}
	s.Evaluations, err = view.Evaluations(ctx, slices.Collect(maps.Keys(keys)))
	return s, err
}
