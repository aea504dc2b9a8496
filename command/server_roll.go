package command

import (
	"context"
	"fmt"
	"slices"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/serverroll"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// ServerRollCommand restarts or upgrades a region's servers.
type ServerRollCommand struct {
	Meta
	runs    runFlags
	options serverroll.Options
	results serverRollResults
}

// Name is the command's name.
func (c *ServerRollCommand) Name() string { return model.CommandServerRoll }

// Synopsis is the command's line in the general help.
func (c *ServerRollCommand) Synopsis() string { return "Restart or upgrade the servers, one at a time" }

// Help is the command's own help.
func (c *ServerRollCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *ServerRollCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *ServerRollCommand) AutocompleteArgs() complete.Predictor { return c.predict(c, findServers) }

func findServers(ctx context.Context, client *cluster.Client, _ string) []string {
	servers, _ := client.Members(ctx)
	return quorum.Names(quorum.Present(servers))
}

func (c *ServerRollCommand) manual() manual {
	return manual{
		arguments: "-exec=<command> [<server>...]",
		description: `For each server of the region in turn, or each that is named: proves that the
others keep quorum, runs -exec, and waits until the server has stopped, has caught
up and votes. Followers go first, and the leader hands over before it goes. It
stops at the first failure. It drains nothing; for that, use node-roll.

Progress is stored in Nomad, so the same command resumes from any machine.
-address must lead to a server.`,
		acl: policy("roll") + " Only a management token can hand leadership over.",
		examples: `
nomad-ext server-roll -dry-run
nomad-ext server-roll \
  -exec='ssh "$NOMAD_EXT_SERVER_ADDRESS" sudo systemctl restart nomad'
nomad-ext server-roll -exec=./upgrade -limit=1 -soak=5m`,
		common: []string{"exec", "verify", "soak", "limit", "dry-run", "yes", "run-id", "retry-failed"},
	}
}

func (c *ServerRollCommand) declare(f *flagSet) {
	o := &c.options
	f.required("exec", "command",
		"A shell command that restarts one server. It gets NOMAD_EXT_SERVER_NAME, _ID, _ADDRESS and _VERSION.",
		nil, func(text string) { o.Exec = text })
	f.duration(&o.RestartGrace, "restart-grace", defaultRestartGrace,
		"How long a server may go on running after -exec has ended, before that counts as a failure.")
	f.list(&o.Verify, "verify", "command",
		"A shell command that must exit 0 once the server votes again. It is retried until -server-timeout.", nil)
	f.duration(&o.Soak, "soak", 0, "Watch each server for this long before going on, and fail it if it stops or falls behind.")
	f.duration(&c.runs.Timeout.After, "server-timeout", defaultTargetTimeout,
		"Fail a server that takes longer than this from its -exec, not counting -soak. 0 is no limit. "+
			"Also the default of -retry-for.")
	c.runs.declare(f, serverroll.Noun, c.predict(c, findServers))
	c.declareNotify(f)
	c.declareGeneral(f)
	f.refuse("namespace", "servers belong to a region; choose that with -region")
	f.refuse("fail-fast", "it always stops at the first failure")
	c.runs.outlastAgent(f, &c.Meta)
}

// Run runs the command.
func (c *ServerRollCommand) Run(args []string) int {
	c.results = serverRollResults{Servers: []run.Result{}}
	c.windDown = c.runs.windDown
	return c.execute(c, args, &c.results, c.run)
}

func (c *ServerRollCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	if err := c.check(ctx, args); err != nil {
		return v, err
	}
	found, err := c.runs.find(ctx, &c.Meta, s)
	if err != nil {
		return v, err
	}
	// With nothing to resume, a hook and no names ask for every server.
	if c.runs.Line.Selection == "" && (!found.Exists() || (found.Closed && c.options.Exec != "")) {
		c.runs.Line.Selection = selectionOf(nil)
	}
	c.options.DryRun = c.runs.DryRun
	c.runs.Soak = c.options.Soak
	c.runs.Timeout.Flag = "server-timeout"
	work := serverroll.Work{Session: s, Options: c.options}
	v, c.results.runResults, c.results.Servers = c.runs.drive(ctx, &c.Meta, s, found, work)
	return v, nil
}

func (c *ServerRollCommand) check(ctx context.Context, args []string) error {
	if err := c.runs.check(c.flags); err != nil {
		return err
	}
	given, err := c.readArguments(ctx, args, listSeparators)
	c.options.Names = given.names
	switch {
	case err != nil:
		return err
	case len(args) > 0 && len(given.names) == 0:
		return usageError("No server is named; leave the arguments out to roll them all")
	case c.runs.stop && len(args) > 0:
		return usageError("-stop takes no servers; name the run with -run-id")
	case c.options.Exec == "" && !c.runs.stop && !c.runs.abort && !c.runs.DryRun:
		return usageError("Give -exec, the command that restarts a server")
	}
	// With only a name, a resume takes the servers that its run has.
	if len(given.names) > 0 || c.runs.Line.RunID == "" {
		c.runs.Line.Selection = selectionOf(given.names)
	}
	return nil
}

func selectionOf(servers []string) string {
	return fmt.Sprintf("servers %q", slices.Compact(slices.Sorted(slices.Values(servers))))
}

type serverRollResults struct {
	runResults
	Servers []run.Result
}

func (r *serverRollResults) Headline() string { return r.headline(serverroll.Noun) }

func (r *serverRollResults) Summary(ids verdict.Names) [][]string {
	return r.summary(serverroll.Noun, r.Servers, ids)
}
