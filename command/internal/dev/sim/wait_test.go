package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func secondVersion(job *api.Job) *api.Job {
	job.SetMeta("release", "2")
	return job
}

func TestJobWaitEndsWhenTheNewVersionServes(t *testing.T) {
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.Warmup = w.Within(10 * time.Second) })
		w.Submit(sim.Service("web", 3))
		w.Register(secondVersion(sim.Service("web", 3)))
		w.Run("job-wait", "web").Expect(0)
		expectServing(w, "web", 3)
		for _, i := range w.Running("web") {
			if i.Version() != 1 {
				w.Errorf("%s runs version %d", i.Name, i.Version())
			}
		}
	})
}

func TestJobWaitFailsAVersionThatWasRolledBack(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Version() == 1 })
		w.Submit(sim.Service("web", 2))
		broken := secondVersion(sim.Service("web", 2))
		broken.TaskGroups[0].Update.AutoRevert = new(true)
		broken.TaskGroups[0].Update.ProgressDeadline = new(time.Minute)
		w.Register(broken)
		w.Run("job-wait", "web").Expect(1)
		w.Sleep(2 * time.Minute)
		expectServing(w, "web", 2)
	})
}

func TestTheWayBackNamesTheJobsRegion(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		job := sim.Service("web", 1)
		job.Region = new("eu")
		w.Submit(job)
		w.Behave(neverListens)
		w.Register(job.SetMeta("release", "bad"))
		w.Run("job-wait", "web").Expect(1, "nomad job revert -region=eu -namespace=default web 0")
	})
}

func TestJobWaitNamesTheLastStableVersionToGoBackTo(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Version() != 1 && i.Version() != 2 })
		deploy := func(code int) string {
			job := sim.Service("it's", 1)
			job.TaskGroups[0].Services[0].Name = "web"
			job.SetMeta("release", time.Now().String())
			job.TaskGroups[0].Update.ProgressDeadline = new(time.Minute)
			w.Register(job)
			return w.Run("job-wait", "it's").Expect(code).Output()
		}
		if strings.Contains(deploy(1), "revert") {
			w.Error("a first version has nothing to go back to")
		}
		deploy(0)
		deploy(0)
		deploy(1)
		if !strings.Contains(deploy(1), `nomad job revert -namespace=default 'it'\''s' 2`) {
			w.Error("version 2 is not named")
		}
		if strings.Contains(w.Run("job-wait", "-job-version=3", "it's").Expect(1).Output(), "revert") {
			w.Error("a revert would undo a later version")
		}
	})
}

func TestJobWaitFollowsBatchWorkThroughARetry(t *testing.T) {
	for name, c := range map[string]struct{ failures, code int }{"passes": {1, 0}, "fails": {2, 1}} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				w.Behave(func(i *nomad.Instance) {
					i.RunFor = 10 * time.Second
					if len(w.Instances("report")) <= c.failures {
						i.ExitCode = 7
					}
				})
				w.Register(sim.Batch("report"))
				w.Run("job-wait", "report").Expect(c.code)
				if tries := len(w.Instances("report")); tries != 2 || len(w.Running("report")) > 0 {
					w.Errorf("it ended after %d tries, with %d running", tries, len(w.Running("report")))
				}
			})
		})
	}
}

func TestAllocWaitEndsWhenTheAllocationServes(t *testing.T) {
	for name, c := range map[string]struct{ code, serving int }{"slow": {0, 1}, "sick": {1, 0}} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Nodes(1), func(w *sim.World) {
				w.Behave(func(i *nomad.Instance) {
					i.Warmup = 15 * time.Second
					i.Sick = name == "sick"
				})
				w.Register(sim.Service("web", 1))
				w.Until("an allocation", func() bool { return len(w.Instances("web")) > 0 })
				w.Run("alloc-wait", "-until=healthy", w.Instances("web")[0].ID[:7]).Expect(c.code)
				expectServing(w, "web", c.serving)
			})
		})
	}
}

func TestEvalMonitorFollowsABlockedEvaluation(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		id := w.Register(pinnedTo("n2", "web"))
		w.Run("eval-monitor", id).Expect(2)

		w.After(10*time.Second, func() { w.AddNode(nomad.NodeConfig{}) })
		w.Run("eval-monitor", "-placement-grace=1m", id).Expect(0)
		w.Settle()
		expectServing(w, "web", 1)
	})
}

func TestNodeWaitOutwaitsAnAbsence(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		n := w.Node("n2")
		n.Reboot(2 * time.Minute)
		w.Sleep(time.Minute)
		w.Run("node-wait", "n2").Expect(0)
		if !n.AgentUp() {
			w.Error("the agent is not back")
		}
	})
}
