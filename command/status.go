package command

import (
	"context"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/status"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// StatusCommand shows what nomad-ext has under way.
type StatusCommand struct {
	Meta
	results statusResults
}

// Name is the command's name.
func (c *StatusCommand) Name() string { return "status" }

// Synopsis is the command's line in the general help.
func (c *StatusCommand) Synopsis() string {
	return "Show who holds which node, and every roll and turn"
}

// Help is the command's own help.
func (c *StatusCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *StatusCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *StatusCommand) AutocompleteArgs() complete.Predictor { return c.predict(c, findNodes) }

func (c *StatusCommand) manual() manual {
	return manual{
		arguments: "[<node>...]",
		description: `Shows every node that is out of service, with who holds it, why, and what it
still waits for; every roll; turns and their queues; lost disks; and counts that a
surge has left raised. With names, it shows only what concerns those nodes.

It writes nothing and waits for nothing, and exits 0 if it could read.`,
		acl: `node:read, read-job on namespace "*", and read on the variables nomad-ext/roll/* in
the default namespace. It warns of what the token hides.`,
		examples: `
nomad-ext status
nomad-ext status -json worker-3`,
	}
}

func (c *StatusCommand) declare(f *flagSet) {
	c.declareGeneral(f)
}

// Run runs the command.
func (c *StatusCommand) Run(args []string) int {
	c.results = statusResults(status.Empty())
	return c.execute(c, args, &c.results, c.run)
}

func (c *StatusCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	var named selection
	if err := named.read(ctx, &c.Meta, args); err != nil {
		return v, err
	}
	var nodes []*model.Node
	if !named.empty() {
		nodes, err = named.resolve(ctx, s)
		if err != nil {
			return v, err
		}
	}
	report, err := status.Read(ctx, s, nodes)
	if err != nil {
		return v, err
	}
	c.results = statusResults(report)
	return verdict.Passed(), nil
}
