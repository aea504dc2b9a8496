package e2e

import (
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
	w.sub("by the ledger", func(w *world) {
		w.needsLedger()
		w.restoreOnlyOurs(w.as(w.policy("host")).env, func(w *world) { w.run(0, "node-drain-wait", "n1") })
	})
	w.sub("by the drain's metadata", func(w *world) {
		token := w.as(w.policy("plain drain")).env
		w.restoreOnlyOurs(token, func(w *world) { w.with(token...).plainDrain("n1").exits(0) })
	})
}

// restoreOnlyOurs tries a token's restore after each history of n1. ours is our drain.
func (w *world) restoreOnlyOurs(token []string, ours func(*world)) {
	n1 := w.Clients[0]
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
	w.needsLedger()
	n1 := w.Clients[0]
	token := w.as(w.policy("host")).env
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
	self.run(0, "node-drain-wait", "-self", "-regardless")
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
