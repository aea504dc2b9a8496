package e2e

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// revise makes a job's next version replace its allocations.
func revise(job *api.Job, mark string) *api.Job {
	job.TaskGroups[0].Tasks[0].Env = map[string]string{"REVISION": mark}
	return job
}

func (w *world) wantVersion(job *api.Job, count int, version uint64) {
	w.t.Helper()
	for _, a := range w.wantHealthy(job, count) {
		if a.JobVersion != version {
			w.t.Fatalf("allocation %s is at version %d, want %d", a.Name, a.JobVersion, version)
		}
	}
}

func TestJobWaitFollowsAServicesVersion(t *testing.T) {
	w := newWorld(t, 1)
	w.sub("rolling, unchanged, partial, count 0", func(w *world) {
		job := testcluster.ServiceJob("web", 2)
		job.TaskGroups[0].Update.MaxParallel = new(1)
		other := testcluster.ServiceJob("", 1).TaskGroups[0]
		other.Name = new("other")
		job.TaskGroups = append(job.TaskGroups, other)
		first := w.submit(job)
		w.run(0, "job-wait", "web")
		w.wantVersion(job, 3, 0)
		w.run(0, "job-wait", "-eval", w.submit(job))

		w.submit(revise(job, "1"))
		w.run(0, "job-wait", "web")
		w.wantVersion(job, 3, 1)
		w.run(1, "job-wait", "-json", "-eval", first).reason("version-superseded")
		w.run(1, "job-wait", "-json", "-job-version=0", "web").reason("version-superseded")
		w.run(1, "job-wait", "-json", "-job-version=9", "web").reason("not-found")
		w.run(1, "job-wait", "-json", "-until=complete", "web").reason("state-unreachable")

		job.TaskGroups[0].Count = new(0)
		other.Count = new(0)
		w.submit(job)
		w.run(0, "job-wait", "web")
		w.wantHealthy(job, 0)
	})
	w.sub("superseded while waiting, then stopped", func(w *world) {
		job := prestart(testcluster.ServiceJob("slow", 1), w.latch("never").wait())
		w.submit(job)
		p := w.start("job-wait", "-json", "-until=running", "slow").says("is starting").keepsWaiting(time.Second)
		exit := w.latch("exit")
		job = script(testcluster.ServiceJob("slow", 1), "trap '"+exit.wait()+"; exit' INT TERM; while :; do sleep 0.1; done")
		job.TaskGroups[0].Tasks[0].KillTimeout = new(30 * time.Second)
		w.submit(job)
		p.exits(1).reason("version-superseded")
		w.run(0, "job-wait", "-until=running", "slow")
		p = w.start("job-wait", "-until=stopped", "slow").says("has not been stopped")
		w.nomad("job", "stop", "-detach", "slow")
		p.says("is stopping").keepsWaiting(500 * time.Millisecond)
		exit.open()
		p.exits(0)
		w.run(1, "job-wait", "-json", "slow").reason("job-stopped")
	})
	w.sub("no room", func(w *world) {
		w.submit(memory(testcluster.ServiceJob("huge", 1), 100000))
		w.run(2, "job-wait", "-json", "-placement-grace=300ms", "huge").says(`"memory" is exhausted`).reason("placement-blocked")
	})
}

