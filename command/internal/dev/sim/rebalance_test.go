package sim_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// layoutOf counts a job's running instances on each node, the most first.
func layoutOf(w *sim.World, job string) string {
	counts := map[string]int{}
	for _, i := range w.Running(job) {
		counts[i.Node.Name]++
	}
	sorted := slices.Sorted(maps.Values(counts))
	slices.Reverse(sorted)
	return strings.Trim(fmt.Sprint(sorted), "[]")
}

func expectLayout(w *sim.World, job, want string, moves int) {
	w.Helper()
	if got, made := layoutOf(w, job), len(w.Instances(job))-len(w.Running(job)); got != want || made != moves {
		w.Errorf("%s lies %q after %d moves, want %q after %d", job, got, made, want, moves)
	}
}

func spreadBy(job *api.Job, attribute string, targets ...*api.SpreadTarget) *api.Job {
	return job.AddSpread(api.NewSpread(attribute, 100, targets))
}

func racks(names ...string) (config nomad.Config) {
	for _, name := range names {
		config.Nodes = append(config.Nodes, nomad.NodeConfig{Meta: map[string]string{"rack": name}})
	}
	return config
}

const byNode = "${node.unique.id}"

func TestRebalanceSpreadsAndThenRests(t *testing.T) {
	sim.Run(t, sim.Nodes(4), func(w *sim.World) {
		w.SubmitOn("n1", spreadBy(sim.Service("even", 4), byNode), sim.Service("plain", 3), sim.Service("single", 1),
			sim.System("agent"))
		neverBelow(w, "even", 3)
		neverBelow(w, "plain", 2)
		expectNoWrite(w, w.Start("rebalance", "-dry-run"), 0, "about 4 moves", "does not balance load")
		expectNoWrite(w, w.Start("rebalance"), 1, "to move", "pass -yes")

		w.Run("rebalance", "-yes", "-max-moves=1", "even").Expect(1, "-max-moves is 1")
		expectLayout(w, "even", "3 1", 1)
		w.Run("rebalance", "-yes").Expect(0, "Made 3 moves")
		expectLayout(w, "even", "1 1 1 1", 3)
		expectLayout(w, "plain", "2 1", 1)
		expectServing(w, "even", 4)
		expectServing(w, "agent", 4)
		expectTidy(w)
		expectNoWrite(w, w.Start("rebalance"), 0, "Nothing needs to move")
	})
}

func TestRebalanceMeetsTargetsAgainstTheScheduler(t *testing.T) {
	sim.Run(t, racks("a", "a", "a", "b", "c"), func(w *sim.World) {
		job := spreadBy(sim.Service("web", 4), "${meta.rack}", api.NewSpreadTarget("a", 25), api.NewSpreadTarget("b", 75))
		w.SubmitOn("n1", job)
		w.Run("rebalance", "-yes").Expect(0)
		expectLayout(w, "web", "3 1", 3)
		if onB := len(w.Node("n4").Running()); onB != 3 {
			w.Errorf("rack b has %d instances, want 3", onB)
		}
	})
}

func TestRebalanceMovesDataOrLeavesIt(t *testing.T) {
	config := nomad.Config{Nodes: []nomad.NodeConfig{{HostVolumes: []string{"data"}}, {HostVolumes: []string{"data"}}}}
	sim.Run(t, config, func(w *sim.World) {
		sticky := sim.Service("sticky", 2)
		sticky.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Sticky: new(true)}
		volume := sim.Service("volume", 2)
		volume.TaskGroups[0].Volumes = map[string]*api.VolumeRequest{"data": {Name: "data", Type: "host", Source: "data"}}
		tied := sim.Service("tied", 2).Constrain(api.NewConstraint("${node.unique.name}", "=", "n1"))
		surges := sim.Service("surges", 2).SetMeta("nomad_ext_move", "surge")
		w.SubmitOn("n1", withDisks(sim.Service("travels", 2)), sticky, volume, tied, surges)
		data := allData(w, "travels")

		w.Run("rebalance", "-yes").Expect(0, "is verified", "-disposable=sticky", "-disposable=volume",
			"No other node", "4 groups left")
		expectLayout(w, "travels", "1 1", 1)
		if !slices.Equal(allData(w, "travels"), data) {
			w.Errorf("the data is %v, and was %v", allData(w, "travels"), data)
		}
		for job, code := range map[string]int{"sticky": 1, "volume": 1, "surges": 1, "tied": 0} {
			expectNoWrite(w, w.Start("rebalance", "-yes", job), code, `wholly on node "n1"`)
		}
		w.Run("rebalance", "-yes", "-disposable=sticky", "sticky").Expect(0)
		expectLayout(w, "sticky", "1 1", 1)
	})
}

