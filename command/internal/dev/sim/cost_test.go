package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// smallJobs gives services that have no checks, each of which would take requests of its own.
func smallJobs(jobs, count int) []*api.Job {
	list := make([]*api.Job, jobs)
	for i := range list {
		list[i] = taking(10, sim.Service(fmt.Sprintf("job%02d", i), count))
		group := list[i].TaskGroups[0]
		group.Services = nil
		group.Tasks[0].Resources.CPU = new(10)
		group.EphemeralDisk = &api.EphemeralDisk{SizeMB: new(150)}
	}
	return list
}

func TestADrainOfManyJobsTakesFewRequestsForEach(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", smallJobs(40, 1)...)
		if p := w.Run("node-drain-wait", "n1").Expect(0); p.Requests > 220 {
			w.Errorf("%d requests for 40 jobs", p.Requests)
		}
	})
}

func TestOneJobOfManyThatChangesInMidDrainIsReadAnew(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		jobs := smallJobs(20, 2)
		w.SubmitOn("n1", jobs...)
		w.Behave(func(i *nomad.Instance) { i.Warmup = 5 * time.Second })
		drain := drainJSON(w, "-rollback=false", "n1")
		w.Until("the first wave", func() bool { return runningOn(w, "job07", "n1") == 1 })
		jobs[7].TaskGroups[0].Migrate.MaxParallel = new(0)
		w.Register(jobs[7])
		drain.exits(1, verdict.CodeGuardRefused)
		expectSame(w, "left on n1", runningOn(w, "job07", "n1"), 1)
	})
}

func TestTheBackOfALongQueueAsksSeldomAndStillMovesAtOnce(t *testing.T) {
	const hosts = 62
	sim.Run(t, sim.Nodes(hosts), func(w *sim.World) {
		var queue []*sim.Process
		for _, n := range w.Nodes() {
			queue = append(queue, w.Start("node-drain-wait", "-max-concurrent=1", n.Name))
			w.Sleep(200 * time.Millisecond)
		}
		queue[0].Expect(0)
		last := queue[hosts-1]
		w.Sleep(time.Minute)
		before := last.Requests
		w.Sleep(2 * time.Minute)
		if asked := last.Requests - before; asked > 14 {
			w.Errorf("%d requests in two minutes", asked)
		}
		for _, p := range queue[1 : hosts-1] {
			p.Interrupt()
		}
		w.Run("node-restore", "n1").Expect(0)
		w.Sleep(3 * time.Second)
		expectSame(w, "the last has had its turn", last.Ended(), true)
		last.Expect(0)
	})
}
