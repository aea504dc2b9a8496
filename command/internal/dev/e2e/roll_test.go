package e2e

import (
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestRollRestartsAFleetAndMovesEachAllocationOnce(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 4)})
	if w.withoutVariables() {
		return
	}
	web := apart(testcluster.ServiceJob("web", 2), distinctHosts())
	single := testcluster.ServiceJob("single", 1)
	w.place(web, w.Clients[0], w.Clients[1])
	w.place(single, w.Clients[2])
	logs := testcluster.SystemJob("logs").Constrain(api.NewConstraint("${node.unique.name}", "=", "n2"))
	w.place(logs)
	operator := w.as(w.policy("roll"))
	h := w.newHook()

	through, proxy := operator.behindProxy(w.Servers[0])
	through.run(0, "node-roll", noRestart, "-all", "-dry-run", h.flag()).says("1      n4", "4      n3", "fits")
	if writes := proxy.Stats().Writes; writes > 0 {
		t.Fatalf("a dry run made %d writes", writes)
	}
	operator.run(1, "node-roll", noRestart, "-json", "-all", h.flag()).says("-yes").reason("not-confirmed")
	w.wantAllInService()

	check := w.neverDown(web)
	p := operator.start("node-roll", "-json", "-yes", "-all", "-steer", "-wait-restart=agent", h.flag())
	// "ready" alone must not do.
	first := h.next(p)
	h.end(255)
	p.says("shows no restart").keepsWaiting(time.Second)
	w.wantInService(first, false)
	w.restart(first)
	h.serve(p, 0, w.restart).exits(0)
	check()

	h.wantCalls("n4", "n1", "n2", "n3")
	w.wantAllInService()
	for job, count := range map[*api.Job]int{web: 2, single: 1} {
		w.wantHealthy(job, count)
		if len(w.allocations(job)) != 2*count {
			p.fail(*job.ID + " did not move exactly once")
		}
	}
	if live := w.live(logs); len(live) != 1 || live[0].ClientStatus != "running" {
		p.fail("the system job is not back")
	}
	for _, node := range decode[rollOutput](p).Nodes {
		if node.Outcome != "done" || node.Seconds["executing"]+node.Seconds["restarting"] <= 0 {
			p.fail("no result or timings for " + node.Name)
		}
	}
}

func TestRollResumesAfterAKillInEachPhase(t *testing.T) {
	w := newWorld(t, 4)
	if w.withoutVariables() {
		return
	}
	moved := w.latch("moved")
	back := w.latch("back")
	web := prestart(testcluster.ServiceJob("web", 1), except("n4", moved.wait()))
	w.place(web, w.Clients[3])
	// Its second start, after the restart, is the one that waits.
	once := w.latch("once")
	logs := prestart(testcluster.SystemJob("logs"),
		"if [ -e "+once.path+" ]; then "+back.wait()+"; fi").Constrain(api.NewConstraint("${node.unique.name}", "=", "n3"))
	w.place(logs)
	once.open()
	h := w.newHook()
	args := []string{"node-roll", "-yes", "-all", "-run-id=patch", "-wait-restart=agent", h.flag()}
	p := w.start(args...)
	resume := func() {
		p.signal(syscall.SIGKILL)
		<-p.ended
		p = w.start(args...).says("Resuming")
	}

	h.next(p) // n1: killed while its hook runs, which therefore runs again
	resume()
	w.restart(h.next(p))
	h.end(0)

	n2 := h.next(p) // killed while waiting for the restart
	h.end(0)
	p.says(`"n2" (` + n2.NodeID[:8] + ") shows no restart")
	resume()
	w.restart(n2)

	w.restart(h.next(p)) // n3: killed while restoring
	h.end(0)
	p.says(`(logs.g[0]) is starting`)
	resume()
	back.open()

	p.says(`(web.g[0]) is starting`) // n4: killed while draining
	resume()
	moved.open()
	h.serve(p, 0, w.restart).exits(0)

	h.wantCalls("n1", "n1", "n2", "n3", "n4")
	w.wantAllInService()
	w.wantHealthy(web, 1)
	if len(w.allocations(web)) != 2 || len(w.live(logs)) != 1 {
		p.fail("the service did not move exactly once, or the system job is not back")
	}
	w.run(0, args...).says("0 of 4 nodes left")
	w.run(1, "node-roll", "-json", "-yes", "-run-id=patch", "n1").reason("usage")
	h.wantCalls("n1", "n1", "n2", "n3", "n4")
}

