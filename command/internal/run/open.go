package run

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// open makes the run that this process would take on. It refuses what cannot work, and
// writes nothing.
func (e *Engine) open(ctx context.Context, found Stored) error {
	claimant, err := hold.ReadClaim(ctx, e.session.Client)
	if err != nil {
		return err
	}
	state := found.Run
	switch {
	case found.Closed:
		e.id = found.ID
		err = e.checkRepeat(ctx, found)
	case !found.Exists():
		state, err = e.start(ctx, claimant)
	default:
		e.id = found.ID
	}
	if err != nil {
		return err
	}
	if claimant != nil && !found.Closed && (claimant.RunID != e.id || (claimant.Live && e.options.DryRun)) {
		return e.held(claimant)
	}
	if !found.Exists() {
		found.ID = e.id
		found.record.Name = e.id + firstPage
	}
	if err := e.adopt(ctx, found, state); err != nil {
		if claimant != nil && claimant.Live && ctx.Err() == nil {
			// That is what to tell first.
			return e.held(claimant)
		}
		return err
	}
	e.run.leftClaim = claimant != nil && claimant.RunID == e.id
	if found.Exists() {
		e.session.Monitor.Tell(monitor.RunResumes(e.id, e.run.Left(), len(state.Targets), e.work.Noun()))
	}
	e.run.warnOfSkipped()
	return nil
}

// reopen reads the run again under the claim, since another process may have had it meanwhile.
func (e *Engine) reopen(ctx context.Context) error {
	now, err := Read(ctx, e.session.Client, e.id)
	if err != nil {
		return err
	}
	before := e.run
	switch {
	case now.Exists() != before.stored.Exists():
		return verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
			fmt.Sprintf("Another process has started or aborted run %q meanwhile; run this again", e.id))
	case now.Exists():
		return e.adopt(ctx, now, now.Run)
	default:
		return e.adopt(ctx, before.stored, before.state)
	}
}

// adopt makes a run this process's, with the commands and choices of its line.
func (e *Engine) adopt(ctx context.Context, stored Stored, state model.Run) error {
	line := e.options.Line
	if stored.Exists() && !stored.Closed {
		warnings, err := line.checkCommands(stored)
		if err != nil {
			return err
		}
		e.session.Monitor.Warn(warnings...)
	}
	if !stored.Closed {
		state.Commands = line.digests(e.id)
		state.Choices = line.Choices
	}
	r := newRun(e, stored, state)
	if err := r.skipNamed(); err != nil {
		return err
	}
	e.run = r
	if stored.Closed {
		return nil
	}
	if err := r.checkHooksOver(ctx); err != nil {
		return err
	}
	return r.checkOtherRuns(ctx)
}

func (e *Engine) start(ctx context.Context, claimant *hold.Claimant) (model.Run, error) {
	line := e.options.Line
	if line.Selection == "" {
		return model.Run{}, verdict.Because(verdict.CodeNotFound, verdict.Subject{},
			fmt.Sprintf("There is no run %q to resume; name or select %ss to start it", e.id, e.work.Noun()))
	}
	state, err := e.work.Select(ctx)
	if err != nil {
		return state, err
	}
	state.Command = line.Command
	state.Named = line.RunID != ""
	state.Selection = line.selection()
	state.Mode = line.Mode
	if state.Named {
		return state, nil
	}
	e.id = "roll-" + time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	if claimant != nil && CheckID(claimant.RunID) == nil {
		// A process that died before it stored anything has left only its claim, which goes with its name.
		claimed, err := Read(ctx, e.session.Client, claimant.RunID)
		if err == nil && !claimed.Exists() {
			e.id = claimant.RunID
		}
	}
	return state, nil
}

// checkRepeat refuses the name of a finished run for a line that asks for something new.
// Nothing would be done, under exit code 0.
func (e *Engine) checkRepeat(ctx context.Context, finished Stored) error {
	line := e.options.Line
	refuse := func(difference string) error {
		return verdict.Because(verdict.CodeRunFinished, verdict.Subject{},
			fmt.Sprintf("Run %q is finished, and %s; use a new -run-id", finished.ID, difference))
	}
	hook := line.digests(finished.ID)[hookFlag]
	switch {
	case line.Selection == "" && hook.Count == 0:
		return nil
	case finished.guessed():
		e.session.Monitor.Warn(verdict.Because(verdict.CodeHookChanged, verdict.Subject{},
			fmt.Sprintf("Run %q is finished, and from a release that did not record its -exec; nothing is done", finished.ID)))
	case hook != finished.Commands[hookFlag]:
		return refuse("had another -exec")
	}
	if line.Selection == "" {
		return nil
	}
	now, err := e.work.Select(ctx)
	if isNotFound(err) {
		// It may have retired them.
		return nil
	}
	had := newRun(e, finished, finished.Run)
	for _, target := range now.Targets {
		if _, known := had.places[target.ID]; !known && !target.Over() {
			return refuse(fmt.Sprintf("did not have %s %q", e.work.Noun(), target.Name))
		}
	}
	return err
}

func isNotFound(err error) bool {
	reason, _ := errors.AsType[verdict.Reason](err)
	return reason.Code == verdict.CodeNotFound || cluster.Is(err, cluster.NotFound)
}

// checkHooksOver refuses to go on beside a hook that may still be at work. A process that
// has exited took its hook with it; one that is merely silent may be paused, or cut off.
func (r *Run) checkHooksOver(ctx context.Context) error {
	e := r.engine
	for _, target := range r.Targets(model.Target.Begun) {
		if target.Hook != model.HookRunning || target.HookBy == nil || e.options.RetryFailed || host.Of(ctx).Exited(*target.HookBy) {
			continue
		}
		return verdict.Because(verdict.CodeHookRunning, e.work.Subject(target),
			fmt.Sprintf("The -exec command for %s may still be running, in process %d on %s",
				r.named(target), target.HookBy.PID, target.HookBy.Host),
			"Once you know that it is over, -retry-failed runs it again")
	}
	return nil
}

// checkOtherRuns refuses a target that another run has half done. A different hook would
// not finish that work, and the target would be returned to service as it is.
func (r *Run) checkOtherRuns(ctx context.Context) error {
	e := r.engine
	all, err := readAll(ctx, e.session.Client, e.session.Monitor.Warn)
	for _, other := range slices.DeleteFunc(all, func(other Stored) bool { return other.ID == e.id }) {
		for _, target := range other.Targets {
			touched := target.Begun() && (target.Suspect || target.Hook != model.HookNotBegun)
			if touched && r.answersFor(other, target.ID) {
				return verdict.Because(verdict.CodeRunUnfinished, e.work.Subject(target),
					fmt.Sprintf("Run %q has not finished with %s: %s", other.ID, r.named(target), Standing(target)),
					fmt.Sprintf("To go on with that run, add -run-id=%s; its -exec may differ", other.ID),
					fmt.Sprintf(`To give it up, run "nomad-ext %s -abort -run-id=%s"`, other.Command, other.ID))
			}
		}
	}
	return err
}

// answersFor reports whether this run's exit code would speak for a target of another, which
// it has not taken over. One that the other's hook has killed is skipped here, or not selected.
func (r *Run) answersFor(other Stored, id string) bool {
	i, selected := r.places[id]
	if !selected {
		return other.Command == r.state.Command && other.Selection == r.state.Selection
	}
	own := r.state.Targets[i]
	return own.Pending() || (own.Phase == model.PhaseSkipped && !own.Excluded)
}
