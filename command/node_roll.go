package command

import (
	"cmp"
	"context"
	"fmt"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/rebalance"
	"github.com/nomad-ext/nomad-ext/command/internal/op/roll"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// rollWaits is how many nodes of a batch are watched at full speed; more share.
const rollWaits = 5

// NodeRollCommand takes a fleet through drain, hook and restore.
type NodeRollCommand struct {
	Meta
	runs      runFlags
	drain     drainFlags
	selection selection
	options   roll.Options
	results   rollResults
}

// Name is the command's name.
func (c *NodeRollCommand) Name() string { return "node-roll" }

// Synopsis is the command's line in the general help.
func (c *NodeRollCommand) Synopsis() string { return "Patch, reboot or retire nodes, a few at a time" }

// Help is the command's own help.
func (c *NodeRollCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *NodeRollCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *NodeRollCommand) AutocompleteArgs() complete.Predictor { return c.predict(c, findNodes) }

func (c *NodeRollCommand) manual() manual {
	return manual{
		arguments: "[<node>...]",
		description: `For each node in turn: drains it, runs -exec, waits for it to come back, returns it to
service, and waits until it is healthy. It stops at the first failure, and a node that
fails in or after its -exec stays out of service.

A first Ctrl-C finishes the nodes that have begun; a second stops at once. The same
command line resumes the roll, from any machine.`,
		acl: policy("roll"),
		examples: `
nomad-ext node-roll -all -dry-run
nomad-ext node-roll -class=web -wait-restart=host \
  -exec='ssh "$NOMAD_EXT_NODE_NAME" sudo reboot'
nomad-ext node-roll -retire -node-meta image=old -exec=./terminate`,
		common: []string{
			"all", "class", "exec", "wait-restart", "verify", "soak", "batch-size", "limit", "dry-run", "yes", "retry-failed",
		},
	}
}

func (c *NodeRollCommand) declare(f *flagSet) {
	o := &c.options
	c.selection.declare(f, &c.Meta, c)
	f.required("exec", "command",
		"A shell command to run for each drained node. It gets NOMAD_EXT_NODE_NAME, _ID and _ADDR.",
		nil, func(text string) { o.Exec = text })
	choice(f, &o.Restart, "wait-restart", fleet.RestartNone,
		"What must be seen to have restarted before a node returns to service. Required with -exec.",
		fleet.RestartNone, fleet.RestartAgent, fleet.RestartHost)
	f.duration(&o.RestartGrace, "restart-grace", defaultRestartGrace,
		"With -wait-restart, how long a node may stay up after -exec exited 255 or was killed, before that counts as a failure.")
	f.list(&o.Verify, "verify", "command",
		"A shell command that must exit 0 once the node is back in service. It is retried until -node-timeout.", nil)
	f.duration(&o.Soak, "soak", 0, "Watch each node for this long before going on, and fail it if it does not stay healthy.")
	f.duration(&c.runs.Timeout.After, "node-timeout", defaultTargetTimeout,
		"Fail a node that takes longer than this, not counting -soak. The default does not count its drain either. 0 is no limit.")
	f.custom(flagInfo{name: "batch-size", value: "n|n%", usage: "How many nodes to work on together.", fallback: "1"},
		func(text string) (err error) {
			c.runs.BatchSize, err = run.ParseBatchSize(text)
			return err
		})
	f.number(&c.runs.MaxFailures, "max-failures", 1, 1, 1_000_000, "Stop once this many nodes have failed.")
	f.toggle(&o.Steer, "steer",
		"Make the nodes that are still to do ineligible, so that work moves only once. Other jobs lose that room meanwhile.")
	f.toggle(&o.Rebalance, "rebalance",
		"At the end, spread the instances that the roll has left together.")
	f.toggle(&c.drain.values.Retire, "retire", "Make all the nodes ineligible first, and purge each once it is down.")
	c.runs.declare(f, roll.Noun, c.predict(c, findNodes))
	c.declareNotify(f)
	c.drain.declare(f, &c.Meta, c)
	c.declareGeneral(f)
	c.config.Waits = rollWaits
	c.runs.outlastAgent(f, &c.Meta)
}

// Run runs the command.
func (c *NodeRollCommand) Run(args []string) int {
	c.results = rollResults{Nodes: []run.Result{}}
	c.windDown = c.runs.windDown
	return c.execute(c, args, &c.results, c.run)
}

func (c *NodeRollCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	if err := c.readLine(ctx, args); err != nil {
		return v, err
	}
	found, err := c.runs.find(ctx, &c.Meta, s)
	if err != nil {
		return v, err
	}
	// The run may have added flags of its own.
	if err := c.check(found); err != nil {
		return v, err
	}
	c.options.DryRun = c.runs.DryRun
	c.options.Select = func(ctx context.Context) ([]*model.Node, error) { return c.selection.resolve(ctx, s) }
	c.runs.Soak = c.options.Soak
	c.runs.Timeout.Flag = "node-timeout"
	c.runs.Timeout.Whole = len(c.flags.given("node-timeout")) > 0
	work := roll.New(s, c.options)
	v, c.results.runResults, c.results.Nodes = c.runs.drive(ctx, &c.Meta, s, found, work)
	if v.Outcome() == verdict.Done && c.results.Left == 0 {
		var spread verdict.Verdict
		spread, c.results.Groups = work.Rebalance(ctx, c.runs.Holder)
		v = v.Join(spread)
	}
	return v, nil
}

// readLine checks what the line says by itself. It makes no request.
func (c *NodeRollCommand) readLine(ctx context.Context, args []string) error {
	if err := c.runs.check(c.flags, "steer", "pinned", "guard", "rebalance"); err != nil {
		return err
	}
	if err := c.checkFlags(); err != nil {
		return err
	}
	if err := c.selection.read(ctx, &c.Meta, args); err != nil {
		return err
	}
	line := &c.runs.Line
	if c.options.Drain.Retire {
		line.Mode = "retire"
	}
	switch {
	case c.runs.stop && !c.selection.empty():
		return usageError("-stop takes no nodes; name the run with -run-id")
	case !c.selection.empty():
		line.Selection = c.selection.String()
	case !c.runs.abort && !c.runs.stop && line.RunID == "":
		return usageError("Name nodes, or select them with flags such as -class or -all")
	}
	return nil
}

// checkFlags makes the drain's options, and refuses the flags that would have no effect beside the others.
func (c *NodeRollCommand) checkFlags() (err error) {
	c.options.Drain, err = c.drain.options(&c.Meta)
	returns := c.flags.given("verify", "soak", "pinned")
	if c.options.Restart != fleet.RestartNone {
		returns = append(returns, "-wait-restart")
	}
	if err == nil && c.options.Drain.Retire && len(returns) > 0 {
		return usageError(fmt.Sprintf("-retire and %s cannot be used together: a retired node does not come back", returns[0]))
	}
	return err
}

// check checks the line with what its run remembers.
func (c *NodeRollCommand) check(found run.Stored) error {
	if err := cmp.Or(c.checkFlags(), roll.CheckRestart(found, c.options.Restart)); err != nil {
		return err
	}
	o := c.options
	unsaid := len(c.flags.given("wait-restart")) == 0 && !o.Drain.Retire && !c.runs.abort && !found.Closed
	switch {
	case o.Exec != "" && unsaid:
		return verdict.Because(verdict.CodeUsage, verdict.Subject{},
			"-exec needs -wait-restart, since a command such as \"ssh HOST reboot\" returns before the host goes down",
			"Pass -wait-restart=host if it reboots, =agent if it restarts Nomad, or =none if it does neither")
	case o.Restart == fleet.RestartNone && len(c.flags.given("restart-grace")) > 0:
		return usageError("-restart-grace needs -wait-restart")
	default:
		return nil
	}
}

type rollResults struct {
	runResults
	Nodes []run.Result
	// Groups are those that -rebalance found wrong.
	Groups []rebalance.Result `json:",omitempty"`
}

func (r *rollResults) MoreTables(verdict.Names) [][][]string {
	return [][][]string{groupTable(r.Groups, false)}
}

func (r *rollResults) Headline() string { return r.headline(roll.Noun) }

func (r *rollResults) Summary(ids verdict.Names) [][]string {
	return r.summary(roll.Noun, r.Nodes, ids)
}