func TestRebalanceGoesAsFarAsThereIsRoom(t *testing.T) {
	config := nomad.Config{Nodes: []nomad.NodeConfig{{}, {MemoryMB: 100}, {MemoryMB: 512}}}
	sim.Run(t, config, func(w *sim.World) {
		w.SubmitOn("n1", spreadBy(sim.Service("even", 6), byNode), sim.Service("late", 2))
		w.Run("rebalance", "-yes", "even").Expect(0, "No better node has room")
		expectLayout(w, "even", "4 2", 2)
		expectNoWrite(w, w.Start("rebalance", "-yes", "late"), 2, "No better node has room")
		expectNoWrite(w, w.Start("rebalance", "-yes"), 0, "2 groups left")
	})
}

func TestRebalanceStopsAtTheFirstBadReplacement(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("api", 2), sim.Service("web", 2))
		w.Behave(neverListens)
		for range 2 {
			w.Run("rebalance", "-yes").Expect(1, "did not become healthy")
			expectLayout(w, "api", "1 1", 1)
			expectLayout(w, "web", "2", 0)
			expectInService(w, "n1", "n2", "n3")
		}
		w.Behave(func(i *nomad.Instance) { i.Sick = false })
		w.Running("api")[1].Sick = false
		w.Sleep(10 * time.Second)
		w.Run("rebalance", "-yes").Expect(0)
		expectLayout(w, "web", "1 1", 1)
		expectTidy(w)
	})
}

func TestRebalanceRemembersALostDisk(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", withDisks(sim.Service("db", 2)))
		breakFirstCopy(w, "db", 2)
		first := w.Run("rebalance", "-yes").Expect(1, "-accept-lost-disk")
		w.Settle()
		w.Run("rebalance", "-yes").Expect(1, "in an earlier move")
		w.Run("rebalance", "-yes", acceptFlag.FindString(first.Output())).Expect(0)
		w.Run("rebalance", "-yes").Expect(0)
	})
}

func TestRebalanceLeavesWhatIsSickOrDeploying(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("sick", 2), sim.Service("sound", 2))
		w.Running("sick")[0].Sick = true
		w.Sleep(10 * time.Second)
		w.SetEligible("n2", false)
		fromNowOn(w, "new", func(i *nomad.Instance) { i.StartTime = 25 * time.Second })
		w.Register(sim.Service("new", 2))
		w.Sleep(time.Second)
		w.SetEligible("n2", true)

		w.Run("rebalance", "-yes").Expect(1, "left (group-short)", "left (deployment-active)")
		expectLayout(w, "sick", "2", 0)
		expectLayout(w, "sound", "1 1", 1)
	})
}

func TestRebalanceObeysTheFreeze(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n1", spreadBy(sim.Service("web", 3), byNode))
		p := w.Start("rebalance", "-yes")
		w.Until("the first move", func() bool { return len(w.Instances("web")) == 4 })
		w.Run("freeze", "-m=incident").Expect(0)
		w.Sleep(5 * time.Minute)
		expectLayout(w, "web", "2 1", 1)
		// What mends an incident is not held up.
		w.Run("job-restart", "-yes", "web").Expect(0, "frozen")

		w.Run("freeze", "-end").Expect(0)
		p.Expect(0, "incident")
		expectLayout(w, "web", "1 1 1", 2)
	})
}

func TestRebalanceClosesNoNodeThatASystemUpdateHasYetToReach(t *testing.T) {
	config := nomad.Config{Nodes: []nomad.NodeConfig{{MemoryMB: 800}, {}}}
	sim.Run(t, config, func(w *sim.World) {
		w.SubmitOn("n1", sim.System("agent"), sim.Service("web", 2))
		larger := sim.System("agent")
		larger.TaskGroups[0].Tasks[0].Resources.MemoryMB = new(1000)
		w.Submit(larger)
		expectNoWrite(w, w.Start("rebalance", "-yes"), 1, `would stop system job "agent"`)

		p := w.Start("rebalance", "-yes")
		w.Sleep(10 * time.Second)
		w.Register(secondRelease(sim.System("agent")))
		p.Expect(0)
		expectServing(w, "agent", 2)
	})
}

