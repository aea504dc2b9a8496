package e2e

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
)

// launch submits a job, and gives its first allocation's ID.
func (w *world) launch(job *api.Job) string {
	w.t.Helper()
	w.submit(job)
	return w.nthAllocation(job, 1).ID
}

func (w *world) allocWait(args ...string) *process {
	w.t.Helper()
	return w.start(append([]string{"alloc-wait", "-json"}, args...)...)
}

func TestAllocWaitStates(t *testing.T) {
	w := newWorld(t, 1)

	w.sub("a service from start to end", func(w *world) {
		start := w.latch("start")
		tidy := w.latch("tidy")
		web := prestart(testcluster.ServiceJob("web", 1), start.wait())
		after := testcluster.ShellTask("after", tidy.wait())
		after.Lifecycle = &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}
		web.TaskGroups[0].AddTask(after)
		id := w.launch(web)

		w.allocWait("-task=init", id).exits(0)
		stuck := w.allocWait("-stuck-after=1s", id).exits(1).says(`pending on node \"n1\"`, "last event: Started").reason("alloc-stuck")
		w.wantSame("node", stuck.NodeID, w.Clients[0].NodeID)
		w.allocWait("-task=mian", id).exits(1).says("it has main, init, after").reason("usage")
		waits := map[string]*process{}
		for _, until := range []string{"running", "healthy", "complete", "stopped"} {
			waits[until] = w.allocWait("-until="+until, id).says(`Task "init"`)
		}
		initDone := w.allocWait("-task=init", "-until=complete", id).says("is running")
		waits["running"].keepsWaiting(time.Second)
		w.record("prestart")

		start.open()
		initDone.exits(0)
		waits["running"].exits(0)
		w.wantTaskState(id, "main", "running")
		waits["healthy"].exits(0)
		w.wantHealthy(web, 1)
		w.allocWait("-task=init", id).exits(1).reason("state-unreachable")

		w.deregister(web, false)
		waits["complete"].exits(1).reason("alloc-stopped")
		w.allocWait("-task=main", "-until=stopped", id).exits(0)
		w.allocWait("-task=after", id).exits(0)
		tidied := w.allocWait("-task=after", "-until=complete", id).says(`task "after" is running`)
		waits["stopped"].keepsWaiting(time.Second)
		w.record("poststop")
		tidy.open()
		tidied.exits(0)
		waits["stopped"].exits(0)
		w.wantTaskState(id, "after", "dead")
		w.allocWait(id).exits(1).reason("alloc-stopped")
	})

	w.sub("batch work, with a restart", func(w *world) {
		finish := w.latch("finish")
		work := testcluster.BatchJob("work", failsOnce(w.latch("once"))+"; "+finish.wait())
		work.TaskGroups[0].RestartPolicy = &api.RestartPolicy{Attempts: new(1), Delay: new(100 * time.Millisecond), Mode: new("fail")}
		id := w.launch(work)
		quick := w.launch(testcluster.BatchJob("quick", "true"))
		w.allocWait("-until=healthy", id).exits(1).reason("state-unreachable")
		both := w.allocWait("-until=complete", id, quick).says("exited with code 7", "restart 1",
			"(quick.g[0]) is complete").keepsWaiting(time.Second)
		w.allocWait(quick).exits(1).reason("state-unreachable")
		w.deregister(testcluster.BatchJob("quick", ""), true)
		w.await("the finished allocation to be collected", func() bool {
			w.must(w.API.System().GarbageCollect())
			_, _, err := w.API.Allocations().Info(quick, nil)
			return err != nil
		})
		finish.open()
		task := decode[struct{ Allocations []judge.AllocationResult }](both.exits(0)).Allocations[0].Tasks[0]
		w.wantSame("restarts and exit code", []int{task.Restarts, *task.ExitCode}, []int{1, 0})
	})

	w.sub("stopped work is not complete, though it exits 0", func(w *world) {
		trapped := w.latch("trapped")
		work := testcluster.BatchJob("polite", "trap 'exit 0' INT TERM; touch "+trapped.path+"; while :; do sleep 0.2; done")
		id := w.launch(work)
		w.allocWait(id).exits(0)
		w.command("sh", "-c", trapped.wait()).start().exits(0)
		w.deregister(work, false)
		w.allocWait("-until=stopped", id).exits(0)
		w.allocWait("-until=complete", id).exits(1).reason("alloc-stopped")
		w.allocWait("-until=complete", "-task=main", id).exits(1).reason("alloc-stopped")
	})

	w.sub("failed, beside one that goes on", func(w *world) {
		finish := w.latch("slow")
		bad := w.launch(rescheduling(testcluster.BatchJob("bad", "exit 2"), 0))
		slow := w.launch(testcluster.BatchJob("slow", finish.wait()))
		patient := w.allocWait("-until=complete", bad, slow).says("ended with exit code 2")
		w.allocWait("-until=complete", "-fail-fast", bad, slow).exits(1).reason("alloc-failed")
		w.allocWait("-until=stopped", bad).exits(0)
		patient.keepsWaiting(time.Millisecond)
		finish.open()
		w.wantSame("the failed one", patient.exits(1).reason("alloc-failed").AllocID, bad)
		w.wantTaskState(slow, "main", "dead")
	})

	w.sub("unhealthy", func(w *world) {
		web := prestart(testcluster.ServiceJob("sick", 1), "exec sleep 3600")
		web.TaskGroups[0].Update.HealthyDeadline = new(time.Second)
		w.allocWait("-until=healthy", w.launch(web)).exits(1).reason("alloc-unhealthy")
	})

	w.sub("purged", func(w *world) {
		work := testcluster.BatchJob("purged", "exec sleep 3600")
		id := w.launch(work)
		wait := w.allocWait("-until=complete", id).says("(purged.g[0]) is running")
		w.clearStage()
		// Before 1.8 it is seen to stop before it is collected.
		wait.exits(1)
		if w.AtLeast("1.8") {
			wait.reason("alloc-gone")
		}
		w.allocWait(id).exits(1).says("garbage-collected").reason("not-found")
	})
}

func TestAllocWaitFollows(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("a reschedule", func(w *world) {
		work := rescheduling(testcluster.BatchJob("work", failsOnce(w.latch("once"))), 1)
		id := w.launch(work)
		follower := w.allocWait("-until=complete", "-follow", id)
		w.allocWait("-until=complete", id).exits(1).reason("alloc-failed")
		follower.exits(0).says("replaced by")
		w.wantSame("the second try", w.nthAllocation(work, 2).ClientStatus, "complete")
	})

	w.scene("a migration", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		id := w.place(web, n1)[0].ID
		w.sendDrain(n1, anHourToDrain())
		w.allocWait("-until=stopped", id).exits(0)
		w.allocWait("-until=healthy", id).exits(1).reason("alloc-stopped")
		w.allocWait("-until=healthy", "-follow", id).exits(0)
		w.wantHealthy(web, 1)

		w.sendDrain(n2, anHourToDrain())
		w.blockedEvaluation(web)
		w.allocWait("-follow", "-placement-grace=1s", id).exits(2).reason("placement-blocked")
		follower := w.allocWait("-until=healthy", "-follow", "-placement-grace=2m", id).says("has no room yet")
		w.sendDrain(n1, &api.DrainOptions{MarkEligible: true})
		follower.exits(0)
		w.wantSame("node", w.wantHealthy(web, 1)[0].NodeName, "n1")
	})
}
