package command

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/roll"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const defaultDeadline = time.Hour

// nodeName gives the one node that a command was asked about, which is empty
// for -self. It makes no request.
func (m *Meta) nodeName(ctx context.Context, args []string, self bool) (string, error) {
	given, err := m.readArguments(ctx, args, listSeparators)
	switch {
	case err != nil:
		return "", err
	case self && len(args) == 0:
		return "", nil
	case !self && len(given.names) == 1:
		return given.names[0], nil
	default:
		return "", usageError("Name exactly one node, or pass -self")
	}
}

// resolveNode reads a node by name, or the agent's own if name is empty.
func resolveNode(ctx context.Context, s wait.Session, name string) (*model.Node, error) {
	if name == "" {
		var err error
		name, err = s.Client.SelfID(ctx)
		if err != nil {
			return nil, err
		}
	}
	return s.Client.ResolveNode(ctx, name)
}

// drainFlags are the flags that describe a drain, for the commands that start
// or preview one.
type drainFlags struct {
	values            drain.Options
	force, noDeadline bool
	guard, enable     bool
	message           string
}

// declareDrain declares the flags of "nomad node drain".
func (d *drainFlags) declareDrain(f *flagSet) {
	f.duration(&d.values.Deadline, "deadline", defaultDeadline,
		"When Nomad stops whatever is still on the node. Under the guard, services stay and the command fails.")
	f.toggle(&d.noDeadline, "no-deadline", "Give allocations as long as they take to move or finish.")
	f.toggle(&d.force, "force", "Stop every allocation at once.")
	f.toggle(&d.values.IgnoreSystem, "ignore-system", "Leave system jobs running.")
	f.text(&d.message, "m", "message", "A message to store with the drain.", nil)
	f.pairs(&d.values.Meta, "meta", "Metadata to store with the drain.")
	d.enable = true
	f.toggle(&d.enable, "enable", "Accepted for compatibility with \"nomad node drain\".")
	f.toggle(&d.values.AllowUnsure, "allow-unsure", "Treat a plan that is unsure as one that fits.")
	declarePartialView(f, &d.values.AllowPartialView)
}

func declarePartialView(f *flagSet, target *bool) {
	f.toggle(target, "allow-partial-view", "Go on, with a warning, when the token may not see every namespace.")
}

func (d *drainFlags) declareSurge(f *flagSet, m *Meta, c definition) {
	f.list((*[]string)(&d.values.Surge), "surge", "job",
		"Start extra instances of this job elsewhere before draining. Takes * and ?, and job@namespace.",
		m.predict(c, m.findJobs(cluster.AllNamespaces)))
	f.list((*[]string)(&d.values.Pinned), "pinned", "job",
		"Let this job wait for its node if it has nowhere else to go. Takes the patterns of -surge.",
		m.predict(c, m.findJobs(cluster.AllNamespaces)))
}

// declareGuard declares -guard, which is on or off unless it is given.
func (d *drainFlags) declareGuard(f *flagSet, byDefault bool) {
	d.guard = byDefault
	usage := "Move services first, each only while its group is healthy and has room, and stop at the first bad replacement."
	if byDefault {
		usage += " On unless -force or -guard=false is given."
	}
	f.toggle(&d.guard, "guard", usage)
}

// declareWait declares the flags that say what a drain waits for.
func (d *drainFlags) declareWait(f *flagSet, m *Meta, preflight fit.Preflight) {
	choice(f, &m.goal.Until, "until", judge.UntilHealthy, "How far to follow replacements. Disks are always waited for.",
		judge.UntilHealthy, judge.UntilRunning, judge.UntilStopped)
	choice(f, &d.values.Preflight, "preflight", preflight,
		"Plan before draining. auto refuses if a migrating disk has nowhere to go; strict refuses unless everything fits.",
		fit.PreflightAuto, fit.PreflightStrict, fit.PreflightOff)
	f.list(&d.values.Gates, "gate", "command",
		"A shell command that must exit 0, once Nomad's conditions hold, before the node counts as safe.", nil)
	f.toggle(&d.values.RequireVerifiedDisks, "require-verified-disks", "Fail if a disk's arrival cannot be verified.")
	f.list(&d.values.AcceptedDisks, "accept-lost-disk", "allocation",
		"Go on although this allocation's disk was lost, and may lie only on the node.", nil)
	f.toggle(&d.values.Rollback, "rollback", "On failure, cancel our drain and restore the node's earlier eligibility.")
	m.declareGrace(f, defaultGrace)
	m.declareFollowing(f)
}

// declareTurns declares the flags by which hosts take turns.
func (d *drainFlags) declareTurns(f *flagSet, fallback int) {
	const mostTurns = 100
	d.values.MaxConcurrent = fallback
	info := flagInfo{
		name: "max-concurrent", value: "n",
		usage: "First wait for one of this many turns. The node keeps its turn until node-restore finds it healthy.",
	}
	if fallback > 0 {
		info.fallback = strconv.Itoa(fallback)
	}
	f.custom(info, wholeNumber(&d.values.MaxConcurrent, 1, mostTurns))
	d.values.TurnGroup = hold.DefaultTurnGroup
	f.custom(flagInfo{
		name: "turn-group", value: "name", usage: "The queue to wait in. Each has its own turns.", fallback: hold.DefaultTurnGroup,
	}, func(text string) error {
		d.values.TurnGroup = strings.TrimSpace(text)
		return roll.CheckRunID(d.values.TurnGroup)
	})
}

// options checks the flags, and gives the drain that they describe.
func (d *drainFlags) options(m *Meta) (drain.Options, error) {
	options := d.values
	options.Goal = m.goal
	options.Holder = host.Of(m.Context).Self(m.name)
	if len(m.flags.given("turn-group")) > 0 && options.MaxConcurrent == 0 {
		return options, usageError("-turn-group needs -max-concurrent")
	}
	if err := m.flags.exclusive("deadline", "no-deadline", "force"); err != nil {
		return options, err
	}
	if err := m.flags.exclusive("guard", "force"); err != nil {
		return options, err
	}
	if !d.enable {
		return options, usageError(`-enable=false has no meaning here; to end a drain, use "nomad-ext node-restore"`)
	}
	switch {
	case len(m.flags.given("guard")) > 0:
		options.Guard = drain.GuardAsked
	case d.guard && !d.force:
		options.Guard = drain.GuardByDefault
	}
	options.DeadlineGiven = len(m.flags.given("deadline", "no-deadline", "force")) > 0
	switch {
	case d.force:
		options.Deadline = -time.Second
	case d.noDeadline:
		options.Deadline = 0
	case d.values.Deadline == 0:
		return options, usageError("-deadline must be above zero; use -force or -no-deadline instead")
	}
	for key := range options.Meta {
		if strings.HasPrefix(key, model.MetaPrefix) {
			return options, usageError(fmt.Sprintf("-meta keys that start with %q are reserved", model.MetaPrefix))
		}
	}
	if d.message != "" {
		options.Meta["message"] = d.message
	}
	return options, nil
}
