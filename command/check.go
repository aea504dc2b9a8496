package command

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/risk"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/check"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// CheckCommand says whether any one node could leave now.
type CheckCommand struct {
	Meta
	partialView bool
	results     checkResults
}

// Name is the command's name.
func (c *CheckCommand) Name() string { return "check" }

// Synopsis is the command's line in the general help.
func (c *CheckCommand) Synopsis() string {
	return "Check whether any one node could leave now; change nothing"
}

// Help is the command's own help.
func (c *CheckCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *CheckCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *CheckCommand) AutocompleteArgs() complete.Predictor {
	return c.predict(c, c.findJobs(model.DefaultNamespace))
}

func (c *CheckCommand) manual() manual {
	return manual{
		arguments: "[<job>...]",
		description: `Rehearses, for each node by itself, the drain that node-drain-wait would start with
no flags, and changes nothing. It lists the risks by job, the worst first, with what
mends or accepts each. Jobs, or -namespace, narrow the findings.

Exits 2 if something would not fit, 1 if a drain would be refused for another reason
or something cannot be seen, and otherwise 0. What a drain accepts is only a note.`,
		acl: policy("read-only"),
		examples: `
nomad-ext check
nomad-ext check web db@prod
nomad-ext check -json | jq '.Findings[] | select(.Kind == "loses data")'`,
		common: []string{"allow-partial-view"},
	}
}

func (c *CheckCommand) declare(f *flagSet) {
	declarePartialView(f, &c.partialView)
	c.declareGeneral(f)
}

// Run runs the command.
func (c *CheckCommand) Run(args []string) int {
	c.results = checkResults{Report: check.Report{Findings: []risk.Finding{}}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *CheckCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	request, err := c.request(ctx, s, args)
	if err != nil {
		return v, err
	}
	report, err := check.Run(ctx, s, request)
	c.results = checkResults{report, len(request.Jobs) > 0 || request.Namespace != ""}

	v = verdict.Passed()
	for _, finding := range report.Findings {
		reason := finding.Reason
		if len(finding.Nodes) > 0 {
			reason.Details = slices.Concat([]string{"On " + nodeNames(finding.Nodes, c.output.Verbose)}, reason.Details)
		}
		if finding.Refuses() {
			v.Add(verdict.Part{Reason: reason, State: finding.Outcome})
			s.Monitor.Fail(verdict.Of(finding.Outcome, reason))
		} else {
			s.Monitor.Warn(reason)
		}
	}
	if report.SpareServers != nil && *report.SpareServers > 0 {
		s.Monitor.Tell(monitor.SpareServers(*report.SpareServers))
	}
	if report.Refused > 0 {
		s.Monitor.Tell(monitor.WouldRefuse(report.Refused, report.Checked))
	}
	return v, err
}

func (c *CheckCommand) request(ctx context.Context, s wait.Session, args []string) (request check.Request, err error) {
	// The drain is the one that node-drain-wait's flags describe when none is given.
	drain := &NodeDrainWaitCommand{Meta: c.Meta}
	drain.flags = flagsOf(drain)
	request.Drain, err = drain.drain.optionsOfOne(&drain.Meta, false)
	if err != nil {
		return request, err
	}
	request.Drain.AllowPartialView = c.partialView
	request.Drain.Goal.Names = c.goal.Names
	// NOMAD_NAMESPACE is often set for other ends, and must not hide a risk.
	if len(c.flags.given("namespace")) > 0 && c.namespace != cluster.AllNamespaces {
		request.Namespace = c.namespace
	}

	given, err := c.readArguments(ctx, args, "")
	if err != nil {
		return request, err
	}
	request.Jobs = make([]*model.Job, len(given.names))
	return request, cluster.Each(ctx, given.names, func(ctx context.Context, i int, name string) (err error) {
		request.Jobs[i], err = s.Client.FindJob(ctx, name, c.namespace)
		return err
	})
}

// nodeNames lists the first few nodes, or all.
func nodeNames(nodes []risk.Node, all bool) string {
	const few = 5
	var names []string
	for i, node := range nodes {
		if i == few && !all {
			return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(nodes)-few)
		}
		names = append(names, node.Name)
	}
	return strings.Join(names, ", ")
}

type checkResults struct {
	check.Report
	// narrowed is set if only some jobs were asked about.
	narrowed bool
}

func (r *checkResults) Headline() string {
	claim := "No drain would be refused"
	if r.narrowed {
		claim = "These jobs stand in the way of no drain"
	}
	return fmt.Sprintf("%s: %s checked, %s", claim, verdict.Plural(r.Checked, "node"), verdict.Plural(len(r.Findings), "note"))
}

func (r *checkResults) Summary(ids verdict.Names) [][]string {
	rows := [][]string{{"Job", "Group", "Risk", "Code", "Drain", "Nodes"}}
	for _, f := range r.Findings {
		job := ""
		if f.JobID != "" {
			job = f.JobKey().String()
		}
		drain := "goes on"
		if f.Refuses() {
			drain = "refused"
		}
		rows = append(rows, []string{job, f.TaskGroup, string(f.Kind), string(f.Code), drain, nodeNames(f.Nodes, ids.FullIDs)})
	}
	return rows
}
