package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// lastRelease is the commit of the release that a fleet upgrades from.
const lastRelease = "61d151b"

const oneTurn = "-max-concurrent=1"

// bootUnit is what the boot unit of either release runs.
var bootUnit = []string{"node-restore", "-json", "-self", "-if-ours", "-until=healthy"}

// buildLastRelease builds it from the checkout's history, beside today's binary.
var buildLastRelease = sync.OnceValues(func() (string, error) {
	dir := filepath.Join(filepath.Dir(binary), lastRelease)
	cmd := exec.Command("sh", "-ec", `mkdir "$1"; git archive "$2" | tar -x -C "$1"; cd "$1"; go build -trimpath -o nomad-ext .`,
		"sh", dir, lastRelease)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w\n%s", lastRelease, err, output)
	}
	return filepath.Join(dir, "nomad-ext"), nil
})

// newMixedWorld starts a cluster for both releases. Its commands have today's management token.
func newMixedWorld(t *testing.T, clients int) *world {
	if exec.Command("git", "-C", root, "cat-file", "-e", lastRelease+"^{commit}").Run() != nil {
		t.Skip("the last release is built from git's history, which this checkout lacks")
	}
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, clients)})
	w.needsLedger()
	_, err := buildLastRelease()
	w.must(err)
	return w
}

// oldHost gives a world whose commands run on a host that still has its old token.
func (w *world) oldHost(agent *testcluster.Agent) *world {
	return w.as(w.policy("turns")).with("NOMAD_ADDR=" + agent.Addr)
}

// startOld runs the last release in the background.
func (w *world) startOld(args ...string) *process {
	w.t.Helper()
	path, err := buildLastRelease()
	w.must(err)
	return w.command(path, args...).start()
}

func TestTurnsOfEitherReleaseKeepTheOtherOut(t *testing.T) {
	w := newMixedWorld(t, 2)
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	oldDrain := []string{"node-drain-wait", "-json", "-self", oneTurn}

	w.scene("an old host's turn, then a new one's", func(w *world) {
		old := w.oldHost(n1)
		old.startOld(oldDrain...).exits(0)
		next := w.drainJSON("n2", oneTurn).says(`node "n1" has not been restored`).keepsWaiting(time.Second)
		w.wantInService(n2, true)
		old.startOld(bootUnit...).exits(0).says("given up its turn")
		next.exits(0)

		old.startOld(oldDrain...).exits(1).says("this release reads format 1")
		w.startOld("node-roll", "-yes", "n1").exits(1).says("this release reads format 1")
		w.wantInService(n1, true)
		w.run(0, "node-restore", "n2")
		old.startOld(oldDrain...).exits(0)
	})
	w.scene("a new roll", func(w *world) {
		hook := w.newHook()
		roll := w.start("node-roll", "-yes", hook.flag(), noRestart, "n2")
		hook.next(roll)
		w.oldHost(n1).startOld(oldDrain...).exits(1).says("this release reads format 1")
		w.wantInService(n1, true)

		// The hook has rebooted n2, which has not been upgraded.
		left := w.oldHost(n2).startOld(bootUnit...).exits(0)
		w.wantSame("the old boot unit", decode[restoreDocument](left), restoreDocument{LeftAlone: true})
		w.wantInService(n2, false)
		hook.end(0)
		roll.exits(0)
		w.wantAllInService()
	})
	w.scene("an old roll", func(w *world) {
		hook := w.newHook()
		roll := w.startOld("node-roll", "-yes", "-run-id=old", hook.flag(), "n2")
		hook.next(roll)
		next := w.drainJSON("n1", oneTurn).says(`run "old"`).keepsWaiting(time.Second)
		w.oldHost(n2).run(0, bootUnit...).warning("not-ours")
		w.wantInService(n1, true)
		w.wantInService(n2, false)
		hook.end(0)
		roll.exits(0)
		next.exits(0)
	})
}

