package e2e

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
)

// Nomad 1.3 has no variables. On later versions, a token that may use none stands for it.
func TestWithoutTheLedger(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	refusal := "unsupported"
	if w.AtLeast("1.4") {
		refusal = "permission-denied"
		w = w.as(writeNodes + `namespace "*" { capabilities = ["read-job", "read-fs", "submit-job", "alloc-lifecycle"] }`)
	}
	db := migrating(testcluster.ServiceJob("db", 1))
	logs := testcluster.SystemJob("logs")
	w.placeTogether(n1, db, logs)
	w.fillDisk(n1, w.live(db)[0].ID)

	through, proxy := w.behindProxy(w.Servers[0])
	through.drainJSON("n1").exits(1).says("-regardless", "-guard=false").reason(refusal)
	through.plainDrain("n1", "-max-concurrent=1").exits(1).reason(refusal)
	w.wantSame("writes", proxy.Stats().Writes, 0)

	for range 2 {
		drain := w.plainDrain("n1").exits(0).moved("db", drained.MoveHealthy)
		drain.says("is verified", "cannot remember").warning("hold-unrecorded")
	}
	w.wantEmpty(n1)
	w.wantSame("the holder", w.status().Nodes[0].Hold.Command, "node-drain-wait")
	w.run(0, "node-restore", "n1")
	w.wantInService(n1, true)
	w.wantRunningOn(logs, n1)

	host := w.with("NOMAD_ADDR=" + n2.Addr)
	host.drainJSON("-self", "-regardless").exits(0).says("loses its disk unless").warning("guard-off")
	w.wantEmpty(n2)
	w.wantDiskFilled(n1, w.wantHealthy(db, 1)[0].ID)
	host.run(0, "node-restore", "-self", "-if-ours")
	w.wantInService(n2, true)
}
