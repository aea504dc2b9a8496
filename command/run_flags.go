package command

import (
	"bufio"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/posener/complete"
	"golang.org/x/term"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// defaultRestartGrace is how long systemd gives a unit to stop, so by then a host
	// that is going down has stopped its agent.
	defaultRestartGrace  = 90 * time.Second
	defaultTargetTimeout = 30 * time.Minute
)

var (
	// ownFlags are about one process of a run: what it is to do, and how patient it is. A run
	// remembers every other flag that it was started with, but for the general ones.
	ownFlags = []string{
		"yes", "dry-run", "run-id", "limit", "skip", "retry-failed", "stop", "abort", "max-failures", "notify", "notify-after",
		"node-timeout", "server-timeout", "restart-grace", "placement-grace", "stuck-after",
		"all", "class", "datacenter", "pool", "node-meta", "retire",
	}
	// protectingFlags are remembered from a resume too. Consent that is given on one ends with it.
	protectingFlags = []string{"surge", "pinned", "wait-restart", "soak"}
	// deadlineFlags exclude each other, so one on a resume replaces them all.
	deadlineFlags = []string{"deadline", "no-deadline", "force"}
)

// runFlags are what the commands that make runs have in common.
type runFlags struct {
	run.Options
	yes, abort, stop bool
	engine           atomic.Pointer[run.Engine]
}

// declare takes what the command calls a target, and a completion of their names.
func (r *runFlags) declare(f *flagSet, noun string, targets complete.Predictor) {
	defer f.under(runSection)()
	limit := flagInfo{name: "limit", value: "n",
		usage: fmt.Sprintf("Do only this many more %ss, and exit 0. Default: all.", noun)}
	f.custom(limit, wholeNumber(&r.Limit, 1, 1_000_000))
	f.toggle(&r.DryRun, "dry-run", "Print the order and the plan, and change nothing.")
	f.toggle(&r.yes, "yes", "Do not ask first. Required without a terminal.")
	id := flagInfo{name: "run-id", value: "name",
		usage: "The name under which progress is stored. Default: that of this command line's unfinished run, or a new one."}
	f.custom(id, func(text string) error {
		r.Line.RunID = strings.TrimSpace(text)
		return run.CheckID(r.Line.RunID)
	})
	f.toggle(&r.RetryFailed, "retry-failed",
		fmt.Sprintf("On a resume, run -exec again for each failed %s. It also declares that an earlier -exec is over.", noun))
	f.list(&r.Skip, "skip", noun, fmt.Sprintf("Pass this %s over, and leave it as it is.", noun), targets)
	f.toggle(&r.stop, "stop", fmt.Sprintf("Ask a live run to finish the %ss in hand, and wait until it has ended.", noun))
	f.toggle(&r.abort, "abort", "Undo what an abandoned run left, and forget it.")
}

// outlastAgent gives the agent at -address as long to come back as any other target.
func (r *runFlags) outlastAgent(f *flagSet, m *Meta) {
	m.settle = func() {
		if limit := r.Timeout.After; len(f.given("retry-for")) == 0 && (limit == 0 || limit > m.config.RetryFor) {
			m.config.RetryFor = limit
		}
	}
}

// check refuses the flags that would have no effect beside -stop or -abort.
func (r *runFlags) check(f *flagSet, notWithAbort ...string) error {
	for _, info := range f.flags {
		if info.section == generalSection || slices.Contains([]string{"stop", "run-id", "yes"}, info.name) {
			continue
		}
		if err := f.exclusive("stop", info.name); err != nil {
			return err
		}
	}
	for _, name := range append(notWithAbort, "dry-run", "verify", "soak", "limit", "retry-failed", "skip", "restart-grace") {
		if err := f.exclusive("abort", name); err != nil {
			return err
		}
	}
	return nil
}

// find gives the run that the line goes on with, if any, and sets the flags that it remembers.
func (r *runFlags) find(ctx context.Context, m *Meta, s wait.Session) (run.Stored, error) {
	f := m.flags
	r.Line.Command = m.name
	r.Line.Commands = map[string][]string{}
	r.Line.Choices = map[string][]string{}
	for _, info := range f.flags {
		switch typed := f.typed[info.name]; {
		case typed == nil || info.section == generalSection || slices.Contains(ownFlags, info.name):
		case info.value != "command":
			r.Line.Choices[info.name] = typed
		case info.repeated:
			r.Line.Commands[info.name] = typed
		default:
			r.Line.Commands[info.name] = typed[len(typed)-1:]
		}
	}
	if r.stop || r.abort {
		return run.Stored{}, nil
	}
	found, err := run.Find(ctx, s, r.Line)
	switch {
	case err != nil:
	case !found.Exists() && r.RetryFailed && r.Line.RunID == "":
		err = usageError("-retry-failed finds no unfinished run of this line; name the run with -run-id")
	case found.Exists() && found.Inherited == nil:
		err = r.recall(f, found, s.Monitor)
	}
	return found, err
}

