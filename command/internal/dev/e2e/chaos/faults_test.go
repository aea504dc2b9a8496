package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// fault begins a while after the one before it is healed.
type fault struct {
	kind         testcluster.Fault
	after, lasts time.Duration
}

func (f fault) String() string { return fmt.Sprintf("(%s after %s for %s)", f.kind, f.after, f.lasts) }

const (
	leaderKilled    testcluster.Fault = "leader killed"
	leaderFrozen    testcluster.Fault = "leader frozen"
	quorumLost      testcluster.Fault = "quorum lost"
	agentRestarted  testcluster.Fault = "agent restarted"
	victimRestarted testcluster.Fault = "drained client restarted"
	spareRestarted  testcluster.Fault = "receiving client restarted"
	collected       testcluster.Fault = "garbage collection"
)

var (
	clusterFaults = []testcluster.Fault{leaderKilled, leaderFrozen, quorumLost, agentRestarted, victimRestarted, spareRestarted, collected}
	proxyFaults   = []testcluster.Fault{
		testcluster.Status429, testcluster.Status500, testcluster.Status502, testcluster.Status503, testcluster.Status504,
		testcluster.Reset, testcluster.Truncate, testcluster.HTML200, testcluster.NoIndex, testcluster.Swallow,
	}
)

// quirk is a fault that holds for a whole run.
type quirk string

const (
	lostAnswer   quirk = "write's answer lost"
	idleLimit    quirk = "idle limit"
	clockSkew    quirk = "clock skew"
	closedOutput quirk = "stdout closed"
)

var quirks = []quirk{lostAnswer, idleLimit, clockSkew, closedOutput}

// arrange sets up the quirks, and gives what undoes them.
func (r *run) arrange(cmd *exec.Cmd) (undo func()) {
	undo = func() {}
	for _, quirk := range r.quirks {
		switch quirk {
		case lostAnswer:
			r.proxy.LoseNextWriteAnswer()
		case idleLimit:
			r.proxy.SetIdleLimit(3 * time.Second)
		case clockSkew:
			r.proxy.SetRewrite(testcluster.ShiftClock(time.Duration(int(r.seed%2)*2-1) * 26 * time.Hour))
		case closedOutput:
			reader, writer, err := os.Pipe()
			must(r.t, errors.Join(err, reader.Close()))
			cmd.Stdout, undo = writer, func() { _ = writer.Close() }
		}
	}
	return undo
}

// inject applies the faults in turn while the command runs.
func (r *run) inject(running context.Context) error {
	// An address that never answered is meant to fail at once.
	for r.proxy.Stats().BytesToClient == 0 && !pause(running, 5*time.Millisecond) {
	}
	for _, f := range r.faults {
		if pause(running, f.after) {
			return nil
		}
		heal, err := r.begin(f.kind)
		if err != nil {
			return err
		}
		r.note(string(f.kind))
		pause(running, f.lasts)
		if err := heal(); err != nil {
			return err
		}
		r.note("healed")
	}
	return nil
}

func (r *run) begin(kind testcluster.Fault) (heal func() error, err error) {
	if slices.Contains(proxyFaults, kind) {
		r.proxy.SetFault(kind)
		return func() error { r.proxy.SetFault(testcluster.None); return nil }, nil
	}
	var leader *testcluster.Agent
	if err := persist("a leader", func() (err error) { leader, err = r.Leader(); return err }); err != nil {
		return nil, err
	}
	down := []*testcluster.Agent{leader}
	switch kind {
	case collected:
		return func() error { return nil }, persist("a collection", r.API.System().GarbageCollect)
	case leaderFrozen:
		return func() error { return leader.Signal(syscall.SIGCONT) }, leader.Signal(syscall.SIGSTOP)
	case quorumLost:
		down = append(down, r.Servers[(slices.Index(r.Servers, leader)+1)%len(r.Servers)])
	case agentRestarted:
		down[0] = r.entry()
	case victimRestarted:
		down[0] = r.victim()
	case spareRestarted:
		down[0] = r.spare()
	}
	for _, agent := range down {
		err = errors.Join(err, agent.Kill())
	}
	return func() error {
		results := make(chan error, len(down))
		for _, agent := range down {
			go func() { results <- agent.Restart(context.Background()) }()
		}
		var err error
		for range down {
			err = errors.Join(err, <-results)
		}
		return err
	}, err
}

// turn plays the twist, once the drain has begun, and lets batch jobs finish.
func (r *run) turn(running context.Context) error {
	if err := persist("the drain to begin", func() error {
		select {
		case <-running.Done():
			return nil
		default:
		}
		node, _, err := r.API.Nodes().Info(r.victim().NodeID, nil)
		if err == nil && node.SchedulingEligibility != "ineligible" {
			return errors.New("the node is eligible")
		}
		return err
	}); err != nil {
		r.note(err.Error())
	}
	pause(running, r.twistAt)
	for _, j := range r.jobs {
		if err := os.WriteFile(j.latch(r.Dir), nil, 0o644); err != nil {
			return err
		}
	}
	defer r.note(string(r.twist))
	switch r.twist {
	case lateRoom:
		return r.setEligible(r.spare(), true)
	case canceled:
		return r.setEligible(r.victim(), true)
	case purged:
		return r.purge(r.jobs[0])
	case interrupted:
		r.interrupted = r.process.Signal([]os.Signal{os.Interrupt, syscall.SIGTERM}[r.seed%2]) == nil
	}
	return nil
}
