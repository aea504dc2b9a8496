package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func TestAnothersSteeringHidesNoNodeFromRebalance(t *testing.T) {
	// One of these falls between its look for steering and its reading of the nodes.
	for headStart := time.Duration(0); headStart < 30*time.Millisecond; headStart += 2 * time.Millisecond {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			w.SubmitOn("n1", sim.Service("web", 2))
			w.SubmitOn("n2", sim.Service("api", 2))
			late := w.StartOn("other", "rebalance", "-yes", "api")
			w.Sleep(headStart)
			late.Pause()
			steering := w.Start("rebalance", "-yes", "web")
			w.Until("n1 to be closed", func() bool { return !w.Node("n1").Eligible() })
			steering.PauseFor(5 * time.Second)
			late.Resume()
			steering.Expect(0)
			late.Expect(0)
			expectLayout(w, "api", "1 1", 1)
		})
	}
}

func TestNoNodeIsClosedUnderAStickyDiskThatAwaitsItsReschedule(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2), rescheduledAfter(stickyDisk(sim.Service("db", 1)), time.Minute))
		w.Running("db")[0].Exit(1)
		w.Sleep(5 * time.Second)
		w.Always(func() {
			if !w.Node("n1").Eligible() && len(w.Instances("db")) == 1 {
				w.Fatal("the node is closed while the database waits for it")
			}
		})
		w.Run("rebalance", "-yes", "web").Expect(0, "would lose its sticky disk")
		expectLayout(w, "web", "1 1", 1)
	})
}

func TestADisposableDiskHoldsNoRebalanceUp(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2), rescheduledAfter(stickyDisk(sim.Service("db", 1)), time.Hour))
		w.Running("db")[0].Exit(1)
		w.Sleep(5 * time.Second)
		w.Run("rebalance", "-yes", "-disposable=db", "web").Expect(0)
		expectLayout(w, "web", "1 1", 1)
	})
}

func TestADiskThatIsSlowToListStillMoves(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", withDisks(sim.Service("db", 2)))
		w.Node("n1").ListTime = 2 * time.Second
		for _, i := range w.Running("db") {
			for n := range 12 {
				i.WriteFile(fmt.Sprintf("alloc/data/%d/file", n), "data")
			}
		}
		w.Run("rebalance", "-yes", "-timeout=20m").Expect(0)
		expectLayout(w, "db", "1 1", 1)
	})
}

func TestRebalanceDoesNotWaitForASiblingThatNomadOnceCalledUnhealthy(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		job := sim.Service("web", 3)
		job.TaskGroups[0].Services[0].Provider = "consul"
		job.TaskGroups[0].Update = nil
		first := true
		w.Behave(func(i *nomad.Instance) {
			i.Sick = first
			first = false
		})
		w.SubmitOn("n1", job)
		w.Sleep(10 * time.Minute)
		w.Run("rebalance", "-yes", "-timeout=20m").Expect(1, "is left wholly on")
	})
}
