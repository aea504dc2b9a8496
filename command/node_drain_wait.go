package command

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// NodeDrainWaitCommand drains a node, and waits until it can be switched off.
type NodeDrainWaitCommand struct {
	Meta
	drain   drainFlags
	self    bool
	stop    stopFlags
	pid     int
	signal  syscall.Signal
	results drainResults
}

// Name is the command's name.
func (c *NodeDrainWaitCommand) Name() string { return "node-drain-wait" }

// Synopsis is the command's line in the general help.
func (c *NodeDrainWaitCommand) Synopsis() string {
	return "Drain a node and wait until it is safe to switch off"
}

// Help is the command's own help.
func (c *NodeDrainWaitCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *NodeDrainWaitCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *NodeDrainWaitCommand) AutocompleteArgs() complete.Predictor { return c.predict(c, findNodes) }

func (c *NodeDrainWaitCommand) manual() manual {
	return manual{
		arguments: "<node> | -self",
		description: `Drains a node, and exits 0 only once every allocation on it has stopped,
its services are healthy elsewhere, and its migrating disks have arrived.
It refuses, before any change, a drain that would cost data or take a service
down, and returns the node to service if a move goes wrong. Exits 2 if something
cannot be placed, and 1 otherwise. Running it again is safe.`,
		acl: policy("host"),
		examples: `
nomad-ext node-drain-wait -self && poweroff
nomad-ext node-drain-wait -m='new disk' -surge=web worker-3
nomad-ext node-drain-wait -self -regardless -deadline=60s`,
		common: []string{"self", "m", "deadline", "surge", "pinned", "anytime", "disposable", "regardless", "guard"},
	}
}

func (c *NodeDrainWaitCommand) declare(f *flagSet) {
	f.toggle(&c.self, "self", "Drain this machine's node.")
	c.drain.declare(f, &c.Meta, c)
	c.drain.declareRegardless(f)
	f.toggle(new(bool), "yes", "Accepted for compatibility; this command never prompts.")
	f.toggle(&c.drain.values.AttachOnly, "monitor", "Only attach to an existing drain, and write nothing.")
	c.drain.declareTurns(f, 0)
	f.custom(flagInfo{name: "pid", value: "pid", usage: "On success, signal this process and wait until it is gone. May be empty."},
		func(text string) (err error) {
			c.pid, err = host.ParsePID(text)
			return err
		})
	c.signal = syscall.SIGTERM
	f.custom(flagInfo{
		name: "signal", value: "name", usage: "The signal for -pid.", fallback: "TERM",
		predictor: complete.PredictSet(host.SignalNames()...),
	},
		func(text string) (err error) {
			c.signal, err = host.ParseSignal(text)
			return err
		})
	c.stop.declare(f)
	c.declareGeneral(f)
	f.refuse("dry-run", `use "nomad-ext node-drain-plan", which takes the same flags`)
	f.refuse("disable", `to end a drain, use "nomad-ext node-restore"`)
	f.refuse("keep-ineligible", `to end a drain and stay out of service, `+
		`use "nomad node drain -disable -keep-ineligible"; "nomad-ext node-restore" returns the node`)
	f.refuse("detach", `exit 0 must mean that the node is safe to stop. `+
		`To start a drain without waiting, use "nomad node drain", and attach to it later with -monitor`)
}

