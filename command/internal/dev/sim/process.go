package sim

import (
	"bytes"
	"context"
	"fmt"
	"net/http/httptrace"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command"
	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
)

// Killed is the exit code of a process that was killed.
const Killed = -1

// Process is one run of a command. Set its fields before time passes.
type Process struct {
	// Token is its NOMAD_TOKEN. With ACLs, the default is the management token.
	Token string
	// Env is what it reads through host.Machine.
	Env   map[string]string
	Stdin string
	// Writes counts its requests that may have changed something, and Requests all of them.
	Writes, Requests int

	world *World
	args  []string
	pid   int
	// host is nil on a machine that runs no client, where the address leads to a server.
	host     *nomad.Node
	hostname string
	boots    int
	bootID   string

	signals chan os.Signal
	cancel  context.CancelFunc
	code    int
	faults  map[int]*writeFault
	// held is what has come for it while it is paused.
	held []func()

	// The world's mutex guards these.
	ended bool
	// thaw is set while it is paused or dead, and closed when it may go on.
	thaw                     chan struct{}
	stdout, stderr, combined bytes.Buffer
}

// Run runs a command to its end on an operator's workstation.
func (w *World) Run(args ...string) *Process {
	w.Helper()
	p := w.Start(args...)
	p.Wait()
	return p
}

// Start starts a command on an operator's workstation.
func (w *World) Start(args ...string) *Process { return w.StartOn("workstation", args...) }

// StartOn starts a command on the machine of a name. On a node's, it talks to that
// node's agent, and dies when the power goes. Any other name is a workstation's.
func (w *World) StartOn(hostname string, args ...string) *Process {
	p := &Process{
		Env: map[string]string{}, world: w, args: args, pid: 101 + len(w.processes), hostname: hostname, bootID: "boot-of-" + hostname,
		signals: make(chan os.Signal, 2), cancel: func() {}, faults: map[int]*writeFault{},
	}
	if w.config.ACL {
		p.Token = nomad.ManagementToken
	}
	for _, n := range w.Nodes() {
		if n.Name == hostname {
			p.host = n
			p.boots = n.Boots()
			p.bootID = n.BootID()
		}
	}
	w.mu.Lock()
	w.processes = append(w.processes, p)
	w.mu.Unlock()
	p.deliver(p.launch)
	return p
}

func (p *Process) launch() {
	w := p.world
	w.Note("%d starts on %s: %s", p.pid, p.hostname, strings.Join(p.args, " "))
	meta := command.NewMeta(strings.NewReader(p.Stdin), output{p, &p.stdout}, output{p, &p.stderr})
	meta.Signals = p.signals
	meta.Version = "sim"
	meta.Nomad = &cluster.Config{Address: "http://" + loopback, Token: p.Token, Dial: p.dial}
	// A paused process stops at its next request, whatever that request's deadline.
	ctx := httptrace.WithClientTrace(crash.Context(), &httptrace.ClientTrace{GetConn: func(string) { p.freeze() }})
	ctx, cancel := context.WithCancel(host.With(ctx, machine{p}))
	meta.Context = ctx
	all := commands(meta)
	i := slices.IndexFunc(all, func(c runner) bool { return c.Name() == p.args[0] })
	if i < 0 {
		cancel()
		w.Fatalf("the simulation's list of commands lacks %q", p.args[0])
	}
	p.cancel = cancel
	go func() {
		code := all[i].Run(p.args[1:])
		p.send(message{order: "exit", act: func() { p.end(code) }})
	}()
}

// end takes the process off the network. Its goroutines stop where they next need that.
func (p *Process) end(code int) {
	w := p.world
	if p.ended {
		return
	}
	w.Note("%d exits with %d", p.pid, code)
	p.code = code
	w.mu.Lock()
	p.ended = true
	if p.thaw == nil {
		p.thaw = make(chan struct{})
	}
	w.mu.Unlock()
}

// freeze blocks a goroutine of the process for as long as that is paused or dead.
func (p *Process) freeze() {
	p.world.mu.Lock()
	thaw := p.thaw
	p.world.mu.Unlock()
	if thaw != nil {
		<-thaw
	}
}

// deliver has something happen to the process after a moment, or after its pause. The
// moment depends on the seed, the process and the time alone. So all that a process
// asks at once takes equally long, in whatever order its goroutines ran.
func (p *Process) deliver(f func()) {
	const least, spread = 200 * time.Microsecond, 3 * time.Millisecond
	chance := p.world.Chance(uint64(time.Now().UnixNano()), uint64(p.pid))
	p.world.After(least+time.Duration(chance%uint64(spread)), func() { p.whenAwake(f) })
}

func (p *Process) whenAwake(f func()) {
	switch {
	case p.ended:
	case p.thaw != nil:
		p.held = append(p.held, f)
	default:
		f()
	}
}

// Wait lets time pass until the process has ended, and gives its exit code.
func (p *Process) Wait() int {
	p.world.Helper()
	if !p.ended {
		p.world.Until(p.String()+" to exit", p.Ended)
	}
	return p.code
}

// Ended reports whether it has exited or been killed.
func (p *Process) Ended() bool { return p.ended }

// Expect waits, and ends the test unless the process exits with a code and has printed
// each of some texts.
func (p *Process) Expect(code int, texts ...string) *Process {
	p.world.Helper()
	if got := p.Wait(); got != code {
		p.world.Fatalf("%s exited with %d, not %d", p, got, code)
	}
	for _, text := range texts {
		if !strings.Contains(p.Output(), text) {
			p.world.Fatalf("%s did not print %q", p, text)
		}
	}
	return p
}

func (p *Process) String() string {
	return fmt.Sprintf("process %d (%s)", p.pid, strings.Join(p.args, " "))
}

// Output is what it has printed on both streams.
func (p *Process) Output() string { return p.read(&p.combined) }

// Stdout is what it has printed on standard output.
func (p *Process) Stdout() string { return p.read(&p.stdout) }

// Stderr is what it has printed on standard error.
func (p *Process) Stderr() string { return p.read(&p.stderr) }

func (p *Process) read(stream *bytes.Buffer) string {
	p.world.mu.Lock()
	defer p.world.mu.Unlock()
	return stream.String()
}

type output struct {
	process *Process
	stream  *bytes.Buffer
}

func (o output) Write(text []byte) (int, error) {
	o.process.world.mu.Lock()
	defer o.process.world.mu.Unlock()
	if !o.process.ended {
		o.stream.Write(text)
		o.process.combined.Write(text)
	}
	return len(text), nil
}
