package e2e

import (
	"fmt"
	"os"
	"slices"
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

// format1 is the metadata of the first release's drain.
func format1(more ...string) map[string]string {
	meta := map[string]string{"nomad-ext.version": "1", "nomad-ext.was-eligible": "true", "nomad-ext.ignore-system": "false"}
	for pair := range slices.Chunk(more, 2) {
		meta[pair[0]] = pair[1]
	}
	return meta
}

func TestStatusNamesWhoHoldsANode(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	w.scene("a drain, and an operator's cordon", func(w *world) {
		w.wantSame("nodes", len(w.status().Nodes), 0)
		work := w.latch("work")
		w.place(testcluster.BatchJob("work", work.wait()), n1)
		w.setEligible(n2, false)
		drain := w.drainJSON("n1", "-m", "new kernel").says("may finish")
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
		if !w.AtLeast("1.4") {
			return
		}
		roll := []string{"node-roll", "-json", "-yes", "-run-id=may", "-exec=exit 1", noRestart, "n1"}
		w.run(1, roll...).reason("hook-failed")
		boot := w.as(w.policy("plain drain"))
		boot.run(0, "node-drain-wait", "-preflight=off", "n1")
		boot.run(0, "node-restore", "-json", "-if-ours", "n1").says(`run "may"`).warning("not-ours")
		w.wantInService(n1, false)
		boot.run(0, "status", "-json").warning("partial-view")

		status := w.as(w.policy("status")).status()
		w.wantSame("holder", status.Nodes[0].Hold.RunID, "may")
		run := status.Rolls[0]
		if run.State != "stopped" || run.Nodes[0].Failure == "" || !strings.Contains(run.Resume, "-run-id=may") {
			w.t.Fatalf("got %+v", run)
		}
		w.run(1, roll...).reason("hook-failed")
		w.run(0, "node-restore", "-json", "n1").warning("held-by-roll")
		w.run(0, roll...)
		w.wantSame("state", w.status().Rolls[0].State, "done")
	})
	w.scene("the first release's drain", func(w *world) {
		drain := anHourToDrain()
		drain.Meta = format1("message", "old")
		w.sendDrain(n1, drain)
		w.wantSame("message", w.status().Nodes[0].Hold.Message, "old")
		w.run(0, "node-drain-wait", "n1")
		w.run(0, "node-restore", "-if-ours", "n1")
		w.wantInService(n1, true)
	})
	w.scene("the first release's killed surge", func(w *world) {
		job := testcluster.ServiceJob("old", 1)
		w.place(job, n1)
		registered, _, err := w.API.Jobs().Info("old", nil)
		w.must(err)
		w.setEligible(n1, false)
		_, _, err = w.API.Jobs().Scale("old", "g", new(2), "nomad-ext: raised for the drain of node n1", false, map[string]any{
			"nomad-ext.version": "1", "nomad-ext.node": n1.NodeID, "nomad-ext.was-eligible": "true",
			"nomad-ext.original-count": "1", "nomad-ext.raised-count": "2", "nomad-ext.base-version": "0", "nomad-ext.own-version": "1",
			"nomad-ext.job-create-index": fmt.Sprint(*registered.CreateIndex),
		}, nil)
		w.must(err)
		w.wantSame("raised", w.status().RaisedCounts, "[{old 1 2 false}]")
		w.run(0, "node-restore", "n1")
		w.wantCount(job, 1)
		w.wantInService(n1, true)
		w.wantSame("raised", len(w.status().RaisedCounts), 0)
	})
}
