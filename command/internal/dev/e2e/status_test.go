package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type statusDocument struct {
	Nodes []struct {
		Name, NotOurs string
		Hold          *struct{ Command, RunID, User, Host, Message string }
		WaitsFor      []string
	}
	Rolls []struct {
		RunID, State, Resume string
		Finished, Total      int
		Nodes                []struct{ Name, Failure string }
	}
	Turns []struct {
		Name         string
		Turns, Queue []struct{ NodeName string }
	}
	RaisedCounts []struct {
		JobID            string
		Original, Raised int
		Live             bool
	}
}

// status runs the command, and checks that it wrote nothing.
func (w *world) status(nodes ...string) statusDocument {
	w.t.Helper()
	through, proxy := w.behindProxy(w.Servers[0])
	p := through.run(0, append([]string{"status", "-json"}, nodes...)...)
	w.wantSame("writes of status", proxy.Stats().Writes, 0)
	return decode[statusDocument](p)
}

func TestStatusNamesWhoHoldsANode(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	w.needsLedger()
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	w.scene("a drain, and an operator's cordon", func(w *world) {
		w.wantSame("nodes", len(w.status().Nodes), 0)
		work := w.latch("work")
		w.place(testcluster.BatchJob("work", work.wait()), n1)
		w.setEligible(n2, false)
		drain := w.drainJSON("n1", "-m", "new kernel").says(batchHolds)
		nodes := w.status().Nodes
		host, _ := os.Hostname()
		if len(nodes) != 2 || nodes[0].Hold == nil || nodes[1].Hold != nil || nodes[1].NotOurs == "" {
			w.t.Fatalf("got %+v", nodes)
		}
		w.wantSame("hold", []string{nodes[0].Hold.Command, nodes[0].Hold.Host, nodes[0].Hold.Message},
			[]string{"node-drain-wait", host, "new kernel"})
		w.wantSame("waits for the batch work", strings.Contains(fmt.Sprint(nodes[0].WaitsFor), "work.g[0]"), true)
		w.wantSame("named nodes", len(w.status("n2").Nodes), 1)
		w.run(0, "status").says("new kernel", "not ours", "work.g[0]")
		work.open()
		drain.exits(0)

		w.submit(testcluster.ServiceJob("web", 1))
		w.run(2, "job-wait", "-placement-grace=0s", "web").says(`keeps node "n1" out of service`).omits("add capacity")
	})
	w.scene("the boot unit leaves a roll's node alone", func(w *world) {
		roll := []string{"node-roll", "-json", "-yes", "-run-id=may", "-exec=exit 1", noRestart, "n1"}
		w.run(1, roll...).reason("hook-failed")
		for policy, holder := range map[string]string{"host": `run "may"`, "plain drain": "node-roll"} {
			host := w.as(w.policy(policy)).with("NOMAD_ADDR=" + n1.Addr)
			host.run(0, "node-drain-wait", "-self", "-regardless")
			host.run(0, "node-restore", "-json", "-self", "-if-ours").says(holder).warning("not-ours")
			w.wantInService(n1, false)
		}
		w.as(w.policy("plain drain")).run(0, "status", "-json").warning("partial-view")

		status := w.as(w.policy("read-only")).status()
		w.wantSame("holder", status.Nodes[0].Hold.RunID, "may")
		run := status.Rolls[0]
		if run.State != "stopped" || run.Nodes[0].Failure == "" || !strings.Contains(run.Resume, "-run-id=may") {
			w.t.Fatalf("got %+v", run)
		}
		w.run(1, roll...).reason("hook-failed")
		w.run(0, "node-restore", "-json", "-force", "n1").warning("held-by-roll")
		w.run(0, roll...)
		w.wantSame("state", w.status().Rolls[0].State, "done")
	})
}
