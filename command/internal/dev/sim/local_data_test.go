package sim_test

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func rescheduledAfter(job *api.Job, delay time.Duration) *api.Job {
	job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{Delay: &delay, DelayFunction: new("constant"), Unlimited: new(true)}
	return job
}

func TestAStickyDiskThatAwaitsItsRescheduleIsNotLeftBehind(t *testing.T) {
	crashed := func(test func(*sim.World)) {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			w.SubmitOn("n1", rescheduledAfter(stickyDisk(sim.Service("db", 1)), time.Minute))
			w.Running("db")[0].Exit(1)
			w.Sleep(5 * time.Second)
			test(w)
		})
	}
	crashed(func(w *sim.World) { drainJSON(w, "n1").changesNothing().exits(1, verdict.CodeDiskLeftBehind) })
	crashed(func(w *sim.World) { drainJSON(w, "-regardless", "n1").exits(1, verdict.CodeDiskLeftBehind) })
	crashed(func(w *sim.World) { drainJSON(w, "-disposable=db", "n1").exits(0) })
	crashed(func(w *sim.World) {
		_, _, err := w.API.Jobs().Deregister("db", false, nil)
		w.Must(err)
		w.Sleep(5 * time.Second)
		drainJSON(w, "n1").exits(0)
	})
}

func TestDataThatLiesOnlyOnANodeIsNotRetiredUnasked(t *testing.T) {
	for name, history := range map[string]func(*sim.World){
		"a system job's": func(w *sim.World) { w.Submit(stickyDisk(sim.System("store"))) },
		"a system job's, after a drain": func(w *sim.World) {
			w.Submit(stickyDisk(sim.System("store")))
			w.Run("node-drain-wait", "n1").Expect(0)
		},
		"a migrating disk that had no room": func(w *sim.World) {
			w.SubmitOn("n1", sim.Database("store"))
			w.SetEligible("n2", false)
			_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{Deadline: time.Minute}, false, nil)
			w.Must(err)
			w.Sleep(2 * time.Minute)
			w.SetEligible("n2", true)
			w.Sleep(time.Minute)
			w.SetEligible("n1", true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				history(w)
				ran := script(w, func(call *sim.Call) { call.Node.PowerOff() })
				line := []string{"node-roll", "-yes", "-retire", "-exec=patch", "n1"}
				w.Run(line...).Expect(1, "which is to be retired", "-disposable=store@default")
				wantList(w, *ran)
				w.Run(append(line, "-disposable=store")...).Expect(0)
			})
		})
	}
}
