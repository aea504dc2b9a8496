package e2e

import (
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	outageBegins = "; retrying"
	outageEnds   = "Nomad answers again"
)

// heldMove is a service on its way from n1 to n2, where it waits for a latch,
// and three commands that wait for it, each behind a proxy of its own.
type heldMove struct {
	w       *world
	job     *api.Job
	ready   latch
	waits   []*process
	proxies []*testcluster.Proxy
}

func holdMove(w *world, via *testcluster.Agent) *heldMove {
	w.needsLedger()
	m := &heldMove{w: w, ready: w.latch("ready")}
	m.job = prestart(testcluster.ServiceJob("web", 1), except("n1", m.ready.wait()))
	old := w.place(m.job, w.Clients[0])[0]
	start := func(args ...string) *process {
		behind, proxy := w.behindProxy(via)
		p := behind.start(args...)
		m.waits = append(m.waits, p)
		m.proxies = append(m.proxies, proxy)
		return p
	}
	start("node-drain-wait", "n1").says("replaced by", "has stopped")
	next := w.live(m.job)[0]
	if next.ID == old.ID {
		w.t.Fatal("the allocation did not move")
	}
	start("eval-monitor", "-until=healthy", next.EvalID).says(next.ID[:8])
	start("alloc-wait", "-until=healthy", next.ID).says(next.ID[:8])
	return m
}

func (m *heldMove) setFault(fault testcluster.Fault) {
	for _, proxy := range m.proxies {
		proxy.SetFault(fault)
	}
}

// awaitAll waits for something of each command, none of which may end.
func (m *heldMove) awaitAll(what string, done func(i int, p *process) bool) {
	m.w.t.Helper()
	for i, p := range m.waits {
		m.w.await(what, func() bool {
			if !p.running() {
				p.fail("ended while waiting for " + what)
			}
			return done(i, p)
		})
	}
}

func cutOff(p *process) bool {
	text := p.text()
	return strings.Count(text, outageBegins) > strings.Count(text, outageEnds)
}

func (m *heldMove) awaitOutage(what string) {
	m.w.t.Helper()
	m.awaitAll(what, func(_ int, p *process) bool { return cutOff(p) })
}

func (m *heldMove) awaitRecovery(what string) {
	m.w.t.Helper()
	m.awaitAll("the end of "+what, func(_ int, p *process) bool { return !cutOff(p) })
}

// awaitRequests waits until each command has made n more.
func (m *heldMove) awaitRequests(what string, n int) {
	m.w.t.Helper()
	for _, proxy := range m.proxies {
		proxy.ResetStats()
	}
	m.awaitAll(what, func(i int, _ *process) bool { return m.proxies[i].Stats().Requests >= n })
}

func (m *heldMove) wantSuccess() {
	m.w.t.Helper()
	for _, p := range m.waits {
		p.exits(0)
	}
	m.w.wantEmpty(m.w.Clients[0])
	m.w.wantHealthy(m.job, 1)
}

func TestWaitsOutlastEveryFaultOfAProxy(t *testing.T) {
	w := newWorld(t, 2)
	m := holdMove(w, w.Servers[0])
	for _, fault := range []testcluster.Fault{
		testcluster.Status429, testcluster.Status500, testcluster.Status502, testcluster.Status503, testcluster.Status504,
		testcluster.HTML200, testcluster.Truncate,
	} {
		// The reset ends the blocking queries, which a cut body would not reach.
		m.setFault(testcluster.Reset)
		m.awaitOutage("resets")
		m.setFault(fault)
		m.awaitRequests(string(fault), 2)
		m.setFault(testcluster.None)
		m.awaitRecovery(string(fault))
	}
	for _, proxy := range m.proxies {
		proxy.SetIdleLimit(time.Second)
	}
	m.setFault(testcluster.Status502)
	m.awaitOutage("502")
	m.setFault(testcluster.NoIndex)
	m.awaitRecovery("502, without an index")
	m.awaitRequests("answers without an index", 4)
	m.setFault(testcluster.None)
	m.awaitRequests("an idle limit", 3)
	m.ready.open()
	m.wantSuccess()
}

