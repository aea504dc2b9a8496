package command

import (
	"context"
	"fmt"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	maxNodeCount = 1_000_000
	// maxNodeRows bounds the summary table. The JSON has every node.
	maxNodeRows = 50
)

// NodeWaitCommand waits for nodes to arrive or to leave.
type NodeWaitCommand struct {
	Meta
	nodes        selection
	self         bool
	count        int
	allowPartial bool
	results      nodeWaitResults
}

// Name is the command's name.
func (c *NodeWaitCommand) Name() string { return "node-wait" }

// Synopsis is the command's line in the general help.
func (c *NodeWaitCommand) Synopsis() string { return "Wait for nodes to be ready, or to be gone" }

// Help is the command's own help.
func (c *NodeWaitCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *NodeWaitCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *NodeWaitCommand) AutocompleteArgs() complete.Predictor { return c.predict(c, findNodes) }

func (c *NodeWaitCommand) manual() manual {
	return manual{
		arguments: "<node>... | -self | <selectors>",
		description: `Waits for nodes, which need not have registered yet. It changes nothing.

A node is ready when it is up and eligible, its drivers are healthy and its
system jobs run. It is healthy when those have also stayed up and passed their
checks. Exits 2 if a system job has no room on it.

For scale-in, a node is down when Nomad has marked it so, and gone when it is
no longer registered. Name a node by its whole name, or by at least eight
characters of its ID.`,
		acl: `node:read, and for ready and healthy read-job on namespace "*".`,
		examples: `
nomad-ext node-wait -timeout=10m worker-7 worker-8
nomad-ext node-wait -until=healthy -node-meta image=v42 -count=3
nomad-ext node-wait -until=down worker-3`,
		common: []string{"until", "self", "all", "class", "node-meta", "count"},
	}
}

func (c *NodeWaitCommand) declare(f *flagSet) {
	choice(f, &c.goal.Until, "until", judge.UntilReady, "What to wait for.",
		judge.UntilReady, judge.UntilHealthy, judge.UntilDown, judge.UntilGone)
	f.toggle(&c.self, "self", "Wait for this machine's node.")
	c.nodes.declare(f, &c.Meta, c)
	count := flagInfo{
		name: "count", value: "n", usage: "Wait for this many of the selected nodes. Default: all that are registered.",
	}
	f.custom(count, wholeNumber(&c.count, 1, maxNodeCount))
	declarePartialView(f, &c.allowPartial)
	c.declareGrace(f, defaultGrace)
	c.declareGeneral(f)
}

// Run runs the command.
func (c *NodeWaitCommand) Run(args []string) int {
	c.results = nodeWaitResults{Nodes: []fleet.NodeStanding{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *NodeWaitCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	c.results.Until = c.goal.Until
	if err := c.nodes.read(ctx, &c.Meta, args); err != nil {
		return v, err
	}
	if err := c.checkFlags(); err != nil {
		return v, err
	}
	choice, err := c.choose(ctx, s)
	if err != nil {
		return v, err
	}
	if c.goal.Until.Departs() {
		err = c.nodes.refuseSlips(ctx, s)
	} else {
		err = access.CheckView(ctx, s, c.allowPartial)
	}
	if err != nil {
		return v, err
	}
	s.Monitor.Tell(monitor.AwaitingNodes(choice.Names, choice.Count, c.goal.Until))
	nodes := observe.NewNodes(choice, c.goal)
	v = s.Until(ctx, nodes.Step)
	c.results.take(nodes.Standings, v)
	return v, nil
}

func (c *NodeWaitCommand) checkFlags() error {
	unused := c.flags.given("placement-grace", "allow-partial-view")
	switch {
	case c.self == !c.nodes.empty():
		return usageError("Name nodes, select them with flags such as -class or -all, or pass -self")
	case c.count > 0 && !c.nodes.hasSelector():
		return usageError("-count goes with selectors, such as -class or -all")
	case c.count > 0 && c.goal.Until == judge.UntilGone:
		return usageError("-count does not go with -until=gone, since nodes that are gone cannot be counted")
	case len(unused) > 0 && c.goal.Until.Departs():
		return usageError(fmt.Sprintf("%s has no effect with -until=%s", unused[0], c.goal.Until))
	default:
		return nil
	}
}

func (c *NodeWaitCommand) choose(ctx context.Context, s wait.Session) (observe.NodeChoice, error) {
	if c.self {
		id, err := s.Client.SelfID(ctx)
		return observe.NodeChoice{Names: []string{id}}, err
	}
	choice := observe.NodeChoice{
		Names: distinct(c.nodes.names, func(name string) string { return name }), Count: c.count, Selects: c.nodes.selects,
	}
	if len(c.nodes.meta) > 0 {
		choice.SelectsFull = func(node *model.Node) bool { return !c.nodes.rejects(node) }
	}
	return choice, nil
}

type nodeWaitResults struct {
	Until judge.Until
	// Reached counts the nodes whose Outcome is done.
	Reached int
	Nodes   []fleet.NodeStanding
}

// take gives each node the outcome of any grace period that has run out on it.
func (r *nodeWaitResults) take(standings []fleet.NodeStanding, v verdict.Verdict) {
	failures := map[string]verdict.State{}
	for _, part := range v.Parts {
		if part.IsFailure() && failures[part.NodeID] != verdict.Unplaced {
			failures[part.NodeID] = part.State
		}
	}
	for _, node := range standings {
		if failure, failed := failures[node.ID]; failed {
			node.Outcome = failure
		}
		if node.Outcome == verdict.Done {
			r.Reached++
		}
		r.Nodes = append(r.Nodes, node)
	}
}

func (r *nodeWaitResults) Headline() string {
	switch {
	case r.Reached == 0:
		return "No such node is registered"
	case r.Reached > 1:
		return fmt.Sprintf("%d nodes are %s", r.Reached, r.Until)
	case len(r.Nodes) == 1:
		return fmt.Sprintf("Node %q is %s", r.Nodes[0].Name, r.Until)
	default:
		return fmt.Sprintf("1 node is %s", r.Until)
	}
}

func (r *nodeWaitResults) Summary(ids verdict.Names) [][]string {
	rows := [][]string{{"Node", "ID", "Status", "Outcome"}}
	for _, node := range r.Nodes {
		if len(rows) <= maxNodeRows && (len(r.Nodes) <= maxNodeRows || node.Outcome != verdict.Done) {
			rows = append(rows, []string{node.Name, ids.ID(node.ID), string(node.Status), node.Outcome.String()})
		}
	}
	return rows
}
