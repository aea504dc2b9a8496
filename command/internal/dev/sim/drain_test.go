package sim_test

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// expectEmpty fails the test if anything runs on a node, or may yet be placed there.
func expectEmpty(w *sim.World, name string) {
	w.Helper()
	for _, i := range w.Node(name).Running() {
		w.Errorf("%s still runs on %s", i.Name, name)
	}
	if w.Node(name).Eligible() {
		w.Errorf("%s is eligible", name)
	}
}

func expectServing(w *sim.World, job string, want int) {
	w.Helper()
	if got := w.Serving(job); got != want {
		w.Errorf("%d instances of %s serve, want %d", got, job, want)
	}
}

func expectInService(w *sim.World, names ...string) {
	w.Helper()
	for _, name := range names {
		if n := w.Node(name); !n.Eligible() || n.Draining() {
			w.Errorf("%s is out of service", name)
		}
	}
}

// pinnedTo gives a service of one instance that only one node can run.
func pinnedTo(name, id string) *api.Job {
	return sim.Service(id, 1).Constrain(api.NewConstraint("${node.unique.name}", "=", name))
}

func TestDrainEndsWhenTheNodeCanLosePower(t *testing.T) {
	for _, guard := range []string{"-guard=false", "-guard=true"} {
		t.Run(guard, func(t *testing.T) {
			sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
				w.Behave(func(i *nomad.Instance) {
					i.Warmup = w.Within(5 * time.Second)
					i.StopTime = w.Within(5 * time.Second)
					i.CopyTime = 100*time.Millisecond + w.Within(5*time.Second)
				})
				w.SubmitOn("n1", sim.Service("web", 2), sim.Database("db"), sim.System("logs"))
				data := w.Running("db")[0].Data()
				fewest := w.FewestServing("web")

				w.StartOn("n1", "node-drain-wait", "-self", guard).Expect(0)
				expectEmpty(w, "n1")
				expectServing(w, "web", 2)
				expectServing(w, "db", 1)
				w.Node("n1").PowerOff()
				w.Settle()
				if got := w.Running("db")[0].Data(); got != data || data == "" {
					w.Errorf("the database holds %q, and held %q", got, data)
				}
				if *fewest != 1 {
					w.Errorf("web fell to %d instances, want 1", *fewest)
				}
			})
		})
	}
}

func TestDrainFailsOverASickReplacement(t *testing.T) {
	// Nomad's drainer goes on after a bad verdict, and the guard does not.
	for guard, want := range map[string]int{"-guard=false": 0, "-guard=true": 2} {
		t.Run(guard, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				w.SubmitOn("n1", sim.Service("web", 3))
				w.Behave(func(i *nomad.Instance) { i.Sick = i.Node.Name == "n2" })
				fewest := w.FewestServing("web")
				w.Run("node-drain-wait", guard, "n1").Expect(1)
				w.Settle()
				if *fewest != want {
					w.Errorf("web fell to %d instances, want %d", *fewest, want)
				}
			})
		})
	}
}

func TestDrainWithNoRoomGivesTwo(t *testing.T) {
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{{}, {MemoryMB: 100}}}, func(w *sim.World) {
		w.Submit(sim.Service("web", 1))
		w.Run("node-drain-wait", "-preflight=off", "n1").Expect(2, "memory")
		expectServing(w, "web", 0)
	})
}

func TestDrainFailsOverADiskThatDidNotArrive(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Database("db"))
		old := w.Running("db")[0]
		data := old.Data()
		p := w.Start("node-drain-wait", "-guard=false", "n1")
		w.Until("the database to stop", func() bool { return !old.Running() })
		w.Node("n1").CollectDisks()
		p.Expect(1, "disk")
		if w.Running("db")[0].Data() == data {
			w.Error("the data arrived after all")
		}
	})
}

