package command

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// NodeDrainPlanCommand says what a drain would do, without doing it.
type NodeDrainPlanCommand struct {
	Meta
	drain     drainFlags
	selection selection
	self      bool
	results   planResults
}

// Name is the command's name.
func (c *NodeDrainPlanCommand) Name() string { return "node-drain-plan" }

// Synopsis is the command's line in the general help.
func (c *NodeDrainPlanCommand) Synopsis() string {
	return "Say what a drain would do; change nothing"
}

// Help is the command's own help.
func (c *NodeDrainPlanCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *NodeDrainPlanCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *NodeDrainPlanCommand) AutocompleteArgs() complete.Predictor { return c.predict(c, findNodes) }

func (c *NodeDrainPlanCommand) manual() manual {
	return manual{
		arguments: "<node>... | -self",
		description: `Says what node-drain-wait would do with the given nodes, all together: whether
their work fits on the others, what the drain would refuse, and what it would put at risk.
It writes nothing. Exits 0 if the drain would start, 2 if something does not fit or may not,
and 1 if the drain would be refused for another reason or the plan cannot be made.

It takes the flags of node-drain-wait, so that it previews that very drain.`,
		acl: policy("read-only"),
		examples: `
nomad-ext node-drain-plan worker-3
nomad-ext node-drain-plan -pinned=postgres worker-3 worker-4
nomad-ext node-drain-plan -datacenter=east -node-meta rack=r12`,
		common: []string{"self", "all", "class", "datacenter", "pool", "node-meta", "surge", "pinned"},
	}
}

func (c *NodeDrainPlanCommand) declare(f *flagSet) {
	f.toggle(&c.self, "self", "Plan for this machine's node.")
	c.selection.declare(f, &c.Meta, c)
	c.drain.declare(f, &c.Meta, c)
	c.drain.declareRegardless(f)
	f.toggle(new(bool), "yes", "Accepted for compatibility; this command never prompts.")
	c.declareGeneral(f)
}

// Run runs the command.
func (c *NodeDrainPlanCommand) Run(args []string) int {
	c.results = planResults{Nodes: []*nodeResult{}, Groups: []fit.Group{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *NodeDrainPlanCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	options, err := c.drain.optionsOfOne(&c.Meta, false)
	if err != nil {
		return v, err
	}
	nodes, err := c.resolve(ctx, s, args)
	if err != nil {
		return v, err
	}
	for _, node := range nodes {
		c.results.Nodes = append(c.results.Nodes, resultOf(node))
	}
	if err := access.CheckView(ctx, s, options.AllowPartialView); err != nil {
		return v, err
	}
	allocations, err := access.AllocationsOn(ctx, s, nodes, options.AllowPartialView)
	if err != nil {
		return v, err
	}
	if err := access.CheckNames(ctx, s.Client, options.Consent); err != nil {
		return v, err
	}
	options.AcceptedDisks, err = disk.ResolveAccepted(ctx, s.Client, nodes, options.AcceptedDisks)
	if err != nil {
		return v, err
	}

	s.Monitor.Tell(monitor.Planning(nodes))
	options.Preflight = fit.PreflightStrict
	forecast, err := drain.Foresee(ctx, s, nodes, allocations, options)
	if err != nil {
		return v, err
	}
	if forecast.Plan.Fault != nil {
		return v, *forecast.Plan.Fault
	}
	c.results.Groups = forecast.Plan.Fits
	err = hold.CheckReadable(ctx, s.Client, hold.AnyNode)
	if options.Mode == drain.Guarded && cluster.Is(err, cluster.Unsupported) {
		forecast.Obstacles = forecast.Obstacles.Join(wait.Failed(ctx, err))
	}
	return forecast.Plan.Verdict.Join(forecast.Obstacles), nil
}

func (c *NodeDrainPlanCommand) resolve(ctx context.Context, s wait.Session, args []string) ([]*model.Node, error) {
	if err := c.selection.read(ctx, &c.Meta, args); err != nil {
		return nil, err
	}
	if c.self != c.selection.empty() {
		return nil, usageError("Name nodes, select them with flags such as -class, or pass -self")
	}
	if !c.self {
		return c.selection.resolve(ctx, s)
	}
	node, err := resolveNode(ctx, s, "")
	return []*model.Node{node}, err
}

type planResults struct {
	Nodes  []*nodeResult
	Groups []fit.Group
}

func (r *planResults) Headline() string {
	has := func(status fit.Status) bool {
		return slices.ContainsFunc(r.Groups, func(g fit.Group) bool { return g.Status == status })
	}
	switch {
	case has(fit.Unsure):
		return "The plan is unsure, which -allow-unsure accepts"
	case has(fit.Pinned):
		return "Everything fits, or is pinned and waits for its node"
	case has(fit.Fits):
		return "Everything that would move fits"
	default:
		return "Nothing would need a new place"
	}
}

func (r *planResults) Summary(verdict.Names) [][]string {
	rows := [][]string{{"Job", "Group", "Count", "Status", "Reason"}}
	for _, group := range r.Groups {
		rows = append(rows, []string{
			group.Subject().JobKey().String(), group.TaskGroup, strconv.Itoa(group.Count),
			string(group.Status), strings.Join(group.Reasons, "; "),
		})
	}
	return rows
}
