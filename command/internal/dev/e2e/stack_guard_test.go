//go:build stack

package e2e

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
)

func TestStackTheGuardKeepsTheOnlyController(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	_, controller := w.runBlockStorage(s, n1)
	db := w.database(s, "db", blockStorage)
	w.place(db, n1)

	w.run(2, "node-drain-plan", "-guard=false", "n1").says("unsure", "only controller", "use the guard")
	w.run(0, "node-drain-plan", "n1")

	w.must(s.Storage.Hold(stack.Detach, n1))
	p := w.start("node-drain-wait", "-until=stopped", "n1")
	w.awaitCall(s, stack.Detach.Began("db", n1))
	p.keepsWaiting(3 * time.Second)
	w.wantRunsOn(controller, n1)

	w.must(s.Storage.Mend(stack.Detach, n1))
	p.exits(0)
	w.wantEmpty(n1)
	w.wantReleased(s, "db", n1)
	w.wantHomes(s, "db", "n1\nn2\n")
	w.wantSame("the database's allocations", len(w.allocations(db)), 2)
	report := w.node(n2).CSIControllerPlugins[blockStorage.ID]
	w.wantSame("the controller on n2", []any{report.AllocID, report.Healthy}, []any{w.wantHealthy(controller, 1)[0].ID, true})
}

func TestStackNomadsDrainCutsADetachOff(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1 := w.Clients[0]
	w.runBlockStorage(s, n1)
	w.place(w.database(s, "db", blockStorage), n1)
	w.must(s.Storage.Hold(stack.Detach, n1))

	p := w.drainJSON("n1", "-guard=false", "-until=stopped", "-deadline=10s", "-max-reschedules=0").exits(1)
	p.warning("only-csi-controller")
	p.reason("detach-unconfirmed")
	w.wantSame("attached to n1", s.Storage.Attached("db", n1), true)
}

func TestStackARollWaitsForSlowPlugins(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	w.runFileStorage(s)
	db := w.database(s, "db", fileStorage)
	w.place(db, n1)
	w.must(s.Storage.Delay(stack.PluginStart, n2, 8*time.Second))

	// The emptier node goes first, and then takes the volume.
	w.run(0, "node-roll", "-yes", "-exec=true", noRestart, "n1", "n2")
	w.wantHomes(s, "db", "n1\nn2\n")
	w.wantSame("the database's allocations", len(w.allocations(db)), 2)
	w.wantMounted(s, "db", n2)
}
