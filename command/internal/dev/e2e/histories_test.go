package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
)

// failsOnN1 makes a job write to its disk and then fail, on n1 only, once a latch opens.
func failsOnN1(job *api.Job, when latch) *api.Job {
	return script(job, except("n1", "exec sleep 3600")+"; echo rows > ${NOMAD_ALLOC_DIR}/data/rows; "+when.wait()+"; exit 1")
}

// withHook gives a job a task with a lifecycle.
func withHook(job *api.Job, name, hook string, sidecar bool, text string) *api.Task {
	task := testcluster.ShellTask(name, text)
	task.Lifecycle = &api.TaskLifecycle{Hook: hook, Sidecar: sidecar}
	job.TaskGroups[0].AddTask(task)
	return task
}

func (w *world) awaitClientStatus(id, status string) {
	w.t.Helper()
	w.await("allocation "+id+" to be "+status, func() bool { return w.fullAllocation(id).ClientStatus == status })
}

func TestDrainAnswersForWhatFailedOnTheNode(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("a reschedule is still to fetch the disk", func(w *world) {
		w.needsLedger()
		crash := w.latch("crash")
		db := rescheduling(failsOnN1(migrating(testcluster.ServiceJob("db", 1)), crash), -1)
		work := rescheduling(failsOnN1(migrating(testcluster.BatchJob("work", "")), crash), 1)
		jobs := []*api.Job{db, work}
		for _, job := range jobs {
			// Only the order below brings the reschedule.
			job.TaskGroups[0].ReschedulePolicy.Delay = new(10 * time.Minute)
		}
		w.placeTogether(n1, jobs...)
		w.setEligible(n1, false)
		crash.open()
		for _, job := range jobs {
			w.awaitClientStatus(w.nthAllocation(job, 1).ID, "failed")
		}
		drain := w.drainJSON("n1", "-require-verified-disks").says("(db.g[0]) failed; its reschedule waits",
			"(work.g[0]) failed; its reschedule waits")
		w.record("cordoned-failure")
		for _, job := range jobs {
			_, _, err := w.API.Jobs().EvaluateWithOpts(*job.ID, api.EvalOptions{ForceReschedule: true}, nil)
			w.must(err)
		}
		drain.exits(0).moved("db", drained.MoveHealthy).moved("work", drained.MoveRunning)
		for _, job := range jobs {
			_, err := os.Stat(filepath.Join(n2.AllocDir(w.live(job)[0].ID), "alloc/data/rows"))
			w.must(err)
		}
		w.drainJSON("n1").exits(0).moved("db", drained.MoveHealthy).moved("work", drained.MoveRunning)
	})

	w.scene("a rollout is still to fetch the disk, after its canary", func(w *world) {
		w.needsLedger()
		crash := w.latch("before-promotion")
		db := rescheduling(failsOnN1(migrating(testcluster.ServiceJob("db", 2)), crash), 0)
		db.TaskGroups[0].Update.Canary = new(1)
		old := w.place(db, n1)
		w.setEligible(n1, false)
		w.submit(newVersion(db))
		canary := w.fullAllocation(w.nthAllocation(db, 3).ID)
		w.run(0, "alloc-wait", "-until=healthy", canary.ID)
		crash.open()
		for _, a := range old {
			w.awaitClientStatus(a.ID, "failed")
		}
		drain := w.drainJSON("n1").says("once its canaries are promoted").keepsWaiting(500 * time.Millisecond)
		_, _, err := w.API.Deployments().PromoteAll(canary.DeploymentID, nil)
		w.must(err)
		if w.AtLeast("2.0") {
			// There the canary takes the place of its namesake, whose disk stays behind.
			lost := drain.exits(1).reason("disk-lost").AllocID
			w.wantSame("the lost disk", w.fullAllocation(lost).Name, canary.Name)
			old = slices.DeleteFunc(old, func(a *api.AllocationListStub) bool { return a.ID == lost })
		} else {
			drain.exits(0)
		}
		for _, a := range old {
			_, err := os.Stat(filepath.Join(n2.AllocDir(w.fullAllocation(a.ID).NextAllocation), "alloc/data/rows"))
			w.must(err)
		}
	})

	w.scene("a reschedule has no room", func(w *world) {
		crash := w.latch("no-room")
		web := rescheduling(failsOnN1(testcluster.ServiceJob("web", 1), crash), -1)
		web.TaskGroups[0].Migrate.MaxParallel = new(0)
		id := w.place(web, n1)[0].ID
		w.setEligible(n2, false)
		first := w.plainDrain("n1", "-placement-grace=1s").says("max_parallel = 0")
		crash.open()
		first.exits(2).moved("web", drained.MoveUnplaced).warning("task-failed")
		w.plainDrain("n1", "-placement-grace=1s").exits(2).moved("web", drained.MoveUnplaced)
		w.run(2, "job-wait", "-placement-grace=1s", "web")
		w.run(2, "alloc-wait", "-follow", "-placement-grace=1s", id)
		w.record("reschedule-blocked")
	})

	w.scene("a canary is all that runs", func(w *world) {
		crash := w.latch("old-version")
		start := w.latch("canary")
		web := rescheduling(failsOnN1(testcluster.ServiceJob("web", 1), crash), 0)
		web.TaskGroups[0].Update.Canary = new(1)
		old := w.place(web, n1)[0]
		w.setEligible(n2, false)
		w.submit(prestart(script(web, "exec sleep 3600"), except("n1", start.wait())))
		w.run(0, "alloc-wait", "-until=healthy", w.nthAllocation(web, 2).ID)
		crash.open()
		w.awaitClientStatus(old.ID, "failed")
		w.setEligible(n2, true)
		if w.AtLeast("1.4") {
			guarded := w.drainJSON("n1").says("Its canary does not count", "-anytime=web")
			w.wantLiveOn(web, n1, 1)
			w.run(0, "node-restore", "n1")
			guarded.exits(1).reason("drain-canceled")
		}
		drain := w.plainDrain("n1").says(`is starting on "n2"`, "has stopped").keepsWaiting(500 * time.Millisecond)
		w.record("only-canary")
		start.open()
		drain.exits(0)
		w.wantHealthy(web, 1)
	})
}

