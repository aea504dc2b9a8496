package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type restoreDocument struct{ Restored, LeftAlone bool }

// operatorDrains drains a node as "nomad node drain" does, and waits for the end.
func (w *world) operatorDrains(agent *testcluster.Agent) {
	w.t.Helper()
	_, err := w.API.Nodes().UpdateDrain(agent.NodeID, &api.DrainSpec{Deadline: time.Hour}, false, nil)
	w.must(err)
	w.await("the operator's drain to end", func() bool { return w.node(agent).DrainStrategy == nil })
}

// wantRunningOn checks that a job has a running allocation on a node.
func (w *world) wantRunningOn(job *api.Job, agent *testcluster.Agent) {
	w.t.Helper()
	for _, a := range w.live(job) {
		if a.NodeID == agent.NodeID && a.ClientStatus == "running" {
			return
		}
	}
	w.t.Fatalf("job %s does not run on %s", *job.ID, agent.Name)
}

func TestRestoreUndoesOnlyOurOwnDrain(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 1)})
	n1 := w.Clients[0]
	token := w.as(w.policy("plain drain")).env
	ours := func(w *world) { w.run(0, "node-drain-wait", "n1") }
	theirs := func(w *world) { w.operatorDrains(n1) }
	cordon := func(w *world) { w.setEligible(n1, false) }
	uncordon := func(w *world) { w.setEligible(n1, true) }
	type history []func(*world)

	for _, c := range []struct {
		name    string
		history history
		ours    bool
	}{
		{"made ineligible, never drained", history{cordon}, false},
		{"ours", history{ours}, true},
		{"ours twice", history{ours, ours}, true},
		{"an operator's", history{theirs}, false},
		{"made ineligible before", history{cordon, ours}, false},
		{"drained before", history{theirs, ours}, false},
		{"drained since", history{ours, theirs}, false},
		{"made ineligible since", history{ours, uncordon, cordon}, false},
		{"made ineligible again, which Nomad does not record", history{ours, cordon}, true},
		{"ours after an operator's was undone", history{theirs, uncordon, ours}, true},
	} {
		w.sub(c.name, func(w *world) {
			uncordon(w)
			for _, step := range c.history {
				step(w)
			}
			w = w.with(token...)
			flag := "-if-ours"
			if !c.ours {
				w.run(1, "node-restore", "-json", "n1").reason("not-ours")
				left := w.run(0, "node-restore", "-json", "-if-ours", "n1")
				left.warning("not-ours")
				if decode[restoreDocument](left) != (restoreDocument{LeftAlone: true}) {
					left.fail("should have left the node alone")
				}
				w.wantInService(n1, false)
				flag = "-force"
			}
			if p := w.run(0, "node-restore", "-json", flag, "n1"); decode[restoreDocument](p) != (restoreDocument{Restored: true}) {
				p.fail("should have restored the node")
			}
			w.wantInService(n1, true)
		})
	}

	w.sub("in service", func(w *world) {
		w, proxy := w.with(token...).behindProxy(n1)
		p := w.run(0, "node-restore", "-json", "-self")
		if decode[restoreDocument](p) != (restoreDocument{}) || proxy.Stats().Writes != 0 {
			p.fail("should only have waited")
		}
	})
	w.sub("refusals", func(w *world) {
		ours(w)
		w.run(1, "node-restore", "-json", "-force", "-if-ours", "n1").reason("usage")
		w.run(1, "node-restore", "-json").reason("usage")
		w.run(1, "node-restore", "-json", "-self").reason("usage")
		w.run(1, "node-restore", "-json", "-if-ours", "absent").reason("not-found")
		w.with("NOMAD_TOKEN=11111111-1111-1111-1111-111111111111").run(1, "node-restore", "-json", "n1").reason("token-rejected")
		w.as(w.policy("node-drain-plan")).run(1, "node-restore", "-json", "n1").reason("permission-denied")
		w.wantInService(n1, false)
	})
}