func TestRollStopsAndTidiesUp(t *testing.T) {
	w := newWorld(t, 3)
	if w.withoutVariables() {
		return
	}
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	n3 := w.Clients[2]
	w.sub("a failing hook", func(w *world) {
		h := w.newHook()
		args := []string{"node-roll", noRestart, "-json", "-yes", "-all", "-run-id=fails", h.flag()}
		h.serve(w.start(args...), 3, idle).exits(1).reason("hook-failed")
		w.wantInService(n1, false)
		w.wantInService(n2, true)
		w.run(1, args...).reason("hook-failed")
		h.serve(w.start(append(args, "-max-failures=2")...), 0, idle).exits(1)
		w.run(1, "node-restore", "n1").says("did not finish")
		w.run(0, "node-restore", "-force", "n1")
		w.run(0, args...)
		h.wantCalls("n1", "n2", "n3")
		w.wantAllInService()
	})
	w.sub("two at once, then an abort", func(w *world) {
		h := w.newHook()
		p := w.start("node-roll", noRestart, "-yes", "-all", "-run-id=first", h.flag())
		h.next(p)
		w.run(1, "node-roll", "-json", "-yes", "-all").says(`Run "first" holds`).reason("roll-held")
		w.run(1, "node-roll", "-json", "-yes", "-all", "-run-id=first").reason("roll-held")
		w.run(1, "node-roll", "-json", "-abort").reason("roll-held")

		_, err := w.API.Variables().Delete("nomad-ext/roll/claim", nil)
		w.must(err)
		// The loss of the claim does not end the hook.
		p.keepsWaiting(4 * time.Second)
		h.end(0)
		p.exits(1).says("no longer holds")
		w.run(0, "node-roll", "-json", "-abort", "-run-id=first").warning("not-ours")
		w.wantInService(n1, false)
		w.run(0, "node-restore", "-force", "n1")
		w.wantAllInService()
		w.run(1, "node-roll", "-json", "-yes", "-run-id=first").reason("not-found")
		h.wantCalls("n1")
	})
	w.sub("Ctrl-C once and twice", func(w *world) {
		h := w.newHook()
		args := []string{"node-roll", noRestart, "-json", "-yes", "-all", "-run-id=cut", h.flag()}
		p := w.start(args...)
		h.next(p)
		p.signal(os.Interrupt)
		p.says("Finishing the nodes in hand").keepsWaiting(300 * time.Millisecond)
		h.end(0)
		p.exits(1).reason("interrupted")
		w.wantAllInService()

		p = w.start(args...)
		h.next(p)
		p.signal(os.Interrupt)
		p.says("Finishing").signal(os.Interrupt)
		p.exits(1).reason("interrupted")
		w.wantInService(n2, false)
		w.wantInService(n3, true)
		h.serve(w.start(args...), 0, idle).exits(0).omits("lapse")
		h.wantCalls("n1", "n2", "n2", "n3")
	})
	w.sub("an ineligible node stays so, and a node can time out", func(w *world) {
		w.setEligible(n1, false)
		w.run(0, "node-roll", noRestart, "-yes", "-batch-size=100%", "-exec=true", "n1", "n2")
		w.wantInService(n1, false)
		w.wantInService(n2, true)
		late := w.run(1, "node-roll", "-json", "-yes", "-wait-restart=agent", "-node-timeout=3s", "-exec=true", "n1")
		late.reason("timeout")
		w.run(0, "node-roll", "-abort", "-run-id="+decode[rollOutput](late).RunID)
		w.run(0, "node-restore", "-force", "n1")
	})
	w.sub("a reboot is told from a restart by the host's uptime", func(w *world) {
		through, proxy := w.behindProxy(w.Servers[0])
		var boot atomic.Pointer[time.Time]
		proxy.SetRewrite(func(response *http.Response) error {
			if boot.Load() == nil {
				return nil
			}
			return bootedAt(*boot.Load(), response)
		})
		h := w.newHook()
		p := through.start("node-roll", "-yes", "-wait-restart=host", h.flag(), "n3")
		agent := h.next(p)
		restarted := time.Now()
		w.restart(agent)
		h.end(255)
		p.says("shows no reboot yet").keepsWaiting(time.Second)
		boot.Store(&restarted)
		p.exits(0)
		w.wantAllInService()
	})
}

