package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// Services that were sick before we came.

func TestARerunAnswersForAServiceThatHasRecovered(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		old := w.Running("web")[0]
		old.Sick = true
		w.Sleep(20 * time.Second)
		first := w.Start("node-drain-wait", "n1")
		first.AfterWrite(3, first.Kill)
		first.Wait()
		old.Sick = false
		w.Sleep(time.Hour)
		expectServing(w, "web", 1)
		sickElsewhere(w, "web")
		if code := w.Run("node-drain-wait", "n1").Wait(); code == 0 {
			w.Errorf("exit 0 with %d serving", w.Serving("web"))
		}
	})
}

func TestADrainAnswersForAServiceThatRecoversMeanwhile(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) {
			if i.Job == "report" {
				i.RunFor = 10 * time.Minute
			}
		})
		w.SubmitOn("n1", sim.Service("web", 1).SetMeta("nomad_ext_move", "pinned"))
		w.SetEligible("n2", false)
		w.Register(sim.Batch("report"))
		w.Sleep(5 * time.Second)
		w.SetEligible("n2", true)
		old := w.Running("web")[0]
		old.Sick = true
		w.Sleep(5 * time.Second)
		w.After(10*time.Second, func() { old.Sick = false })
		sickElsewhere(w, "web")
		if code := w.Run("node-drain-wait", "n1").Wait(); code == 0 {
			w.Errorf("exit 0 with %d serving", w.Serving("web"))
		}
	})
}

func TestAServiceThatCrashesAnywayHoldsNoNode(t *testing.T) {
	for _, age := range []time.Duration{45 * time.Second, 20 * time.Minute, 130 * time.Minute} {
		t.Run(age.String(), func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				w.Submit(sim.Service("web", 1))
				w.Behave(func(i *nomad.Instance) { i.Sick, i.RunFor, i.ExitCode = true, time.Second, 1 })
				w.Running("web")[0].Exit(1)
				w.Sleep(age)
				all := w.Instances("web")
				began := time.Now()
				p := w.Run("node-drain-wait", all[len(all)-1].Node.Name)
				if p.Wait() != 0 || time.Since(began) > 6*time.Minute {
					w.Errorf("exit %d after %s", p.Wait(), time.Since(began))
				}
			})
		})
	}
}

func TestACrashLoopIsKnownWhileItRuns(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		job := sim.Service("web", 1)
		job.TaskGroups[0].RestartPolicy = &api.RestartPolicy{
			Attempts: new(100), Delay: new(2 * time.Second), Interval: new(time.Hour), Mode: new("delay"),
		}
		w.SubmitOn("n1", job)
		crash := func(i *nomad.Instance) { i.Sick, i.RunFor, i.ExitCode = true, 4*time.Second, 1 }
		w.Behave(crash)
		old := w.Running("web")[0]
		crash(old)
		old.Exit(1)
		w.Sleep(2 * time.Minute)
		w.Until("a pause", func() bool { return !old.Running() })
		w.Until("a start", old.Running)
		w.Sleep(time.Second)
		w.Run("node-drain-wait", "n1").Expect(0)
	})
}

func TestALateStarterWithUnreadChecksGoesSingly(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		job := sim.Service("web", 3)
		job.TaskGroups[0].Services[0].Provider = "consul"
		w.Behave(func(i *nomad.Instance) { i.Warmup = 40 * time.Second }) // healthy_deadline is 30 s
		w.SubmitOn("n1", job)
		w.Sleep(time.Hour)
		expectServing(w, "web", 3)
		sickElsewhere(w, "web")
		fewest := w.FewestServing("web")
		code := w.Run("node-drain-wait", "n1").Wait()
		if *fewest < 2 {
			w.Errorf("exit %d; the fewest that served were %d, and now %d do", code, *fewest, w.Serving("web"))
		}
	})
}

func TestOneCrashExcusesNoBadReplacement(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := sim.Service("web", 3)
		job.TaskGroups[0].RestartPolicy = &api.RestartPolicy{
			Attempts: new(3), Delay: new(15 * time.Second), Interval: new(time.Hour), Mode: new("delay"),
		}
		w.SubmitOn("n1", job)
		for _, i := range w.Running("web") {
			i.Exit(1)
		}
		w.Sleep(2 * time.Second)
		sickElsewhere(w, "web")
		code := w.Run("node-drain-wait", "n1").Wait()
		if code == 0 {
			w.Errorf("exit %d; %d serve", code, w.Serving("web"))
		}
	})
}

