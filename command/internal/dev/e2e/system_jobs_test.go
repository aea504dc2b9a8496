package e2e

import (
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// undecidable gives a job a constraint that holds only on the second of two clients with
// releases, and that only the scheduler can judge.
func undecidable(job *api.Job) *api.Job {
	return job.Constrain(api.NewConstraint("${meta.release}", "semver", ">= 2.0.0-beta"))
}

func TestASystemJobIsWholeOnEveryNodeThatItBelongsOn(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{
		{MemoryMB: 1000, Meta: map[string]string{"release": "1.0.0"}}, {MemoryMB: 1000, Meta: map[string]string{"release": "2.0.0"}},
	}})
	n2 := w.Clients[1]
	restorer := w.as(w.policy("plain drain")).env

	w.scene("no room here, nor elsewhere", func(w *world) {
		w.submit(memory(testcluster.SystemJob("huge"), 2000))
		for _, node := range []string{"n1", "n2"} {
			w.with(restorer...).run(2, "node-restore", "-json",
				"-placement-grace=0s", node).says(`no room on "` + node).reason("placement-blocked")
		}
		w.run(2, "node-wait", "-json", "-placement-grace=0s", "-all").reason("placement-blocked")
	})

	w.scene("only the scheduler can tell", func(w *world) {
		w.submit(undecidable(memory(testcluster.SystemJob("picky"), 2000)))
		w.run(0, "node-restore", "-placement-grace=0s", "n1").omits("Warning")
		w.run(2, "node-restore", "-json", "-placement-grace=0s", "n2").reason("placement-blocked")
		w.with(restorer...).run(0, "node-restore", "-json", "n1").warning("system-job-unverified")
	})

	w.scene("it failed on a node, and was collected", func(w *world) {
		crash := w.latch("crash")
		once := w.latch("once")
		job := script(testcluster.SystemJob("logs"), except("n1", crash.wait()+"; "+failsOnce(once))+"; exec sleep 3600")
		w.setEligible(n2, false)
		eval := w.submit(job)
		w.run(0, "job-wait", "logs")
		// The allocation then has an evaluation of its own, and is collected with it.
		w.run(0, "node-restore", "-force", "n2")
		crash.open()
		w.await("the failure to be collected", func() bool {
			w.must(w.API.System().GarbageCollect())
			return !slices.ContainsFunc(w.allocations(job), func(a *api.AllocationListStub) bool { return a.NodeID == n2.NodeID })
		})
		waits := []*process{
			w.start("job-wait", "-json", "-placement-grace=0s", "logs"),
			w.start("eval-monitor", "-json", eval),
			w.start("node-wait", "-json", "-placement-grace=0s", "n2"),
		}
		// On 1.3, read-job is enough to have a job evaluated.
		if w.AtLeast("1.6") {
			waits = append(waits, w.with(restorer...).start("node-restore", "-json", "-placement-grace=0s", "n2"))
		}
		for _, p := range waits {
			p.exits(2).says(`missing from "n2"`).reason("placement-dropped")
		}
		w.as(w.policy("job-wait")).run(0, "job-wait", "-json", "logs").warning("system-job-unverified")
		w.run(0, "node-restore", "n2").says("evaluated again")
		w.wantRunningOn(job, n2)
	})

	w.scene("a new version no longer wants the nodes", func(w *world) {
		job := testcluster.SystemJob("shrinks")
		w.submit(job)
		w.run(0, "job-wait", "shrinks")
		w.submit(job.Constrain(api.NewConstraint("${attr.kernel.name}", "=", "plan9")))
		w.await("the old version to stop", func() bool { return len(w.live(job)) == 0 })
		w.run(0, "node-wait", "-placement-grace=0s", "-all").omits("Warning")
	})

	w.scene("an ineligible node still serves", func(w *world) {
		w.place(testcluster.ServiceJob("web", 1), n2)
		job := testcluster.SystemJob("agent")
		w.submit(job)
		w.run(0, "job-wait", "agent").omits("Warning")
		w.setEligible(n2, false)
		w.submit(revise(job, "1"))
		code := "system-job-outdated"
		if w.AtLeast("1.11") {
			code = "system-job-missing"
		}
		w.run(0, "job-wait", "-json", "agent").says(`"n2"`).warning(code)
	})
}
