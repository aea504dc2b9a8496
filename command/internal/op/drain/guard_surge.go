package drain

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// resumesSurge reports whether an earlier guarded run raised all that -surge asks for,
// and went on to its moves. What is unhealthy now is then the guard's to judge.
func (d *drainer) resumesSurge() bool {
	if d.node.Eligible() || d.options.Guard == GuardOff {
		return false
	}
	// Before Nomad 1.5 that run could not store its hold.
	since := owner.CordonedSince(d.node)
	if held := d.standing.Hold; held != nil {
		since = held.Since
	}
	raised := d.surge.Groups()
	moved := !since.IsZero() && slices.ContainsFunc(d.allocations, func(a *model.Allocation) bool {
		return raised[judge.GroupOf(a)] && a.DesiredTransition.Migrate && a.ModifyTime >= since.UnixNano()
	})
	return moved && !slices.ContainsFunc(stayingServices(d.allocations), func(a *model.Allocation) bool {
		return d.options.Surge.Covers(a.JobKey()) && !raised[judge.GroupOf(a)] && !judge.Migrates(a)
	})
}

// leansOnSurge reports whether a raised group has a replacement that is not healthy.
// A lower count would keep that one, and stop the extra instance that serves for it.
func (d *drainer) leansOnSurge() bool {
	raised := d.surge.Groups()
	return d.guarded && slices.ContainsFunc(d.observer.Moves, func(m drained.Move) bool {
		group := verdict.AboutGroup(model.JobKey{Namespace: m.Namespace, ID: m.JobID}, m.TaskGroup)
		return raised[group] && m.NewID != "" && m.Status != drained.MoveHealthy
	})
}

// keepSurge leaves the counts raised, for the next run or a restore to put back.
func (d *drainer) keepSurge() {
	d.surge.Leave()
	d.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeLeft, verdict.Subject{NodeID: d.node.ID},
		"The extra instances of -surge stay, since a replacement is not healthy",
		`Once it is, run this again, or "nomad-ext node-restore", to put the counts back.`))
}
