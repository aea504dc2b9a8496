package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func store(w *sim.World, path string, items map[string]string) {
	w.Helper()
	_, _, err := w.API.Variables().Update(&api.Variable{Namespace: "default", Path: path, Items: items}, nil)
	w.Must(err)
}

// runAdvice runs the command of ours that a process has printed in quotes.
func runAdvice(w *sim.World, p *sim.Process, start string) *sim.Process {
	w.Helper()
	_, rest, found := strings.Cut(p.Output(), `"nomad-ext `+start)
	if !found {
		w.Fatalf("%s does not advise %s", p, start)
	}
	rest, _, _ = strings.Cut(rest, `"`)
	return w.Run(strings.Fields(start + rest)...)
}

func TestAHoldOutlivesWhatNomadForgets(t *testing.T) {
	sim.Seeds(t, sim.Nodes(2), func(w *sim.World) {
		unsteady(w)
		w.SubmitOn("n1", sim.Service("web", 1))
		w.StartOn("n1", "node-drain-wait", "-self").Expect(0)
		n1 := w.Node("n1")
		n1.Unmount(10 * w.Random.IntN(2))
		w.Collect()
		if w.Random.IntN(2) == 0 {
			n1.Leave(time.Minute)
			w.Until("the agent to stop", func() bool { return !n1.AgentUp() })
		}
		n1.Reboot(10 * time.Second)
		w.Until("the boot", n1.On)
		w.StartOn("n1", "node-restore", "-self", "-if-ours").Expect(0)
		expectInService(w, "n1")
		expectNothingStored(w)
	})
}

func TestABootLeavesSomebodyElsesDecisionAlone(t *testing.T) {
	for name, decide := range map[string]func(*sim.World){
		"a cordon after ours": func(w *sim.World) {
			w.SetEligible("n1", true)
			w.SetEligible("n1", false)
		},
		"a drain over ours": func(w *sim.World) {
			_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{Deadline: time.Hour}, false, nil)
			w.Must(err)
		},
		"a second holder": func(w *sim.World) { w.Run("node-drain-wait", "n1").Expect(0) },
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				w.StartOn("n1", "node-drain-wait", "-self").Expect(0)
				decide(w)
				w.Node("n1").Reboot(10 * time.Second)
				w.Until("the boot", w.Node("n1").On)
				w.StartOn("n1", "node-restore", "-self", "-if-ours").Expect(0, "stays out of service")
				expectEmpty(w, "n1")
			})
		})
	}
}

func TestACollectedNodeKeepsItsTurnUntilItIsReleased(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.StartOn("n1", "node-drain-wait", "-self", "-max-concurrent=1").Expect(0)
		w.Node("n1").PowerOff()
		w.Sleep(time.Minute)
		w.Collect()
		next := w.StartOn("n2", "node-drain-wait", "-self", "-max-concurrent=1")
		w.Sleep(10 * time.Minute)
		expectInService(w, "n2")
		runAdvice(w, w.Run("status").Expect(0), "node-restore -release-turn").Expect(0)
		next.Expect(0)
	})
}

func TestAReinstalledHostGivesItsTurnBack(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.StartOn("n1", "node-drain-wait", "-self", "-max-concurrent=1").Expect(0)
		w.Node("n1").Reinstall(time.Minute)
		next := w.StartOn("n2", "node-drain-wait", "-self", "-max-concurrent=1")
		w.Sleep(10 * time.Minute)
		expectInService(w, "n2")
		w.StartOn("n1", "node-restore", "-self", "-if-ours").Expect(0)
		next.Expect(0)
	})
}

func TestTurnsAreServedInOrder(t *testing.T) {
	sim.Run(t, sim.Nodes(5), func(w *sim.World) {
		names := []string{"n3", "n1", "n4", "n2"}
		var drains []*sim.Process
		for _, name := range names {
			drains = append(drains, w.StartOn(name, "node-drain-wait", "-self", "-max-concurrent=1"))
			w.Sleep(time.Second)
		}
		for i, name := range names {
			drains[i].Expect(0)
			w.Sleep(3 * time.Minute)
			if out := outOfService(w); len(out) != 1 || out[0] != name {
				w.Fatalf("%s are out of service in the turn of %s", out, name)
			}
			w.Run("node-restore", name).Expect(0)
		}
		expectNothingStored(w)
	})
}

