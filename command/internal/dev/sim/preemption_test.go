package sim_test

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func ranked(priority int, job *api.Job) *api.Job {
	job.Priority = &priority
	return taking(1000, job)
}

func TestAVictimThatNoPlanSawFailsTheDrain(t *testing.T) {
	config := nomad.Config{Preemption: true, Nodes: []nomad.NodeConfig{{MemoryMB: 1100}, {MemoryMB: 1100}}}
	failed := false
	sim.EachWrite(t, config, func(w *sim.World, n int) {
		w.SubmitOn("n1", ranked(80, sim.Service("web", 1)))
		drain := w.Start("node-drain-wait", "-json", "n1")
		drain.BeforeWrite(n, func() { w.After(0, func() { w.Register(ranked(20, sim.Database("db"))) }) })
		code := drain.Wait()
		allocations, _, err := w.API.Jobs().Allocations("db", false, nil)
		w.Must(err)
		for _, a := range allocations {
			if a.DesiredStatus == api.AllocDesiredStatusEvict {
				failed = true
				expectSame(w, "the exit code after an eviction", code, 1)
				drain.Expect(1, "work-preempted")
			}
		}
	})
	if !failed {
		t.Error("the database never came between the plan and the move")
	}
}
