package run

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/notify"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// maxPanelRows bounds the live table.
const maxPanelRows = 12

// Result is how one target stands.
type Result struct {
	ID      string
	Name    string
	Phase   model.Phase
	Hook    model.HookState `json:",omitempty"`
	Outcome verdict.State
	// Seconds is the time spent in each phase, over all processes of the run.
	Seconds map[model.Phase]float64
}

// Results gives every target's result, in the order of the run.
func (e *Engine) Results() []Result {
	if e.run == nil {
		return []Result{}
	}
	return e.run.Results()
}

// Results gives every target's result, in the order of the run.
func (r *Run) Results() []Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	results := make([]Result, len(r.state.Targets))
	for i, target := range r.state.Targets {
		if began, inHand := r.phaseBegan[i]; inHand {
			spend(&target, time.Since(began))
		}
		result := Result{ID: target.ID, Name: target.Name, Phase: target.Phase, Hook: target.Hook, Seconds: target.Seconds}
		if failure, failed := r.failures[i]; failed {
			result.Outcome = failure.Outcome()
		} else if target.Over() && target.Failure == "" {
			result.Outcome = verdict.Done
		}
		if result.Seconds == nil {
			result.Seconds = map[model.Phase]float64{}
		}
		results[i] = result
	}
	return results
}

func (r *Run) beginPhase(index int) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.phaseBegan[index] = time.Now()
	return r.phaseBegan[index]
}

func (r *Run) rest(index int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.phaseBegan, index)
}

// Refuse fails a target that may not be started.
func (r *Run) Refuse(ctx context.Context, target model.Target, v verdict.Verdict) error {
	r.fail(target.ID, v)
	r.engine.session.Monitor.Within(target.Name + ": ").Fail(v)
	return r.Update(ctx, func(target *model.Target) { target.Failure = string(FirstCode(v)) }, target.ID)
}

func (r *Run) fail(id string, v verdict.Verdict) {
	subject := r.engine.work.Subject(r.Target(id))
	v.Parts = slices.Clone(v.Parts)
	for i := range v.Parts {
		if v.Parts[i].Subject == (verdict.Subject{}) {
			v.Parts[i].Subject = subject
		}
	}
	r.notify(notify.Failed, r.Target(id), v.Reasons()...)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures[r.places[id]] = v
}

// leaveOpen keeps what a target's phase was waiting for when the run ended.
func (r *Run) leaveOpen(index int, v verdict.Verdict) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, part := range v.Parts {
		if part.State == verdict.Waiting {
			part.Lapse = nil
			r.awaited[index] = append(r.awaited[index], part)
		}
	}
}

func (r *Run) notify(kind notify.Kind, target model.Target, reasons ...verdict.Reason) {
	if !r.rehearsing {
		r.engine.session.Notifier.Tell(kind, &notify.Target{ID: target.ID, Name: target.Name}, reasons...)
	}
}

// FirstCode is the code that says most about a failure.
func FirstCode(v verdict.Verdict) verdict.Code {
	for _, reason := range v.Reasons() {
		if reason.Code != "" {
			return reason.Code
		}
	}
	return verdict.CodeInternal
}

// ended carries a whole verdict as an error.
type ended struct{ verdict.Verdict }

func (e ended) Error() string { return e.Err().Error() }

// Refusal gives a verdict that is not done as an error, and nil for one that is.
func Refusal(v verdict.Verdict) error {
	if v.Outcome() == verdict.Done {
		return nil
	}
	return ended{v}
}

func verdictOf(ctx context.Context, err error) verdict.Verdict {
	if refusal, whole := errors.AsType[ended](err); whole {
		return refusal.Verdict
	}
	return wait.Failed(ctx, err)
}

// outcome joins the targets' verdicts.
func (r *Run) outcome() (v verdict.Verdict) {
	e := r.engine
	if len(r.Targets(func(t model.Target) bool { return t.Phase != model.PhaseSkipped || t.Excluded })) == 0 {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeNodeDown, verdict.Subject{},
			fmt.Sprintf("Every selected %s is down, so nothing was done", e.work.Noun())))
	}
	limited := r.room() <= 0
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, target := range r.state.Targets {
		subject := e.work.Subject(target)
		failure, failed := r.failures[i]
		switch {
		case failed:
			v = v.Join(failure)
		case (target.Over() && target.Failure == "") || (limited && target.Pending()):
			v.Add(verdict.Part{State: verdict.Done, Reason: verdict.Reason{Subject: subject}})
		default:
			message := fmt.Sprintf("%s is %s", r.capitalNamed(target), target.Phase)
			if Finished(target) {
				message += ", but " + Failure(target)
			}
			v.Add(verdict.Part{Reason: verdict.Because(verdict.CodeNodePending, subject, message)})
			v.Add(r.awaited[i]...)
		}
	}
	return v
}

// advise says how to go on after a target that running its hook again could mend.
func (r *Run) advise() {
	for i, target := range r.Targets(Any) {
		_, failed := r.failures[i]
		// One whose hook had failed before has been told of in its error.
		told := i < len(r.stored.Targets) && r.stored.Targets[i].Hook == model.HookFailed && !r.engine.options.RetryFailed
		if failed && retriable(target) && !told {
			r.engine.session.Monitor.Tell(monitor.HowToResume(r.engine.id, target.Name))
			return
		}
	}
}

// Table lays results out, header first.
func Table(noun string, results []Result, ids verdict.Names) [][]string {
	rows := [][]string{{capital(noun), "ID", "Time", "Status"}}
	for _, result := range results {
		var seconds float64
		for _, spent := range result.Seconds {
			seconds += spent
		}
		spent := ""
		if seconds > 0 {
			spent = fmt.Sprintf("%.0fs", seconds)
		}
		rows = append(rows, []string{result.Name, ids.ID(result.ID), spent, result.status()})
	}
	return rows
}

func (r Result) status() string {
	switch {
	case r.Outcome != verdict.Failed && r.Outcome != verdict.Unplaced:
		return string(r.Phase)
	case r.Phase == model.PhasePending:
		return "refused by its plan"
	case r.Phase == model.PhaseDone:
		return "failed after it was done"
	default:
		return fmt.Sprintf("%s while %s", r.Outcome, r.Phase)
	}
}

// panel is a terminal's live table: the targets around those in hand, and a bar.
func (r *Run) panel() []string {
	results := r.Results()
	finished := 0
	first := len(results)
	for i, result := range results {
		if result.Outcome != verdict.Waiting {
			finished++
		} else {
			first = min(first, i)
		}
	}
	first = max(0, min(first-2, len(results)-maxPanelRows))
	shown := results[first:min(len(results), first+maxPanelRows)]
	mon := r.engine.session.Monitor
	table := monitor.Columns(Table(r.engine.work.Noun(), shown, mon.Names()))
	return slices.Concat([]string{""}, table, []string{mon.Bar(finished, len(results))})
}