func TestRebalanceIsKilledAtEachWrite(t *testing.T) {
	faults := map[string]func(*sim.Process, int){
		"kill":   func(p *sim.Process, n int) { p.AfterWrite(n, p.Kill) },
		"ctrl-c": func(p *sim.Process, n int) { p.AfterWrite(n, p.Interrupt) },
		"lost":   (*sim.Process).LoseAnswer,
		"slow":   func(p *sim.Process, n int) { p.AfterWrite(n, func() { p.PauseFor(22 * time.Second) }) },
	}
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			// Its one move closes two nodes.
			sim.EachWrite(t, racks("a", "a", "b", "a"), func(w *sim.World, n int) {
				w.SubmitOn("n1", spreadBy(withDisks(sim.Service("db", 3)), "${meta.rack}"))
				w.SetEligible("n4", false)
				data := allData(w, "db")
				neverBelow(w, "db", 2)
				first := w.Start("rebalance", "-yes")
				fault(first, n)
				if first.Wait() != sim.Killed {
					expectInService(w, "n1", "n2", "n3")
				}

				w.StartOn("other", "rebalance", "-yes").Expect(0)
				expectLayout(w, "db", "2 1", 1)
				expectServing(w, "db", 3)
				if !slices.Equal(allData(w, "db"), data) || w.Node("n4").Eligible() {
					w.Errorf("the data is %v, and was %v; n4 is eligible: %t", allData(w, "db"), data, w.Node("n4").Eligible())
				}
				w.SetEligible("n4", true)
				expectTidy(w)
			})
		})
	}
}

func TestAnyCommandEndsTheHoldsOfAKilledRebalance(t *testing.T) {
	for _, line := range []string{"node-drain-wait n2", "node-restore n3", "job-restart -yes -reschedule web"} {
		sim.Run(t, sim.Nodes(3), func(w *sim.World) {
			w.SubmitOn("n1", sim.Service("web", 2))
			p := w.Start("rebalance", "-yes")
			w.Until("n1 to be closed", func() bool { return !w.Node("n1").Eligible() })
			p.Kill()
			w.Run("status").Expect(0, "rebalance")
			w.StartOn("other", strings.Fields(line)...).Expect(0)
			expectInService(w, "n1")
		})
	}
}

func TestACheckForARebootEndsTheHoldOfAKilledRebalance(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		p := w.Start("rebalance", "-yes")
		w.Until("n1 to be closed", func() bool { return !w.Node("n1").Eligible() })
		p.Kill()
		f := newDueFleet(w)
		f.check("n1").Expect(0)
		f.expect("n1", "n1 started")
	})
}

func TestRebalanceOpensNoNodeThatAnotherHasTaken(t *testing.T) {
	for _, byUs := range []bool{true, false} {
		sim.Run(t, sim.Nodes(3), func(w *sim.World) {
			w.SubmitOn("n1", sim.Service("web", 2))
			p := w.Start("rebalance", "-yes")
			w.Until("n1 to be closed", func() bool { return !w.Node("n1").Eligible() })
			p.Pause()
			if byUs {
				w.StartOn("other", "node-drain-wait", "n1").Expect(0)
			} else {
				_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{}, false, nil)
				w.Must(err)
			}
			p.Resume()
			p.Wait()
			w.Run("rebalance", "-yes").Expect(0)
			if w.Node("n1").Eligible() {
				w.Error("n1 is back in service")
			}
		})
	}
}

// randomSpreads gives a service whose wishes may well conflict.
func randomSpreads(w *sim.World, id string) *api.Job {
	job := sim.Service(id, 1+w.Random.IntN(5))
	share := uint8(w.Random.IntN(101))
	for _, wish := range []func(){
		func() { spreadBy(job, byNode) },
		func() { spreadBy(job, "${meta.rack}") },
		func() {
			spreadBy(job, "${meta.rack}", api.NewSpreadTarget("a", share),
				api.NewSpreadTarget("b", (100-share)/2))
		},
		func() { withDisks(job) },
		func() { job.Constrain(api.NewConstraint("${meta.rack}", "!=", "c")) },
	} {
		if w.Random.IntN(3) == 0 {
			wish()
		}
	}
	return job
}

func TestRebalanceEndsAndASecondRunMovesNothing(t *testing.T) {
	first := nomad.NodeConfig{MemoryMB: 8192, Meta: map[string]string{"rack": "a"}}
	sim.Seeds(t, nomad.Config{Nodes: []nomad.NodeConfig{first}}, func(w *sim.World) {
		jobs := []*api.Job{randomSpreads(w, "a"), randomSpreads(w, "b"), randomSpreads(w, "c")}
		w.Submit(jobs...)
		for range 1 + w.Random.IntN(4) {
			rack := map[string]string{"rack": string(rune('a' + w.Random.IntN(3)))}
			w.AddNode(nomad.NodeConfig{MemoryMB: 256 * (1 + w.Random.IntN(5)), Meta: rack})
		}
		w.Settle()
		w.Behave(func(i *nomad.Instance) { i.Warmup = w.Within(10 * time.Second) })
		for _, job := range jobs {
			neverBelow(w, *job.ID, max(*job.TaskGroups[0].Count-1, 1))
		}

		first := w.Start("rebalance", "-yes")
		w.Harass(first, 30)
		var rival *sim.Process
		if w.Random.IntN(2) == 0 {
			rival = w.StartOn("other", "rebalance", "-yes")
			rival.Wait()
		}
		if first.Wait() != 0 || rival != nil {
			w.Run("rebalance", "-yes").Expect(0)
		}
		expectTidy(w)
		expectNoWrite(w, w.Start("rebalance", "-yes"), 0)
		for _, job := range jobs {
			expectServing(w, *job.ID, *job.TaskGroups[0].Count)
			expectApartIfItCanBe(w, job)
		}
	})
}

