package command

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"

	"github.com/posener/complete"
	"golang.org/x/term"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/roll"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// rollWaits is how many nodes of a batch are watched at full speed; more share.
const rollWaits = 5

// NodeRollCommand takes a fleet through drain, hook and restore.
type NodeRollCommand struct {
	Meta
	drain      drainFlags
	selection  selection
	options    roll.Options
	yes, abort bool
	roll       atomic.Pointer[roll.Roll]
	results    rollResults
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
to come back, and returns it to service. It stops at the first failure, and leaves
that node out of service. A first Ctrl-C finishes the nodes in hand; a second stops
at once.

Progress is stored in Nomad, so the same command with the same -run-id resumes from
any machine. Only one roll runs in a cluster at a time.`,
		acl: `node:write; read-job and submit-job on namespace "*"; and read, write and destroy
on the variables nomad-ext/roll/* in the default namespace.`,
		examples: `
nomad-ext node-roll -all -dry-run
nomad-ext node-roll -class=web -wait-restart=host -run-id=may-patches \
  -exec='ssh "$NOMAD_EXT_NODE_NAME" sudo reboot'
nomad-ext node-roll -abort -run-id=may-patches`,
	}
}

func (c *NodeRollCommand) declare(f *flagSet) {
	o := &c.options
	c.selection.declare(f, &c.Meta, c)
	f.required("exec", "command", "A shell command to run for each drained node, with the variables of -gate.", nil, func(text string) { o.Exec = text })
	choice(f, &o.Restart, "wait-restart", judge.RestartNone, "What must be seen to have restarted before a node returns to service.",
		judge.RestartNone, judge.RestartAgent, judge.RestartHost)
	f.duration(&o.NodeTimeout, "node-timeout", 0, "Fail a node that takes longer than this. 0, the default, is no limit.")
	f.custom(flagInfo{name: "batch-size", value: "n|n%", usage: "How many nodes to work on together.", fallback: "1"}, func(text string) (err error) {
		o.BatchSize, err = roll.ParseBatchSize(text)
		return err
	})
	f.number(&o.MaxFailures, "max-failures", 1, 1, 1_000_000, "Stop once this many nodes have failed.")
	f.toggle(&o.Retire, "retire", "Make all the nodes ineligible first, and purge each once it is down.")
	f.toggle(&o.DryRun, "dry-run", "Print the order and the plan, and change nothing.")
	f.toggle(&c.yes, "yes", "Do not ask first. Required without a terminal.")
	f.custom(flagInfo{name: "run-id", value: "name", usage: "The name under which progress is stored. Default: a new one."}, func(text string) error {
		o.RunID = strings.TrimSpace(text)
		return roll.CheckRunID(o.RunID)
	})
	f.toggle(&c.abort, "abort", "Undo what an abandoned run left, and forget it.")
	f.section = "Drain options"
	c.drain.declareDrain(f)
	c.drain.declareSurge(f, &c.Meta, c)
	c.drain.declareWait(f, &c.Meta, judge.PreflightStrict)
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
	if c.abort {
		v = r.Abort(ctx)
	} else {
		v = r.Run(ctx)
	}
	c.results = rollResults{RunID: r.ID(), DryRun: c.options.DryRun, Aborted: c.abort, Nodes: r.Results()}
	return v, nil
}

// check completes the options from the flags and arguments.
func (c *NodeRollCommand) check(ctx context.Context, args []string) (err error) {
	c.options.Drain, err = c.drain.options(&c.Meta)
	if err != nil {
		return err
	}
	if err := c.flags.exclusive("abort", "dry-run"); err != nil {
		return err
	}
	if err := c.selection.read(ctx, &c.Meta, args); err != nil {
		return err
	}
	switch {
	case !c.selection.empty():
		c.options.Selection = c.selection.String()
	case !c.abort && c.options.RunID == "":
		return usageError("Name nodes, or select them with flags such as -class or -all")
	}
	if c.options.Retire && c.options.Restart != judge.RestartNone {
		return usageError("-retire and -wait-restart cannot be used together: a retired node does not come back")
	}
	return nil
}

func (c *NodeRollCommand) confirm(ctx context.Context, s wait.Session) error {
	refusal := verdict.Because(verdict.CodeNotConfirmed, verdict.Subject{}, "Nothing was changed: there is no terminal to ask on; pass -yes")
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
	Nodes   []roll.NodeResult
}

func (r *rollResults) Headline() string {
	switch {
	case r.DryRun:
		return "Dry run: nothing stands in the way of what was planned, and nothing was changed"
	case r.Aborted:
		return fmt.Sprintf("Run %q is undone", r.RunID)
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
