package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func TestAnOrdinaryClusterNeedsNoFlag(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) {
			if i.Job == "report" {
				i.RunFor = 30 * time.Second
			}
		})
		w.SubmitOn("n1", sim.Service("solo", 1), sim.Service("web", 3), sim.Database("db"), sim.System("logs"), sim.Batch("report"))
		w.Run("node-drain-plan", "n1").Expect(0)
		w.Run("node-drain-wait", "n1").Expect(0)
		expectEmpty(w, "n1")
	})
}

func TestARefusalListsEveryObstacleAndWritesNothing(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", pinnedTo("n1", "printer"), sim.Service("odd", 1).SetMeta("nomad_ext_move", "sideways"))
		for _, command := range []string{"node-drain-plan", "node-drain-wait"} {
			expectNoWrite(w, w.Start(command, "n1"), 2, "sideways", "-pinned=printer", `nomad_ext_move = "pinned"`)
		}
	})
}

func TestATokenThatLacksWhatTheDefaultNeedsIsRefused(t *testing.T) {
	for want, right := range map[string]nomad.Right{
		"variables": nomad.Variables, "alloc-lifecycle": nomad.AllocLifecycle, "read-fs": nomad.ReadFS,
	} {
		t.Run(want, func(t *testing.T) {
			sim.Run(t, nomad.Config{Nodes: sim.Nodes(2).Nodes, ACL: true}, func(w *sim.World) {
				w.SubmitOn("n1", sim.Database("db"))
				p := w.Start("node-drain-wait", "n1")
				p.Token = w.NewToken(right)
				if right == nomad.AllocLifecycle {
					// Either allows a stop.
					p.Token = w.NewToken(right, nomad.SubmitJob)
				}
				expectNoWrite(w, p, 1, want, "-regardless")
			})
		})
	}
}

func TestWorkThatArrivesWhileADrainIsAdmittedIsAdmittedToo(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		p := w.Start("node-drain-wait", "n1")
		p.AfterWrite(1, func() { p.PauseFor(8 * time.Second) })
		w.Until("the first write", func() bool { return p.Writes == 1 })
		w.Submit(pinnedTo("n1", "printer"))
		expectFloors(w, map[string]int{"printer": 1})
		p.Expect(2, "-pinned=printer")
		expectInService(w, "n1")
		expectNothingStored(w)
	})
}

func TestTheDeadlineKillsBatchWorkOnlyWithConsent(t *testing.T) {
	for flag, code := range map[string]int{"-rollback": 1, "-anytime=report": 0, "-guard=false": 0} {
		t.Run(flag, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				w.Behave(func(i *nomad.Instance) { i.RunFor = time.Hour })
				w.SubmitOn("n1", sim.Batch("report"))
				work := w.Running("report")[0]
				w.Run("node-drain-wait", "-deadline=1m", flag, "n1").Expect(code, work.ID[:8])
				w.Sleep(10 * time.Minute)
				if work.Running() != (code == 1) || w.Node("n1").Draining() {
					w.Errorf("the work runs: %t", work.Running())
				}
			})
		})
	}
}

func TestARollbackStartsNoSecondCopy(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.StopTime = 40 * time.Second })
		job := sim.Service("web", 1)
		job.TaskGroups[0].Tasks[0].KillTimeout = new(time.Minute)
		w.SubmitOn("n1", job)
		old := w.Running("web")[0]
		w.Always(func() {
			if old.Running() && !old.Serving() && w.Node("n1").Eligible() {
				w.Fatal("the node takes work while its instance is stopping")
			}
		})
		w.Run("node-drain-wait", "-timeout=10s", "n1").Expect(1, "rolled back")
		expectInService(w, "n1")
	})
}

func TestRegardlessMovesWhatGainsAndKeepsADiskThatHasNowhereToGo(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		db := sim.Database("db").Constrain(api.NewConstraint("${node.unique.name}", "=", "n1"))
		w.SubmitOn("n1", db, sim.Service("web", 2), sim.Service("broken", 2))
		data := database(w)
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Job == "broken" })

		shutdown := w.StartOn("n1", "node-drain-wait", "-self", "-preflight=off", "-json")
		shutdown.Env["SERVICE_RESULT"] = "success"
		if shutdown.Wait() == 0 || !strings.Contains(shutdown.Stdout(), "disk-kept") {
			w.Fatalf("it exited with %d", shutdown.Wait())
		}
		n1 := w.Node("n1")
		if left := n1.Running(); len(left) != 1 || left[0].Job != "db" || n1.Eligible() || n1.Draining() {
			w.Errorf("%d instances are left", len(left))
		}
		expectServing(w, "web", 2)

		n1.Reboot(10 * time.Second)
		w.Until("the boot", n1.On)
		w.StartOn("n1", "node-restore", "-self", "-if-ours").Expect(0)
		w.Settle()
		expectInService(w, "n1")
		if database(w) != data {
			w.Error("the data is gone")
		}
	})
}

func TestWithoutTheLedgerAShutdownStillDrainsAndItsBootRestores(t *testing.T) {
	sim.Run(t, nomad.Config{Nodes: sim.Nodes(2).Nodes, ACL: true}, func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		token := w.NewToken(nomad.Variables)
		shutdown := w.StartOn("n1", "node-drain-wait", "-self", "-regardless")
		shutdown.Token = token
		shutdown.Expect(0, "Nomad's own drain")
		w.Node("n1").Reboot(10 * time.Second)
		w.Until("the boot", w.Node("n1").On)
		boot := w.StartOn("n1", "node-restore", "-self", "-if-ours")
		boot.Token = token
		boot.Expect(0)
		expectInService(w, "n1")
	})
}

func TestADeadlineTightensADrainUnderWayAndNeverLoosensIt(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.RunFor = 2 * time.Hour })
		w.SubmitOn("n1", sim.Batch("report"))
		work := w.Running("report")[0]
		first := w.Start("node-drain-wait", "-guard=false", "-deadline=30m", "n1")
		w.Sleep(time.Minute)
		w.Run("node-drain-wait", "-guard=false", "-deadline=2h", "-timeout=1m", "n1").Expect(1, "keeps its earlier deadline")
		began := time.Now()
		w.Run("node-drain-wait", "-force", "n1").Expect(0)
		first.Expect(0)
		if work.Running() || time.Since(began) > time.Minute {
			w.Errorf("forcing it took %s", time.Since(began))
		}
	})
}