func TestDrainTellsWhatNomadDoesNot(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]

	w.scene("a poststop task fails", func(w *world) {
		w.needsLedger()
		app := testcluster.ServiceJob("app", 1)
		withHook(app, "backup", api.TaskLifecycleHookPoststop, false, "exit 3")
		id := w.place(app, n1)[0].ID
		for range 2 {
			w.drainJSON("n1").exits(1).says(`task "backup" failed on "n1" with exit code 3`, "-disposable=app").reason("task-failed")
		}
		w.drainJSON("n1", "-disposable=app").exits(0).moved("app", drained.MoveHealthy).warning("task-failed")
		w.allocWait("-until=stopped", id).exits(0).warning("task-failed")
		w.record("poststop-failed")
	})

	w.scene("a job is purged under its poststop task", func(w *world) {
		w.needsLedger()
		flushed := w.latch("flushed")
		app := testcluster.ServiceJob("app", 1)
		withHook(app, "flush", api.TaskLifecycleHookPoststop, false, flushed.wait())
		w.place(app, n1)
		drain := w.drainJSON("n1").says(`waits for task "flush"`)
		w.deregister(app, true)
		drain.keepsWaiting(3 * time.Second)
		flushed.open()
		drain.exits(0)
	})

	w.scene("the drainer waits for health, and then takes any", func(w *world) {
		web := prestart(testcluster.ServiceJob("web", 3), except("n1", "sleep 3600"))
		web.TaskGroups[0].Migrate.HealthyDeadline = new(2 * time.Second)
		w.place(web, n1)
		drain := w.plainDrain("n1", "-fail-fast").exits(1).says(`Task "init" is still running`).omits("moves next")
		w.wantSame("the way out", drain.warning("drain-goes-on").Details[0], "To stop it, run: nomad node drain -disable "+n1.NodeID)
	})

	w.scene("an allocation never gets a health status", func(w *world) {
		app := testcluster.ServiceJob("app", 1)
		quiet := testcluster.ServiceJob("app", 1).TaskGroups[0]
		quiet.Name = new("quiet")
		quiet.Update.MaxParallel = new(0)
		app.AddTaskGroup(quiet)
		w.setEligible(w.Clients[1], false)
		w.run(0, "eval-monitor", "-until=running", w.submit(app))
		w.setEligible(w.Clients[1], true)
		w.plainDrain("n1", "-no-deadline").says("(app.quiet[0]) stays indefinitely", "update.max_parallel = 0")
	})
}

