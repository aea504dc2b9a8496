package sim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func ranked(priority int, job *api.Job) *api.Job {
	job.Priority = &priority
	return taking(1000, job)
}

func wasEvicted(w *sim.World, job string) bool {
	allocations, _, err := w.API.Jobs().Allocations(job, false, nil)
	w.Must(err)
	return slices.ContainsFunc(allocations, func(a *api.AllocationListStub) bool {
		return a.DesiredStatus == api.AllocDesiredStatusEvict
	})
}

func TestAVictimThatNoPlanSawFailsTheDrain(t *testing.T) {
	config := nomad.Config{Preemption: true, Nodes: []nomad.NodeConfig{{MemoryMB: 1100}, {MemoryMB: 1100}}}
	for flag, code := range map[string]int{"-guard": 1, "-regardless": 1, "-disposable=d*": 0} {
		sim.Run(t, config, func(w *sim.World) {
			w.SubmitOn("n1", ranked(80, sim.Service("web", 1)))
			drain := w.Start("node-drain-wait", flag, "n1")
			// It says that after its last plan, and before it asks for the stop.
			w.Until("the move", func() bool { return strings.Contains(drain.Output(), "Moving allocation") })
			w.Register(ranked(20, sim.Database("db")))
			drain.Expect(code, "has preempted")
			expectSame(w, "evicted", wasEvicted(w, "db"), true)
		})
	}
}

func TestAPlanLooksForTheVictimsOfAHigherPriority(t *testing.T) {
	config := nomad.Config{Preemption: true, Nodes: []nomad.NodeConfig{{MemoryMB: 1500}, {MemoryMB: 1500}, {MemoryMB: 1500}}}
	for priorities, reaches := range map[[2]int]bool{{80, 50}: true, {50, 80}: false} {
		named := false
		// The scheduler's tie between the two nodes always falls the same way.
		for _, nodes := range [][2]string{{"n2", "n3"}, {"n3", "n2"}} {
			sim.Run(t, config, func(w *sim.World) {
				w.SubmitOn(nodes[0], ranked(20, sim.Service("filler", 1)))
				w.SubmitOn(nodes[1], ranked(50, sim.Database("db")))
				small := sim.Service("small", 1)
				small.Priority = &priorities[1]
				w.SubmitOn("n1", ranked(priorities[0], sim.Service("large", 1)), small)
				named = named || strings.Contains(w.Run("node-drain-plan", "n1").Output(), "db.g[0]")
			})
		}
		if named != reaches {
			t.Errorf("with priorities %v, the database is named: %t", priorities, named)
		}
	}
}

func TestAServiceThatCouldBePickedInsteadNeedsRoomToo(t *testing.T) {
	config := nomad.Config{Preemption: true, Nodes: []nomad.NodeConfig{{MemoryMB: 1500}, {MemoryMB: 1500}, {MemoryMB: 1500}}}
	for allowed, code := range map[string]int{"n2": 2, "n[23]": 0} {
		sim.Run(t, config, func(w *sim.World) {
			w.SubmitOn("n3", ranked(20, sim.Batch("filler")))
			w.SubmitOn("n2", ranked(50, sim.Service("solo", 1)).Constrain(api.NewConstraint("${node.unique.name}", "regexp", allowed)))
			// The trials run at the priority of this one, which cannot preempt solo.
			small := sim.Service("small", 1)
			small.Priority = new(50)
			w.SubmitOn("n1", ranked(80, sim.Service("large", 1)), small)
			w.Run("node-drain-wait", "-anytime=filler", "n1").Expect(code)
			w.Settle()
			expectServing(w, "solo", 1)
		})
	}
}

func TestAVictimOfASystemJobFailsItsRestart(t *testing.T) {
	config := nomad.Config{Nodes: []nomad.NodeConfig{{MemoryMB: 1100}, {MemoryMB: 1100}}}
	sim.Run(t, config, func(w *sim.World) {
		w.Submit(ranked(80, sim.System("agent")))
		// It is queued, and takes the room of the first instance that stops.
		w.Submit(ranked(20, sim.Database("db")))
		for range 2 {
			w.Run("job-restart", "-yes", "-reschedule", "agent").Expect(1, "has preempted", "-disposable=db")
			expectSame(w, "evicted", wasEvicted(w, "db"), true)
			expectSame(w, "instances so far", len(w.Instances("agent")), 3)
		}
		w.Run("job-restart", "-yes", "-reschedule", "-disposable=db", "agent").Expect(0, "has preempted")
		expectSame(w, "instances in all", len(w.Instances("agent")), 4)
	})
}

func TestEveryInstanceThatCouldBePickedInsteadIsCounted(t *testing.T) {
	nodes := []nomad.NodeConfig{{MemoryMB: 1500}, {MemoryMB: 1200}, {MemoryMB: 1200}, {MemoryMB: 900}, {MemoryMB: 900}}
	sim.Run(t, nomad.Config{Preemption: true, Nodes: nodes}, func(w *sim.World) {
		filler := taking(500, ranked(20, sim.Batch("filler")))
		filler.TaskGroups[0].Count = new(2)
		w.SubmitOn("n3", filler)
		w.SubmitOn("n2", taking(500, ranked(50, sim.Service("pair", 2))))
		small := sim.Service("small", 1)
		small.Priority = new(50)
		w.SubmitOn("n1", ranked(80, sim.Service("large", 1)), small)
		neverBelow(w, "pair", 1)
		w.Run("node-drain-wait", "-anytime=filler", "n1").Expect(2, "cannot spare")
	})
}
