package e2e

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type nodeWaitDocument struct {
	Reached int
	Nodes   []struct{ Name, Status, Outcome string }
}

func TestNodeWaitFromArrivalToDeparture(t *testing.T) {
	admin := newWorldWith(t, testcluster.Config{ACL: true, HeartbeatGrace: 8 * time.Second, Clients: make([]testcluster.Client, 1)})
	w, proxy := admin.as(`node { policy = "read" } namespace "*" { capabilities = ["read-job"] }`).behindProxy(admin.Servers[0])
	started := w.latch("started")
	logs := prestart(testcluster.SystemJob("logs"), except("n1", started.wait()))
	w.place(logs)

	for _, args := range [][]string{
		{}, {"-count=2"}, {"-count=2", "n1"}, {"-all", "-count=0"}, {"-all", "n1"}, {"-self", "n1"},
		{"-until=gone", "-all", "-count=1"}, {"-until=down", "-placement-grace=1s", "n1"}, {"-until=running", "n1"},
	} {
		w.run(1, append([]string{"node-wait", "-json"}, args...)...).reason("usage")
	}
	admin.as(`node { policy = "read" }`).run(1, "node-wait", "-json", "n1").reason("partial-view")
	w.run(1, "node-wait", "-json", "-until=down", "n2").reason("not-found")
	w.run(1, "node-wait", "-json", "-until=gone", "-datacenter=DC1").reason("not-found")
	w.with("NOMAD_ADDR="+w.Clients[0].Addr).run(0, "node-wait", "-self")

	named := w.start("node-wait", "-until=healthy", "n1", "n2").says(`"n2" is not registered`)
	counted := w.start("node-wait", "-json", "-node-meta", "image=new", "-count=1").says("0 of 1 node ready")
	n2, err := w.AddClient(w.ctx(), testcluster.Client{Name: "n2", Meta: map[string]string{"image": "new"}})
	w.must(err)
	named.says(`starting on "n2"`)
	counted.says(`starting on "n2"`).keepsWaiting(time.Millisecond)
	started.open()
	named.exits(0).says("2 nodes are healthy")
	w.wantSame("the result", decode[nodeWaitDocument](counted.exits(0)), "{1 [{n2 ready done}]}")
	w.wantRunningOn(logs, n2)

	down := w.start("node-wait", "-until=down", "n2").says("is still ready")
	gone := w.start("node-wait", "-until=gone", "n2").says("is still ready")
	w.must(n2.Kill())
	down.exits(0)
	w.wantSame("the node's status", w.node(n2).Status, "down")
	gone.says("stays registered").keepsWaiting(time.Millisecond)
	_, _, err = w.API.Nodes().Purge(n2.NodeID, nil)
	w.must(err)
	gone.exits(0).omits("Warning")
	w.run(0, "node-wait", "-json", "-until=gone", "n2").warning("not-found")
	w.wantSame("writes", proxy.Stats().Writes, 0)
}