func TestJobWaitKnowsEachKindOfRollout(t *testing.T) {
	w := newWorld(t, 1)
	w.scene("without a deployment", func(w *world) {
		job := testcluster.ServiceJob("plain", 1)
		job.TaskGroups[0].Update.MaxParallel = new(0)
		w.submit(job)
		w.run(0, "job-wait", "plain")
		w.wantVersion(job, 1, 0)

		job.TaskGroups[0].Count = new(2)
		w.submit(job)
		w.run(0, "job-wait", "plain")
		w.wantVersion(job, 2, 1)

		job.TaskGroups[0].Count = new(1)
		job.TaskGroups[0].Migrate.MinHealthyTime = new(time.Minute)
		job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{
			Unlimited: new(true), Delay: new(5 * time.Second), DelayFunction: new("constant"),
		}
		w.submit(script(job, "echo crashing >&2; exit 4"))
		w.run(1, "job-wait", "-json", "-max-reschedules=1", "plain").says("exit code 4", "crashing").reason("reschedule-limit")
	})
	w.scene("a revert", func(w *world) {
		deploy := func(id string, revert bool) *api.Job {
			job := testcluster.ServiceJob(id, 1)
			w.place(job)
			// Only a version whose deployment has ended is stable enough to revert to.
			w.run(0, "job-wait", id)
			update := job.TaskGroups[0].Update
			update.AutoRevert = &revert
			update.MinHealthyTime = new(time.Minute)
			update.ProgressDeadline = new(time.Duration(0))
			if !w.AtLeast("1.4") {
				// Nomad 1.3 refuses a progress deadline below the kill timeout, even one of 0.
				update.MinHealthyTime = new(10 * time.Second)
				update.HealthyDeadline = new(11 * time.Second)
				update.ProgressDeadline = new(12 * time.Second)
			}
			return script(job, "echo broken >&2; exit 5")
		}
		reverted := deploy("reverted", true)
		stuck := deploy("stuck", false)
		eval := w.submit(reverted)
		w.submit(stuck)
		w.run(1, "job-wait", "-json", "-eval", eval).says("broken").reason("version-reverted")
		w.run(1, "job-wait", "-json", "stuck").says("exit code 5", "nomad job revert -namespace=").reason("deployment-failed")

		w.run(0, "job-wait", "reverted")
		w.wantVersion(reverted, 1, 2)
		w.run(1, "job-wait", "-json", "-job-version=1", "reverted").reason("version-reverted")
	})
	w.scene("canaries", func(w *world) {
		job := testcluster.ServiceJob("web", 2)
		job.TaskGroups[0].Update.Canary = new(1)
		w.submit(job)
		// A first version has no canaries, so all of it is waited for.
		w.run(0, "job-wait", "-until=canaries", "web")
		w.wantVersion(job, 2, 0)

		w.submit(revise(job, "1"))
		w.run(0, "job-wait", "-until=canaries", "web")
		w.wantHealthy(job, 3)
		deployment, _, err := w.API.Jobs().LatestDeployment("web", nil)
		w.must(err)
		p := w.start("job-wait",
			"web").says("nomad deployment promote -namespace=default " + deployment.ID).keepsWaiting(500 * time.Millisecond)
		w.nomad("deployment", "promote", "-namespace=default", "-detach", deployment.ID)
		p.exits(0)
		w.wantVersion(job, 2, 1)
	})
}

func TestJobWaitAndSystemJobs(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{}, {MemoryMB: 1000}}})
	system := func(id string) *api.Job {
		job := testcluster.SystemJob(id)
		job.TaskGroups[0].Update.ProgressDeadline = new(time.Duration(0))
		return job
	}
	w.sub("on every node, through an update", func(w *world) {
		slow := w.latch("slow")
		job := prestart(system("logs"), except("n1", slow.wait()))
		w.submit(job)
		p := w.start("job-wait", "logs").says(`starting on "n2"`).keepsWaiting(2 * time.Second)
		slow.open()
		p.exits(0)
		w.submit(revise(job, "1"))
		w.run(0, "job-wait", "logs")
		live := w.live(job)
		for _, a := range live {
			if a.JobVersion != 1 || a.TaskStates["main"].State != "running" || len(live) != 2 {
				w.t.Fatalf("%d live; %s on %s is at version %d and %s", len(live), a.ID, a.NodeName, a.JobVersion, a.TaskStates["main"].State)
			}
		}
	})
	w.sub("an ineligible node does not hold an update up", func(w *world) {
		w.setEligible(w.Clients[1], false)
		defer w.setEligible(w.Clients[1], true)
		w.submit(revise(system("logs"), "2"))
		w.run(0, "job-wait", "logs")
	})
	w.sub("excluded nodes are no failure, unless all are", func(w *world) {
		w.submit(system("one").Constrain(api.NewConstraint("${node.unique.name}", "=", "n1")))
		w.run(0, "job-wait", "one")
		w.submit(system("none").Constrain(api.NewConstraint("${node.unique.name}", "=", "n9")))
		w.run(2, "job-wait", "-placement-grace=300ms", "none").says("n9")
	})
	w.sub("no room on one node", func(w *world) {
		w.submit(memory(system("big"), 2000))
		w.run(2, "job-wait", "-json", "-placement-grace=300ms", "big").says(`"memory" is exhausted`).reason("placement-blocked")
	})
	w.sub("crashing", func(w *world) {
		job := script(system("crash"), except("n1", "sleep 1; exit 6")+"; sleep 3600")
		job.TaskGroups[0].Update.MinHealthyTime = new(time.Minute)
		w.submit(job)
		w.run(1, "job-wait", "-json", "crash").says("exit code 6").reason("alloc-failed")
	})
}
