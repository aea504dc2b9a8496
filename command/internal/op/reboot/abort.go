package reboot

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Abort returns the agent's own node to service if a process of this boot drained it for a
// reboot, and ended without rolling back: it was killed, or could not reach Nomad.
func Abort(ctx context.Context, s wait.Session, options Options) (verdict.Verdict, Result) {
	result := Result{Decision: Undecided}
	id, err := s.Client.SelfID(ctx)
	if err != nil {
		return wait.Failed(ctx, err), result
	}
	state, err := hold.Read(ctx, s.Client, id)
	if err != nil {
		return wait.Failed(ctx, err), result
	}
	result.Node = state.Node
	machine := host.Of(ctx)
	leftBehind := func(held model.Hold) bool {
		return held.Purpose == model.ForReboot && held.BootID == machine.BootID() && machine.Exited(held.Holder)
	}
	// A rollback lets go of its hold before it waits for what is stopping.
	absence := state.Standing.Absence
	halfBack := absence != nil && absence.Returning() && state.Standing.Returns() && !state.Node.Eligible()
	if !halfBack && !slices.ContainsFunc(state.Standing.Holds(), leftBehind) {
		result.Decision = NothingToAbort
		return verdict.Passed(), result
	}
	v, restored := restore.Run(ctx, s, id, restore.Options{
		Goal: options.Drain.Goal, Holder: options.Drain.Hold.Holder, AllowPartialView: options.Drain.AllowPartialView,
		IfOurs: true, Only: leftBehind,
	})
	result.Decision = Aborted
	if restored.LeftAlone {
		result.Decision = LeftAlone
	}
	return v, result
}