func TestRollAndCapacity(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{MemoryMB: 1000}, {MemoryMB: 1000}, {MemoryMB: 1000}}})
	if w.withoutVariables() {
		return
	}
	web := sized("web", 3, 400)
	web.TaskGroups[0].Spreads = []*api.Spread{{Attribute: "${node.unique.id}", Weight: new(int8(100))}}
	w.place(web)
	w.sub("steering gives way, and a batch respects the migrate block", func(w *world) {
		check := w.neverDown(web)
		h := w.newHook()
		p := h.serve(w.start("node-roll", noRestart, "-yes", "-all", "-steer", "-batch-size=3", h.flag()), 0, func(*testcluster.Agent) {
			w.wantHealthy(web, 3)
		}).exits(0)
		check()
		w.wantAllInService()
		if len(h.calls()) != 3 || strings.Contains(p.text(), "no room") {
			p.fail("not every node was done without blocking")
		}
	})
	w.sub("no capacity", func(w *world) {
		w.reset([]*api.Job{web})
		full := sized("full", 3, 600)
		before := w.place(full)
		h := w.newHook()
		w.run(2, "node-roll", "-all", "-dry-run").says("does not fit: full")
		w.run(2, "node-roll", noRestart, "-json", "-yes", "-all", h.flag()).reason("does-not-fit")
		w.run(2, "node-roll", "-retire", "-dry-run", "n1", "n2").says("does not fit: full")
		w.run(2, "node-roll", "-json", "-yes", "-retire", "n1", "n2", h.flag()).reason("does-not-fit")
		h.wantCalls()
		w.wantAllInService()
		if len(w.allocations(full)) != len(before) {
			w.t.Fatal("an allocation was moved")
		}
		w.wantHealthy(full, 3)
	})
}

func TestRollRetiresNodesOnlyOnceTheyAreDown(t *testing.T) {
	old := testcluster.Client{Class: "old"}
	w := newWorldWith(t, testcluster.Config{HeartbeatGrace: 8 * time.Second, Clients: []testcluster.Client{old, old, old, {}}})
	if w.withoutVariables() {
		return
	}
	dead := w.Clients[2]
	w.must(dead.Kill())
	web := testcluster.ServiceJob("web", 2)
	w.setEligible(dead, false)
	w.place(web, w.Clients[0], w.Clients[1])
	w.await("a node to be down", func() bool { return w.node(dead).Status == "down" })

	h := w.newHook()
	p := w.start("node-roll", "-json", "-yes", "-retire", "-class=old", h.flag())
	first := h.next(p)
	w.wantInService(w.Clients[0], false)
	w.wantInService(w.Clients[1], false)
	h.end(0)
	p.says("purged only once it is down").keepsWaiting(time.Second)
	w.node(first)
	w.must(first.Kill())
	h.serve(p, 0, func(agent *testcluster.Agent) { w.must(agent.Kill()) }).exits(0)

	nodes, _, err := w.API.Nodes().List(nil)
	w.must(err)
	if len(nodes) != 2 || p.warning("node-skipped").NodeID != dead.NodeID {
		p.fail("two nodes should be purged, and the dead one skipped")
	}
	if live := w.wantHealthy(web, 2); live[0].NodeName != "n4" || live[1].NodeName != "n4" || len(w.allocations(web)) != 4 {
		p.fail("the service did not move straight to the new node")
	}
}
