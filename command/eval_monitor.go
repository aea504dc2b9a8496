package command

import (
	"context"
	"fmt"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// EvalMonitorCommand follows evaluations to their end.
type EvalMonitorCommand struct {
	Meta
	results evalResults
}

// Name is the command's name.
func (c *EvalMonitorCommand) Name() string { return "eval-monitor" }

// Synopsis is the command's line in the general help.
func (c *EvalMonitorCommand) Synopsis() string {
	return "Follow evaluations until their allocations are placed"
}

// Help is the command's own help.
func (c *EvalMonitorCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *EvalMonitorCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *EvalMonitorCommand) AutocompleteArgs() complete.Predictor {
	return c.predict(c, c.findEvaluations)
}

func (c *EvalMonitorCommand) manual() manual {
	return manual{
		arguments: "<evaluation>... | -",
		description: `Follows evaluations, and those that carry on their work. Exits 0 when all
was placed, 2 when something cannot be, and 1 otherwise. It covers what these
evaluations place; for a job's whole rollout, use job-wait.

With "-", it reads IDs, or the output of "nomad job run -detach", from standard input.`,
		acl: "read-job in the evaluation's namespace.",
		examples: `
nomad-ext eval-monitor 5b1f09c3
nomad-ext eval-monitor -placement-grace=2m -until=healthy 5b1f09c3
nomad job run -detach web.nomad.hcl | nomad-ext eval-monitor -`,
		common: []string{"until", "placement-grace"},
	}
}

func (c *EvalMonitorCommand) declare(f *flagSet) {
	choice(f, &c.goal.Until, "until", judge.UntilPlaced, "How far to follow the allocations.",
		judge.UntilPlaced, judge.UntilRunning, judge.UntilHealthy)
	c.declareGrace(f, 0)
	c.declareFollowing(f)
	c.declareGeneral(f)
	f.refuse("monitor", "this command always monitors, so leave it out")
	f.refuse("t", "use -json, and jq")
}

// Run runs the command.
func (c *EvalMonitorCommand) Run(args []string) int {
	c.results = evalResults{Evaluations: []rollout.EvaluationResult{}, Allocations: []judge.AllocationResult{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *EvalMonitorCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	given, err := c.readJobArguments(ctx, args, listSeparators, nil)
	if err != nil {
		return v, err
	}
	given.noteIgnored(s.Monitor)
	// Beside an evaluation, a job that has none yet does no harm; one that runs would be missed.
	if len(given.dispatched) > 0 || (given.launchers > 0 && given.count() == 0) {
		return v,
			usageError("Standard input has a job with no evaluation: a periodic or parameterized one, or a retried dispatch; use job-wait")
	}
	targets, err := c.resolveEvaluations(ctx, s, append(given.names, given.evaluations...))
	if err != nil {
		return v, err
	}
	for _, eval := range targets {
		s.Monitor.Tell(monitor.AwaitingEvaluation(eval))
	}
	watcher := observe.NewEvaluations(targets, c.goal)
	v = s.Until(ctx, watcher.Step)
	c.results.Evaluations = watcher.Results
	c.results.until = c.goal.Until
	c.results.Allocations = judge.Results(v)
	return v, nil
}

func (m *Meta) resolveEvaluations(ctx context.Context, s wait.Session, ids []string) ([]*model.Evaluation, error) {
	return resolveAll(ctx, ids, "evaluation", func(ctx context.Context, prefix cluster.Prefix) (*model.Evaluation, error) {
		return s.Client.ResolveEvaluation(ctx, prefix, m.namespace)
	}, func(eval *model.Evaluation) string { return eval.ID })
}

type evalResults struct {
	Evaluations []rollout.EvaluationResult
	Allocations []judge.AllocationResult
	until       judge.Until
}

func (r *evalResults) Headline() string {
	if len(r.Allocations) == 0 {
		return "Nothing is left to place"
	}
	return fmt.Sprintf("Every allocation is %s", r.until)
}

func (r *evalResults) Summary(ids verdict.Names) [][]string {
	if len(r.Allocations) > 0 {
		return allocationTable(r.Allocations, ids)
	}
	rows := [][]string{{"Evaluation", "Job", "Triggered By", "Status"}}
	for _, eval := range r.Evaluations {
		job := model.JobKey{Namespace: eval.Namespace, ID: eval.JobID}
		rows = append(rows, []string{ids.ID(eval.ID), job.String(), string(eval.TriggeredBy), string(eval.Status)})
	}
	return rows
}
