package drain

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
)

// Mode is how a node is emptied.
type Mode uint8

// The modes.
const (
	// Guarded refuses what would do harm, and moves the services itself, within their budgets.
	Guarded Mode = iota
	// Regardless is for a host that goes down whatever we say. It refuses nothing, and
	// moves what gains from moving.
	Regardless
	// Plain is Nomad's own drain, and accepts what its deadline stops.
	Plain
)

// Options describe a drain, and what to wait for.
type Options struct {
	Goal judge.Goal
	Mode Mode
	// GuardGiven says that the user asked for the guard by name, and so would rather be
	// refused than attach to a drain that has none.
	GuardGiven   bool
	IgnoreSystem bool
	// Deadline is 0 for none and negative to force.
	Deadline time.Duration
	// DeadlineGiven says that the user chose Deadline, so that it may tighten a
	// drain under way.
	DeadlineGiven bool
	Meta          map[string]string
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
	// Retire says that the machine will not come back.
	Retire bool
	// MayStart, if set, is called after each wait that comes before the node is held, such as
	// that for a turn, and may call the drain off.
	MayStart func(context.Context) error
	// OnHeld, if set, is called once the node is out of service.
	OnHeld func()
	// OnRaised, if set, is told of each job that has been given extra instances.
	OnRaised func(model.JobKey)
	// OnBlocked, if set, is called when a placement finds no room.
	OnBlocked func(context.Context) error
	Consent   consent.Given
	// AcceptedDisks holds the IDs of the allocations whose lost disks are acknowledged.
	AcceptedDisks []string
	// Hold is the one that this process takes.
	Hold model.Hold
	// MaxConcurrent, unless it is 0, is how many nodes of TurnGroup may be out of
	// service at once.
	MaxConcurrent int
	TurnGroup     string
	// Servers is what a run knows of them. ProvesQuorum leaves them out of a forecast, for a
	// caller that goes on to prove their quorum.
	Servers      voter.Terms
	ProvesQuorum bool

	// losses are the node's lost disks, and states the nodes' by ID, if they have been read.
	losses *disk.Losses
	states map[string]hold.State
	// rehearsal is set if this token will not send the drain.
	rehearsal bool
}

// DrainGoal is what the drain waits for.
func (o Options) DrainGoal() drained.Goal {
	return drained.Goal{
		Goal: o.Goal, IgnoreSystem: o.IgnoreSystem, Consent: o.Consent, MayKill: o.Mode == Plain, Retire: o.Retire,
	}
}

// PlanGoal describes this very drain to the planner.
func (o Options) PlanGoal() fit.Goal {
	return fit.Goal{Drain: o.DrainGoal(), Deadline: o.Deadline, AllowUnsure: o.AllowUnsure, Guarded: o.Mode != Plain}
}

// Preview is the request that plans this very drain for some nodes.
func (o Options) Preview(nodes []*model.Node, allocations []*model.Allocation) plan.Request {
	return plan.Request{Nodes: nodes, Allocations: allocations, Goal: o.PlanGoal()}
}

// repeatedFlags are the flags without which a later run would be another drain than this one.
func (o Options) repeatedFlags() (flags []string) {
	if o.Mode == Plain {
		flags = append(flags, "-guard=false")
	}
	if o.IgnoreSystem {
		flags = append(flags, "-ignore-system")
	}
	if o.Consent.Namespace != "" {
		flags = append(flags, "-namespace="+o.Consent.Namespace)
	}
	for _, flag := range o.Consent.Flags() {
		for _, pattern := range flag.Patterns {
			flags = append(flags, fmt.Sprintf("-%s=%s", flag.Risk, pattern))
		}
	}
	return flags
}

// heedsDoubts reports whether a doubt about a move keeps it from being made.
func (o Options) heedsDoubts() bool {
	return o.Mode == Regardless || (o.Preflight == fit.PreflightStrict && !o.AllowUnsure)
}