func TestDrainWaitsForBatchWork(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.RunFor = time.Minute })
		w.SubmitOn("n1", sim.Batch("report"))
		began := time.Now()
		w.Run("node-drain-wait", "n1").Expect(0)
		expectEmpty(w, "n1")
		if runs := len(w.Instances("report")); runs != 1 || time.Since(began) < 59*time.Second {
			w.Errorf("the work ran %d times, and the drain took %s", runs, time.Since(began))
		}
	})
}

func TestPlainDrainNeedsNoVariables(t *testing.T) {
	scene := func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		p := w.Start("node-drain-wait", "-guard=false", "n1")
		p.Token = w.NewToken(nomad.Variables, nomad.AllocLifecycle, nomad.SubmitJob, nomad.PlanJob)
		p.Expect(0)
		expectEmpty(w, "n1")
		expectServing(w, "web", 2)
	}
	t.Run("token", func(t *testing.T) { sim.Run(t, nomad.Config{Nodes: sim.Nodes(2).Nodes, ACL: true}, scene) })
	t.Run("1.3", func(t *testing.T) { sim.Run(t, nomad.Config{Nodes: sim.Nodes(2).Nodes, NoVariables: true}, scene) })
}

func TestRestoreAfterARebootStartsSystemJobs(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Submit(sim.System("logs"))
		w.StartOn("n1", "node-drain-wait", "-self").Expect(0)
		w.Run("status").Expect(0, "n1")
		w.Node("n1").Reboot(time.Minute)
		w.Until("the boot", w.Node("n1").On)
		w.StartOn("n1", "node-restore", "-self").Expect(0)
		expectInService(w, "n1")
		expectServing(w, "logs", 2)
	})
}

func TestPlanChangesNothing(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		w.Submit(pinnedTo("n2", "printer"))
		before := w.Index()
		w.Run("node-drain-plan", "n1").Expect(0)
		w.Run("node-drain-plan", "n2").Expect(2, "printer")
		if w.Index() != before {
			w.Error("a plan wrote something")
		}
	})
}

func TestPlanNamesWhatWouldBeEvicted(t *testing.T) {
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{{MemoryMB: 300}, {MemoryMB: 300}}, Preemption: true}, func(w *sim.World) {
		urgent := sim.Service("urgent", 1)
		urgent.Priority = new(90)
		w.SubmitOn("n1", urgent)
		w.Submit(sim.Service("humble", 1))
		w.Run("node-drain-plan", "n1").Expect(2, "humble")

		w.Run("node-drain-wait", "-preflight=off", "n1")
		expectServing(w, "urgent", 1)
		expectServing(w, "humble", 0)
	})
}

func TestSurgeLeavesNoGap(t *testing.T) {
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.Warmup = w.Within(5 * time.Second) })
		w.SubmitOn("n1", sim.Service("web", 1))
		fewest := w.FewestServing("web")
		w.Run("node-drain-wait", "-surge=web", "n1").Expect(0)
		expectEmpty(w, "n1")
		w.Settle()
		expectServing(w, "web", 1)
		if *fewest != 1 || w.Count("web") != 1 {
			w.Errorf("web fell to %d instances, and its count is %d", *fewest, w.Count("web"))
		}
	})
}

func TestRollRebootsEachNodeOnceAndEmpty(t *testing.T) {
	targets := []string{"n1", "n2", "n3"}
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		w.Submit(sim.Service("web", 2), sim.System("logs"))
		fewest := w.FewestServing("web")
		w.Hook("reboot", func(call *sim.Call) {
			expectEmpty(w, call.Node.Name)
			call.Takes = time.Second
			call.Then = func() { call.Node.Reboot(w.Within(time.Minute)) }
		})
		w.Run(append([]string{"node-roll", "-yes", "-exec=reboot", "-wait-restart=host"}, targets...)...).Expect(0)
		expectInService(w, "n1", "n2", "n3")
		expectServing(w, "web", 2)
		expectServing(w, "logs", 3)
		for _, name := range targets {
			if boots := w.Node(name).Boots(); boots != 1 {
				w.Errorf("%s booted %d times", name, boots)
			}
		}
		if *fewest < 1 {
			w.Error("web was down")
		}
	})
}
