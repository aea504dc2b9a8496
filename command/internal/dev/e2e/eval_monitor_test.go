package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// evaluationWhere waits for an evaluation of a job that passes the test.
func (w *world) evaluationWhere(job *api.Job, test func(*api.Evaluation) bool) (found *api.Evaluation) {
	w.t.Helper()
	w.await("an evaluation of "+*job.ID, func() bool {
		list, _, err := w.API.Jobs().Evaluations(*job.ID, in(job))
		w.must(err)
		if i := slices.IndexFunc(list, test); i >= 0 {
			found = list[i]
		}
		return found != nil
	})
	return found
}

func (w *world) blockedEvaluation(job *api.Job) string {
	return w.evaluationWhere(job, func(e *api.Evaluation) bool { return e.Status == "blocked" }).ID
}

func (w *world) pauseBroker(paused bool) {
	current, _, err := w.API.Operator().SchedulerGetConfiguration(nil)
	w.must(err)
	current.SchedulerConfig.PauseEvalBroker = paused
	_, _, err = w.API.Operator().SchedulerSetConfiguration(current.SchedulerConfig, nil)
	w.must(err)
}

func TestEvalMonitorPlacements(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("until", func(w *world) {
		start := w.latch("start")
		web := prestart(testcluster.ServiceJob("web", 1), start.wait())
		eval := w.submit(web)
		w.run(0, "eval-monitor", eval).says("triggered by job-register", "is complete", "(web.g[0]) created on")
		running := w.start("eval-monitor", "-until=running", eval).says("is starting")
		healthy := w.start("eval-monitor", "-until=healthy", eval).says("is starting").keepsWaiting(time.Second)
		running.keepsWaiting(time.Millisecond)
		start.open()
		running.exits(0)
		w.wantTaskState(w.live(web)[0].ID, "main", "running")
		healthy.exits(0)
		w.wantHealthy(web, 1)

		web.TaskGroups[0].Update.MinHealthyTime = new(time.Second)
		w.run(0, "eval-monitor", "-until=healthy", w.submit(web)).says("(web.g[0]) modified on")
		w.wantHealthy(web, 1)
	})

	w.scene("a task that fails, and the wait for its reschedule", func(w *world) {
		work := rescheduling(testcluster.BatchJob("work", "exit 3"), 1)
		work.TaskGroups[0].ReschedulePolicy.Delay = new(30 * time.Minute)
		first := w.submit(work)
		delayed := w.evaluationWhere(work, func(e *api.Evaluation) bool { return !e.WaitUntil.IsZero() })
		monitor := w.start("eval-monitor", "-json", delayed.ID).says("is pending until " + delayed.WaitUntil.UTC().Format(time.RFC3339))
		monitor.keepsWaiting(time.Second).signal(os.Interrupt)
		monitor.exits(1).reason("eval-pending")

		eval := w.submit(rescheduling(prestart(testcluster.ServiceJob("broken", 1), "exit 3"), 0))
		w.run(1, "eval-monitor", "-json", "-until=running", eval).reason("alloc-failed")
		w.run(0, "eval-monitor", eval)
		w.run(1, "eval-monitor", "-json", "-until=healthy", first).reason("state-unreachable")
	})

	w.scene("the output of nomad job run", func(w *world) {
		spec, err := json.Marshal(map[string]any{"Job": testcluster.BatchJob("piped", "true")})
		w.must(err)
		path := filepath.Join(w.Dir, "piped.json")
		w.must(os.WriteFile(path, spec, 0o644))
		printed := w.command(w.Binary, "job", "run", "-detach", "-json", path).start().exits(0).stdout.String()
		w.pipe(0, printed, "eval-monitor", "-").says("(piped.g[0]) created on")
	})

	w.scene("a system job for some nodes", func(w *world) {
		logs := testcluster.SystemJob("logs").Constrain(api.NewConstraint("${node.unique.name}", "=", "n1"))
		w.run(0, "eval-monitor", "-until=running", w.submit(logs))
		w.wantSame("allocations", len(w.live(logs)), 1)
		w.record("system-constrained")
	})

	w.scene("a rolling update of a system job", func(w *world) {
		logs := testcluster.SystemJob("logs")
		logs.Update = &api.UpdateStrategy{MaxParallel: new(1), Stagger: new(time.Second)}
		logs.TaskGroups[0].Update.MaxParallel = new(1)
		w.place(logs)
		monitor := w.run(0, "eval-monitor", w.submit(newVersion(logs)))
		// From 1.11 a deployment takes the later steps, not NextEval.
		if !w.AtLeast("1.11") {
			monitor.says("triggered by rolling-update")
			w.wantSame("allocations", len(w.allocations(logs)), 4)
		}
	})

	w.scene("a drain's evaluation", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		w.place(web, n1)
		w.setEligible(n2, false)
		w.sendDrain(n1, anHourToDrain())
		eval := w.evaluationWhere(web, func(e *api.Evaluation) bool { return e.TriggeredBy == "node-drain" }).ID
		w.run(2, "eval-monitor", eval).says("No eligible node")
		w.run(2, "eval-monitor", "-placement-grace=1s", eval)
		patient := []*process{
			w.start("eval-monitor", "-placement-grace=2m", "-until=healthy", eval).says("has no room yet"),
			w.start("eval-monitor", "-placement-grace=2m", "-until=healthy", w.blockedEvaluation(web)).says("is blocked"),
		}
		w.setEligible(n2, true)
		for _, monitor := range patient {
			monitor.exits(0).says("is healthy")
			w.wantHealthy(web, 1)
		}
	})
}

