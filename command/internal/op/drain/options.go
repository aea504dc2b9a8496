package drain

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
)

// Options describe a drain, and what to wait for.
type Options struct {
	Goal                 judge.Goal
	IgnoreSystem         bool
	RequireVerifiedDisks bool
	// Deadline is 0 for none and negative to force.
	Deadline time.Duration
	// DeadlineGiven says that the user chose Deadline, so that it may tighten a
	// drain under way.
	DeadlineGiven bool
	Meta          map[string]string
	Guard         Guard
	// AttachOnly forbids every write.
	AttachOnly       bool
	Rollback         bool
	AllowPartialView bool
	Gates            []string
	Preflight        fit.Preflight
	// Planned says that the caller has just made the preflight's plan.
	Planned bool
	// AllowUnsure lets a strict preflight pass an answer that is unsure.
	AllowUnsure bool
	// OnTurn, if set, is called once the node has its turn, and may call the drain off.
	OnTurn func(context.Context) error
	// OnBlocked, if set, is called when a placement finds no room.
	OnBlocked func(context.Context) error
	// Surge holds the patterns of the jobs to start before they are stopped.
	Surge surge.Patterns
	// Pinned holds the patterns of the jobs that may wait for their node.
	Pinned surge.Patterns
	// AcceptedDisks holds the IDs of the allocations whose lost disks are acknowledged.
	AcceptedDisks []string
	// Holder is this process, as the node's hold will name it.
	Holder model.Holder
	// MaxConcurrent, unless it is 0, is how many nodes of TurnGroup may be out of
	// service at once.
	MaxConcurrent int
	TurnGroup     string
	// Cordoned says that the caller made the node ineligible, and that it was
	// in service before.
	Cordoned bool
}

// DrainGoal is what the drain waits for.
func (o Options) DrainGoal() drained.Goal {
	return drained.Goal{Goal: o.Goal, IgnoreSystem: o.IgnoreSystem, RequireVerifiedDisks: o.RequireVerifiedDisks, Pinned: o.Pinned.Covers}
}

// PlanGoal describes this very drain to the planner.
func (o Options) PlanGoal() fit.Goal {
	return fit.Goal{Drain: o.DrainGoal(), Deadline: o.Deadline, AllowUnsure: o.AllowUnsure, Surged: o.Surge.Covers, Guarded: o.Guard != GuardOff}
}

// Preview is the request that plans this very drain for some nodes.
func (o Options) Preview(nodes []*model.Node, allocations []*model.Allocation) plan.Request {
	return plan.Request{Nodes: nodes, Allocations: allocations, Goal: o.PlanGoal()}
}

// protectingFlags are the flags without which a later run could do harm that this one avoids.
func (o Options) protectingFlags() (flags []string) {
	if o.Guard != GuardOff {
		flags = append(flags, "-guard")
	}
	if o.IgnoreSystem {
		flags = append(flags, "-ignore-system")
	}
	for _, pattern := range o.Surge {
		flags = append(flags, "-surge="+pattern)
	}
	for _, pattern := range o.Pinned {
		flags = append(flags, "-pinned="+pattern)
	}
	return flags
}