func TestWaitsNoticeConnectionsThatWereSwallowed(t *testing.T) {
	w := newWorld(t, 2)
	m := holdMove(w, w.Servers[0])
	m.setFault(testcluster.Swallow)
	m.ready.open()
	w.await("health", func() bool {
		health := w.live(m.job)[0].DeploymentStatus
		return health != nil && health.Healthy != nil
	})
	m.awaitAll("silence", func(int, *process) bool { return true })
	m.setFault(testcluster.None)
	m.wantSuccess()
}

func TestWaitsOutlastTheLossOfServersAndOfTheirAgent(t *testing.T) {
	// With short heartbeats a client does not sit out 30 s after losing its server.
	w := newWorldWith(t,
		testcluster.Config{Servers: 3, Clients: make([]testcluster.Client, 2), ServerHCL: `min_heartbeat_ttl = "1s"`})
	m := holdMove(w, w.Clients[0])
	leader := func() (agent *testcluster.Agent) {
		m.awaitAll("a leader", func(int, *process) bool {
			agent, _ = w.Leader()
			return agent != nil
		})
		return agent
	}

	frozen := leader()
	w.must(frozen.Signal(syscall.SIGSTOP))
	killed := leader()
	w.must(errors.Join(frozen.Signal(syscall.SIGCONT), killed.Kill()))
	last := leader()

	w.must(last.Kill())
	m.awaitOutage("the loss of quorum")
	w.must(errors.Join(killed.Restart(w.ctx()), last.Restart(w.ctx())))
	m.awaitRecovery("the loss of quorum")

	w.must(w.Clients[0].Kill())
	m.awaitOutage("the agent's restart")
	w.must(w.Clients[0].Restart(w.ctx()))
	m.awaitRecovery("the agent's restart")

	m.ready.open()
	m.wantSuccess()
}

// fullPipe gives a pipe that is never read and takes no more.
func fullPipe(w *world) *os.File {
	reader, writer, err := os.Pipe()
	w.must(err)
	w.t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	w.must(writer.SetWriteDeadline(time.Now().Add(200 * time.Millisecond)))
	if _, err := writer.Write(make([]byte, 4<<20)); !errors.Is(err, os.ErrDeadlineExceeded) {
		w.t.Fatalf("the pipe did not fill: %v", err)
	}
	return writer
}

func closedPipe(w *world) *os.File {
	reader, writer, err := os.Pipe()
	w.must(errors.Join(err, reader.Close()))
	w.t.Cleanup(func() { _ = writer.Close() })
	return writer
}

