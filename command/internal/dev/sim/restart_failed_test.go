package sim_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func crashesAtOnce(i *nomad.Instance) {
	i.RunFor = 100 * time.Millisecond
	i.ExitCode = 1
}

func TestEachTryOfABadRestartCostsASystemJobTheSameNode(t *testing.T) {
	for _, flags := range [][]string{{}, {"-reschedule"}} {
		t.Run(fmt.Sprint(flags), func(t *testing.T) {
			sim.Run(t, sim.Nodes(4), func(w *sim.World) {
				w.Submit(sim.System("ingress"))
				broken := true
				fromNowOn(w, "ingress", func(i *nomad.Instance) {
					if broken {
						crashesAtOnce(i)
					}
				})
				neverBelow(w, "ingress", 3)
				line := append([]string{"job-restart", "-yes", "ingress"}, flags...)
				for range 3 {
					w.Run(line...).Expect(1)
					w.Sleep(time.Minute)
				}
				broken = false
				w.Run(line...).Expect(0, "is replaced first")
				expectServing(w, "ingress", 4)
			})
		})
	}
}

func TestASystemJobsFailureOnANodeOutOfServiceHoldsNoRestartUp(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.Submit(sim.System("ingress"))
		fallen := w.Running("ingress")[0]
		fallen.Exit(1)
		w.SetEligible(fallen.Node.Name, false)
		w.Sleep(time.Minute)
		w.Run("job-restart", "-yes", "ingress").Expect(0)
		expectRestarts(w, "ingress", "1 1")
	})
}

func TestASystemInstanceThatFailsBeforeItsTurnStopsTheRestart(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.Submit(sim.System("ingress"))
		last := w.Running("ingress")[2]
		restart := w.Start("job-restart", "-yes", "ingress")
		w.Until("the first restart", func() bool { return w.Serving("ingress") < 3 })
		last.Exit(1)
		restart.Expect(1, "failed before its turn")
	})
}

func TestARestartAnswersForAGroupThatHadFailed(t *testing.T) {
	for _, flags := range [][]string{{}, {"-reschedule"}} {
		for _, attempts := range []int{0, 1} {
			t.Run(fmt.Sprint(flags, attempts), func(t *testing.T) {
				sim.Run(t, sim.Nodes(2), func(w *sim.World) {
					job := sim.Service("app", 2)
					worker := sim.Service("worker", 1).TaskGroups[0]
					worker.Name = new("worker")
					worker.ReschedulePolicy = &api.ReschedulePolicy{
						Attempts: &attempts, Interval: new(time.Hour), Delay: new(10 * time.Minute), Unlimited: new(false),
					}
					w.Submit(job.AddTaskGroup(worker))
					for _, i := range w.Running("app") {
						if i.Group == "worker" {
							i.Exit(1)
						}
					}
					w.Sleep(time.Minute)
					restart := w.Run(append([]string{"job-restart", "-yes", "app"}, flags...)...)
					if attempts == 0 {
						restart.Expect(1, "will not reschedule it", "Nothing was restarted")
						expectRestarts(w, "app", "0 0")
					} else {
						restart.Expect(0)
						expectServing(w, "app", 3)
					}
				})
			})
		}
	}
}

func TestARestartIsRefusedAfterAFailedDeployment(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := sim.Service("web", 3)
		w.Submit(job)
		w.Behave(crashesAtOnce)
		w.Register(job.SetMeta("release", "bad"))
		w.Sleep(30 * time.Minute)
		w.Run("job-restart", "-yes", "web").Expect(1, "revert it", "Nothing was restarted")
	})
}