// Run runs the command.
func (c *NodeDrainWaitCommand) Run(args []string) int {
	c.results = drainResults{Allocations: []drained.Move{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *NodeDrainWaitCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	options, err := c.options(s)
	if err != nil {
		return v, err
	}
	if options.Mode == drain.Regardless {
		s.Client.OutwaitSilence()
	}
	name, err := c.nodeName(ctx, args, c.self)
	if err != nil {
		return v, err
	}
	agent, err := c.openAgent(s)
	if err != nil {
		return v, err
	}
	c.results.whySkipped, err = c.stop.whySkip(ctx, s)
	c.results.Skipped = c.results.whySkipped != ""
	if err != nil || c.results.Skipped {
		return verdict.Passed(), err
	}
	node, err := resolveNode(ctx, s, name)
	if err != nil {
		return v, err
	}
	c.results.Node = resultOf(node)
	options.AcceptedDisks, err = disk.ResolveAccepted(ctx, s.Client, []*model.Node{node}, options.AcceptedDisks)
	if err != nil && options.Mode == drain.Regardless {
		// No loss is accepted then, which shows in the exit code.
		s.Monitor.Warn(wait.Cause(ctx, err))
	} else if err != nil {
		return v, err
	}
	if options.Hold.Purpose != model.ForShutdown && !options.AttachOnly {
		freeze.Warn(ctx, s)
	}
	v, c.results.Allocations = drain.Run(ctx, s, node, options)
	if v.Outcome() != verdict.Done || agent == nil {
		return v, nil
	}
	return v.Join(c.stopAgent(ctx, s, node, agent)), nil
}

func (c *NodeDrainWaitCommand) options(s wait.Session) (drain.Options, error) {
	if err := c.checkExclusive(); err != nil {
		return drain.Options{}, err
	}
	if len(c.flags.given("signal")) > 0 && len(c.flags.given("pid")) == 0 {
		s.Monitor.Tell(monitor.SignalWithoutPID)
	}
	machine := host.Of(c.Context)
	stopping := machine.Getenv("SERVICE_RESULT") != ""
	options, err := c.drain.optionsOfOne(&c.Meta, stopping)
	if c.self {
		options.Hold.BootID = machine.BootID()
	}
	if stopping || (c.self && options.Mode == drain.Regardless) {
		options.Hold.Purpose = model.ForShutdown
	}
	return options, err
}

func (c *NodeDrainWaitCommand) checkExclusive() error {
	for _, writes := range []string{
		"deadline", "no-deadline", "force", "m", "meta", "rollback", "surge", "max-concurrent", "guard", "regardless",
	} {
		if err := c.flags.exclusive("monitor", writes); err != nil {
			return err
		}
	}
	return c.flags.exclusive("skip-on-restart", "ahead-of")
}

// openAgent opens -pid's process before the drain, so that its ID cannot
// come to mean another. It gives nil if there is none.
func (c *NodeDrainWaitCommand) openAgent(s wait.Session) (*host.Process, error) {
	if c.pid == 0 {
		return nil, nil
	}
	agent, err := host.OpenProcess(c.pid)
	if errors.Is(err, host.ErrGone) {
		s.Monitor.Tell(monitor.ProcessGone(c.pid))
		return nil, nil
	}
	if err != nil {
		return nil, verdict.Because(verdict.CodeSignalFailed, verdict.Subject{},
			fmt.Sprintf("Process %d cannot be signalled: %s", c.pid, err))
	}
	return agent, nil
}

func (c *NodeDrainWaitCommand) stopAgent(
	ctx context.Context, s wait.Session, node *model.Node, agent *host.Process,
) verdict.Verdict {
	subject := verdict.Subject{NodeID: node.ID}
	if err := agent.Signal(c.signal); err != nil && !errors.Is(err, host.ErrGone) {
		return verdict.Of(verdict.Failed,
			verdict.Because(verdict.CodeSignalFailed, subject, fmt.Sprintf("Process %d cannot be signalled: %s", c.pid, err)))
	}
	open := verdict.Because(verdict.CodeAgentRunning, subject,
		fmt.Sprintf("Process %d was signalled (%s) and has yet to exit", c.pid, c.signal))
	v := verdict.Of(verdict.Waiting, open)
	s.Monitor.Show(v, open.Message)
	if err := agent.Wait(ctx); err != nil {
		return v.Abort(wait.Cause(ctx, err))
	}
	s.Monitor.Tell(monitor.ProcessExited(c.pid))
	c.results.AgentStopped = true
	return verdict.Passed()
}

type drainResults struct {
	Node         *nodeResult
	Allocations  []drained.Move
	Skipped      bool
	AgentStopped bool

	whySkipped string
}

func (r *drainResults) Headline() string {
	if r.Skipped {
		return "Not draining: " + r.whySkipped
	}
	return fmt.Sprintf("Node %q is safe to stop", r.Node.Name)
}

func (r *drainResults) Summary(ids verdict.Names) [][]string {
	rows := [][]string{{"Job", "Group", "Old", "New", "Node", "Disk", "Status"}}
	for _, m := range r.Allocations {
		job := model.JobKey{Namespace: m.Namespace, ID: m.JobID}
		rows = append(rows,
			[]string{job.String(), m.TaskGroup, ids.ID(m.OldID), ids.ID(m.NewID), m.NewNodeName, string(m.Disk), m.Outcome()})
	}
	return rows
}
