package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
)

// roomOnlyOnN1 starts a cluster in which only n1 has room for 1,000 MB.
func roomOnlyOnN1(t *testing.T) *world {
	return newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{}, {MemoryMB: 512}}})
}

func TestDrainWithoutRoom(t *testing.T) {
	w := roomOnlyOnN1(t)
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("stays in force, and is followed once room comes", func(w *world) {
		start := w.latch("start")
		web := heldElsewhere("web", 1, start)
		old := w.place(web, n1)[0]
		w.setEligible(n2, false)
		blocked := w.plainDrain("n1", "-placement-grace=1s").exits(2).moved("web", drained.MoveUnplaced).reason("placement-blocked")
		w.wantSame("subject", blocked.JobID+"."+blocked.TaskGroup, "web.g")
		w.record("blocked")
		w.wantInService(n1, false)

		drain := w.plainDrain("n1", "-placement-grace=2m").says("has no room yet")
		w.setEligible(n2, true)
		drain.says("is starting").keepsWaiting(time.Second)
		w.record("unlinked-starting")
		start.open()
		drain.exits(0).moved("web", drained.MoveHealthy)
		w.wantHealthy(web, 1)
		w.wantSame("link", w.fullAllocation(old.ID).NextAllocation, "")
		w.record("unlinked-healthy")
	})

	w.scene("three allocations, and rollback", func(w *world) {
		web := memory(testcluster.ServiceJob("web", 3), 1000)
		w.place(web, n1)
		blocked := w.plainDrain("n1", "-placement-grace=1s").exits(2).reason("placement-blocked")
		if !strings.Contains(strings.Join(blocked.Details, "\n"), `"memory" is exhausted on 1 node`) {
			w.t.Fatalf("the scheduler's reasons are missing: %q", blocked.Details)
		}
		w.wantSame("still draining", w.node(n1).DrainStrategy != nil, true)
		w.plainDrain("n1", "-until=stopped", "-placement-grace=0").exits(2)
		w.record("three-blocked")

		timedOut := w.plainDrain("n1", "-placement-grace=1h", "-timeout=5s", "-rollback").exits(2)
		timedOut.reason("timeout")
		timedOut.warning("rolled-back")
		w.wantInService(n1, true)
	})

	w.scene("two allocations go on moving once room comes", func(w *world) {
		web := testcluster.ServiceJob("web", 2)
		w.place(web, n1)
		w.setEligible(n2, false)
		drain := w.plainDrain("n1", "-placement-grace=2m").says("has no room yet")
		w.setEligible(n2, true)
		drain.exits(0).moved("web", drained.MoveHealthy, drained.MoveHealthy)
		w.wantEmpty(n1)
		w.wantHealthy(web, 2)
	})

	w.scene("batch work with nowhere to start again", func(w *world) {
		w.place(memory(testcluster.BatchJob("work", "exec sleep 3600"), 1000), n1)
		drain := w.drainJSON("n1", "-force", "-placement-grace=1s")
		if w.AtLeast("1.11") {
			drain.exits(0).moved("work", drained.MoveKilled)
		} else {
			drain.exits(2).moved("work", drained.MoveUnplaced)
		}
		drain.warning("batch-killed")
	})

	w.scene("rollback keeps a cordon, and leaves another's drain alone", func(w *world) {
		web := memory(testcluster.ServiceJob("web", 1), 1000)
		w.placeTogether(n1, web, testcluster.BatchJob("work", "exec sleep 3600"))
		w.setEligible(n1, false)
		flags := []string{"-placement-grace=0", "-rollback", "-fail-fast"}
		w.plainDrain("n1", flags...).exits(2).warning("rolled-back")
		node := w.node(n1)
		w.wantSame("node", []any{node.SchedulingEligibility, node.DrainStrategy}, []any{"ineligible", nil})

		w.setEligible(n1, true)
		w.place(web)
		w.sendDrain(n1, anHourToDrain())
		w.plainDrain("n1", flags...).exits(2).warning("not-ours")
		w.wantSame("still draining", w.node(n1).DrainStrategy != nil, true)
	})

	w.scene("a placement that Nomad drops under a canary", func(w *world) {
		web := memory(testcluster.ServiceJob("web", 1), 1000)
		web.TaskGroups[0].Update.Canary = new(1)
		w.place(web, n1)
		w.setEligible(n1, false)
		w.submit(memory(newVersion(web), 32))
		w.run(0, "alloc-wait", "-until=healthy", w.nthAllocation(web, 2).ID)
		w.sendDrain(n1, anHourToDrain())
		w.run(0, "alloc-wait", "-until=stopped", w.nthAllocation(web, 1).ID)
		// The job's next evaluation, whatever brings it, forgets the blocked placement.
		next, _, err := w.API.Jobs().ForceEvaluate(*web.ID, nil)
		w.must(err)
		w.run(0, "eval-monitor", next)
		w.evaluationWhere(web, func(e *api.Evaluation) bool {
			return e.TriggeredBy == "queued-allocs" && e.Status != "blocked" && e.CreateIndex > w.nthAllocation(web, 2).CreateIndex
		})
		w.plainDrain("n1", "-placement-grace=1s").exits(2).moved("web", drained.MoveUnplaced).reason("placement-dropped")
		w.record("dropped")
	})
}

