package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func TestDrainOfASilentNodeIsNoSuccess(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		w.Node("n1").Silence()
		expectServing(w, "web", 0)
		w.Run("node-drain-wait", "-guard=false", "-timeout=5m", "n1").Expect(1)
		w.Settle()
		if len(w.Running("web")) != 2 {
			w.Errorf("%d instances run, want the lost one and its replacement", len(w.Running("web")))
		}
		w.Node("n1").Reconnect()
		w.Settle()
		expectEmpty(w, "n1")
		expectServing(w, "web", 1)
	})
}

func TestDrainOutlivesADrainerThatForgetsIt(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.StopTime = 5 * time.Second })
		w.SubmitOn("n1", sim.Service("web", 1))
		p := w.Start("node-drain-wait", "-guard=false", "-no-deadline", "-timeout=5m", "n1")
		w.Until("the stop", func() bool { return w.Serving("web") == 0 })
		w.FailOver()
		p.Expect(0)
		expectEmpty(w, "n1")
		if sent := strings.Count(w.Trace(), "/drain"); sent < 2 || w.Node("n1").Draining() {
			w.Errorf("the drain was sent %d times, and should have been stuck after the first", sent)
		}
	})
}

func TestAQuickRebootKeepsWorkAndDataInPlace(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Database("db"))
		db := w.Running("db")[0]
		w.Node("n1").Reboot(10 * time.Second)
		expectServing(w, "db", 0)
		w.Settle()
		w.Sleep(time.Minute)
		if !db.Serving() || db.Data() != db.ID || len(w.Instances("db")) != 1 {
			w.Error("the database did not come back as it was")
		}
	})
}

func TestAReinstalledHostIsFoundByName(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		w.Submit(sim.Database("db"))
		n := w.Node("n1")
		oldID := n.ID
		oldData := w.Running("db")[0].Data()
		n.Reinstall(time.Minute)
		w.Settle()
		w.Run("node-wait", "-json", "n1").Expect(0, n.ID)
		if n.ID == oldID || w.Running("db")[0].Data() == oldData {
			w.Error("the ID or the data outlived the reinstallation")
		}
	})
}

func TestUnmountsPushOutANodesEvents(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		w.SetEligible("n1", false)
		w.Node("n1").Unmount(10)
		node, _, err := w.API.Nodes().Info(w.Node("n1").ID, nil)
		w.Must(err)
		if len(node.Events) != 10 || node.Events[0].Message != "Unmount volume" {
			w.Errorf("there are %d events, from %q", len(node.Events), node.Events[0].Message)
		}
	})
}
