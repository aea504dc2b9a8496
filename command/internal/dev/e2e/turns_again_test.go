package e2e

import (
	"os"
	"testing"
)

func TestANodeNeverWaitsForItsOwnTurn(t *testing.T) {
	w := newWorld(t, 3)
	if w.withoutTurns("n1") {
		return
	}
	const one = "-max-concurrent=1"
	w.scene("a second process for a node that is served", func(w *world) {
		w.run(0, "node-drain-wait", one, "n3")
		first := w.drainJSON("n1", one).says("-release-turn n3")
		other := w.drainJSON("n2", one).says(`behind node "n1"`)
		second := w.drainJSON("n1", one).says(`behind node "n2"`)
		w.run(0, "node-restore", "n3")
		first.exits(0)
		second.exits(0)
		w.wantInService(w.Clients[1], true)
		w.run(0, "node-restore", "n1")
		other.exits(0)
		w.run(0, "node-restore", "n2")
	})
	w.scene("a roll takes a node whose turn has ended", func(w *world) {
		w.run(0, "node-drain-wait", one, "n1")
		w.setEligible(w.Clients[0], true)
		w.run(1, "node-roll", "-json", "-yes", "-run-id=july", "-exec=exit 1", noRestart, "n1").reason("hook-failed")
		w.wantSame("turns", len(w.status().Turns), 0)
		w.run(0, "node-restore", "n1")
	})
	w.scene("a node that came back broken is drained again", func(w *world) {
		broken, next := w.returnBroken()
		w.run(0, "node-drain-wait", one, "n1")
		w.wantInService(w.Clients[1], true)
		w.run(1, "node-restore", "-json", "n1").warning("turn-kept")

		// The turn ends when the node is mended, even by a drain that asks for none.
		w.run(0, "node-drain-wait", "n1")
		w.must(os.Remove(broken.path))
		w.run(0, "node-restore", "n1").says("given up its turn")
		next.exits(0)
	})
}
