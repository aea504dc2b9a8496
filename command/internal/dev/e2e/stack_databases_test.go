//go:build stack

package e2e

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// store is a database that is being written to.
type store struct {
	stack.Database
	acknowledged atomic.Int64
}

// startDatabases runs one of each kind on n1, on ports from base up, and writes to them
// until the test ends.
func startDatabases(t *testing.T, base int) (*world, []*store) {
	w, _ := newStack(t, stack.Config{Cluster: twoClients()})
	stores := []*store{
		{Database: stack.Redis("redis-log", base, true)}, {Database: stack.Redis("redis-dump", base+1, false)},
		{Database: stack.PostgreSQL("postgres", base+2)}, {Database: stack.Etcd("etcd", base+3)},
	}
	var jobs []*api.Job
	var writers sync.WaitGroup
	t.Cleanup(writers.Wait)
	for _, s := range stores {
		jobs = append(jobs, s.Job)
		writers.Go(func() { s.write(t.Context()) })
	}
	w.placeTogether(w.Clients[0], jobs...)
	w.awaitWrites(stores)
	return w, stores
}

func (s *store) write(ctx context.Context) {
	for ctx.Err() == nil {
		if s.Add(ctx) == nil {
			s.acknowledged.Add(1)
		}
		time.Sleep(200 * time.Millisecond)
	}
}

// awaitWrites waits for enough new rows that Redis has replaced its file.
func (w *world) awaitWrites(stores []*store) {
	w.t.Helper()
	enough := make([]int64, len(stores))
	for i, s := range stores {
		enough[i] = s.acknowledged.Load() + 8
	}
	for i, s := range stores {
		w.await("writes to "+*s.Job.ID, func() bool { return s.acknowledged.Load() >= enough[i] })
	}
}

// wantRows checks with the databases themselves whether they have every acknowledged row.
func (w *world) wantRows(stores []*store, whole bool) {
	w.t.Helper()
	for _, s := range stores {
		w.await("an answer from "+*s.Job.ID, func() bool {
			acknowledged := int(s.acknowledged.Load())
			rows, err := s.Count(w.ctx())
			if err == nil && (rows >= acknowledged) != whole {
				w.t.Fatalf("%s has %d rows of %d", *s.Job.ID, rows, acknowledged)
			}
			return err == nil
		})
	}
}

// drainLate holds the command still from the start of Nomad's drain until every
// database has moved and has been written to.
func (w *world) drainLate(from *testcluster.Agent, stores []*store) *process {
	w.t.Helper()
	drain := w.drainJSON(from.Name, "-guard=false", "-preflight=off")
	w.await("the drain", func() bool { return w.node(from).DrainStrategy != nil })
	drain.signal(syscall.SIGSTOP)
	for _, s := range stores {
		w.await("the move of "+*s.Job.ID, func() bool {
			live := w.live(s.Job)
			return len(live) == 1 && live[0].NodeID != from.NodeID && live[0].ClientStatus == "running"
		})
	}
	w.awaitWrites(stores)
	drain.signal(syscall.SIGCONT)
	return drain
}

func allDisks(stores []*store, status string) map[string]string {
	disks := map[string]string{}
	for _, s := range stores {
		disks[*s.Job.ID] = status
	}
	return disks
}

func TestStackSoundDatabasesMoveWithNoFlags(t *testing.T) {
	w, stores := startDatabases(t, 6100)
	verified := allDisks(stores, "verified")
	w.run(0, "node-drain-plan", "n1")
	wantDisks(w.drainJSON("n1").exits(0), verified)
	w.awaitWrites(stores)
	w.wantRows(stores, true)
	wantDisks(w.drainJSON("n1").exits(0), verified)

	w.run(0, "node-restore", "n1")
	wantDisks(w.drainLate(w.Clients[1], stores).exits(0), verified)
	w.wantRows(stores, true)
	wantDisks(w.drainJSON("n2").exits(0), verified)
}

func TestStackADatabaseThatRestartsEmptyIsNotVerified(t *testing.T) {
	w, stores := startDatabases(t, 6200)
	lost := allDisks(stores, "lost")
	breakCopies := func(on *testcluster.Agent) {
		for _, s := range stores {
			w.must(on.BreakDiskCopy(w.live(s.Job)[0].ID))
		}
	}
	breakCopies(w.Clients[0])
	wantDisks(w.drainJSON("n1", "-guard=false", "-preflight=off").exits(1), lost)
	w.awaitWrites(stores)
	w.wantRows(stores, false)
	w.drainJSON("n1").exits(1).reason("disk-lost")

	w.run(0, "node-restore", "n1")
	breakCopies(w.Clients[1])
	wantDisks(w.drainLate(w.Clients[1], stores).exits(1), lost)
	w.drainJSON("n2").exits(1).reason("disk-lost")
}
