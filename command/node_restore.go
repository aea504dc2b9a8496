package command

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// NodeRestoreCommand returns a drained node to service.
type NodeRestoreCommand struct {
	Meta
	self        bool
	releaseTurn bool
	options     restore.Options
	results     restoreResults
}

// Name is the command's name.
func (c *NodeRestoreCommand) Name() string { return "node-restore" }

// Synopsis is the command's line in the general help.
func (c *NodeRestoreCommand) Synopsis() string { return "Return a drained node to service" }

// Help is the command's own help.
func (c *NodeRestoreCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *NodeRestoreCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *NodeRestoreCommand) AutocompleteArgs() complete.Predictor { return c.predict(c, findNodes) }

func (c *NodeRestoreCommand) manual() manual {
	return manual{
		arguments: "<node> | -self",
		description: `Waits for a node's agent to answer and for the drivers that it had, makes the
node eligible again, and waits until every system job that belongs on it runs,
and every pinned job is healthy. Exits 2 if one of them cannot be placed.

It undoes only a drain by nomad-ext, of a node that was eligible before. On a
node that is already in service, it only waits.`,
		acl: policy("host"),
		examples: `
nomad-ext node-restore worker-3
nomad-ext node-restore -self -if-ours -until=healthy -timeout=5m`,
		common: []string{"self", "until", "if-ours", "force", "soak", "release-turn"},
	}
}

func (c *NodeRestoreCommand) declare(f *flagSet) {
	f.toggle(&c.self, "self", "Restore this machine's node.")
	choice(f, &c.goal.Until, "until", judge.UntilRunning,
		"What the node's system jobs must be. A node that has a turn waits for healthy.",
		judge.UntilRunning, judge.UntilHealthy)
	f.toggle(&c.options.IfOurs, "if-ours", "Exit 0, changing nothing, if somebody else took the node out of service.")
	f.toggle(&c.options.Force, "force", "Return the node to service whoever took it out, and even without a driver that it had.")
	f.toggle(&c.releaseTurn, "release-turn", "Only free the node's turn, so that other hosts go on.")
	f.duration(&c.options.Soak, "soak", 0,
		"Then watch the node for this long, and keep its turn until then. With -if-ours, only a node that has a turn.")
	c.declareNotify(f)
	declarePartialView(f, &c.options.AllowPartialView)
	c.declareGrace(f, defaultGrace)
	c.declareGeneral(f)
	// At boot the agent may not be listening yet.
	c.config.Patient = true
}

// Run runs the command.
func (c *NodeRestoreCommand) Run(args []string) int {
	c.results = restoreResults{Allocations: []judge.AllocationResult{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *NodeRestoreCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	if err := c.checkExclusive(); err != nil {
		return v, err
	}
	name, err := c.nodeName(ctx, args, c.self)
	if err != nil {
		return v, err
	}
	if c.releaseTurn {
		return c.freeTurn(ctx, s, name)
	}
	id, err := awaitTarget(ctx, s, name)
	if err != nil {
		if wait.Cause(ctx, err).Code == verdict.CodeNotFound {
			_, failure := c.putBackForGone(ctx, s, name)
			err = cmp.Or(failure, err)
		}
		return v, err
	}
	c.options.Self = c.self
	c.options.Goal = c.goal
	c.options.Holder = host.Of(ctx).Self(c.Name())
	v, restored := restore.Run(ctx, s, id, c.options)
	c.results = restoreResults{
		Node: resultOf(restored.Node), Restored: restored.Changed, LeftAlone: restored.LeftAlone, Allocations: judge.Results(v),
	}
	return v, nil
}

func (c *NodeRestoreCommand) checkExclusive() error {
	return cmp.Or(c.flags.exclusive("if-ours", "force", "release-turn"), c.flags.exclusive("until", "release-turn"),
		c.flags.exclusive("soak", "release-turn"))
}

// freeTurn goes by the turns themselves, since Nomad may have forgotten their nodes.
func (c *NodeRestoreCommand) freeTurn(ctx context.Context, s wait.Session, name string) (v verdict.Verdict, err error) {
	if name == "" {
		name, err = awaitTarget(ctx, s, name)
	}
	if err != nil {
		return v, err
	}
	gone, err := c.putBackForGone(ctx, s, name)
	if err != nil {
		return v, err
	}
	if gone != nil {
		name = gone.ID
	}
	node, freed, err := hold.FreeTurns(ctx, s.Client, name)
	if gone != nil && wait.Cause(ctx, err).Code == verdict.CodeNotFound {
		node, err = gone, nil
	}
	if err == nil {
		var placed bool
		placed, err = voter.Release(ctx, s.Client, node.ID)
		freed = freed || placed
	}
	c.results.Node = resultOf(node)
	c.results.onlyTurn = true
	c.results.TurnReleased = freed
	return verdict.Passed(), err
}

// putBackForGone undoes the surges of a node that Nomad has forgotten, and gives that node.
func (c *NodeRestoreCommand) putBackForGone(ctx context.Context, s wait.Session, name string) (*model.Node, error) {
	if name == "" {
		return nil, nil
	}
	return surge.UndoForGone(ctx, s, name, host.Of(ctx).Self(c.Name()), fit.Goal{Drain: drained.Goal{Goal: c.goal}})
}

// awaitTarget believes the rejection of a token only from the leader. A client
// asks any server, one that has just started knows no token until it has replayed
// its log, and a 1.3 client remembers that answer for 30 s.
func awaitTarget(ctx context.Context, s wait.Session, name string) (string, error) {
	const noNode, doubts = "00000000-0000-0000-0000-000000000000", 45
	for doubted := 0; ; doubted++ {
		id, err := restoreTarget(ctx, s, name)
		if !cluster.Is(err, cluster.TokenRejected) || doubted == doubts {
			return id, err
		}
		if _, err := s.Client.Node(ctx, noNode); err != nil {
			return "", err
		}
		if err := cluster.Sleep(ctx, time.Second); err != nil {
			return "", err
		}
	}
}

// restoreTarget does not look up the agent's own node, which at boot may have
// yet to register.
func restoreTarget(ctx context.Context, s wait.Session, name string) (string, error) {
	if name == "" {
		return s.Client.SelfID(ctx)
	}
	node, err := s.Client.ResolveNode(ctx, name)
	if err != nil {
		return "", err
	}
	return node.ID, nil
}

type restoreResults struct {
	Node         *nodeResult
	Restored     bool
	LeftAlone    bool
	Allocations  []judge.AllocationResult
	TurnReleased bool `json:",omitempty"`
	// onlyTurn is set by -release-turn.
	onlyTurn bool
}

func (r *restoreResults) Headline() string {
	if r.onlyTurn && r.TurnReleased {
		return fmt.Sprintf("The turn of node %q is free", r.Node.Name)
	}
	if r.onlyTurn {
		return fmt.Sprintf("Node %q has no turn", r.Node.Name)
	}
	if r.LeftAlone {
		return fmt.Sprintf("Node %q was left as it is", r.Node.Name)
	}
	return fmt.Sprintf("Node %q is in service", r.Node.Name)
}

func (r *restoreResults) Summary(ids verdict.Names) [][]string {
	return allocationTable(r.Allocations, ids)
}
