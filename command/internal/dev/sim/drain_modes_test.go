package sim_test

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestEachWayToNomadsOwnDrainActsAlike(t *testing.T) {
	for _, flag := range []string{"-guard=false", "-force", "-preflight=off"} {
		s := scenes{t, withACL(sim.Nodes(2))}
		s.play(flag+" needs no plan", func(w *sim.World) {
			w.SubmitOn("n1", sim.Service("web", 1))
			drainJSON(w, flag, "n1").lacking(nomad.Variables, nomad.AllocLifecycle, nomad.SubmitJob, nomad.PlanJob).exits(0)
			expectEmpty(w, "n1")
		})
		for rollback, returns := range map[string]bool{"-yes": false, "-rollback=false": false, "-rollback": true} {
			s.play(flag+" "+rollback+" stops what has no room", func(w *sim.World) {
				w.Submit(pinnedTo("n1", "printer"))
				drainJSON(w, flag, rollback, "n1").exits(2, verdict.CodePlacementBlocked)
				expectSame(w, "back in service", w.Node("n1").Eligible(), returns)
			})
		}
	}
}

func TestADrainRegardlessRollsBackOnlyIfAsked(t *testing.T) {
	for rollback, returns := range map[string]bool{"-yes": false, "-rollback=false": false, "-rollback": true} {
		scenes{t, sim.Nodes(2)}.play(rollback, func(w *sim.World) {
			w.Submit(pinnedTo("n1", "printer"))
			drainJSON(w, "-regardless", rollback, "n1").exits(2)
			expectSame(w, "back in service", w.Node("n1").Eligible(), returns)
		})
	}
}

func TestMonitorFollowsAGuardedDrain(t *testing.T) {
	s := scenes{t, sim.Nodes(2)}
	s.play("to its end", func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		drainJSON(w, "n1").says("Moving allocation")
		monitor := drainJSON(w, "-monitor", "n1").exits(0)
		expectEmpty(w, "n1")
		expectServing(w, "web", 2)
		expectSame(w, "its writes", monitor.Writes, 0)
	})
	for _, rollback := range []string{"-rollback", "-rollback=false"} {
		s.play("that fails with "+rollback, func(w *sim.World) {
			w.SubmitOn("n1", sim.Service("web", 2))
			sickElsewhere(w, "web")
			drainJSON(w, rollback, "n1").says("Moving allocation")
			drainJSON(w, "-monitor", "n1").exits(1, verdict.CodeNoDrain).says("has yet to send its drain")
		})
	}
}
