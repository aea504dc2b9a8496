package command

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/posener/complete"
	"golang.org/x/term"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/roll"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// rollWaits is how many nodes of a batch are watched at full speed; more share.
	rollWaits = 5
)

// NodeRollCommand takes a fleet through drain, hook and restore.
type NodeRollCommand struct {
	Meta
	drain            drainFlags
	selection        selection
	options          roll.Options
	yes, abort, stop bool
	roll             atomic.Pointer[roll.Roll]
	results          rollResults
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
		description: `For each node in turn: plans, drains and waits, runs -exec, waits for the node
to come back, returns it to service, and waits until it is healthy and passes -verify
and -soak. It stops at the first failure, and leaves that node out of service. A first
Ctrl-C finishes the nodes in hand; a second stops at once.

Progress is stored in Nomad, so the same command with the same -run-id resumes from
any machine. Only one roll runs in a cluster at a time.`,
		acl: `node:write; read-job and submit-job on namespace "*"; and read, write and destroy
on the variables nomad-ext/roll/* in the default namespace. The guard needs alloc-lifecycle.`,
		examples: `
nomad-ext node-roll -all -dry-run
nomad-ext node-roll -class=web -wait-restart=host -run-id=may-patches \
  -exec='ssh "$NOMAD_EXT_NODE_NAME" sudo reboot'
nomad-ext node-roll -all -run-id=may -exec=./upgrade -verify=./probe -limit=1
nomad-ext node-roll -stop -run-id=may-patches
nomad-ext node-roll -abort -run-id=may-patches`,
	}
}

func (c *NodeRollCommand) declare(f *flagSet) {
	o := &c.options
	c.selection.declare(f, &c.Meta, c)
	f.required("exec", "command",
		"A shell command to run for each drained node, with the variables of -gate.", nil, func(text string) { o.Exec = text })
	choice(f, &o.Restart, "wait-restart", fleet.RestartNone, "What must be seen to have restarted before a node returns to service.",
		fleet.RestartNone, fleet.RestartAgent, fleet.RestartHost)
	f.duration(&o.RestartGrace, "restart-grace", defaultRestartGrace,
		"With -wait-restart, how long a node may stay up after -exec exited 255 or was killed, before that counts as a failure.")
	f.list(&o.Verify, "verify", "command",
		"A shell command that must exit 0 once the node is back in service. It is run again until it does, or -node-timeout ends.", nil)
	f.duration(&o.Soak, "soak", 0, "Watch each node for this long before going on, and fail it if it does not stay healthy.")
	f.duration(&o.NodeTimeout, "node-timeout", 0,
		"Fail a node that takes longer than this, not counting -soak. 0, the default, is no limit.")
	f.custom(flagInfo{name: "batch-size", value: "n|n%", usage: "How many nodes to work on together.", fallback: "1"},
		func(text string) (err error) {
			o.BatchSize, err = roll.ParseBatchSize(text)
			return err
		})
	f.number(&o.MaxFailures, "max-failures", 1, 1, 1_000_000, "Stop once this many nodes have failed.")
	f.custom(flagInfo{name: "limit", value: "n", usage: "Do only this many more nodes, and exit 0. Default: all."},
		wholeNumber(&o.Limit, 1, 1_000_000))
	f.toggle(&o.Steer, "steer",
		"Make the nodes that are still to do ineligible, so that work moves only once. Other jobs lose that room meanwhile.")
	f.toggle(&o.Retire, "retire", "Make all the nodes ineligible first, and purge each once it is down.")
	f.toggle(&o.DryRun, "dry-run", "Print the order and the plan, and change nothing.")
	f.toggle(&c.yes, "yes", "Do not ask first. Required without a terminal.")
	f.custom(flagInfo{name: "run-id", value: "name", usage: "The name under which progress is stored. Default: a new one."},
		func(text string) error {
			o.RunID = strings.TrimSpace(text)
			return roll.CheckRunID(o.RunID)
		})
	f.toggle(&o.RetryFailed, "retry-failed", "On a resume, run each failed node again from its -exec.")
	f.list(&o.Skip, "skip", "node", "Pass this node over, and leave it as it is.", c.predict(c, findNodes))
	f.toggle(&c.stop, "stop", "Ask a live run to finish the nodes in hand, and wait until it has ended.")
	f.toggle(&c.abort, "abort", "Undo what an abandoned run left, and forget it.")
	f.section = "Drain options"
	c.drain.declareDrain(f)
	c.drain.declareGuard(f)
	c.drain.declareConsent(f, &c.Meta, c)
	c.drain.declareWait(f, &c.Meta)
	c.declareGeneral(f)
	c.config.Waits = rollWaits
}

// Run runs the command.
func (c *NodeRollCommand) Run(args []string) int {
	c.results = rollResults{Nodes: []roll.NodeResult{}}
	c.windDown = func() bool { return c.roll.Load() != nil && c.roll.Load().WindDown() }
	return c.execute(c, args, &c.results, c.run)
}

