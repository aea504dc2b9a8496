// Package restore returns a node to service.
package restore

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Options say whose decision node-restore may undo.
type Options struct {
	Goal judge.Goal
	// Force undoes anybody's; IfOurs makes somebody else's no failure.
	Force, IfOurs    bool
	AllowPartialView bool
}

// Result is what Run found and did.
type Result struct {
	// Node is nil if it never appeared.
	Node *model.Node
	// Changed is set if the node was made eligible by this run.
	Changed bool
	// LeftAlone is set if it stays out of service by somebody else's decision.
	LeftAlone bool
}

// Run returns a node to service, and waits for its system jobs.
func Run(ctx context.Context, s wait.Session, id string, options Options) (verdict.Verdict, Result) {
	var result Result
	if err := access.CheckView(ctx, s, options.AllowPartialView); err != nil {
		return wait.Failed(ctx, err), result
	}
	if err := surge.UndoLeftovers(ctx, s, id, options.Goal); err != nil {
		return wait.Failed(ctx, err), result
	}
	v := s.Until(ctx, func(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
		var stats *model.HostStats
		result.Node, stats, err = o.Machine(ctx, id)
		if err != nil {
			return v, err
		}
		if refusal := options.refusal(result.Node); refusal != nil {
			return *refusal, nil
		}
		return judge.Ready(id, result.Node, stats, options.Goal), nil
	})
	result.LeftAlone = options.refusal(result.Node) != nil
	if result.LeftAlone || v.Outcome() != verdict.Done {
		return v, result
	}
	if !result.Node.Eligible() {
		s.Monitor.Heading(fmt.Sprintf("Returning node %s to service", options.Goal.Names.Node(result.Node)))
		if err := EndDrain(ctx, s.Client, result.Node, true); err != nil {
			return wait.Failed(ctx, err), result
		}
		result.Changed = true
	}
	return s.Until(ctx, observe.InService(id, result.Changed, options.Goal)), result
}

// refusal is the verdict for a node that must stay out of service, or nil.
func (o Options) refusal(node *model.Node) *verdict.Verdict {
	if node == nil || node.Eligible() || o.Force {
		return nil
	}
	mark, why := judge.Ownership(node)
	if mark != nil {
		if mark.WasEligible {
			return nil
		}
		why = "it was ineligible before our drain"
	}
	reason := verdict.Because(verdict.CodeNotOurs, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf("Node %s stays out of service: %s; -force overrides that", o.Goal.Names.Node(node), why))
	v := verdict.Of(verdict.Failed, reason)
	if o.IfOurs {
		v = verdict.Passed()
		v.Warnings = []verdict.Reason{reason}
	}
	return &v
}
