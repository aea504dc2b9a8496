package command

import (
	"context"
	"errors"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/status"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// StatusCommand shows what nomad-ext has under way.
type StatusCommand struct {
	Meta
	gauges  bool
	results statusResults
}

// Name is the command's name.
func (c *StatusCommand) Name() string { return "status" }

// Synopsis is the command's line in the general help.
func (c *StatusCommand) Synopsis() string {
	return "Show what is out of service, and why"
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
still waits for; every roll; turns and their queues; hosts that need a reboot; the
freeze; lost disks; counts that a surge has left raised; and the servers. With names, it
shows only what concerns those nodes.

It writes nothing and waits for nothing, and exits 0 if it could read.`,
		acl: policy("read-only") + " It warns of what the token hides.",
		examples: `
nomad-ext status
nomad-ext status -json worker-3`,
		common: []string{"format"},
	}
}

func (c *StatusCommand) declare(f *flagSet) {
	info := flagInfo{
		name: "format", value: "text|prometheus", fallback: "text", predictor: complete.PredictSet("text", "prometheus"),
		usage: "With prometheus, write gauges for node_exporter's textfile collector.",
	}
	f.custom(info, func(text string) error {
		format := strings.ToLower(trimmed(text))
		c.gauges = format == "prometheus"
		c.output.Quiet = c.output.Quiet || c.gauges
		if !c.gauges && format != "text" {
			return errors.New("use one of text, prometheus; for JSON, pass -json")
		}
		return nil
	})
	c.declareGeneral(f)
}

// Run runs the command.
func (c *StatusCommand) Run(args []string) int {
	c.results = statusResults(status.Empty())
	return c.execute(c, args, &c.results, c.run)
}

func (c *StatusCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	if c.gauges && c.output.JSON {
		return v, usageError("-json and -format=prometheus cannot be used together")
	}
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
	if c.gauges {
		c.Ui.Output(gaugesOf(report, s.Monitor.Warnings(), s.Client.Now()))
	}
	return verdict.Passed(), nil
}
