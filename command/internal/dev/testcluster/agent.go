package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

const (
	// startLimit turns an agent that never gets ready into an error with its log.
	startLimit  = 90 * time.Second
	answerLimit = 2 * time.Second
	logExcerpt  = 3000
)

var crashStart = regexp.MustCompile(`(?m)^(panic|fatal error): `)

// Agent is one Nomad server or client.
type Agent struct {
	Name       string
	NodeID     string // of a client that has registered
	Addr       string // URL of its HTTP API
	DataDir    string
	ConfigPath string
	LogPath    string
	Binary     string // the nomad program of its next start

	cluster *Cluster
	ports   *ports
	api     *api.Client

	mu      sync.Mutex
	process *os.Process
	exited  chan struct{}
}

// API returns a client for this agent, with the management token.
func (a *Agent) API() *api.Client { return a.api }

// AllocDir returns the directory that holds an allocation's "alloc" directory
// and one for each of its tasks.
func (a *Agent) AllocDir(allocID string) string {
	return filepath.Join(a.DataDir, "alloc", allocID)
}

// VolumeDir returns the directory behind one of Client.HostVolumes.
func (a *Agent) VolumeDir(name string) string {
	return filepath.Join(filepath.Dir(a.DataDir), "volumes", name)
}

// PID returns the ID of the agent's latest process, or 0 if it never ran.
func (a *Agent) PID() int {
	if process, _ := a.current(); process != nil {
		return process.Pid
	}
	return 0
}

// Signal sends sig to the agent alone, not to its tasks.
func (a *Agent) Signal(sig os.Signal) error {
	process, _ := a.current()
	if process == nil {
		return os.ErrProcessDone
	}
	return process.Signal(sig)
}

// Kill ends the agent, if it runs, and waits until it is gone. Its tasks live on.
func (a *Agent) Kill() error {
	process, exited := a.current()
	if process == nil {
		return nil
	}
	if err := process.Kill(); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-exited
	return nil
}

// Restart kills the agent, starts it with the same configuration and data, and
// waits until it answers.
func (a *Agent) Restart(ctx context.Context) error {
	if err := errors.Join(a.Kill(), a.spawn()); err != nil {
		return err
	}
	return a.await(ctx, "an answer", func(q *api.QueryOptions) error {
		// A server without a leader answers 500, and may need its peers first.
		_, err := a.api.Raw().Query("/v1/agent/health", &struct{}{}, q)
		if _, answered := errors.AsType[api.UnexpectedResponseError](err); answered {
			return nil
		}
		return err
	})
}

func (a *Agent) close() error {
	defer a.ports.release()
	a.api.Close()
	return a.Kill()
}

func (a *Agent) current() (*os.Process, <-chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.process, a.exited
}

func (a *Agent) alive() bool {
	process, exited := a.current()
	select {
	case <-exited:
		return false
	default:
		return process != nil
	}
}

// Crash gives the start of the last panic or fatal error in the agent's log, or "".
func (a *Agent) Crash() string {
	log, _ := os.ReadFile(a.LogPath)
	starts := crashStart.FindAllIndex(log, -1)
	if len(starts) == 0 {
		return ""
	}
	crash := log[starts[len(starts)-1][0]:]
	return string(crash[:min(len(crash), logExcerpt)])
}

func (a *Agent) spawn() error {
	log, err := os.OpenFile(a.LogPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()

	cmd := exec.Command(a.Binary, "agent", "-config", a.ConfigPath)
	cmd.Dir = a.cluster.Dir
	cmd.Stdout = log
	cmd.Stderr = log
	cmd.SysProcAttr = agentAttributes()
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOMAD_") || strings.HasPrefix(v, "CONSUL_") || strings.HasPrefix(v, "VAULT_")
	})
	// Killed plugins leave their sockets in TMPDIR.
	cmd.Env = append(cmd.Env, "TMPDIR="+a.cluster.Dir, marker(a.cluster.Dir))

	started := make(chan error)
	exited := make(chan struct{})
	go func() {
		// The parent-death signal fires when the forking thread ends, so that
		// thread must last as long as the agent.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.process = cmd.Process
	a.exited = exited
	return nil
}

// marker is an environment entry that all of an agent's descendants inherit.
func marker(dir string) string { return "TESTCLUSTER_DIR=" + dir }

// await retries check until it passes or the agent exits.
func (a *Agent) await(ctx context.Context, what string, check func(*api.QueryOptions) error) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	var last error
	err := WaitFor(ctx, what, func() (bool, error) {
		if !a.alive() {
			return false, errors.New("the agent exited")
		}
		last = check((&api.QueryOptions{}).WithContext(ctx))
		return last == nil, nil
	})
	if err != nil {
		log, _ := os.ReadFile(a.LogPath)
		return fmt.Errorf("agent %s: %w\nits log ends:\n%s", a.Name, errors.Join(err, last), log[max(0, len(log)-logExcerpt):])
	}
	return nil
}

// lostItsPort recognizes a start that failed because another program took a
// port between the check and the bind. Nomad says so only in its log.
func lostItsPort(err error) bool {
	return err != nil && strings.Contains(err.Error(), "address already in use")
}
