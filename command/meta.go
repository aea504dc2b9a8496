// Package command holds nomad-ext's subcommands.
package command

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/mitchellh/cli"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/notify"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Meta is what every command is given, and the flags that all of them take.
type Meta struct {
	// Ui takes all messages, and writes them to Streams.
	Ui      cli.Ui
	Streams *monitor.Streams
	Stdin   io.Reader
	// Signals delivers SIGINT, SIGTERM and SIGHUP.
	Signals <-chan os.Signal
	Version string
	// Context is the process's. A simulation puts its own host.Machine in it.
	Context context.Context
	// Nomad, if set, stands for the environment variables that say how to reach Nomad.
	Nomad *cluster.Config

	config    cluster.Config
	namespace string
	output    monitor.Options
	syslog    bool
	timeout   time.Duration
	failFast  bool
	goal      judge.Goal
	notify    notify.Options

	// name is the running command's.
	name  string
	flags *flagSet
	// completing holds the arguments on a line that is being completed.
	completing []string
	// monitor is set while a command runs.
	monitor  *monitor.Monitor
	notifier *notify.Notifier
	// settle, if set, is called once the flags are parsed, for defaults that depend on others.
	settle func()
	// windDown, if set, is called for a first Ctrl-C, and reports whether it
	// took care of it.
	windDown func() bool
}

// definition is a command that talks to Nomad.
type definition interface {
	Name() string
	manual() manual
	// declare declares all of the command's flags.
	declare(*flagSet)
}

func flagsOf(c definition) *flagSet {
	flags := newFlagSet()
	if _, reads := c.(configurable); reads {
		declareSettings(flags)
	}
	c.declare(flags)
	return flags
}

// body is a command's own work, given its arguments less the flags.
type body func(ctx context.Context, s wait.Session, args []string) (verdict.Verdict, error)

func usageError(message string) error {
	return verdict.Because(verdict.CodeUsage, verdict.Subject{}, message)
}

// execute is the frame of every Run: it parses, connects, runs the body, and
// reports results, which the body fills in as far as it gets.
func (m *Meta) execute(c definition, args []string, results monitor.Results, run body) int {
	m.name = c.Name()
	args, faults := applySettings(c, args)
	m.flags = flagsOf(c)
	args, err := m.flags.parse(args)
	if isHelp(err) {
		text := help(c)
		if errors.Is(err, errHelpAll) {
			text = fullHelp(c)
		}
		m.Ui.Output(text)
		m.Streams.Flush()
		return 0
	}
	if err != nil {
		err = usageError(strings.ToUpper(err.Error()[:1]) + err.Error()[1:])
	} else {
		err = m.flags.exclusive("verbose", "quiet")
	}
	if m.settle != nil {
		m.settle()
	}
	m.config.Token = strings.TrimSpace(m.config.Token)
	m.goal.Names.FullIDs = m.output.Verbose
	m.output.Secrets = []string{m.config.Token, os.Getenv("NOMAD_TOKEN")}
	mon := monitor.New(m.Ui, m.Streams, m.output)
	defer m.openSyslog(mon)()
	m.notifier = notify.New(m.Context, mon, m.name, m.notify)
	if err == nil {
		err = faults.report(mon)
	}

	interrupt, stop := m.watchSignals()
	defer stop()
	ctx := interrupt
	if m.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, m.timeout,
			verdict.Because(verdict.CodeTimeout, verdict.Subject{}, fmt.Sprintf("Timed out after %s (-timeout)", m.timeout)))
		defer cancel()
	}

	var v verdict.Verdict
	if err == nil {
		v, err = m.connected(ctx, mon, args, run)
	}
	if err != nil {
		reason := wait.Cause(ctx, err)
		if reason.Code == verdict.CodeUsage {
			reason.Details = append(reason.Details, fmt.Sprintf(`For help, run "nomad-ext %s -h"`, c.Name()))
		}
		v = v.Abort(reason)
	}
	if crash.Context().Err() != nil && !v.Has(verdict.CodeInternal) {
		v = v.Abort(wait.Cause(crash.Context(), nil))
	}
	m.notifier.Close(v)
	return mon.Close(interrupt, c.Name(), v, results)
}

// connected runs the body with a client.
func (m *Meta) connected(ctx context.Context, mon *monitor.Monitor, args []string, run body) (v verdict.Verdict, err error) {
	defer crash.Into(&err)
	m.config.OnOutage = func(cause error) {
		if cause == nil {
			mon.Tell(monitor.NomadAnswers)
		} else {
			mon.Tell(monitor.NomadSilent(cause))
		}
	}
	client, err := m.client()
	if err != nil {
		return v, usageError("Cannot connect: " + err.Error())
	}
	defer client.Close()
	m.monitor = mon
	defer mon.Doing(client.Activity)()
	defer host.NotifySystemd(ctx, mon.Status)()
	return run(ctx, wait.Session{Client: client, Monitor: mon, FailFast: m.failFast, Notifier: m.notifier}, args)
}

func (m *Meta) client() (*cluster.Client, error) {
	m.config.UserAgent = "nomad-ext/" + m.Version
	return cluster.New(m.config)
}

func (m *Meta) openSyslog(mon *monitor.Monitor) (flush func()) {
	if !m.syslog {
		return func() {}
	}
	send, flush, err := monitor.OpenSyslog()
	if err != nil {
		mon.Warn(verdict.Because(verdict.CodeSyslog, verdict.Subject{}, "Nothing goes to syslog: "+err.Error()))
		return func() {}
	}
	mon.CopyTo(send)
	return flush
}

// watchSignals gives a context that a signal ends, as does a panic.
func (m *Meta) watchSignals() (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(m.Context)
	crash.Go(func() {
		for first := true; ; first = false {
			select {
			case <-ctx.Done():
				return
			case signal := <-m.Signals:
				if !first || signal != os.Interrupt || m.windDown == nil || !m.windDown() {
					cancel(verdict.Because(verdict.CodeInterrupted, verdict.Subject{}, fmt.Sprintf("Stopped by a signal (%s)", signal)))
				}
			}
		}
	})
	return ctx, func() { cancel(nil) }
}

// NewMeta gives the Meta of a process with these streams.
func NewMeta(stdin io.Reader, stdout, stderr io.Writer) Meta {
	streams := monitor.NewStreams(stdout, stderr)
	return Meta{Ui: streams.Ui(), Streams: streams, Stdin: stdin, Context: crash.Context()}
}