// expectApartIfItCanBe asks the scheduler for one more instance off the node that has all of a job.
func expectApartIfItCanBe(w *sim.World, job *api.Job) {
	running := w.Running(*job.ID)
	if len(running) < 2 || strings.Contains(layoutOf(w, *job.ID), " ") {
		return
	}
	probe := sim.Service("probe", 1)
	probe.Constraints = append(slices.Clone(job.Constraints), api.NewConstraint(byNode, "!=", running[0].Node.ID))
	plan, _, err := w.API.Jobs().Plan(probe, false, nil)
	w.Must(err)
	if len(plan.FailedTGAllocs) == 0 {
		w.Errorf("%s lies wholly on %s, and another node has room", *job.ID, running[0].Node.Name)
	}
}

func TestRebalanceBesideADrain(t *testing.T) {
	sim.Seeds(t, sim.Nodes(4), func(w *sim.World) {
		w.SkewClocks(5 * time.Minute)
		w.SubmitOn("n1", spreadBy(sim.Service("web", 4), byNode), withDisks(sim.Service("db", 2)))
		data := allData(w, "db")
		w.Behave(func(i *nomad.Instance) { i.Warmup = w.Within(10 * time.Second) })
		neverBelow(w, "web", 3)
		neverBelow(w, "db", 1)

		p := w.Start("rebalance", "-yes")
		w.Harass(p, 40)
		w.Sleep(w.Within(30 * time.Second))
		node := w.Nodes()[w.Random.IntN(4)]
		w.StartOn("other", "node-drain-wait", node.Name).Expect(0)
		w.Always(func() {
			if node.Eligible() || len(node.Running()) > 0 {
				w.Fatalf("%s was called safe, and takes work", node.Name)
			}
		})
		p.Wait()
		w.Settle()
		w.Run("rebalance", "-yes").Expect(0)
		if layout := layoutOf(w, "web") + ", " + layoutOf(w, "db"); layout != "2 1 1, 1 1" || !slices.Equal(allData(w, "db"), data) {
			w.Errorf("web and db lie %s, with the data %v for %v", layout, allData(w, "db"), data)
		}
	})
}

func TestARollNamesOrMendsTheGroupsThatItLeavesBunched(t *testing.T) {
	for _, mend := range []bool{false, true} {
		sim.Run(t, sim.Nodes(3), func(w *sim.World) {
			onN3 := api.NewConstraint("${node.unique.name}", "!=", "n3")
			w.SubmitOn("n3", sim.Service("bystander", 2))
			w.Submit(sim.Service("web", 2).Constrain(onN3))
			expectLayout(w, "web", "1 1", 0)
			neverBelow(w, "web", 1)

			line := []string{"node-roll", "-yes", "-run-id=may", "n1", "n2"}
			w.Run(append(line, "-limit=1", fmt.Sprint("-rebalance=", mend))...).Expect(0)
			w.Collect()
			p := w.Run(line...).Expect(0)
			named := strings.Contains(p.Output(), "nomad-ext rebalance web")
			if apart := layoutOf(w, "web") == "1 1"; apart != mend || named == mend || strings.Contains(p.Output(), "bystander") {
				w.Errorf("web lies %q, and is named: %t", layoutOf(w, "web"), named)
			}
			expectLayout(w, "bystander", "2", 0)
		})
	}
}

func TestRebalanceTakesOnlyWhatItIsGiven(t *testing.T) {
	config := sim.Nodes(2)
	config.Namespaces = []string{"team"}
	sim.Run(t, config, func(w *sim.World) {
		theirs := sim.Service("theirs", 2)
		theirs.Namespace = new("team")
		w.SubmitOn("n1", sim.Service("web", 2), theirs, sim.System("agent"))
		for line, text := range map[string]string{
			"-namespace=taem": `no namespace "taem"`, "wbe": `the ID "wbe"`, "agent": "only services", "-max-moves=0": "whole number",
		} {
			expectNoWrite(w, w.Start("rebalance", "-yes", line), 1, text)
		}
		w.Run("rebalance", "-yes", "-namespace=team").Expect(0)
		expectLayout(w, "theirs", "1 1", 1)
		expectLayout(w, "web", "2", 0)
	})
}
