package sim_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// expectNoStopBelow fails the test when an instance that served is stopped, and leaves
// fewer than a floor. What falls sick or silent by itself does not count against us.
func expectNoStopBelow(w *sim.World, floor int) {
	const job = "web"
	var served []*nomad.Instance
	w.Always(func() {
		stopped := slices.ContainsFunc(served, func(i *nomad.Instance) bool { return !i.Serving() && !i.Sick && !i.Node.Silent() })
		if serving := w.Serving(job); stopped && serving < floor {
			w.Fatalf("a stop has left %s with %d instances that serve, below its floor of %d", job, serving, floor)
		}
		served = slices.DeleteFunc(w.Running(job), func(i *nomad.Instance) bool { return !i.Serving() })
	})
}

// asGroups gives a service that is written as several groups of one instance.
func asGroups(id string, count int) *api.Job {
	job := sim.Service(id, 1)
	for i := 1; i < count; i++ {
		group := sim.Service(id, 1).TaskGroups[0]
		group.Name = new(fmt.Sprint("g", i))
		job.AddTaskGroup(group)
	}
	return job
}

// trouble befalls one instance some seconds before a drain, and passes within minutes.
func trouble(w *sim.World, i *nomad.Instance) {
	lasts := 10*time.Second + w.Within(2*time.Minute)
	switch kind := w.Random.IntN(4); {
	case kind == 0:
		w.Note("%s is sick for %s", i.Name, lasts)
		i.Sick = true
		w.After(lasts, func() { i.Sick = false })
	case kind == 1 && i.Node.Name != "n1":
		w.Note("%s dies silently", i.Node.Name)
		i.Node.Silence()
		i.Node.PowerOff()
	case kind == 2 && i.Node.Name == "n1":
		w.Note("%s is sick for good", i.Name)
		i.Sick = true
	}
}

func TestADrainWaitsOutTroubleAndThenEnds(t *testing.T) {
	sim.Seeds(t, sim.Nodes(5), func(w *sim.World) {
		unsteady(w)
		count := 2 + w.Random.IntN(4)
		job := sim.Service("web", count)
		parallel := 1 + w.Random.IntN(2)
		job.TaskGroups[0].Migrate.MaxParallel = &parallel
		if w.Random.IntN(3) == 0 {
			job = asGroups("web", count)
			parallel = 1
		}
		// Three nodes have the instances, so n1 nearly always has some.
		w.SetEligible("n4", false)
		w.SetEligible("n5", false)
		w.Submit(job)
		w.SetEligible("n4", true)
		w.SetEligible("n5", true)

		w.Behave(func(i *nomad.Instance) { i.Warmup = w.Within(20 * time.Second) })
		for range 2 {
			trouble(w, w.Running("web")[w.Random.IntN(len(w.Running("web")))])
			if len(w.Running("web")) == 0 {
				break
			}
		}
		// A check that has not run since knows nothing of the trouble.
		w.Sleep(3 * time.Second)
		expectNoStopBelow(w, count-parallel)
		p := startDrain(w, "desk", "n1")
		p.LoseAnswer(1 + w.Random.IntN(12))
		p.Expect(0)
	})
}

func TestASickNodeIsEmptied(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 3))
		for _, i := range w.Running("web") {
			i.Sick = true
		}
		w.Sleep(10 * time.Second)
		w.Run("node-drain-wait", "n1").Expect(0)
		expectServing(w, "web", 3)
	})
}

func TestAServiceThatWasDownAnywayDoesNotHoldTheNode(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("broken", 2), sim.Service("web", 2))
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Job == "broken" })
		for _, i := range w.Running("broken") {
			i.Sick = true
		}
		w.Sleep(10 * time.Second)
		expectFloors(w, map[string]int{"web": 1})
		w.Run("node-drain-wait", "-json", "-timeout=5m", "n1").Expect(0, "service-was-down")
		expectEmpty(w, "n1")
	})
}

func TestAWaitNamesEachInstanceThatDoesNotCount(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.Submit(sim.Service("web", 3))
		var sick *nomad.Instance
		for _, i := range w.Running("web") {
			if i.Node.Name == "n2" {
				sick = i
			}
		}
		sick.Sick = true
		w.Sleep(10 * time.Second)
		expectFloors(w, map[string]int{"web": 2})
		w.Run("node-drain-wait", "-timeout=2m", "n1").Expect(1, "has 2 up and must keep 2", sick.ID[:8], `check "alive"`)
		expectInService(w, "n1")
	})
}

func TestARedeployInMidDrainLeavesNothingToWaitFor(t *testing.T) {
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		unsteady(w)
		w.SubmitOn("n1", sim.Service("web", 4))
		p := startDrain(w, "desk", "n1")
		w.Sleep(w.Within(20 * time.Second))
		next := sim.Service("web", 1+w.Random.IntN(3))
		switch w.Random.IntN(3) {
		case 0:
			next.TaskGroups[0].Name = new("renamed")
		case 1:
			next.SetMeta("release", "2")
		}
		w.Register(next)
		p.Expect(0)
	})
}

func TestAPinnedMemberWaitsForTheOneThatIsAway(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := asGroups("etcd", 3).SetMeta("nomad_ext_move", "pinned")
		for i, group := range job.TaskGroups {
			group.Constrain(api.NewConstraint("${node.unique.name}", "=", fmt.Sprint("n", i+1)))
		}
		w.Submit(job)
		expectFloors(w, map[string]int{"etcd": 2})
		w.Run("node-drain-wait", "n1").Expect(0)
		second := w.Start("node-drain-wait", "n2")
		w.Sleep(5 * time.Minute)
		w.Run("node-restore", "n1").Expect(0)
		second.Expect(0)
		expectEmpty(w, "n2")
	})
}

func TestACountStaysRaisedWhileTheExtraInstanceIsAllThatServes(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Name == "web.g[0]" })
		expectFloors(w, map[string]int{"web": 1})
		w.Run("node-drain-wait", "-surge=web", "-timeout=3m", "n1").Expect(1, "keeps its raised count")
		w.Run("status").Expect(0, "web")
		w.Run("node-restore", "n1")
		if w.Count("web") != 2 {
			w.Fatalf("the count is %d", w.Count("web"))
		}

		for _, i := range w.Instances("web") {
			i.Sick = false
		}
		w.Sleep(time.Minute)
		w.Run("node-restore", "n1").Expect(0)
		w.Settle()
		expectNothingStored(w)
		if w.Count("web") != 1 {
			w.Errorf("the count is %d", w.Count("web"))
		}
	})
}

func TestASurgeRestartsNothingAndNeedsNoHistory(t *testing.T) {
	sim.Run(t, nomad.Config{Nodes: sim.Nodes(3).Nodes, TrackedVersions: 1}, func(w *sim.World) {
		w.Submit(sim.Service("web", 3))
		others := slices.DeleteFunc(w.Running("web"), func(i *nomad.Instance) bool { return i.Node.Name == "n1" })
		expectFloors(w, map[string]int{"web": 3})
		w.Run("node-drain-wait", "-surge=web", "n1").Expect(0)
		w.Settle()
		if len(others) != 2 || !others[0].Serving() || !others[1].Serving() || w.Count("web") != 3 {
			w.Errorf("the count is %d, or an instance elsewhere was replaced", w.Count("web"))
		}
	})
}