func TestAnOldBootUnitLeavesANewHoldAlone(t *testing.T) {
	w := newMixedWorld(t, 1)
	n1 := w.Clients[0]
	failingRoll := []string{"node-roll", "-yes", "-exec=exit 1", noRestart, "n1"}
	shutDown := func(w *world) {
		w.oldHost(n1).startOld("node-drain-wait", "-self", "-preflight=off", "-deadline=1s").exits(0)
	}
	for name, history := range map[string]func(*world){
		"a drain": func(w *world) { w.run(0, "node-drain-wait", "n1") },
		"a drain, and the old shutdown": func(w *world) {
			w.run(0, "node-drain-wait", "n1")
			shutDown(w)
		},
		"a roll, and the old shutdown": func(w *world) {
			w.run(1, failingRoll...)
			shutDown(w)
		},
		"a roll that took the node from an old drain": func(w *world) {
			shutDown(w)
			w.run(1, failingRoll...)
		},
		"a drain that waits for batch work, and the old shutdown": func(w *world) {
			w.place(testcluster.SysbatchJob("work", "exec sleep 3600"))
			w.start("node-drain-wait", "n1").says(batchHolds).kill()
			shutDown(w)
		},
	} {
		w.scene(name, func(w *world) {
			history(w)
			w.oldHost(n1).startOld(bootUnit...).exits(0).warning("not-ours")
			w.wantInService(n1, false)
		})
	}
}

func TestAHostThatDrainedUnderTheLastReleaseBootsThisOne(t *testing.T) {
	w := newMixedWorld(t, 2)
	n1 := w.Clients[0]
	boot := func(w *world) *process {
		w.t.Helper()
		w.restart(n1)
		p := w.oldHost(n1).run(0, bootUnit...).says("given up its turn")
		w.wantInService(n1, true)
		w.wantSame("turns", len(w.status().Turns), 0)
		return p
	}

	w.scene("with a turn, a surge and a pinned job", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		printer := testcluster.ServiceJob("printer", 1).Constrain(api.NewConstraint("${node.unique.name}", "=", "n1"))
		w.placeTogether(n1, web, printer)
		w.oldHost(n1).startOld("node-drain-wait", "-self", "-guard", oneTurn, "-surge=web", "-pinned=printer").exits(0)
		boot(w)
		w.wantHealthy(printer, 1)
		w.wantCount(web, 1)
	})
	w.scene("in mid-surge", func(w *world) {
		slow := w.latch("slow")
		web := heldElsewhere("cut", 1, slow)
		w.place(web, n1)
		w.oldHost(n1).startOld("node-drain-wait", "-self", oneTurn, "-surge=cut").says(`is starting on "n2"`).kill()
		slow.open()
		// The count goes back only over a healthy survivor, whose agent must not stop while it judges that.
		w.run(0, "job-wait", "cut")
		boot(w).warning("surge-left")
		w.wantSame("raised", w.status().RaisedCounts, "[{cut 1 2 false}]")
		w.run(0, "node-restore", "n1").omits("Warning")
		w.wantCount(web, 1)
	})
	w.scene("with a lost disk, which stays known", func(w *world) {
		db := migrating(testcluster.ServiceJob("db", 1))
		lost := w.place(db, n1)[0].ID
		w.fillDisk(n1, lost)
		w.must(n1.BreakDiskCopy(lost))
		w.oldHost(n1).startOld("node-drain-wait", "-json", "-self", oneTurn).exits(1).reason("disk-lost")
		boot(w)
		w.wantSame("the lost disk", w.drainJSON("n1").exits(1).reason("disk-lost").AllocID, lost)
		w.drainJSON("n1", "-accept-lost-disk="+lost).exits(0)
	})
}

// format1 is the metadata of the first release's drain.
func format1(more ...string) map[string]string {
	meta := map[string]string{"nomad-ext.version": "1", "nomad-ext.was-eligible": "true", "nomad-ext.ignore-system": "false"}
	for pair := range slices.Chunk(more, 2) {
		meta[pair[0]] = pair[1]
	}
	return meta
}

func TestWhatTheFirstReleaseLeftIsUndone(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	w.scene("its drain", func(w *world) {
		drain := anHourToDrain()
		drain.Meta = format1("message", "old")
		w.sendDrain(n1, drain)
		w.wantSame("message", w.status().Nodes[0].Hold.Message, "old")
		w.run(0, "node-drain-wait", "n1")
		w.run(0, "node-restore", "-if-ours", "n1")
		w.wantInService(n1, true)
	})
	w.scene("its killed surge", func(w *world) {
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