func TestEvalMonitorFailures(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{Class: "small"}}})
	const tooMuch = 1 << 20

	w.scene("explanations", func(w *world) {
		nowhere := api.NewConstraint("${node.unique.name}", "=", "nowhere")
		elsewhere := testcluster.ServiceJob("datacenter", 1)
		pooled := testcluster.ServiceJob("pool", 1)
		elsewhere.Datacenters = []string{"dc9"}
		pooled.NodePool = new("empty")
		cases := map[*api.Job][]string{
			memory(testcluster.ServiceJob("service", 1), tooMuch):        {`"memory" is exhausted on 1 node`, `Class "small": no room`},
			memory(testcluster.BatchJob("batch", "true"), tooMuch):       {`"memory" is exhausted`},
			memory(testcluster.SystemJob("system"), tooMuch):             {`"memory" is exhausted`},
			memory(testcluster.SysbatchJob("sysbatch", "true"), tooMuch): {`"memory" is exhausted`},
			testcluster.ServiceJob("constraint", 1).Constrain(nowhere): {`= nowhere" rules out 1 node`,
				`Class "small": 1 node ruled out`},
			testcluster.SystemJob("system-nowhere").Constrain(nowhere): {`= nowhere" rules out 1 node`},
			elsewhere: {"No eligible node"},
		}
		if w.AtLeast("1.6") {
			_, err := w.API.NodePools().Register(&api.NodePool{Name: "empty"}, nil)
			w.must(err)
			cases[pooled] = []string{"node pool"}
		}
		for job, phrases := range cases {
			monitor := w.run(2, "eval-monitor", "-json", w.submit(job))
			blocked := monitor.reason("placement-blocked")
			w.wantSame("subject", blocked.JobID+"."+blocked.TaskGroup, *job.ID+".g")
			for _, phrase := range phrases {
				if !strings.Contains(strings.Join(blocked.Details, "\n"), phrase) {
					monitor.fail("the details lack: " + phrase)
				}
			}
		}
	})

	w.scene("a system job with no node in its datacenter", func(w *world) {
		logs := testcluster.SystemJob("logs")
		logs.Datacenters = []string{"dc9"}
		eval := w.submit(logs)
		w.run(2, "eval-monitor", eval).says("No eligible node")
		w.record("system-nowhere")
		patient := w.start("eval-monitor", "-placement-grace=2m", "-until=running", eval).says("has no room yet")
		w.submit(testcluster.SystemJob("logs"))
		patient.exits(0)
		w.wantTaskState(w.live(logs)[0].ID, "main", "running")
	})

	w.scene("one of several", func(w *world) {
		good := w.submit(testcluster.BatchJob("good", "true"))
		bad := w.submit(memory(testcluster.BatchJob("bad", "true"), tooMuch))
		w.wantSame("job", w.run(2, "eval-monitor", "-json", good, bad).reason("placement-blocked").JobID, "bad")
	})

	w.scene("a blocked evaluation that is cancelled", func(w *world) {
		web := memory(testcluster.ServiceJob("web", 1), tooMuch)
		w.submit(web)
		first := w.blockedEvaluation(web)
		// Of two blocked evaluations Nomad keeps the one that it looked at last, and a
		// change in capacity makes it look at the first again.
		cancelled := ""
		for extra := 1; cancelled != first; extra++ {
			id := w.submit(memory(web, tooMuch+extra))
			second := w.evaluationWhere(web, func(e *api.Evaluation) bool { return e.ID == id && e.Status == "complete" }).BlockedEval
			cancelled = w.evaluationWhere(web, func(e *api.Evaluation) bool {
				return (e.ID == first || e.ID == second) && e.Status == "canceled"
			}).ID
		}
		w.run(2, "eval-monitor", first).says("took over")
		w.record("eval-superseded")

		patient := w.start("eval-monitor", "-placement-grace=2m", "-until=running", first).says("has no room yet")
		w.submit(memory(web, 32))
		patient.exits(0)
		w.wantTaskState(w.live(web)[0].ID, "main", "running")
	})

	w.scene("a job that is stopped while blocked", func(w *world) {
		web := memory(testcluster.ServiceJob("stopped", 1), tooMuch)
		eval := w.submit(web)
		monitors := []*process{
			w.start("eval-monitor", "-json", "-placement-grace=2m", eval).says("has no room yet"),
			w.start("eval-monitor", "-json", "-placement-grace=2m", w.blockedEvaluation(web)).says("is blocked"),
		}
		w.deregister(web, false)
		for _, monitor := range monitors {
			monitor.exits(1).reason("job-stopped")
		}
	})

	// Last, because an allocation whose evaluation was deleted is never collected.
	w.sub("evaluations that the broker drops", func(w *world) {
		if !w.AtLeast("1.4.3") {
			w.t.Skip("this broker drops none")
		}
		web := testcluster.BatchJob("queued", "true")
		w.pauseBroker(true)
		evals := []string{w.submit(web)}
		for range 10 {
			eval, _, err := w.API.Jobs().ForceEvaluate(*web.ID, nil)
			w.must(err)
			evals = append(evals, eval)
		}
		monitor := w.start(append([]string{"eval-monitor"}, evals...)...).says("is pending").keepsWaiting(time.Second)
		w.pauseBroker(false)
		monitor.exits(0).says("took over")
		w.wantSame("allocations", len(w.allocations(web)), 1)

		// Without the others, nothing shows that a dropped one's work was done.
		w.run(0, "alloc-wait", "-until=complete", w.nthAllocation(web, 1).ID)
		dropped := w.evaluationWhere(web, func(e *api.Evaluation) bool { return e.Status == "canceled" }).ID
		w.pauseBroker(true)
		defer w.pauseBroker(false)
		all, _, err := w.API.Jobs().Evaluations(*web.ID, nil)
		w.must(err)
		for _, eval := range all {
			if eval.ID != dropped {
				_, err := w.API.Evaluations().Delete([]string{eval.ID}, nil)
				w.must(err)
			}
		}
		w.run(1, "eval-monitor", "-json", dropped).reason("eval-canceled")
	})
}
