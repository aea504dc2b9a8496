package run

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// stage orders a run's targets. Those that were cut off come before those that failed, so
// that an old failure does not keep them out of service.
type stage uint8

const (
	stageInHand stage = iota
	stageFailed
	// stageAgain is for one that goes through its first phase again.
	stageAgain
	stagePending
	stageOver
)

// starts reports whether a target of this stage may have work that must leave it.
func (s stage) starts() bool { return s == stageAgain || s == stagePending }

func stageOf(t *model.Target, retryFailed bool) stage {
	switch {
	case t.Phase == model.PhasePending:
		return stagePending
	case retryFailed && retriable(*t):
		return stageAgain
	case t.Phase == model.PhaseDone || t.Phase == model.PhaseSkipped:
		return stageOver
	case t.Phase.Before(model.PhaseRestarting) && t.Hook != model.HookFailed:
		return stageAgain
	case t.Failure != "":
		return stageFailed
	default:
		return stageInHand
	}
}

// retriable reports whether running the hook again could mend a target.
func retriable(t model.Target) bool {
	return t.Failure != "" && t.Phase != model.PhaseSkipped && !t.Phase.Before(model.PhaseExecuting)
}

// rewind takes a target to where this process must start with it.
func rewind(t *model.Target, phases []model.Phase, retry bool) {
	if t.Hook == model.HookRunning {
		t.Hook = model.HookCutOff
		t.HookBy = nil
	}
	switch {
	case retry:
		t.Phase = phases[0]
		t.Hook = model.HookNotBegun
		t.Suspect = true
	case t.Hook == model.HookFailed:
	case t.Phase.Before(model.PhaseRestarting):
		// Time has passed, so it must be seen to be safe once more.
		t.Phase = phases[0]
	case t.Phase.Proves():
		// What it proved then says nothing of now.
		t.Phase = after(phases, model.PhaseRestarting)
	}
}

// after gives the next of a run's phases.
func after(phases []model.Phase, phase model.Phase) model.Phase {
	if i := slices.IndexFunc(phases, phase.Before); i >= 0 {
		return phases[i]
	}
	return model.PhaseDone
}

// pass moves on from a phase that went well.
func pass(t *model.Target, next model.Phase) {
	if t.Hook != model.HookNotBegun && model.PhaseRestarting.Before(next) {
		// The restart shows why it gave no answer, or an operator has finished its work.
		t.Hook = model.HookDone
	}
	if next == model.PhaseDone {
		t.Suspect = false
		t.Before = model.Baseline{}
		t.Address = ""
		t.Index = 0
		t.Cordoned = false
	}
	t.Phase = next
	t.Failure = ""
}

// fail records a phase that went wrong. A hook that gave no answer, and restarted nothing, has failed.
func fail(t *model.Target, v verdict.Verdict) {
	t.Failure = string(FirstCode(v))
	unanswered := v.Has(verdict.CodeHookCutOff) && v.Has(verdict.CodeTimeout)
	if t.Hook == model.HookFailed || v.Has(verdict.CodeHookFailed) || unanswered {
		t.Phase = model.PhaseExecuting
		t.Hook = model.HookFailed
		t.Failure = string(verdict.CodeHookFailed)
	}
	t.Suspect = t.Suspect || t.Hook != model.HookNotBegun || t.Phase.Proves()
}

// spend adds to the time of the present phase.
func spend(t *model.Target, d time.Duration) {
	// Copies of the target share the map.
	seconds := map[model.Phase]float64{}
	maps.Copy(seconds, t.Seconds)
	seconds[t.Phase] = math.Round((seconds[t.Phase]+d.Seconds())*10) / 10
	t.Seconds = seconds
}

// Failure says how a target failed, and is empty if it has not.
func Failure(t model.Target) string {
	switch {
	case t.Failure == "":
		return ""
	case t.Hook == model.HookFailed:
		return "its -exec command failed"
	case t.Pending():
		return fmt.Sprintf("it was refused by its plan (%s)", t.Failure)
	case Finished(t):
		return fmt.Sprintf("it stopped working after it was done (%s)", t.Failure)
	default:
		return fmt.Sprintf("it failed while %s (%s)", t.Phase, t.Failure)
	}
}

// Standing says how far a target that was begun has come.
func Standing(t model.Target) string {
	switch {
	case t.Failure != "":
		return Failure(t)
	case t.Hook == model.HookRunning || t.Hook == model.HookCutOff:
		return "its -exec command did not finish"
	case t.Suspect:
		return "it failed, and its retry was cut off"
	default:
		return "it is " + string(t.Phase)
	}
}