func TestDrainWithFailingReplacements(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]

	w.scene("rescheduled", func(w *world) {
		web := rescheduling(script(testcluster.ServiceJob("web", 1), except("n1", failsOnce(w.latch("once")))+"; exec sleep 3600"), -1)
		w.place(web, n1)
		w.plainDrain("n1").exits(0).moved("web", drained.MoveHealthy)
		w.wantSame("the healthy one", w.wantHealthy(web, 1)[0].ID, w.nthAllocation(web, 3).ID)
		w.record("rescheduled")
	})

	w.scene("beyond help", func(w *world) {
		endless := brokenElsewhere("endless", -1)
		final := brokenElsewhere("final", 0)
		sick := prestart(testcluster.ServiceJob("sick", 1), except("n1", "sleep 3600"))
		sick.TaskGroups[0].Migrate.HealthyDeadline = new(2 * time.Second)
		w.placeTogether(n1, endless, final, sick)
		drain := w.plainDrain("n1", "-max-reschedules=1").exits(1)
		for job, code := range map[string]string{"endless": "reschedule-limit", "final": "alloc-failed", "sick": "alloc-unhealthy"} {
			w.wantSame(code, drain.moved(job, drained.MoveFailed).reason(code).JobID, job)
		}
		w.wantSame("given up on", drain.reason("reschedule-limit").AllocID, w.nthAllocation(endless, 3).ID)
		w.wantSame("details", drain.reason("alloc-failed").Details[0], `Task "main" ended with exit code 7`)
		w.record("beyond-help")
		w.wantEmpty(n1)
	})

	w.scene("a failure that holds up the rest of its group", func(w *world) {
		web := brokenElsewhere("web", 0)
		web.TaskGroups[0].Count = new(3)
		web.TaskGroups[0].Update.MaxParallel = new(3)
		w.place(web, n1)
		w.plainDrain("n1").exits(1).reason("alloc-failed")
		w.wantSame("still draining", w.node(n1).DrainStrategy != nil, true)
	})

	w.scene("while another is still starting", func(w *world) {
		w.needsLedger()
		start := w.latch("start")
		slow := heldElsewhere("slow", 1, start)
		w.placeTogether(n1, slow, brokenElsewhere("broken", 0))
		patient := w.drainJSON("n1", "-rollback=false").says("will not reschedule it", "(slow.g[0]) is starting")
		w.drainJSON("n1", "-fail-fast").exits(1).moved("slow", drained.MoveWaiting).reason("alloc-failed")
		stuck := w.drainJSON("n1", "-stuck-after=1s").exits(1).reason("alloc-stuck")
		w.wantSame("stuck on", stuck.NodeID, w.Clients[1].NodeID)
		w.drainJSON("n1", "-timeout=1s").exits(1).reason("timeout")
		patient.keepsWaiting(time.Millisecond)
		start.open()
		patient.exits(1).moved("slow", drained.MoveHealthy)
		w.wantHealthy(slow, 1)
	})
}

