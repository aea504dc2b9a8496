package command

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/rebalance"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const mostMoves = 100_000

// RebalanceCommand parts instances that lie on one node, and meets spread blocks.
type RebalanceCommand struct {
	Meta
	replace replaceFlags
	options rebalance.Options
	results rebalanceResults
}

// Name is the command's name.
func (c *RebalanceCommand) Name() string { return "rebalance" }

// Synopsis is the command's line in the general help.
func (c *RebalanceCommand) Synopsis() string { return "Spread instances that have ended up together" }

// Help is the command's own help.
func (c *RebalanceCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *RebalanceCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *RebalanceCommand) AutocompleteArgs() complete.Predictor {
	return c.predict(c, c.findJobs(model.DefaultNamespace))
}

func (c *RebalanceCommand) manual() manual {
	return manual{
		arguments: "[<job>...]",
		description: `Moves instances of the named services, or of all, until no group lies wholly on one
node when it could be on more, and spread blocks are met as far as there is room.
It does not balance load. To steer a move, it makes nodes ineligible for a moment.
What would lose data or cannot move is left, and named.`,
		acl: policy("roll"),
		examples: `
nomad-ext rebalance -dry-run
nomad-ext rebalance -yes -max-moves=5 web api`,
		common: []string{"dry-run", "yes", "max-moves", "disposable"},
	}
}

func (c *RebalanceCommand) declare(f *flagSet) {
	f.toggle(&c.options.DryRun, "dry-run", "Say what would move, and change nothing.")
	f.custom(flagInfo{name: "max-moves", value: "n", usage: "Make at most this many moves. If more are needed, exit 1."},
		wholeNumber(&c.options.MaxMoves, 1, mostMoves))
	c.replace.declare(f, &c.Meta, c)
	declarePartialView(f, &c.options.AllowPartialView)
	c.declareGeneral(f)
}

// Run runs the command.
func (c *RebalanceCommand) Run(args []string) int {
	c.results.Groups = []rebalance.Result{}
	return c.execute(c, args, &c.results, c.run)
}

func (c *RebalanceCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	c.results.DryRun = c.options.DryRun
	jobs, err := c.resolve(ctx, s, args)
	if err != nil {
		return v, err
	}
	c.options.Named = len(args) > 0
	c.options.Options = c.replace.options(&c.Meta)
	if err := access.CheckNames(ctx, s.Client, c.options.Consent); err != nil {
		return v, err
	}
	if !c.replace.yes {
		c.options.Confirm = func(ctx context.Context, forecast []rebalance.Result) error {
			s.Monitor.Table(groupTable(forecast, true))
			return c.confirm(ctx, s)
		}
	}
	v, c.results.Groups = rebalance.Run(ctx, s, jobs, c.options)
	return v, nil
}

func (c *RebalanceCommand) resolve(ctx context.Context, s wait.Session, args []string) (keys []model.JobKey, err error) {
	if len(args) == 0 {
		return c.allServices(ctx, s)
	}
	given, err := c.readArguments(ctx, args, "")
	if err != nil {
		return nil, err
	}
	if len(given.names) == 0 || given.count() > len(given.names) {
		return nil, usageError("Give job IDs, or no argument for all services")
	}
	for _, name := range given.names {
		job, err := s.Client.FindJob(ctx, name, c.namespace)
		switch {
		case err != nil:
			return nil, err
		case job.Type != model.Service:
			return nil, verdict.Because(verdict.CodeUnsupported, verdict.AboutGroup(job.Key(), ""),
				fmt.Sprintf("Job %q is a %s job, and only services are rebalanced", job.Key(), job.Type))
		case job.Stop:
			return nil, verdict.Because(verdict.CodeJobStopped, verdict.AboutGroup(job.Key(), ""),
				fmt.Sprintf("Job %q is stopped", job.Key()))
		}
		keys = append(keys, job.Key())
	}
	return model.DistinctJobs(keys), nil
}

func (c *RebalanceCommand) allServices(ctx context.Context, s wait.Session) ([]model.JobKey, error) {
	namespace := cmp.Or(c.namespace, cluster.AllNamespaces)
	if err := access.CheckNamespace(ctx, s.Client, namespace); err != nil {
		return nil, err
	}
	return s.Client.Services(ctx, namespace)
}

type rebalanceResults struct {
	DryRun bool
	Groups []rebalance.Result
}

func (r *rebalanceResults) Headline() string {
	var moves, forecast, left int
	for _, g := range r.Groups {
		moves += g.Moves
		forecast += g.Forecast
		if g.Status == rebalance.Left {
			left++
		}
	}
	headline := "Nothing needs to move"
	switch {
	case r.DryRun && forecast > 0:
		headline = "Dry run: about " + verdict.Plural(forecast, "move") + " would be made"
	case moves > 0:
		headline = "Made " + verdict.Plural(moves, "move")
	case left > 0:
		headline = "Nothing can move"
	}
	if left > 0 {
		headline += ", with " + verdict.Plural(left, "group") + " left"
	}
	return headline + "; this command does not balance load"
}

func (r *rebalanceResults) Summary(verdict.Names) [][]string { return groupTable(r.Groups, r.DryRun) }

// groupTable shows the moves that were made, or those that are forecast.
func groupTable(groups []rebalance.Result, forecast bool) [][]string {
	rows := [][]string{{"Job", "Group", "Moves", "Status", "Nodes"}}
	for _, g := range groups {
		moves := g.Moves
		if forecast {
			moves = g.Forecast
		}
		status := string(g.Status)
		if g.Reason != "" {
			status += " (" + string(g.Reason) + ")"
		}
		var nodes []string
		for _, name := range slices.Sorted(maps.Keys(g.After)) {
			nodes = append(nodes, fmt.Sprintf("%s: %d", name, g.After[name]))
		}
		job := model.JobKey{Namespace: g.Namespace, ID: g.JobID}
		rows = append(rows, []string{job.String(), g.TaskGroup, strconv.Itoa(moves), status, strings.Join(nodes, ", ")})
	}
	return rows
}
