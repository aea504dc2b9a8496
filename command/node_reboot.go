package command

import (
	"context"
	"fmt"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/reboot"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// NodeRebootCommand lets a host drain and reboot itself when it needs to.
type NodeRebootCommand struct {
	Meta
	drain   drainFlags
	options reboot.Options
	abort   bool
	results rebootResults
}

// Name is the command's name.
func (c *NodeRebootCommand) Name() string { return "node-reboot" }

// Synopsis is the command's line in the general help.
func (c *NodeRebootCommand) Synopsis() string {
	return "Drain and reboot this host, if it needs it"
}

// Help is the command's own help.
func (c *NodeRebootCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *NodeRebootCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes nothing, since the command takes no arguments.
func (c *NodeRebootCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *NodeRebootCommand) manual() manual {
	return manual{
		arguments: "-exec=<command>",
		description: `If the window is open and this host needs a reboot: waits for its turn, drains this
machine's node, and runs -exec. If the window closes first or the drain fails, it returns
the node to service and does not run -exec. With no reboot due it exits 0 at once, as it does
under a freeze or a shutdown lock.

nomad-ext-reboot.timer runs it. After the boot, node-restore returns the node to
service and frees its turn.`,
		acl: policy("host"),
		examples: `
nomad-ext node-reboot -window='Sat,Sun 22:00-04:00' -exec='systemctl reboot'`,
		common: []string{"exec", "window", "if", "max-concurrent", "turn-group", "notify"},
	}
}

func (c *NodeRebootCommand) declare(f *flagSet) {
	o := &c.options
	f.required("exec", "command", "The shell command that reboots this host. Required.", nil, func(text string) { o.Exec = text })
	f.required("if", "command",
		"A shell command that exits 0 if a reboot is needed, and 1 if not. Default: whether "+reboot.Marker+" exists.",
		nil, func(text string) { o.If = text })
	window := flagInfo{
		name: "window", value: "[days ]from-to",
		usage: `When a reboot may begin, in local time, such as "Mon-Fri 02:00-05:00". Default: at any time.`,
	}
	f.custom(window, func(text string) error {
		parsed, err := host.ParseWindow(text)
		o.Window = &parsed
		return err
	})
	f.toggle(&c.abort, "abort", "Only return the node to service, if a node-reboot that has ended left it drained.")
	c.drain.declareTurns(f, 1)
	c.declareNotify(f)
	c.drain.declare(f, &c.Meta, c)
	c.declareGeneral(f)
}

// Run runs the command.
func (c *NodeRebootCommand) Run(args []string) int {
	c.results = rebootResults{Decision: reboot.Undecided}
	return c.execute(c, args, &c.results, c.run)
}

func (c *NodeRebootCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	c.options.Drain, err = c.drain.options(&c.Meta)
	switch {
	case err != nil:
		return v, err
	case len(args) > 0:
		return v, usageError("This command takes no arguments: it acts on the host that it runs on")
	case c.options.Exec == "" && !c.abort:
		return v, usageError("Say how this host reboots, as in -exec='systemctl reboot'")
	case !c.drain.values.Rollback:
		return v, usageError("-rollback cannot be turned off: a node that stayed drained would keep its turn")
	}
	c.options.Drain.Rollback = true
	c.options.Drain.Hold.Purpose = model.ForReboot
	c.options.Drain.Hold.BootID = host.Of(ctx).BootID()
	act := reboot.Run
	if c.abort {
		act = reboot.Abort
	}
	v, result := act(ctx, s, c.options)
	c.results = rebootResults{Decision: result.Decision, Node: resultOf(result.Node)}
	if !result.Period.Opens.IsZero() {
		c.results.Window = &result.Period
	}
	return v, nil
}

type rebootResults struct {
	Decision reboot.Decision
	Node     *nodeResult
	Window   *host.Period
}

func (r *rebootResults) Headline() string {
	switch r.Decision {
	case reboot.OutsideWindow:
		return "The window opens " + r.Window.Opens.Format(reboot.TimeLayout)
	case reboot.NotNeeded:
		return "This host needs no reboot"
	case reboot.AlreadyRebooted:
		return "This host has booted since the window opened, and waits for the next one"
	case reboot.LeftAlone:
		return fmt.Sprintf("Node %q was left as it is", r.Node.Name)
	case reboot.Frozen, reboot.Locked:
		return "This host needs a reboot, and is held back"
	case reboot.Aborted:
		return fmt.Sprintf("Node %q is in service again", r.Node.Name)
	case reboot.NothingToAbort:
		return "No reboot was left half done"
	default:
		return fmt.Sprintf("Node %q is drained, and its reboot was asked for", r.Node.Name)
	}
}

func (r *rebootResults) Summary(verdict.Names) [][]string { return nil }