func (c *NodeRollCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	if err := c.check(ctx, args); err != nil {
		return v, err
	}
	c.options.Select = func(ctx context.Context) ([]*model.Node, error) { return c.selection.resolve(ctx, s) }
	if !c.yes {
		c.options.Confirm = func(ctx context.Context) error { return c.confirm(ctx, s) }
	}
	r := roll.New(s, c.options)
	c.roll.Store(r)
	switch {
	case c.abort:
		v = r.Abort(ctx)
	case c.stop:
		v = r.Stop(ctx)
	default:
		v = r.Run(ctx)
	}
	c.results = rollResults{RunID: r.ID(), DryRun: c.options.DryRun, Aborted: c.abort, Stopped: c.stop, Nodes: r.Results()}
	for _, node := range c.results.Nodes {
		if node.Outcome != verdict.Done {
			c.results.Left++
		}
	}
	return v, nil
}

// check completes the options from the flags and arguments.
func (c *NodeRollCommand) check(ctx context.Context, args []string) (err error) {
	c.options.Quiet = c.output.Quiet
	c.options.Drain, err = c.drain.options(&c.Meta)
	if err != nil {
		return err
	}
	if err := c.checkCombinations(); err != nil {
		return err
	}
	if err := c.selection.read(ctx, &c.Meta, args); err != nil {
		return err
	}
	switch {
	case c.stop && !c.selection.empty():
		return usageError("-stop takes no nodes; name the run with -run-id")
	case !c.selection.empty():
		c.options.Selection = c.selection.String()
	case !c.abort && !c.stop && c.options.RunID == "":
		return usageError("Name nodes, or select them with flags such as -class or -all")
	}
	return nil
}

// checkCombinations refuses the flags that would have no effect beside the others.
func (c *NodeRollCommand) checkCombinations() error {
	for _, info := range c.flags.flags {
		if info.section == generalSection || slices.Contains([]string{"stop", "run-id", "yes"}, info.name) {
			continue
		}
		if err := c.flags.exclusive("stop", info.name); err != nil {
			return err
		}
	}
	for _, name := range []string{
		"dry-run", "verify", "soak", "limit", "steer", "retry-failed", "skip", "restart-grace", "pinned", "guard",
	} {
		if err := c.flags.exclusive("abort", name); err != nil {
			return err
		}
	}
	o := c.options
	returns := c.flags.given("verify", "soak", "pinned")
	if o.Restart != fleet.RestartNone {
		returns = append(returns, "-wait-restart")
	}
	switch {
	case o.Retire && len(returns) > 0:
		return usageError(fmt.Sprintf("-retire and %s cannot be used together: a retired node does not come back", returns[0]))
	case o.Restart == fleet.RestartNone && len(c.flags.given("restart-grace")) > 0:
		return usageError("-restart-grace needs -wait-restart")
	case o.RetryFailed && o.RunID == "":
		return usageError("-retry-failed needs the -run-id of the run to resume")
	default:
		return nil
	}
}

func (c *NodeRollCommand) confirm(ctx context.Context, s wait.Session) error {
	refusal := verdict.Because(verdict.CodeNotConfirmed, verdict.Subject{},
		"Nothing was changed: there is no terminal to ask on; pass -yes")
	if input, ok := c.Stdin.(*os.File); !ok || !term.IsTerminal(int(input.Fd())) {
		return refusal
	}
	s.Monitor.Flush()
	fmt.Fprint(c.Streams.Stderr, "\nGo ahead? [y/N] ")
	answer := make(chan string, 1)
	crash.Go(func() {
		line, _ := bufio.NewReader(c.Stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	})
	select {
	case <-ctx.Done():
		return ctx.Err()
	case word := <-answer:
		if word == "y" || word == "yes" {
			return nil
		}
		refusal.Message = "Nothing was changed: the answer was not yes"
		return refusal
	}
}

type rollResults struct {
	RunID   string
	DryRun  bool
	Aborted bool
	Stopped bool
	// Left counts the nodes that are neither done nor skipped.
	Left  int
	Nodes []roll.NodeResult
}

func (r *rollResults) Headline() string {
	switch {
	case r.DryRun:
		return "Dry run: nothing stands in the way of what was planned, and nothing was changed"
	case r.Aborted:
		return fmt.Sprintf("Run %q is aborted", r.RunID)
	case r.Stopped:
		return fmt.Sprintf("Run %q is not running, and has %s left", r.RunID, verdict.Plural(r.Left, "node"))
	case r.Left > 0:
		return fmt.Sprintf("The limit is reached, with %s left; go on with -run-id=%s", verdict.Plural(r.Left, "node"), r.RunID)
	default:
		return "The roll is done"
	}
}

func (r *rollResults) Summary(ids verdict.Names) [][]string {
	if r.DryRun || r.Aborted {
		return nil
	}
	return roll.Table(r.Nodes, ids)
}