func TestASiblingThatFailedForGoodEndsTheWait(t *testing.T) {
	sim.Run(t, sim.Nodes(4), func(w *sim.World) {
		job := apart(sim.Service("web", 3))
		job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
		w.Submit(job)
		all := w.Running("web")
		all[1].Exit(1)
		w.Sleep(time.Minute)
		began := time.Now()
		code := w.Run("node-drain-wait", all[0].Node.Name).Wait()
		if time.Since(began) > 6*time.Minute {
			w.Errorf("exit %d after %s", code, time.Since(began))
		}
	})
}

func TestARedCheckCountsWhateverTheRuleOfHealth(t *testing.T) {
	for _, migrate := range []string{"checks", "task_states"} {
		t.Run(migrate, func(t *testing.T) {
			sim.Run(t, sim.Nodes(4), func(w *sim.World) {
				job := apart(sim.Service("web", 3))
				job.TaskGroups[0].Update.HealthCheck = new("task_states")
				job.TaskGroups[0].Migrate.HealthCheck = &migrate
				w.Submit(job)
				all := w.Running("web")
				all[1].Sick = true
				w.Sleep(time.Minute)
				w.Behave(func(i *nomad.Instance) { i.Warmup = 10 * time.Second })
				expectNoStopBelow(w, 2)
				w.Run("node-drain-wait", "-deadline=2m", all[0].Node.Name)
			})
		})
	}
}

func TestALeaderOnlyCheckIsFoundAcrossGroups(t *testing.T) {
	sim.Run(t, sim.Nodes(4), func(w *sim.World) {
		job := apart(asGroups("db", 3))
		for _, g := range job.TaskGroups {
			g.Update.HealthCheck = new("task_states")
		}
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Group != "g" }) // followers fail the check
		w.Submit(job)
		w.Sleep(time.Minute)
		for _, i := range w.Running("db") {
			if i.Group == "g1" {
				p := w.Run("node-drain-wait", i.Node.Name)
				if p.Wait() != 0 && (!i.Running() || !strings.Contains(p.Output(), "migrate")) {
					w.Errorf("exit %d; the follower was stopped: %v", p.Wait(), !i.Running())
				}
			}
		}
	})
}

func TestALeaderOnlyCheckIsFoundThoughTheLeaderComesLate(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := apart(sim.Service("db", 2))
		job.TaskGroups[0].Update.HealthCheck = new("task_states")
		w.Behave(func(i *nomad.Instance) { i.Sick = true })
		w.Submit(job)
		w.Sleep(time.Minute)
		leader, follower := w.Running("db")[0], w.Running("db")[1]
		p := w.Start("node-drain-wait", follower.Node.Name)
		p.AfterWrite(1, func() {
			leader.Sick = false
			p.PauseFor(10 * time.Second)
		})
		p.Expect(1, "migrate block")
		if !follower.Running() {
			w.Error("the follower was stopped")
		}
	})
}

func TestASickInstanceMovesBeforeItsJobSurges(t *testing.T) {
	for _, count := range []int{1, 2} {
		sim.Run(t, sim.Nodes(3), func(w *sim.World) {
			w.SubmitOn("n1", sim.Service("web", count).SetMeta("nomad_ext_move", "surge"))
			w.Running("web")[0].Sick = true
			w.Sleep(time.Minute)
			expectNoStopBelow(w, count-1)
			w.Run("node-drain-wait", "n1").Expect(0)
			expectServing(w, "web", count)
			expectSame(w, "count", w.Count("web"), count)
		})
	}
}

func TestASiblingThatFailedWithItsDeploymentEndsTheWait(t *testing.T) {
	sim.Run(t, sim.Nodes(6), func(w *sim.World) {
		w.Submit(apart(sim.Service("web", 2)))
		first := w.Running("web")[0]
		w.Behave(func(i *nomad.Instance) {
			if i.Name == "web.g[2]" {
				i.RunFor = time.Millisecond
				i.ExitCode = 1
			}
		})
		grown := apart(sim.Service("web", 3))
		grown.TaskGroups[0].Update.ProgressDeadline = new(time.Duration(0))
		w.Register(grown)
		w.Sleep(time.Minute)
		w.Run("node-drain-wait", "-deadline=10m", first.Node.Name).
			Expect(1, "has failed with its deployment", "and that will not get better", "Submit a version of the job that works")
		expectServing(w, "web", 2)
	})
}
