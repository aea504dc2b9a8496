package legacy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// ErrRunDamaged says that a page of a run cannot be read.
var ErrRunDamaged = errors.New("a page of the run is missing or damaged")

// runNode is a node's progress in formats 1 and 2.
type runNode struct {
	ID, Name                                    string
	Phase                                       model.Phase
	Held, HookFailed, CutOff, Retried, Excluded bool
	Failure                                     string
	Baseline                                    model.Baseline
	Seconds                                     map[model.Phase]float64
}

// runHooks is what format 2 says of a run's commands.
type runHooks struct {
	Exec, Verify, Restart string
	Verifies              int
}

// Run reads the first page of a run in format 1 or 2. FinishRun reads the others.
func Run(items map[string]string) (model.Run, error) {
	pages, err := strconv.Atoi(items["pages"])
	if err != nil || pages < 1 {
		return model.Run{}, ErrRunDamaged
	}
	run := model.Run{
		Command: model.CommandRoll, Named: true, Selection: items["selection"], Commands: map[string]model.Commands{},
		Inherited: &model.InheritedRun{Pages: pages, Guessed: items["version"] == "1"},
	}
	if items["retire"] == "true" {
		run.Mode = "retire"
	}
	if !run.Inherited.Guessed {
		var hooks runHooks
		err := json.Unmarshal([]byte(items["hooks"]), &hooks)
		if err != nil || !slices.Contains([]string{"none", "agent", "host"}, hooks.Restart) {
			return run, ErrRunDamaged
		}
		run.Choices = map[string][]string{"wait-restart": {hooks.Restart}}
		run.Commands["verify"] = model.Commands{Count: hooks.Verifies, Digest: hooks.Verify}
		if hooks.Exec != "" {
			run.Commands["exec"] = model.Commands{Count: 1, Digest: hooks.Exec}
		}
	}
	run.Targets, err = runTargets(items)
	return run, err
}

func runTargets(items map[string]string) ([]model.Target, error) {
	var nodes []runNode
	if err := json.Unmarshal([]byte(items["nodes"]), &nodes); err != nil {
		return nil, ErrRunDamaged
	}
	targets := make([]model.Target, len(nodes))
	for i, node := range nodes {
		targets[i] = model.Target{
			ID: node.ID, Name: node.Name, Phase: node.Phase, Hook: node.hook(), Failure: node.Failure, Excluded: node.Excluded,
			Seconds: node.Seconds, Before: node.Baseline, Cordoned: node.Held,
			Suspect: node.HookFailed || node.Retried || (node.Failure != "" && node.Phase.Proves()),
		}
		if node.HookFailed {
			targets[i].Failure = cmp.Or(node.Failure, "hook-failed")
		}
	}
	return targets, nil
}

// hook takes one that was running for over, since nothing says which process had it.
func (n runNode) hook() model.HookState {
	switch {
	case n.HookFailed:
		return model.HookFailed
	case n.Phase == model.PhaseExecuting || n.CutOff:
		return model.HookCutOff
	case n.Phase.Before(model.PhaseExecuting) || n.Phase == model.PhaseSkipped:
		return model.HookNotBegun
	default:
		return model.HookDone
	}
}

// FinishRun completes what Run has read. folder is the path of the pages, less their numbers.
func FinishRun(ctx context.Context, client *cluster.Client, folder string, run *model.Run) error {
	for page := 1; page < run.Inherited.Pages; page++ {
		variable, err := client.Variable(ctx, folder+strconv.Itoa(page))
		if err != nil {
			return err
		}
		if variable == nil {
			return ErrRunDamaged
		}
		targets, err := runTargets(variable.Items)
		if err != nil {
			return err
		}
		run.Targets = append(run.Targets, targets...)
	}
	run.Closed = !slices.ContainsFunc(run.Targets, func(t model.Target) bool { return !t.Over() })
	if run.Inherited.Guessed {
		guessCommands(run)
	}
	return nil
}

// guessCommands gives the least that the targets of format 1 prove of their run. It took
// a baseline only for -wait-restart, and without that or -exec a node never executed.
func guessCommands(run *model.Run) {
	var executed, failed, restarted bool
	for _, target := range run.Targets {
		_, timed := target.Seconds[model.PhaseExecuting]
		executed = executed || timed || target.Phase == model.PhaseExecuting
		failed = failed || target.Hook == model.HookFailed
		restarted = restarted || target.Before != model.Baseline{}
	}
	if restarted {
		run.Choices = map[string][]string{"wait-restart": {"agent"}}
	}
	if failed || (executed && !restarted) {
		run.Commands["exec"] = model.Commands{Count: 1}
	}
}

// RemovePages deletes a run's later pages, once the first has been replaced or deleted.
func RemovePages(ctx context.Context, client *cluster.Client, folder string, run model.InheritedRun) error {
	for page := 1; page < run.Pages; page++ {
		if err := client.Write().RemoveVariable(ctx, folder+strconv.Itoa(page)); err != nil {
			return err
		}
	}
	return nil
}
