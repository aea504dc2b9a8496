package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// faultKind is a failure of the machinery, which must not change a command's answer.
type faultKind = testcluster.Fault

// fault begins a while after the one before it is healed.
type fault struct {
	kind         faultKind
	after, lasts time.Duration
}

func (f fault) String() string { return fmt.Sprintf("(%s after %s for %s)", f.kind, f.after, f.lasts) }

const (
	leaderKilled    faultKind = "leader killed"
	leaderFrozen    faultKind = "leader frozen"
	quorumLost      faultKind = "quorum lost"
	agentRestarted  faultKind = "agent restarted"
	victimRestarted faultKind = "drained client restarted"
	spareRestarted  faultKind = "receiving client restarted"
)

var (
	serverFaults = []faultKind{leaderKilled, leaderFrozen, quorumLost}
	agentFaults  = []faultKind{agentRestarted, victimRestarted, spareRestarted}
	proxyFaults  = []faultKind{
		testcluster.Status429, testcluster.Status500, testcluster.Status502, testcluster.Status503, testcluster.Status504,
		testcluster.Reset, testcluster.Truncate, testcluster.HTML200, testcluster.NoIndex, testcluster.Swallow,
	}
)

// quirk is a fault that holds for a whole run.
type quirk string

const (
	lostAnswer   quirk = "write's answer lost"
	idleLimit    quirk = "idle limit"
	closedOutput quirk = "progress output closed"
)

var quirks = []quirk{lostAnswer, idleLimit, closedOutput}

// arrange sets up the quirks that are a proxy's.
func (r *run) arrange(proxy *testcluster.Proxy) {
	for _, quirk := range r.scenario.quirks {
		switch quirk {
		case lostAnswer:
			proxy.LoseNextWriteAnswer()
		case idleLimit:
			proxy.SetIdleLimit(3 * time.Second)
		case closedOutput:
		}
	}
}

// inject applies the faults in turn while the commands run.
func (r *run) inject(running context.Context, attempts []*attempt) error {
	for _, f := range r.scenario.faults {
		if pause(running, f.after) {
			return nil
		}
		heal, err := r.begin(f.kind, attempts)
		if err != nil {
			return err
		}
		r.journal.note("%s", f.kind)
		pause(running, f.lasts)
		if err := heal(); err != nil {
			return err
		}
		r.journal.note("healed")
	}
	return nil
}

func (r *run) begin(kind faultKind, attempts []*attempt) (heal func() error, err error) {
	if slices.Contains(proxyFaults, kind) {
		set := func(kind faultKind) {
			for _, a := range attempts {
				a.proxy.SetFault(kind)
			}
		}
		set(kind)
		return func() error {
			set(testcluster.None)
			return nil
		}, nil
	}
	var leader *testcluster.Agent
	err = persist("a leader", func() (err error) {
		leader, err = r.cluster.Leader()
		return err
	})
	if err != nil {
		return nil, err
	}
	servers := r.cluster.Servers
	down := []*testcluster.Agent{leader}
	switch kind {
	case leaderFrozen:
		return func() error { return leader.Signal(syscall.SIGCONT) }, leader.Signal(syscall.SIGSTOP)
	case quorumLost:
		down = append(down, servers[(slices.Index(servers, leader)+1)%len(servers)])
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
		r.power.Lock()
		defer r.power.Unlock()
		var restarts errgroup.Group
		for _, agent := range down {
			if !r.isOff(agent.Name) {
				restarts.Go(func() error { return agent.Restart(context.Background()) })
			}
		}
		return restarts.Wait()
	}, err
}
