package e2e

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// output collects a stream while a test reads it.
type output struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.String()
}

// process is one run of a program.
type process struct {
	w              *world
	cmd            *exec.Cmd
	stdout, stderr output
	ended          chan struct{}
	// looks counts the reports that the command is waiting. It is nil for another program.
	looks *atomic.Int64
}

// reason is a reason or a warning in JSON output.
type reason struct {
	Code, Message                                string
	Namespace, JobID, TaskGroup, AllocID, NodeID string
	Server                                       string
	Details                                      []string
}

// document is the start of every command's JSON output.
type document struct {
	Command, Outcome  string
	ExitCode          int
	Reasons, Warnings []reason
}

// command prepares a program, which inherits none of Nomad's variables.
func (w *world) command(program string, args ...string) *process {
	p := &process{w: w, cmd: exec.CommandContext(w.ctx(), program, args...), ended: make(chan struct{})}
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOMAD_") || strings.HasPrefix(v, "CONSUL_") || strings.HasPrefix(v, "NOTIFY_SOCKET=")
	})
	p.cmd.Env = slices.Concat(inherited, w.env)
	p.cmd.Stdout = &p.stdout
	p.cmd.Stderr = &p.stderr
	p.cmd.WaitDelay = time.Second
	return p
}

func (p *process) start() *process {
	p.w.t.Helper()
	if p.cmd.Path == binary {
		p.listen()
		p.detectRaces()
	}
	p.w.must(p.cmd.Start())
	go func() {
		_ = p.cmd.Wait()
		close(p.ended)
	}()
	return p
}

// start runs nomad-ext in the background.
func (w *world) start(args ...string) *process {
	w.t.Helper()
	return w.command(binary, args...).start()
}

// run runs nomad-ext, and checks its exit code.
func (w *world) run(code int, args ...string) *process {
	w.t.Helper()
	return w.start(args...).exits(code)
}

// pipe is like run, with standard input.
func (w *world) pipe(code int, input string, args ...string) *process {
	w.t.Helper()
	p := w.command(binary, args...)
	p.cmd.Stdin = strings.NewReader(input)
	return p.start().exits(code)
}

func (p *process) text() string { return p.stderr.String() + p.stdout.String() }

func (p *process) fail(problem string) {
	p.w.t.Helper()
	p.w.t.Fatalf("%s: %s\n%s", strings.Join(p.cmd.Args[1:], " "), problem, p.text())
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

// exits waits for the end, and checks the exit code.
func (p *process) exits(code int) *process {
	p.w.t.Helper()
	<-p.ended
	if p.cmd.ProcessState.ExitCode() != code {
		p.fail("unexpected " + p.cmd.ProcessState.String())
	}
	return p
}

// says waits until each phrase has been printed.
func (p *process) says(phrases ...string) *process {
	p.w.t.Helper()
	for _, phrase := range phrases {
		for running := true; !strings.Contains(p.text(), phrase); running = p.running() {
			if !running {
				p.fail("never said: " + phrase)
			}
			time.Sleep(20 * time.Millisecond)
		}
	}
	return p
}

// omits checks that a phrase has not been printed.
func (p *process) omits(phrase string) *process {
	p.w.t.Helper()
	if strings.Contains(p.text(), phrase) {
		p.fail("should not have said: " + phrase)
	}
	return p
}

// keepsWaiting checks that the process does not end for a while. On a busy machine
// a while can pass before it has looked at all, so the time counts only as it
// reports, twice a second, that it has looked and is waiting.
func (p *process) keepsWaiting(d time.Duration) *process {
	p.w.t.Helper()
	const reportEvery = 500 * time.Millisecond
	end := time.Now().Add(d)
	enough := func() bool { return true }
	if p.looks != nil {
		wanted := p.looks.Load() + int64(max(d/reportEvery, 1))
		enough = func() bool { return p.looks.Load() >= wanted }
	}
	for time.Now().Before(end) || !enough() {
		select {
		case <-p.ended:
			p.fail("ended too early, or never reported that it waits")
		case <-time.After(20 * time.Millisecond):
		}
	}
	return p
}

func (p *process) signal(signal os.Signal) { p.w.must(p.cmd.Process.Signal(signal)) }

// kill ends the process at once, and waits for that.
func (p *process) kill() {
	p.signal(os.Kill)
	<-p.ended
}

// decode reads the one JSON document on an ended process's standard output.
func decode[T any](p *process) (value T) {
	p.w.t.Helper()
	if err := json.Unmarshal([]byte(p.stdout.String()), &value); err != nil {
		p.fail("standard output is not one JSON document: " + err.Error())
	}
	return value
}

func (p *process) find(kind string, list []reason, code string) reason {
	p.w.t.Helper()
	i := slices.IndexFunc(list, func(r reason) bool { return r.Code == code })
	if i < 0 {
		p.fail("no " + kind + " " + code)
	}
	return list[i]
}

// reason finds a reason in the output of a run with -json.
func (p *process) reason(code string) reason {
	p.w.t.Helper()
	return p.find("reason", decode[document](p).Reasons, code)
}

// warning finds a warning in the output of a run with -json.
func (p *process) warning(code string) reason {
	p.w.t.Helper()
	return p.find("warning", decode[document](p).Warnings, code)
}