func TestRestoreWaitsForTheAgentAndItsSystemJobs(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{{MemoryMB: 1000}}})
	n1 := w.Clients[0]
	token := w.as(w.policy("plain drain")).env
	started := w.latch("started")
	logs := prestart(testcluster.SystemJob("logs"), started.wait())
	elsewhere := testcluster.SystemJob("elsewhere").Constrain(api.NewConstraint("${node.unique.name}", "=", "absent"))

	w.sub("at boot", func(w *world) {
		w.run(0, "node-drain-wait", "n1")
		w.submit(logs)
		w.submit(elsewhere)
		w.must(n1.Kill())
		w = w.with(token...)
		w.run(1, "node-restore", "-json", "-timeout=1s", "n1").reason("timeout")
		// That is longer than other commands wait for an address that never answered.
		restore := w.with("NOMAD_ADDR="+n1.Addr).start("node-restore", "-self").keepsWaiting(4 * time.Second)
		w.wantInService(n1, false)
		w.must(n1.Restart(w.ctx()))
		restore.says("Returning node", "logs.g[0]")
		already := w.start("node-restore", "n1").says("logs.g[0]").keepsWaiting(time.Second)
		restore.keepsWaiting(time.Millisecond)
		started.open()
		restore.exits(0).says("is in service")
		w.wantRunningOn(logs, n1)
		already.exits(0).omits("Returning node")
	})

	w.sub("drain under way", func(w *world) {
		batch := testcluster.BatchJob("batch", w.latch("never").wait())
		w.place(batch)
		drain := w.start("node-drain-wait", "-json", "n1")
		w.await("the drain", func() bool { return w.node(n1).DrainStrategy != nil })
		w.with(token...).run(0, "node-restore", "n1")
		w.wantInService(n1, true)
		w.wantRunningOn(batch, n1)
		w.wantRunningOn(logs, n1)
		drain.exits(1).reason("drain-canceled")
		_, _, err := w.API.Jobs().Deregister("batch", false, nil)
		w.must(err)
		w.await("the batch job to stop", func() bool { return w.allocations(batch)[0].ClientStatus == "complete" })
	})

	w.sub("no room for a system job", func(w *world) {
		w.run(0, "node-drain-wait", "n1")
		w.submit(memory(testcluster.SystemJob("huge"), 2000))
		// The second run finds the node in service, and must say the same.
		for range 2 {
			p := w.with(token...).run(2, "node-restore", "-json", "-placement-grace=0s", "n1")
			if p.reason("placement-blocked").JobID != "huge" || len(decode[document](p).Reasons) != 1 {
				p.fail("should have blamed only the job that has no room")
			}
			w.wantInService(n1, true)
			w.wantRunningOn(logs, n1)
		}
		_, _, err := w.API.Jobs().Deregister("huge", false, nil)
		w.must(err)
		w.with(token...).run(0, "node-restore", "-placement-grace=0s", "n1")
	})

	w.sub("a system job fails", func(w *world) {
		w.run(0, "node-drain-wait", "n1")
		w.submit(prestart(testcluster.SystemJob("broken"), "exit 3"))
		if p := w.with(token...).run(1, "node-restore", "-json", "n1"); p.reason("alloc-failed").JobID != "broken" {
			p.fail("blamed the wrong job")
		}
	})
}

func TestRestoreAfterThePowerWasOff(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, HeartbeatGrace: 8 * time.Second, Clients: make([]testcluster.Client, 1)})
	server := w.Servers[0]
	n1 := w.Clients[0]
	logs := testcluster.SystemJob("logs")
	w.place(logs)
	self := w.as(w.policy("plain drain")).with("NOMAD_ADDR=" + n1.Addr)
	w.run(0, "node-drain-wait", "n1")
	w.must(n1.Kill())
	w.await("the node to be down", func() bool { return w.node(n1).Status == "down" })

	// The client comes up first, and cannot even check the token.
	w.must(server.Kill())
	w.must(n1.Restart(w.ctx()))
	restore := self.start("node-restore", "-self", "-if-ours").keepsWaiting(2 * time.Second)
	w.must(server.Restart(w.ctx()))
	restore.exits(0)
	w.wantInService(n1, true)
	w.wantRunningOn(logs, n1)
}

func TestRestoreWaitsForPinnedJobs(t *testing.T) {
	w := newWorld(t, 1)
	started := w.latch("started")
	first := w.latch("first")
	job := prestart(testcluster.ServiceJob("db", 1),
		fmt.Sprintf("if [ -e %[1]s ]; then %[2]s; fi; touch %[1]s", first.path, started.wait()))
	w.place(job)
	w.run(0, "job-wait", "db")
	w.run(0, "node-drain-wait", "-pinned=db", "n1")
	restore := w.start("node-restore", "n1").says("db.g[0]")
	w.wantInService(w.Clients[0], true)
	// A second run finds the node in service, and must wait as well.
	again := w.start("node-restore", "n1").says("db.g[0]").keepsWaiting(time.Second)
	restore.keepsWaiting(time.Millisecond)
	started.open()
	restore.exits(0).omits("no room")
	again.exits(0)
	w.wantHealthy(job, 1)
}