// recall sets the flags that a run was started with. One that is given now wins, or adds to a list.
func (r *runFlags) recall(f *flagSet, found run.Stored, mon *monitor.Monitor) error {
	given := r.Line.Choices
	r.Line.Choices = map[string][]string{}
	maps.Copy(r.Line.Choices, found.Choices)
	newDeadline := slices.ContainsFunc(deadlineFlags, func(name string) bool { return given[name] != nil })
	var kept []string
	for _, info := range f.flags {
		now := given[info.name]
		// What is stored is other people's text, which is never run.
		if info.value == "command" || info.section == generalSection || slices.Contains(ownFlags, info.name) {
			continue
		}
		added := slices.DeleteFunc(slices.Clone(found.Choices[info.name]), func(value string) bool {
			return slices.Contains(now, value) || (now != nil && !info.repeated)
		})
		if newDeadline && slices.Contains(deadlineFlags, info.name) {
			added = nil
		}
		for _, value := range added {
			if err := f.set.Set(info.name, value); err != nil {
				return usageError(fmt.Sprintf("Run %q was started with -%s=%s, which cannot be used: %s", found.ID, info.name,
					value, err))
			}
			kept = append(kept, "-"+info.name+"="+judge.ShellWord(value))
		}
		if now != nil && slices.Contains(protectingFlags, info.name) {
			r.Line.Choices[info.name] = slices.Concat(added, now)
		}
	}
	if len(kept) > 0 && !found.Closed {
		mon.Tell(monitor.RunKeeps(strings.Join(kept, " ")))
	}
	return nil
}

// windDown is for a first Ctrl-C.
func (r *runFlags) windDown() bool {
	engine := r.engine.Load()
	return engine != nil && engine.WindDown()
}

// drive does what the line asks with a run.
func (r *runFlags) drive(
	ctx context.Context, m *Meta, s wait.Session, found run.Stored, work run.Work,
) (verdict.Verdict, runResults, []run.Result) {
	r.Holder = host.Of(ctx).Self(m.name)
	r.Quiet = m.output.Quiet
	if !r.yes {
		r.Confirm = func(ctx context.Context) error { return m.confirm(ctx, s) }
	}
	engine := run.New(s, r.Options, work)
	r.engine.Store(engine)
	var v verdict.Verdict
	switch {
	case r.abort:
		v = engine.Abort(ctx)
	case r.stop:
		v = engine.Stop(ctx)
	default:
		v = engine.Run(ctx, found)
	}
	results := runResults{RunID: engine.ID(), DryRun: r.DryRun, Aborted: r.abort, Stopped: r.stop}
	if r.DryRun && !found.Exists() {
		results.RunID = r.Line.RunID
	}
	targets := engine.Results()
	for _, target := range targets {
		if target.Outcome != verdict.Done {
			results.Left++
		}
	}
	return v, results, targets
}

// confirm asks on the terminal whether to go ahead.
func (m *Meta) confirm(ctx context.Context, s wait.Session) error {
	refusal := verdict.Because(verdict.CodeNotConfirmed, verdict.Subject{},
		"Nothing was changed: there is no terminal to ask on; pass -yes")
	if input, ok := m.Stdin.(*os.File); !ok || !term.IsTerminal(int(input.Fd())) {
		return refusal
	}
	s.Monitor.Flush()
	fmt.Fprint(m.Streams.Stderr, "\nGo ahead? [y/N] ")
	answer := make(chan string, 1)
	crash.Go(func() {
		line, _ := bufio.NewReader(m.Stdin).ReadString('\n')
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

type runResults struct {
	RunID   string
	DryRun  bool
	Aborted bool
	Stopped bool
	// Left counts the targets that are neither done nor skipped.
	Left int
}

func (r runResults) headline(noun string) string {
	switch {
	case r.DryRun:
		return "Dry run: nothing stands in the way of what was planned, and nothing was changed"
	case r.Aborted:
		return fmt.Sprintf("Run %q is aborted", r.RunID)
	case r.Stopped:
		return fmt.Sprintf("Run %q is not running, and has %s left", r.RunID, verdict.Plural(r.Left, noun))
	case r.Left > 0:
		return fmt.Sprintf("The limit is reached, with %s left; go on with -run-id=%s", verdict.Plural(r.Left, noun), r.RunID)
	default:
		return "The roll is done"
	}
}

func (r runResults) summary(noun string, targets []run.Result, ids verdict.Names) [][]string {
	if r.DryRun || r.Aborted {
		return nil
	}
	return run.Table(noun, targets, ids)
}