func TestTwoDrainsNeverShareAReplacement(t *testing.T) {
	w := newWorld(t, 3)
	web := testcluster.ServiceJob("web", 2)
	web.Constraints = []*api.Constraint{{Operand: api.ConstraintDistinctHosts, RTarget: "true"}}
	web.TaskGroups[0].Migrate.MaxParallel = new(2)
	w.place(web, w.Clients[0], w.Clients[1])
	// Both are blocked first, so that Nomad links neither.
	w.setEligible(w.Clients[2], false)
	w.setEligible(w.Clients[1], false)
	w.sendDrain(w.Clients[0], anHourToDrain())
	w.sendDrain(w.Clients[1], anHourToDrain())
	w.await("both to stop", func() bool { return len(w.live(web)) == 0 })
	w.setEligible(w.Clients[2], true)
	w.run(0, "alloc-wait", "-until=healthy", w.nthAllocation(web, 3).ID)
	winner := "n1"
	loser := "n2"
	if slices.ContainsFunc(w.allocations(web), func(a *api.AllocationListStub) bool {
		return a.NodeName == "n2" && a.Name == "web.g[0]"
	}) {
		winner, loser = loser, winner
	}
	w.plainDrain(winner, "-placement-grace=1s").exits(0).moved("web", drained.MoveHealthy)
	w.plainDrain(loser, "-placement-grace=1s").exits(2).moved("web", drained.MoveUnplaced)
}

func TestALinkDoesNotOutliveAReconnect(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: make([]testcluster.Client, 2), HeartbeatGrace: 10 * time.Second})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	// The stand-in never becomes healthy, so that every version keeps the original.
	web := rescheduling(heldElsewhere("web", 1, w.latch("never")), -1)
	if w.AtLeast("1.8") {
		web.TaskGroups[0].Disconnect = &api.DisconnectStrategy{
			LostAfter: new(time.Hour), Reconcile: new(api.ReconcileOptionKeepOriginal),
		}
	} else {
		web.TaskGroups[0].MaxClientDisconnect = new(time.Hour) //nolint:staticcheck // The only form that older versions know.
	}
	original := w.place(web, n1)[0]
	w.must(n1.Signal(syscall.SIGSTOP))
	standIn := w.nthAllocation(web, 2)
	w.must(n1.Signal(syscall.SIGCONT))
	w.awaitClientStatus(standIn.ID, "complete")
	w.awaitClientStatus(original.ID, "running")
	w.wantSame("the stale link", w.fullAllocation(original.ID).NextAllocation, standIn.ID)
	w.run(0, "job-wait", "-placement-grace=1s", "web")
	w.allocWait("-follow", "-until=healthy", original.ID).exits(0).omits("replaced by")
	w.allocWait("-follow", "-until=healthy", standIn.ID).exits(0)

	w.setEligible(n2, false)
	w.plainDrain("n1", "-placement-grace=1s").exits(2).moved("web", drained.MoveUnplaced).omits("replaced by")
	w.record("reconnected-blocked")
}

func TestCompleteMeansThatTheWorkEndedByItself(t *testing.T) {
	w := newWorld(t, 1)
	const polite = "trap 'exit 0' INT TERM; while :; do sleep 0.2; done"
	leading := func(task *api.Task) { task.Leader = true }
	// Each gets the script of the task whose end decides.
	mixes := map[string]func(job *api.Job, work string){
		"leading-sidecar": func(job *api.Job, work string) {
			leading(withHook(script(job, work), "proxy", api.TaskLifecycleHookPrestart, true, polite))
		},
		"leader": func(job *api.Job, work string) {
			leading(script(job, work).TaskGroups[0].Tasks[0])
			job.TaskGroups[0].AddTask(testcluster.ShellTask("follower", polite))
		},
		"poststart": func(job *api.Job, work string) {
			withHook(script(job, "true"), "upload", api.TaskLifecycleHookPoststart, false, work)
		},
	}
	begun := func(id string) latch { return w.latch("begun-" + id) }
	var ids []string
	for name, mix := range mixes {
		finishing := oneShot(name, "")
		mix(finishing, "sleep 1")
		w.submit(finishing)
		ids = append(ids, name)
		killed := oneShot(name+"-killed", "")
		mix(killed, "trap 'exit 0' INT TERM; touch "+begun(name).path+"; while :; do sleep 0.2; done")
		w.submit(killed)
	}
	w.run(0, append([]string{"job-wait"}, ids...)...)
	for name := range mixes {
		killed := oneShot(name+"-killed", "")
		w.command("sh", "-c", begun(name).wait()).start().exits(0)
		w.deregister(killed, false)
		id := w.nthAllocation(killed, 1).ID
		w.allocWait("-until=stopped", id).exits(0)
		w.allocWait("-until=complete", id).exits(1).reason("alloc-stopped")
		w.run(1, "job-wait", *killed.ID)
	}
	w.record("task-mixes")
}