func TestOneDrainUnderLocalFaults(t *testing.T) {
	w := newWorld(t, 1)
	w.needsLedger()
	n1 := w.Clients[0]
	finish := w.latch("finish")
	work := w.place(testcluster.BatchJob("work", finish.wait()))[0]

	w.sub("a write whose answer is lost is not repeated", func(w *world) {
		behind, proxy := w.behindProxy(w.Servers[0])
		proxy.LoseNextWriteAnswer()
		behind.start("node-drain-wait", "n1").says(outageEnds, batchHolds).kill()
		record, _, err := w.API.Variables().Read("nomad-ext/nodes/"+n1.NodeID, nil)
		w.must(err)
		w.wantSame("holds", strings.Count(record.Items["record"], `"Purpose"`), 1)
	})
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		w.sub(signal.String()+" rolls nothing back", func(w *world) {
			p := w.start("node-drain-wait", "-json", "n1").says(batchHolds)
			p.signal(signal)
			p.exits(1).says("Still open").reason("interrupted")
			if p.reason("alloc-running").AllocID != work.ID || w.node(n1).SchedulingEligibility != "ineligible" {
				p.fail("the node should be out of service, and held up by " + work.ID)
			}
		})
	}
	w.sub("a signal ends an outage's retries", func(w *world) {
		behind, proxy := w.behindProxy(w.Servers[0])
		p := behind.start("node-drain-wait", "-json", "n1").says(batchHolds)
		proxy.SetFault(testcluster.Status503)
		p.says(outageBegins).signal(os.Interrupt)
		p.exits(1).reason("interrupted")
	})
	w.sub("-retry-for ends with the real cause", func(w *world) {
		behind, proxy := w.behindProxy(w.Servers[0])
		p := behind.start("node-drain-wait", "-json", "-retry-for=3s", "n1").says(batchHolds)
		proxy.SetFault(testcluster.Status502)
		p.exits(1).reason("rollback-failed")
		untilItGaveUp, _, _ := strings.Cut(p.stderr.String(), "Error:")
		if !strings.Contains(p.reason("api-unreachable").Message, "502") || strings.Count(untilItGaveUp, outageBegins) != 1 {
			p.fail("want one notice, and the 502 as the cause")
		}
	})
	w.sub("closed and unread outputs change no exit code", func(w *world) {
		var succeeding []*process
		for _, pipe := range []*os.File{closedPipe(w), fullPipe(w)} {
			start := func(args ...string) *process {
				p := w.command(binary, args...)
				p.cmd.Stdout = pipe
				p.cmd.Stderr = pipe
				return p.start()
			}
			defer start("node-drain-wait", "-timeout=1s", "n1").exits(1)
			succeeding = append(succeeding, start("node-drain-wait", "n1"), start("alloc-wait", "-json", "-until=complete", work.ID))
		}
		succeeding[0].keepsWaiting(2 * time.Second)
		if i := slices.IndexFunc(succeeding, func(p *process) bool { return !p.running() }); i >= 0 {
			succeeding[i].fail("ended too early")
		}
		finish.open()
		for _, p := range succeeding {
			p.exits(0)
		}
		w.wantEmpty(n1)
	})
}

func TestDrainOutlastsAPurgeAndACollection(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	ready := w.latch("ready")
	web := prestart(testcluster.ServiceJob("web", 1), except("n1", ready.wait()))
	old := w.place(web, n1)[0]
	alive := w.Dir + "/alive"
	w.place(testcluster.BatchJob("work",
		"trap 'sleep 1; rm "+alive+"; exit' INT TERM; touch "+alive+"; while sleep 0.2; do :; done"), n1)

	drain := w.start("node-drain-wait", "n1").says("replaced by", "has stopped")
	_, _, err := w.API.Jobs().Deregister("work", true, nil)
	w.must(err)
	w.await("the old allocation to be collected", func() bool {
		w.must(w.API.System().GarbageCollect())
		return !slices.ContainsFunc(w.allocations(web), func(a *api.AllocationListStub) bool { return a.ID == old.ID })
	})
	drain.keepsWaiting(time.Second)
	ready.open()
	drain.exits(0)
	if _, err := os.Stat(alive); err == nil {
		drain.fail("the purged job's task still runs")
	}
	w.wantEmpty(n1)
	w.wantHealthy(web, 1)
}

func TestDrainIgnoresTheLocalClock(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	from := w.Clients[0]
	to := w.Clients[1]
	db := migrating(testcluster.ServiceJob("db", 1))
	w.fillDisk(from, w.place(db, from)[0].ID)
	for _, shift := range []time.Duration{26 * time.Hour, -26 * time.Hour} {
		behind, proxy := w.behindProxy(w.Servers[0])
		proxy.SetRewrite(testcluster.ShiftClock(shift)) //nolint:bodyclose // the proxy closes it
		w.setEligible(to, true)
		for range 2 {
			wantDisks(behind.run(0, "node-drain-wait", "-json", from.Name), map[string]string{"db": "verified"})
		}
		w.wantEmpty(from)
		w.wantDiskFilled(to, w.wantHealthy(db, 1)[0].ID)
		from, to = to, from
	}
}
