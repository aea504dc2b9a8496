package command

import (
	"context"
	"fmt"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const maxFreezeMessage = 500

// FreezeCommand holds back reboots and runs, or lets them go on.
type FreezeCommand struct {
	Meta
	message string
	length  time.Duration
	end     bool
	results freezeResults
}

// Name is the command's name.
func (c *FreezeCommand) Name() string { return "freeze" }

// Synopsis is the command's line in the general help.
func (c *FreezeCommand) Synopsis() string { return "Hold back reboots and rolls, as in an incident" }

// Help is the command's own help.
func (c *FreezeCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *FreezeCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes nothing, since the command takes no arguments.
func (c *FreezeCommand) AutocompleteArgs() complete.Predictor { return complete.PredictNothing }

func (c *FreezeCommand) manual() manual {
	return manual{
		arguments: "[-end]",
		description: `While a freeze stands, no host of the region starts a reboot, no roll starts
another node or server, and rebalance makes no move. What has begun finishes. A drain by
hand warns, and a shutdown is never held up. "nomad-ext status" shows who froze the cluster,
when and why.`,
		acl: policy("roll"),
		examples: `
nomad-ext freeze -m='database outage' -for=4h
nomad-ext freeze -end`,
		common: []string{"m", "for", "end"},
	}
}

func (c *FreezeCommand) declare(f *flagSet) {
	f.text(&c.message, "m", "reason", "Why, for whoever is held back.", nil)
	f.duration(&c.length, "for", 0, "End the freeze after this long. Default: it stands until -end.")
	f.toggle(&c.end, "end", "Lift the freeze.")
	c.declareGeneral(f)
	f.refuse("namespace", "a freeze covers the whole region")
	f.refuse("fail-fast", "it waits for nothing")
	f.refuse("verbose", "it has no more to show")
}

// Run runs the command.
func (c *FreezeCommand) Run(args []string) int { return c.execute(c, args, &c.results, c.run) }

func (c *FreezeCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	if err := c.checkFlags(args); err != nil {
		return v, err
	}
	if c.end {
		c.results.Ended, err = freeze.End(ctx, s.Client)
	} else {
		c.results.Freeze, err = freeze.Start(ctx, s.Client, host.Of(ctx).Self(c.Name()), trimmed(c.message), c.length)
	}
	return verdict.Passed(), err
}

func (c *FreezeCommand) checkFlags(args []string) error {
	switch {
	case len(args) > 0:
		return usageError("This command takes no arguments; give a reason with -m, or lift the freeze with -end")
	case c.end && len(c.flags.given("m", "for")) > 0:
		return usageError("-end goes with neither -m nor -for")
	case c.length == 0 && len(c.flags.given("for")) > 0:
		return usageError("-for must be above zero; leave it out for a freeze that stands until -end")
	case len(c.message) > maxFreezeMessage:
		return usageError(fmt.Sprintf("-m is longer than the limit of %d bytes", maxFreezeMessage))
	default:
		return nil
	}
}

type freezeResults struct {
	// Freeze is the one that stands afterwards.
	Freeze *freeze.Freeze
	Ended  bool
}

func (r *freezeResults) Headline() string {
	switch {
	case r.Freeze != nil:
		return "The cluster is " + r.Freeze.String()
	case r.Ended:
		return "The freeze is lifted"
	default:
		return "The cluster was not frozen"
	}
}

func (r *freezeResults) Summary(verdict.Names) [][]string { return nil }
