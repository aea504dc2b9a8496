package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestDrainReturnsOnlyWhenTheNodeCanBeSwitchedOff(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	slow := w.latch("slow")
	db := migrating(testcluster.ServiceJob("db", 1))
	web := prestart(testcluster.ServiceJob("web", 1), except("n1", slow.wait()))
	old := w.place(db, n1)[0]
	w.place(web, n1)
	w.place(testcluster.SystemJob("logs"))
	const size = 50 << 20
	w.must(os.WriteFile(filepath.Join(n1.AllocDir(old.ID), "alloc/data/blob"), make([]byte, size), 0o644))

	drain := w.with("NOMAD_ADDR="+n1.Addr).start("node-drain-wait", "-self")
	drain.says("3 allocations, 1 migrating disk", "is verified", "(web.g[0]) is starting").keepsWaiting(time.Second)
	slow.open()
	drain.exits(0).says("is safe to stop", "stopped (system job)")
	w.must(n1.Kill())

	w.wantEmpty(n1)
	w.wantHealthy(web, 1)
	info, err := os.Stat(filepath.Join(n2.AllocDir(w.wantHealthy(db, 1)[0].ID), "alloc/data/blob"))
	if err != nil || info.Size() != size {
		t.Fatalf("the disk did not arrive whole: %v, %v", info, err)
	}
}