func TestDrainOfEachJobType(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]

	w.scene("the deadline kills batch work", func(w *world) {
		batch := testcluster.BatchJob("batch", "exec sleep 3600")
		late := testcluster.ServiceJob("late", 1)
		late.TaskGroups[0].Migrate.MaxParallel = new(0)
		w.placeTogether(n1, batch, late, testcluster.SysbatchJob("scan", "exec sleep 3600"), testcluster.SystemJob("logs"))
		drain := w.plainDrain("n1", "-deadline=2s").exits(0)
		drain.moved("scan", drained.MoveKilled).moved("logs", drained.MoveSystem).moved("late", drained.MoveHealthy)
		if w.AtLeast("1.11") {
			drain.moved("batch", drained.MoveKilled)
		} else {
			drain.moved("batch", drained.MoveRunning)
		}
		var killed []string
		for _, warning := range decode[document](drain).Warnings {
			if warning.Code == "batch-killed" {
				killed = append(killed, warning.JobID)
			}
		}
		w.wantSame("killed work", slices.Sorted(slices.Values(killed)), []string{"batch", "scan"})
		w.record("deadline")
		w.wantEmpty(n1)
	})

	w.scene("jobs that change on the way", func(w *world) {
		w.needsLedger()
		never := w.latch("never")
		stopped := heldElsewhere("stopped", 1, never)
		purged := heldElsewhere("purged", 1, never)
		scaled := heldElsewhere("scaled", 2, never)
		updated := heldElsewhere("updated", 1, never)
		w.placeTogether(n1, stopped, purged, scaled, updated)
		drain := w.drainJSON("n1").says("(stopped.g[0]) is starting", "(purged.g[0]) is starting", "(updated.g[0]) is starting")
		w.nthAllocation(scaled, 3)
		w.deregister(stopped, false)
		w.deregister(purged, true)
		w.submit(newVersion(testcluster.ServiceJob("scaled", 1)))
		drain.keepsWaiting(time.Second)
		w.submit(testcluster.ServiceJob("updated", 1))
		drain.exits(0).moved("stopped", drained.MoveNotNeeded).moved("purged",
			drained.MoveNotNeeded).moved("updated", drained.MoveHealthy)
		w.wantEmpty(n1)
		w.wantHealthy(updated, 1)
		w.wantHealthy(scaled, 1)
	})

	w.scene("a job stopped just before", func(w *world) {
		w.needsLedger()
		exit := w.latch("exit")
		web := lingering(testcluster.ServiceJob("web", 1), exit)
		w.place(web, n1)
		w.deregister(web, false)
		w.await("the order to stop", func() bool { return len(w.live(web)) == 0 })
		drain := w.drainJSON("n1").says("is stopping").keepsWaiting(time.Second)
		exit.open()
		drain.exits(0).moved("web", drained.MoveNotNeeded)
		w.wantEmpty(n1)
	})

	w.scene("a job purged while it runs", func(w *world) {
		w.needsLedger()
		work := testcluster.BatchJob("work", "exec sleep 3600")
		work.TaskGroups[0].Tasks[0].KillTimeout = new(time.Second)
		w.place(work, n1)
		drain := w.drainJSON("n1").says(batchHolds)
		w.deregister(work, true)
		drain.exits(0).omits("stop-unseen")
		w.wantEmpty(n1)
	})

}

