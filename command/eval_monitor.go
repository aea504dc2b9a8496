package command

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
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
	}
}

func (c *EvalMonitorCommand) declare(f *flagSet) {
	choice(f, &c.goal.Until, "until", verdict.UntilPlaced, "How far to follow the allocations.",
		verdict.UntilPlaced, verdict.UntilRunning, verdict.UntilHealthy)
	c.declareGrace(f, 0)
	c.declareFollowing(f)
	c.declareGeneral(f)
}

// Run runs the command.
func (c *EvalMonitorCommand) Run(args []string) int {
	c.results = evalResults{Evaluations: []verdict.EvaluationResult{}, Allocations: []verdict.AllocationResult{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *EvalMonitorCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	given, err := c.readArguments(ctx, args, listSeparators)
	if err != nil {
		return v, err
	}
	targets, err := c.resolveEvaluations(ctx, s, append(given.names, given.evaluations...))
	if err != nil {
		return v, err
	}
	for _, eval := range targets {
		s.Monitor.Heading(fmt.Sprintf("Monitoring evaluation %q", c.goal.ID(eval.ID)))
	}
	snapshot := verdict.EvaluationSnapshot{Targets: targets, PlacedBy: map[string][]string{}}
	v = s.Until(ctx, func(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
		return c.step(ctx, view, snapshot)
	})
	c.results.until, c.results.Allocations = c.goal.Until, v.Results()
	return v, nil
}

func (m *Meta) resolveEvaluations(ctx context.Context, s wait.Session, ids []string) ([]*model.Evaluation, error) {
	return resolveAll(ctx, ids, "evaluation", func(ctx context.Context, prefix cluster.Prefix) (*model.Evaluation, error) {
		return s.Client.ResolveEvaluation(ctx, prefix, m.namespace)
	}, func(eval *model.Evaluation) string { return eval.ID })
}

// step reads evaluations before allocations, so that a finished evaluation is
// never confirmed without what it placed.
func (c *EvalMonitorCommand) step(ctx context.Context, view *cluster.View, snapshot verdict.EvaluationSnapshot) (v verdict.Verdict, err error) {
	keys := keysOf(snapshot.Targets, (*model.Evaluation).JobKey)
	if snapshot.Evaluations, err = view.Evaluations(ctx, keys); err != nil {
		return v, err
	}
	if snapshot.Jobs, err = view.Jobs(ctx, keys); err != nil {
		return v, err
	}
	for job := range maps.Values(snapshot.Jobs) {
		for _, a := range job.Allocations {
			if !slices.Contains(snapshot.PlacedBy[a.ID], a.EvalID) {
				snapshot.PlacedBy[a.ID] = append(snapshot.PlacedBy[a.ID], a.EvalID)
			}
		}
	}
	return view.Judge(ctx, func() (v verdict.Verdict) {
		v, c.results.Evaluations = verdict.Evaluations(snapshot, c.goal)
		return v
	}, nil)
}

type evalResults struct {
	Evaluations []verdict.EvaluationResult
	Allocations []verdict.AllocationResult
	until       verdict.Until
}

func (r *evalResults) Headline() string {
	if len(r.Allocations) == 0 {
		return "Nothing is left to place"
	}
	return fmt.Sprintf("Every allocation is %s", r.until)
}

func (r *evalResults) Summary(ids verdict.Goal) [][]string {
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
