package command

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
)

const defaultDeadline = time.Hour

// drainFlags are the flags that describe a drain, for the commands that start
// or preview one.
type drainFlags struct {
	values            drain.Options
	force, noDeadline bool
	guard, enable     bool
	regardless        bool
	message           string
}

// declare declares the flags that every such command has.
func (d *drainFlags) declare(f *flagSet, m *Meta, c definition) {
	defer f.under(drainSection)()
	d.declareNomads(f)
	d.guard = true
	f.toggle(&d.guard, "guard", "On by default: move services a few instances at a time, and stop at the first bad replacement. "+
		"-guard=false leaves them to Nomad's own drain.")
	d.declareConsent(f, m, c)
	d.declareWait(f, m)
}

// declareNomads declares the flags of "nomad node drain".
func (d *drainFlags) declareNomads(f *flagSet) {
	f.duration(&d.values.Deadline, "deadline", defaultDeadline,
		"How long to wait for moves and batch work. The default drain then gives up; Nomad's own stops what is left.")
	f.toggle(&d.noDeadline, "no-deadline", "Give allocations as long as they take to move or finish.")
	f.toggle(&d.force, "force", "Stop every allocation at once, with Nomad's own drain.")
	f.toggle(&d.values.IgnoreSystem, "ignore-system", "Leave system jobs running.")
	f.text(&d.message, "m", "message", "Why the node is out of service, for status to show.", nil)
	f.pairs(&d.values.Meta, "meta", "Metadata to store with the drain.")
	d.enable = true
	f.toggle(&d.enable, "enable", "Accepted for compatibility with \"nomad node drain\".")
}

func declarePartialView(f *flagSet, target *bool) {
	f.toggle(target, "allow-partial-view", "Go on, with a warning, when the token may not see every namespace.")
}

// declareConsent declares the flags that accept a risk.
func (d *drainFlags) declareConsent(f *flagSet, m *Meta, c definition) {
	defer f.under(riskSection)()
	given := &d.values.Consent
	jobs := func(patterns *consent.Patterns, risk consent.Risk, usage string) {
		f.list((*[]string)(patterns), string(risk), "job", usage, m.predict(c, m.findJobs(cluster.AllNamespaces)))
	}
	jobs(&given.Surge, consent.Surge,
		"Start extra instances of this job elsewhere before it moves.")
	jobs(&given.Pinned, consent.Pinned, "Let this job wait for its node if it has nowhere else to go.")
	jobs(&given.Anytime, consent.Anytime,
		"Let all of this job's instances be down at once, and the deadline cut its batch work off.")
	jobs(&given.Disposable, consent.Disposable, "Let this job's local data be left behind or lost.")
	f.list(&d.values.AcceptedDisks, "accept-lost-disk", "allocation",
		"Go on although this allocation's disk was lost, and may lie only on the node.", nil)
	f.toggle(&d.values.AllowUnsure, "allow-unsure", "Treat a plan that is unsure as one that fits.")
	declarePartialView(f, &d.values.AllowPartialView)
}

// declareRegardless declares -regardless, for the commands that are about one drain.
func (d *drainFlags) declareRegardless(f *flagSet) {
	f.toggle(&d.regardless, "regardless",
		"The host goes down whatever happens: refuse nothing, and move all that gains from moving. "+
			"Implied in a systemd stop command.")
}

// declareWait declares the flags that say what a drain waits for.
func (d *drainFlags) declareWait(f *flagSet, m *Meta) {
	choice(f, &m.goal.Until, "until", judge.UntilHealthy, "How far to follow replacements. Disks are always waited for.",
		judge.UntilHealthy, judge.UntilRunning, judge.UntilStopped)
	choice(f, &d.values.Preflight, "preflight", fit.PreflightStrict,
		"Plan before draining. strict refuses unless everything fits; auto only if a migrating disk has nowhere to go.",
		fit.PreflightAuto, fit.PreflightStrict, fit.PreflightOff)
	f.list(&d.values.Gates, "gate", "command",
		"A shell command that must exit 0, once Nomad's conditions hold, before the node counts as safe.", nil)
	f.toggle(new(bool), "require-verified-disks",
		"Accepted for compatibility; a disk whose arrival cannot be verified always fails.")
	d.values.Rollback = true
	f.toggle(&d.values.Rollback, "rollback",
		"On by default: after a failure, return the node to service. -rollback=false keeps a failed drain in force.")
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
		return run.CheckID(d.values.TurnGroup)
	})
}

// options checks the flags, and gives the drain that they describe.
func (d *drainFlags) options(m *Meta) (drain.Options, error) {
	options := d.values
	options.Goal = m.goal
	options.Hold = model.Hold{Purpose: model.ByHand, Holder: host.Of(m.Context).Self(m.name)}
	if options.MaxConcurrent > 0 {
		options.Hold.Purpose = model.ForTurn
	}
	if m.namespace != cluster.AllNamespaces {
		options.Consent.Namespace = m.namespace
	}
	options.Consent.Hurried = d.force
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
	options.GuardGiven = len(m.flags.given("guard")) > 0
	if d.force || !d.guard {
		options.Mode = drain.Plain
		options.Rollback = d.asksForRollback(m)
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

// asksForRollback is for the modes that roll nothing back by default.
func (d *drainFlags) asksForRollback(m *Meta) bool {
	return d.values.Rollback && len(m.flags.given("rollback")) > 0
}

// optionsOfOne is options for the commands that are about one drain, which has more modes
// than those of a roll or a reboot. stopping says that systemd runs us as a stop command.
func (d *drainFlags) optionsOfOne(m *Meta, stopping bool) (drain.Options, error) {
	options, err := d.options(m)
	switch {
	case options.GuardGiven && d.guard:
		return options, err
	case options.Mode == drain.Plain || options.AttachOnly:
		options.Mode = drain.Plain
	case d.regardless || stopping:
		options.Mode = drain.Regardless
	case options.Preflight == fit.PreflightOff:
		options.Mode = drain.Plain
	default:
		return options, err
	}
	options.Rollback = d.asksForRollback(m)
	if len(m.flags.given("preflight")) == 0 {
		options.Preflight = fit.PreflightAuto
	}
	return options, err
}