func TestDrainDuringDeployments(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("canaries that await promotion", func(w *world) {
		// The old version of "base" is drained, the canary of "trial", and both of "both".
		base := testcluster.ServiceJob("base", 1)
		trial := testcluster.ServiceJob("trial", 1)
		both := testcluster.ServiceJob("both", 1)
		for job, nodes := range map[*api.Job][2]*testcluster.Agent{base: {n1, n2}, trial: {n2, n1}, both: {n1, n1}} {
			job.TaskGroups[0].Update.Canary = new(1)
			w.place(job, nodes[0])
			other := map[*testcluster.Agent]*testcluster.Agent{n1: n2, n2: n1}[nodes[1]]
			w.setEligible(other, false)
			w.submit(newVersion(job))
			w.run(0, "alloc-wait", "-until=healthy", w.nthAllocation(job, 2).ID)
			w.setEligible(other, true)
		}
		w.drainJSON("n1").exits(0).moved("base", drained.MoveHealthy).moved("both", drained.MoveHealthy, drained.MoveStopped)
		w.wantEmpty(n1)
		w.wantHealthy(base, 2)
	})

	w.scene("manual health", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		web.TaskGroups[0].Update.HealthCheck = new("manual")
		w.setEligible(n2, false)
		w.run(0, "eval-monitor", "-until=running", w.submit(web))
		w.setEligible(n2, true)
		w.drainJSON("n1").exits(0).moved("web", drained.MoveRunning).warning("manual-health")
		w.record("manual-health")
		w.wantEmpty(n1)
		w.wantTaskState(w.live(web)[0].ID, "main", "running")
	})
}

func TestDrainWhenNodesComeAndGo(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: make([]testcluster.Client, 3)})
	w.needsLedger()
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	n3 := w.Clients[2]

	w.scene("the replacement's node is drained too", func(w *world) {
		onN2 := w.latch("n2")
		onN3 := w.latch("n3")
		web := prestart(testcluster.ServiceJob("web", 1), except("n1", latch{w, w.latch("").path + "${node.unique.name}"}.wait()))
		w.place(web, n1)
		w.setEligible(n3, false)
		drain := w.drainJSON("n1").says(`is starting on "n2"`)
		w.setEligible(n3, true)
		w.sendDrain(n2, anHourToDrain())
		onN2.open()
		drain.says(`is starting on "n3"`).keepsWaiting(time.Second)
		onN3.open()
		drain.exits(0)
		w.wantSame("node", w.wantHealthy(web, 1)[0].NodeName, "n3")
	})

	w.scene("the node is purged", func(w *world) {
		w.place(testcluster.BatchJob("work", "exec sleep 3600"), n1)
		drain := w.drainJSON("n1").says(batchHolds)
		w.must(n1.Kill())
		_, _, err := w.API.Nodes().Purge(n1.NodeID, nil)
		w.must(err)
		drain.exits(1).reason("node-gone")
	})
}

func TestDrainFailsWhenTheNodeGoesDown(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: make([]testcluster.Client, 1), HeartbeatGrace: 10 * time.Second})
	w.needsLedger()
	w.place(testcluster.BatchJob("work", "exec sleep 3600"))
	drain := w.drainJSON("n1").says(batchHolds)
	plain := w.plainDrain("n1").says("may finish its work")
	id := w.nthAllocation(testcluster.BatchJob("work", ""), 1).ID
	waits := []*process{
		w.start("alloc-wait", "-json", "-until=complete", id).says("is running"),
		w.start("alloc-wait", "-json", "-until=stopped", id).says("is running"),
	}
	w.must(w.Clients[0].Kill())
	drain.exits(1).reason("node-down")
	plain.exits(1).reason("node-down")
	for _, wait := range waits {
		wait.exits(1).reason("alloc-lost")
	}
	// Nomad now calls the drain complete.
	w.drainJSON("n1").exits(1).reason("node-down")
	w.record("node-down")
}
