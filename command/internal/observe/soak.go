package observe

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// NodeReady watches whether a node could take work, with the given drivers.
func NodeReady(nodeID string, drivers []string, goal judge.Goal) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		node, stats, err := o.Machine(ctx, nodeID)
		return fleet.Ready(nodeID, node, stats, fleet.DriverNeeds{Recorded: drivers}, goal), err
	}
}

// StillWorks goes on with the step that found a node in service. It asks the agent too,
// which stays "ready" for a while after it dies, and tells only of what is wrong.
func StillWorks(inService, ready Step) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		v, err := inService(ctx, o)
		if err == nil && !v.Has(verdict.CodeNodeNotReady) {
			var agent verdict.Verdict
			agent, err = ready(ctx, o)
			v = v.Join(agent)
		}
		for i, part := range v.Parts {
			if part.State == verdict.Done {
				v.Parts[i].Message = ""
			}
		}
		return v, err
	}
}

// Soak watches for a while that what health finds healthy on a node stays so.
func Soak(health Step, nodeID string, length time.Duration) Step {
	soak := fleet.Soak{NodeID: nodeID, For: length, Healthy: map[string]bool{}}
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		v, err := health(ctx, o)
		if err != nil {
			return v, err
		}
		for _, part := range v.Parts {
			if part.State == verdict.Done && part.AllocID != "" {
				soak.Healthy[part.AllocID] = true
			}
		}
		return fleet.Soaked(v, soak), nil
	}
}
