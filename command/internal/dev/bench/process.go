package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// run is one measured process.
type run struct {
	cmd            *exec.Cmd
	started, ended time.Time
	done           chan struct{}

	mu    sync.Mutex
	lines []string
	peak  float64
}

func (b *bench) start(env []string, program string, args ...string) *run {
	return b.startInto(nil, env, program, args...)
}

// startInto is start with a file, if it is not nil, for standard output.
func (b *bench) startInto(stdout *os.File, env []string, program string, args ...string) *run {
	r := &run{cmd: exec.CommandContext(b.ctx, program, args...), done: make(chan struct{})}
	r.cmd.Env = slices.Concat([]string{"PATH=" + os.Getenv("PATH")}, b.Env(), env)
	reader, writer, err := os.Pipe()
	check(err)
	r.cmd.Stdout = writer
	r.cmd.Stderr = writer
	r.started = time.Now()
	if stdout != nil {
		r.cmd.Stdout = stdout
	}
	check(r.cmd.Start())
	check(writer.Close())
	var read sync.WaitGroup
	read.Go(func() {
		defer reader.Close()
		for scanner := bufio.NewScanner(reader); scanner.Scan(); {
			r.mu.Lock()
			r.lines = append(r.lines, scanner.Text())
			r.mu.Unlock()
		}
	})
	go func() {
		_ = r.cmd.Wait()
		r.ended = time.Now()
		read.Wait()
		close(r.done)
	}()
	return r
}

// watched samples the peak memory. The kernel's own figure for a child includes
// what its parent had when it forked.
func (r *run) watched() *run {
	go func() {
		for {
			peak := r.status("VmHWM:")
			r.mu.Lock()
			r.peak = max(r.peak, peak)
			r.mu.Unlock()
			select {
			case <-r.done:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	}()
	return r
}

// status reads one of the process's memory figures, in MB.
func (r *run) status(field string) float64 { return memoryMB(r.cmd.Process.Pid, field) }

func (b *bench) serverMB(field string) float64 { return memoryMB(b.Servers[0].PID(), field) }

func memoryMB(pid int, field string) float64 {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	fields := strings.Fields(string(data))
	if i := slices.Index(fields, field); i >= 0 {
		kb, _ := strconv.ParseFloat(fields[i+1], 64)
		return kb * 1024 / 1e6
	}
	return 0
}

func (r *run) peakMB() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peak
}

func (r *run) said(phrase string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.lines, func(line string) bool { return strings.Contains(line, phrase) })
}

// forget drops the output so far.
func (r *run) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lines = nil
}

// succeeds waits for the end. A run that failed measures nothing.
func (r *run) succeeds() *run {
	<-r.done
	if !r.cmd.ProcessState.Success() {
		check(fmt.Errorf("%v: %v\n%s", r.cmd.Args, r.cmd.ProcessState, r.tail()))
	}
	return r
}

// goesOn fails if the process has ended.
func (r *run) goesOn() {
	select {
	case <-r.done:
		check(fmt.Errorf("%v ended early:\n%s", r.cmd.Args, r.tail()))
	default:
	}
}

// tail is the end of the output of a process that has ended.
func (r *run) tail() string { return strings.Join(r.lines[max(0, len(r.lines)-8):], "\n") }

func (r *run) kill() {
	// It fails only for a process that has ended already.
	_ = r.cmd.Process.Kill()
	<-r.done
}

func (r *run) cpuSeconds() float64 {
	return (r.cmd.ProcessState.UserTime() + r.cmd.ProcessState.SystemTime()).Seconds()
}

// serverCPU is the processor time that the server has used so far.
func (b *bench) serverCPU() time.Duration {
	const tick, user, system = 10 * time.Millisecond, 13, 14
	fields := strings.Fields(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", b.Servers[0].PID())))))
	return time.Duration(must(strconv.Atoi(fields[user]))+must(strconv.Atoi(fields[system]))) * tick
}

// metered gives a proxy to the server, and the variable that points at it.
func (b *bench) metered() (*testcluster.Proxy, []string) {
	proxy := must(testcluster.NewProxy(b.Servers[0].Addr))
	proxy.SetIntercept(b.traced(nil))
	return proxy, []string{"NOMAD_ADDR=" + proxy.URL}
}

func (b *bench) await(what string, done func() bool) {
	check(testcluster.WaitFor(b.ctx, what, func() (bool, error) { return done(), nil }))
}

func (b *bench) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-b.ctx.Done():
		check(b.ctx.Err())
	}
}
