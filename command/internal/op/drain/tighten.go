package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// applyLateFlags deals with the flags that describe a new drain, when this run starts
// none. A deadline may still tighten one under way. The rest get a warning rather
// than a refusal, so that running the same command again stays safe.
func (d *drainer) applyLateFlags(ctx context.Context) error {
	if d.needsDrain() {
		return nil
	}
	tighten, late := d.weighDeadline()
	if tighten && d.options.Mode == Guarded && d.deadlineWouldHarm() {
		tighten = false
		d.deadline = time.Now().Add(d.options.Deadline)
		late = append(late, "The drain under way keeps its deadline, and -deadline ends only this wait; "+
			"with -guard=false it stops what is left")
	}
	late = slices.Concat(late, d.lateMetadata(), d.lateSwitches())
	if len(late) > 0 {
		d.session.Monitor.Warn(verdict.Because(verdict.CodeFlagTooLate, verdict.Subject{NodeID: d.state.Node.ID}, late[0], late[1:]...))
	}
	if !tighten {
		return nil
	}
	if d.options.Deadline < 0 {
		d.session.Monitor.Tell(monitor.ForcingDrain(d.state.Node))
	} else {
		d.session.Monitor.Tell(monitor.DeadlineMoved(d.state.Node, d.options.Deadline))
	}
	if err := d.take(ctx); err != nil {
		return err
	}
	if err := d.own.Repeat(ctx, d.state.Node, d.options.Deadline); err != nil {
		return err
	}
	return d.read(ctx)
}

func (d *drainer) deadlineWouldHarm() bool {
	return len(stayingServices(d.allocations)) > 0 || slices.ContainsFunc(d.allocations, d.options.DrainGoal().MustFinish)
}

// weighDeadline reports whether the deadline that was given ends a drain under way
// sooner. If it would end it later, it says so.
func (d *drainer) weighDeadline() (tighten bool, late []string) {
	strategy := d.state.Node.DrainStrategy
	if strategy == nil || !d.options.DeadlineGiven {
		return false, nil
	}
	asked := d.options.Deadline
	left := max(strategy.ForceDeadline.Sub(d.session.Client.Now()), 0)
	switch {
	case strategy.Deadline < 0 && asked < 0:
		return false, nil
	case strategy.Deadline < 0:
		return false, []string{"The drain under way is forced, and stays so"}
	case strategy.Deadline == 0:
		return asked != 0, nil
	case asked != 0 && asked < left:
		return true, nil
	default:
		return false, []string{fmt.Sprintf("The drain under way keeps its earlier deadline, which is in %s", left.Round(time.Second))}
	}
}

func (d *drainer) lateMetadata() (late []string) {
	var stored map[string]string
	if d.state.Node.LastDrain != nil {
		stored = d.state.Node.LastDrain.Meta
	}
	for _, key := range slices.Sorted(maps.Keys(d.options.Meta)) {
		if stored[key] != d.options.Meta[key] {
			late = append(late, fmt.Sprintf("The drain keeps its metadata, so %q from -m or -meta is not stored", key))
		}
	}
	return late
}

func (d *drainer) lateSwitches() (late []string) {
	strategy := d.state.Node.DrainStrategy
	if strategy == nil {
		return nil
	}
	hasSystem := slices.ContainsFunc(d.allocations, func(a *model.Allocation) bool {
		return a.JobType == model.System && judge.Staying(a)
	})
	if d.options.IgnoreSystem && !strategy.IgnoreSystemJobs && hasSystem {
		late = append(late, "The drain under way stops system jobs; -ignore-system only leaves them out of this wait")
	}
	if d.options.Preflight == fit.PreflightStrict && d.state.Standing.Absence == nil && d.options.Mode == Plain {
		late = append(late, "The drain is under way, so -preflight=strict cannot keep it from starting")
	}
	return late
}
