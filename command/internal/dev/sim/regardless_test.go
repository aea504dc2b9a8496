package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// A host that goes down whatever we say.

func TestRegardlessKeepsADiskBesideADamagedRecord(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		w.Submit(sim.Database("db"))
		store(w, "nomad-ext/nodes/"+w.Node("n1").ID, map[string]string{"version": "3", "record": "{"})
		w.StartOn("n1", "node-drain-wait", "-self", "-regardless", "-deadline=1m").Wait()
		if len(w.Running("db")) == 0 {
			w.Error("the database was stopped with nowhere to go")
		}
	})
}

func TestRegardlessWorksFromInsideASystemJob(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1), sim.System("spot"))
		p := w.StartOn("n1", "node-drain-wait", "-self", "-regardless", "-deadline=1m", "-timeout=2m")
		p.Env["NOMAD_ALLOC_ID"] = w.Running("spot")[0].ID
		p.Wait()
		if runningOn(w, "web", "n1") > 0 {
			w.Error("nothing moved")
		}
	})
}

func TestRegardlessWithoutTheLedgerTellsOfAStickyDisk(t *testing.T) {
	config := sim.Nodes(2)
	config.NoVariables = true
	sim.Run(t, config, func(w *sim.World) {
		w.SubmitOn("n1", stickyDisk(sim.Service("db", 1)))
		if w.Run("node-drain-wait", "-regardless", "n1").Wait() == 0 {
			w.Error("exit 0, and the database has restarted on an empty disk")
		}
	})
}

func TestRegardlessMovesOneOfTwoDisksIfOneFits(t *testing.T) {
	config := nomad.Config{Nodes: []nomad.NodeConfig{{}, {MemoryMB: 1100}}}
	sim.Run(t, config, func(w *sim.World) {
		w.SubmitOn("n1", taking(1000, sim.Database("a")), taking(1000, sim.Database("b")))
		w.StartOn("n1", "node-drain-wait", "-self", "-regardless", "-deadline=2m").Wait()
		if left := len(w.Node("n1").Running()); left != 1 {
			w.Errorf("%d are left on the node", left)
		}
	})
}

func TestRegardlessStartsNoCopyAtItsDeadline(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		db := sim.Database("db")
		db.TaskGroups[0].Count = new(3)
		w.SubmitOn("n1", db)
		w.Behave(func(i *nomad.Instance) { i.CopyTime = 70 * time.Second })
		w.StartOn("n1", "node-drain-wait", "-self", "-regardless", "-deadline=1m", "-timeout=90s").Wait()
		w.Node("n1").Reboot(10 * time.Second)
		w.Sleep(10 * time.Minute)
		for _, i := range w.Running("db") {
			if i.Data() == i.ID && i.Node.Name != "n1" {
				w.Errorf("%s started empty", i.Name)
			}
		}
	})
}

func TestRegardlessLosesNoSecondDisk(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		db := sim.Database("db")
		db.TaskGroups[0].Count = new(3)
		w.SubmitOn("n1", db)
		w.Behave(func(i *nomad.Instance) { i.CopyTime = 5 * time.Second })
		p := w.StartOn("n1", "node-drain-wait", "-self", "-regardless", "-deadline=5m")
		w.Until("the first move", func() bool { return strings.Contains(p.Output(), "Moving allocation") })
		w.Node("n1").DiskUsed = 90
		p.Wait()
		lost := 0
		for _, i := range w.Running("db") {
			if i.Data() == i.ID && i.Node.Name != "n1" {
				lost++
			}
		}
		if lost > 1 {
			w.Errorf("%d disks were lost", lost)
		}
	})
}

func TestRegardlessMovesWorkThoughTheServersFailEveryVariable(t *testing.T) {
	config := sim.Nodes(2)
	config.LostKeyring = true
	sim.Run(t, config, func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		w.StartOn("n1", "node-drain-wait", "-self", "-regardless", "-timeout=90s").Expect(0, "Nomad's own drain")
		expectServing(w, "web", 2)
	})
}

func TestARollReturnsANodeWhoseBootUnitIsLate(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Submit(sim.Service("web", 2))
		script(w, func(call *sim.Call) {
			call.Takes = 10 * time.Second
			w.StartOn(call.Node.Name, "node-drain-wait", "-self", "-regardless")
			call.Then = func() { call.Node.RestartAgent(2 * time.Second) }
		})
		w.Run("node-roll", "-yes", "-exec=patch", "-wait-restart=agent", "n1").Expect(0)
		wantOut(w)
	})
}
