package sim

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// machine is a process's host.Machine. Its methods run in the process's goroutines.
type machine struct{ *Process }

func (m machine) Self(command string) model.Holder {
	return model.Holder{Command: command, User: "operator", Host: m.hostname, PID: m.pid, Process: m.bootID}
}

func (m machine) Exited(holder model.Holder) bool {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	lives := func(p *Process) bool { return p.pid == holder.PID && !p.ended }
	return holder.Process == m.bootID && !slices.ContainsFunc(m.world.processes, lives)
}

func (m machine) Runs(holder model.Holder) bool {
	return holder.Process == m.bootID && !m.Exited(holder)
}

func (m machine) BootID() string { return m.bootID }

func (m machine) Getenv(name string) string { return m.Env[name] }

func (m machine) ShutdownLocks(context.Context) ([]host.Lock, error) {
	m.world.mu.Lock()
	defer m.world.mu.Unlock()
	return m.world.locks[m.hostname], nil
}

// SetShutdownLocks says which programs block a machine's shutdown from now on.
func (w *World) SetShutdownLocks(hostname string, locks ...host.Lock) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.locks[hostname] = locks
}

// Call is one run of a hook. The function that stands for the command sets its outcome.
type Call struct {
	Process *Process
	// Env holds the variables that the product has added, and Node is the one that they name.
	Env   map[string]string
	Node  *nomad.Node
	Stdin string

	// Takes is how long it runs.
	Takes  time.Duration
	Code   int
	Output string
	// Then, if set, is called at its end, unless it was cut off.
	Then func()
}

// Hook has a function stand for a shell command, such as that of -exec.
func (w *World) Hook(command string, f func(*Call)) { w.hooks[command] = f }

func (m machine) Shell(ctx context.Context, command string, env []string, output io.Writer) (int, error) {
	call := &Call{Process: m.Process, Env: map[string]string{}}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		call.Env[name] = value
	}
	return m.call(ctx, command, call, output)
}

func (m machine) Feed(ctx context.Context, command string, input []byte, output io.Writer) (int, error) {
	return m.call(ctx, command, &Call{Process: m.Process, Stdin: string(input)}, output)
}

func (m machine) call(ctx context.Context, command string, call *Call, output io.Writer) (int, error) {
	m.freeze()
	var cutOff atomic.Bool
	ended := make(chan struct{})
	m.send(message{order: fmt.Sprint(command, call.Env, call.Stdin), act: func() { m.runHook(command, call, &cutOff, ended) }})
	select {
	case <-ended:
		_, err := io.WriteString(output, call.Output)
		return call.Code, err
	case <-ctx.Done():
		// A paused process could not end its hook until it goes on.
		m.freeze()
		cutOff.Store(true)
		return -1, ctx.Err()
	}
}

func (p *Process) runHook(command string, call *Call, cutOff *atomic.Bool, ended chan struct{}) {
	w := p.world
	hook := w.hooks[command]
	if hook == nil {
		w.Fatalf("%s runs %q, for which the test has set no hook", p, command)
	}
	if cutOff.Load() {
		return
	}
	for _, n := range w.Nodes() {
		if n.Name == call.Env["NOMAD_EXT_NODE_NAME"] {
			call.Node = n
		}
	}
	w.Note("%d runs %q for %s", p.pid, command, call.Env["NOMAD_EXT_NODE_NAME"])
	hook(call)
	w.After(call.Takes, func() {
		if p.ended || cutOff.Load() {
			return
		}
		if call.Then != nil {
			call.Then()
		}
		p.deliver(func() { close(ended) })
	})
}
