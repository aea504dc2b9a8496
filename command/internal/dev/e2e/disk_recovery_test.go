package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// restoreSteps are the manual's, for a replacement $NEW and the archive $ARCHIVE.
const restoreSteps = `nomad alloc exec -i -t=false -task=main "$NEW" ` +
	`sh -c 'tar -xf - -C "$NOMAD_ALLOC_DIR" --strip-components=1 alloc/data' <"$ARCHIVE"
nomad alloc exec -i -t=false -task=main "$NEW" ` +
	`sh -c 'tar -xf - -C "$NOMAD_TASK_DIR" --strip-components=2 main/local' <"$ARCHIVE"
nomad alloc restart "$NEW"
nomad-ext alloc-wait "$NEW"
`

func TestALostDisk(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	w.scene("is remembered until it is recovered", func(w *world) {
		n1 := w.Clients[0]
		n2 := w.Clients[1]
		// The task copies what it finds at its start, which shows that it started on its data.
		db := migrating(script(testcluster.ServiceJob("db", 1), "cp ../alloc/data/table seen; exec sleep 3600"))
		old := w.place(db, n1)[0]
		w.fillDisk(n1, old.ID)
		w.must(n1.BreakDiskCopy(old.ID))

		w.drainJSON("n1").exits(2).says("is a socket").reason("preflight-refused")
		first := w.run(1, "node-drain-wait", "-json", "-allow-unsure", "n1").says("is a socket", "running on an empty disk")
		first.warning("disk-cannot-travel")
		lost := first.reason("disk-lost")
		w.wantInService(n1, true)
		w.run(1, "node-drain-wait", "-json", "n1").reason("disk-lost")
		w.wantInService(n1, true)
		bystander := testcluster.ServiceJob("bystander", 1)
		w.place(bystander, n1)
		for _, guard := range []string{"-guard", "-guard=false"} {
			w.run(1, "node-roll", "-json", "-yes", guard, "n1").reason("disk-lost")
			w.wantLiveOn(bystander, n1, 1)
			w.wantInService(n1, true)
		}
		w.plainDrain("n1").exits(1).reason("disk-lost")
		w.run(0, "node-restore", "n1")
		w.run(1, "node-drain-plan", "-json", "n1").reason("disk-lost")
		replacement := w.live(db)[0]
		// The job's name would not do for a wrong one: "db" begins one ID in 256.
		for _, wrong := range []string{replacement.ID, "ffffffff", old.Name} {
			w.run(1, "node-drain-wait", "-accept-lost-disk="+wrong, "n1").says("-accept-lost-disk names")
		}
		w.wantInService(n1, true)
		w.wantSame("the lost disk", w.run(1, "node-drain-wait", "-json", "n1").reason("disk-lost").AllocID, old.ID)

		dir := w.t.TempDir()
		w.shell(0, dir, first.advised(lost, "alloc-disk-save"))
		w.with("NEW="+replacement.ID, "ARCHIVE="+old.ID[:8]+".tar").shell(0, dir, restoreSteps)
		w.wantDiskFilled(n2, replacement.ID)
		w.await("the task to start on its data", func() bool {
			seen, _ := os.ReadFile(filepath.Join(n2.AllocDir(replacement.ID), "main/seen"))
			return strings.HasSuffix(string(seen), "table")
		})
		w.shell(0, dir, first.advised(lost, "-accept-lost-disk"))
		w.run(0, "node-drain-wait", "-json", "n1").warning("disk-loss-accepted")
	})
	w.scene("that nobody saw is found, and then forgotten", func(w *world) {
		n1 := w.Clients[0]
		db := migrating(testcluster.ServiceJob("db", 1))
		old := w.place(db, n1)[0]
		w.fillDisk(n1, old.ID)
		w.must(n1.BreakDiskCopy(old.ID))
		w.sendDrain(n1, anHourToDrain())
		w.run(0, "alloc-wait", w.nthAllocation(db, 2).ID)
		w.await("the drain's end", func() bool { return w.node(n1).DrainStrategy == nil })
		w.setEligible(n1, true)

		w.wantSame("the lost disk", w.run(1, "node-drain-wait", "-json", "n1").reason("disk-lost").AllocID, old.ID)
		w.run(1, "node-drain-wait", "-json", "n1").reason("disk-lost")
		w.await("the collection", func() bool {
			w.must(w.API.System().GarbageCollect())
			_, err := os.Stat(n1.AllocDir(old.ID))
			return err != nil
		})
		w.run(0, "node-drain-wait", "n1").omits("lost")
	})
}
