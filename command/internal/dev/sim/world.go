package sim

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
)

// patience is how much virtual time any one wait may take.
const patience = 3 * time.Hour

// World is one cluster, and the processes that talk to it. Its methods, and those of
// all that it gives, are for the test's own goroutine, where callbacks run too.
type World struct {
	*testing.T
	*nomad.Cluster
	// API is an operator's client, with the management token. It is never subject to a fault.
	API *api.Client
	// Random is for the test's own choices.
	Random *rand.Rand

	config     nomad.Config
	began      time.Time
	processes  []*Process
	hooks      map[string]func(*Call)
	invariants []func()
	trace      []string
	// unanswered holds the connections on which a request is open.
	unanswered map[*connection]bool
	// over is set when the test is.
	over atomic.Bool

	// mu guards what follows, the list of processes, and their fields that say so.
	mu    sync.Mutex
	locks map[string][]host.Lock
	// inbox holds what processes have done since the world last looked.
	inbox []message
	// knock tells the world of a message while it sleeps.
	knock chan struct{}
}

func newWorld(t *testing.T, config nomad.Config) *World {
	w := &World{
		T: t, Cluster: nomad.New(config), Random: rand.New(rand.NewPCG(config.Seed, 1)),
		config: config, began: time.Now(), hooks: map[string]func(*Call){},
		unanswered: map[*connection]bool{}, locks: map[string][]host.Lock{}, knock: make(chan struct{}, 1),
	}
	w.API = w.Client(nomad.ManagementToken, nil)
	return w
}

// Until lets time pass until a condition holds, and fails the test if it never does.
// The condition is tested whenever all processes are idle.
func (w *World) Until(what string, done func() bool) {
	w.Helper()
	if !w.advance(time.Now().Add(patience), done) {
		w.Fatalf("waited %s for %s", patience, what)
	}
}

// Sleep lets time pass.
func (w *World) Sleep(d time.Duration) { w.advance(time.Now().Add(d), func() bool { return false }) }

// Settle lets time pass until Nomad has nothing under way.
func (w *World) Settle() {
	w.Helper()
	w.Until("the cluster to settle", w.Settled)
}

// Always has a check called after every event from now on. It must let no time pass.
func (w *World) Always(check func()) { w.invariants = append(w.invariants, check) }

// FewestServing keeps track of the fewest instances of a job that served at any moment.
func (w *World) FewestServing(job string) *int {
	fewest := w.Serving(job)
	w.Always(func() { fewest = min(fewest, w.Serving(job)) })
	return &fewest
}

// advance runs one event at a time, each when every process has done all that it can.
// So the order of goroutines decides nothing between processes.
func (w *World) advance(limit time.Time, done func() bool) bool {
	for {
		synctest.Wait()
		w.readInbox()
		w.observe()
		if done() {
			return true
		}
		next, queued := w.Next()
		switch now := time.Now(); {
		case queued && !next.After(now):
			w.Step()
		case !now.Before(limit):
			return false
		case queued && next.Before(limit):
			w.idle(next)
		default:
			w.idle(limit)
		}
	}
}

func (w *World) idle(until time.Time) {
	timer := time.NewTimer(time.Until(until))
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-w.knock:
	}
}

// observe ends the processes whose machine has lost power, and runs the checks.
func (w *World) observe() {
	for _, p := range w.processes {
		if p.host != nil && (!p.host.On() || p.host.Boots() != p.boots) {
			p.Kill()
		}
	}
	for _, check := range w.invariants {
		check()
	}
}

// Note adds a line to the trace.
func (w *World) Note(format string, values ...any) {
	w.trace = append(w.trace, fmt.Sprintf("%14.9f ", time.Since(w.began).Seconds())+fmt.Sprintf(format, values...))
}

// Trace lists each start, write, fault and exit so far, with its time.
func (w *World) Trace() string { return strings.Join(w.trace, "\n") }

// close ends the processes that are left, since the bubble would wait for them.
func (w *World) close() {
	for _, gap := range w.Gaps {
		w.Errorf("not simulated: %s", gap)
	}
	if w.Failed() || *showTrace {
		w.Logf("trace:\n%s", w.Trace())
		for _, p := range w.processes {
			w.Logf("%s:\n%s", p, p.Output())
		}
	}
	for _, p := range w.processes {
		p.Kill()
	}
	synctest.Wait()
	w.readInbox()
	w.over.Store(true)
	for c := range w.unanswered {
		c.refuse()
	}
	for _, p := range w.processes {
		close(p.thaw)
		p.cancel()
	}
	// What a command has left running, and would have ended with its process, runs out.
	time.Sleep(patience)
}