func TestADamagedRecordIsNamedAndStopsNoShutdown(t *testing.T) {
	paths := map[string]func(*sim.World) string{
		"node":  func(w *sim.World) string { return "nomad-ext/nodes/" + w.Node("n1").ID },
		"turns": func(*sim.World) string { return "nomad-ext/roll/turns/default" },
		"claim": func(*sim.World) string { return "nomad-ext/roll/claim" },
		"waves": func(*sim.World) string { return "nomad-ext/leases/waves" },
	}
	for name, pathOf := range paths {
		for damage, items := range map[string]map[string]string{"garbled": {"record": "{"}, "newer": {"version": "99"}} {
			t.Run(name+" "+damage, func(t *testing.T) {
				sim.Run(t, sim.Nodes(2), func(w *sim.World) {
					w.SubmitOn("n1", sim.Service("web", 2))
					store(w, pathOf(w), items)
					w.Run("node-drain-wait", "-max-concurrent=1", "n1").Expect(1, "nomad var purge -namespace=default "+pathOf(w))
					expectInService(w, "n1")

					shutdown := w.StartOn("n1", "node-drain-wait", "-self", "-max-concurrent=1", "-timeout=4m")
					shutdown.Env["SERVICE_RESULT"] = "success"
					shutdown.Expect(0, pathOf(w))
					expectEmpty(w, "n1")
					expectServing(w, "web", 2)
				})
			})
		}
	}
}

func TestADamagedTicketExpires(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		store(w, "nomad-ext/roll/queues/default/BROKEN", map[string]string{"record": "{"})
		w.Run("node-drain-wait", "-max-concurrent=1", "-timeout=10m", "n1").Expect(0)
		w.Run("node-restore", "n1").Expect(0)
		expectNothingStored(w)
	})
}

func TestTheRecordOfAThousandAllocationsFitsAndEnds(t *testing.T) {
	large := nomad.NodeConfig{MemoryMB: 300_000}
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{large, large}}, func(w *sim.World) {
		job := sim.Batch("many")
		job.TaskGroups[0].Count = new(1000)
		w.Behave(func(i *nomad.Instance) { i.RunFor = time.Minute })
		w.SubmitOn("n1", job)
		killed := w.Start("node-drain-wait", "n1")
		killed.AfterWrite(2, killed.Kill)
		killed.Wait()
		p := w.Start("node-drain-wait", "n1")
		p.LoseAnswer(2)
		p.Expect(0, "1000 allocations")
		if stored := len(w.Variables()); stored < 2 || stored > 8 {
			w.Errorf("the record takes %d variables", stored)
		}
		w.Run("node-restore", "n1").Expect(0)
		expectNothingStored(w)
	})
}

func TestNothingGrowsWithUse(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		var sizes []int
		for range 24 {
			killed := w.Start("node-drain-wait", "n1")
			killed.AfterWrite(1, killed.Kill)
			killed.Wait()
			w.StartOn("laptop", "node-drain-wait", "n1").Expect(0)
			sizes = append(sizes, len(w.Variables()["nomad-ext/nodes/"+w.Node("n1").ID]["record"]))
		}
		if sizes[0] == 0 || sizes[23] > sizes[11] {
			w.Errorf("the record's sizes were %d", sizes)
		}
	})
}

func TestARecordFitsTheSmallVariablesOfAnOldNomad(t *testing.T) {
	large := nomad.NodeConfig{MemoryMB: 300_000}
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{large, large}, VariableKiB: 16}, func(w *sim.World) {
		job := sim.Batch("many")
		job.TaskGroups[0].Count = new(150)
		w.Behave(func(i *nomad.Instance) { i.RunFor = time.Minute })
		w.SubmitOn("n1", job)
		w.Run("node-drain-wait", "n1").Expect(0, "150 allocations")
		w.Run("node-restore", "n1").Expect(0)
		expectNothingStored(w)
	})
}
