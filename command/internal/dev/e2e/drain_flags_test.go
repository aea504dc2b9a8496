package e2e

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
)

func TestDrainFlags(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]

	w.scene("deadlines and metadata", func(w *world) {
		work := w.latch("work")
		w.place(testcluster.BatchJob("work", work.wait()), n1)
		for flag, want := range map[string]time.Duration{"-yes": time.Hour, "--deadline=20m": 20 * time.Minute, "-no-deadline": 0} {
			drain := w.plainDrain("n1", flag, "-enable", "-m", "new kernel", "-meta", "ticket=a=1").says("may finish its work")
			node := w.node(n1)
			w.wantSame(flag, node.DrainStrategy.Deadline, want)
			w.wantSame("it names a record", node.LastDrain.Meta["nomad-ext.absence"] != "", w.AtLeast("1.4"))
			delete(node.LastDrain.Meta, "nomad-ext.absence")
			w.wantSame("metadata", node.LastDrain.Meta, map[string]string{
				"message": "new kernel", "ticket": "a=1",
				"nomad-ext.version": "3", "nomad-ext.was-eligible": "true", "nomad-ext.reason": "hand",
			})
			w.sendDrain(n1, &api.DrainOptions{MarkEligible: want == 0})
			drain.exits(1).reason("drain-canceled")
			w.setEligible(n1, true)
		}
		w.setEligible(n1, false)
		drain := w.plainDrain("n1").says("may finish its work").keepsWaiting(time.Second)
		w.wantSame("was-eligible", w.node(n1).LastDrain.Meta["nomad-ext.was-eligible"], "false")
		work.open()
		drain.exits(0).moved("work", drained.MoveComplete).omits("batch-killed")
		w.wantEmpty(n1)
	})

	w.scene("force waits for the tasks to die", func(w *world) {
		exit := w.latch("exit")
		web := lingering(testcluster.ServiceJob("web", 2), exit)
		w.place(web, n1)
		drain := w.drainJSON("n1", "-force").says("nothing more to evict", "is stopping").keepsWaiting(time.Second)
		w.record("forced-stopping")
		exit.open()
		drain.exits(0).moved("web", drained.MoveHealthy, drained.MoveHealthy)
		w.wantEmpty(n1)
		w.wantHealthy(web, 2)
	})

	w.scene("ignore-system", func(w *world) {
		logs := testcluster.SystemJob("logs")
		id := w.place(logs, n1)[0].ID
		w.plainDrain("n1", "-ignore-system").exits(0).moved("logs")
		w.drainJSON("n1", "-monitor").exits(0).says("leaves system jobs running")
		w.wantTaskState(id, "main", "running")
		w.record("system-ignored")
		w.plainDrain("n1").exits(0).moved("logs", drained.MoveSystem)
		w.wantEmpty(n1)
		w.wantSame("was-eligible", w.node(n1).LastDrain.Meta["nomad-ext.was-eligible"], "true")
	})

	w.scene("until", func(w *world) {
		start := w.latch("start")
		web := heldElsewhere("web", 1, start)
		web.TaskGroups[0].Migrate.MinHealthyTime = new(4 * time.Minute)
		w.place(web, n1)
		w.plainDrain("n1", "-until=stopped").exits(0).moved("web", drained.MoveStopped)
		w.wantEmpty(n1)

		running := w.plainDrain("n1", "-until=running").says("is starting").keepsWaiting(time.Second)
		w.record("starting")
		start.open()
		running.exits(0).moved("web", drained.MoveRunning)
		w.wantTaskState(w.live(web)[0].ID, "main", "running")

		healthy := w.plainDrain("n1").says("not yet healthy").keepsWaiting(time.Second)
		w.record("running")
		w.deregister(web, false)
		healthy.exits(0).moved("web", drained.MoveNotNeeded)
		w.record("job-stopped")
	})
}

func TestDrainAttaches(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]

	w.scene("monitor needs a drain", func(w *world) {
		w.drainJSON("n1", "-monitor").exits(1).reason("no-drain")
		w.wantInService(n1, true)
	})

	w.scene("to somebody else's drain, early and late", func(w *world) {
		w.needsLedger()
		work := w.latch("work")
		start := w.latch("start")
		web := heldElsewhere("web", 1, start)
		w.placeTogether(n1, web, testcluster.BatchJob("work", work.wait()))
		theirs := anHourToDrain()
		theirs.Meta = map[string]string{"by": "them"}
		w.sendDrain(n1, theirs)
		before := w.node(n1).DrainStrategy

		w, proxy := w.behindProxy(w.Servers[0])
		runs := []*process{
			w.drainJSON("n1", "-deadline=2h", "-m", "ours").says("keeps its earlier deadline",
				"keeps its metadata", "may finish its work"),
			w.drainJSON("n1", "-monitor").says("Attaching"),
		}
		w.wantSame("the drain", w.node(n1).DrainStrategy, before)
		work.open()
		runs[0].says("nothing more to evict")
		runs = append(runs, w.drainJSON("n1", "-preflight=off"), w.drainJSON("n1", "-monitor"))
		for _, run := range runs {
			run.says("is starting")
		}
		runs[2].keepsWaiting(time.Second)
		start.open()
		for _, run := range runs {
			run.exits(0).moved("web", drained.MoveHealthy)
		}
		w.wantHealthy(web, 1)
		w.drainJSON("n1").exits(0)
		w.wantSame("metadata", w.node(n1).LastDrain.Meta, theirs.Meta)
		for path := range proxy.Stats().Paths {
			if strings.HasSuffix(path, "/drain") || strings.HasSuffix(path, "/eligibility") || strings.HasSuffix(path, "/stop") {
				w.t.Errorf("a request for %s", path)
			}
		}
	})

	w.scene("and tightens a drain, which stays ours", func(w *world) {
		w.place(testcluster.BatchJob("work", w.latch("never").wait()), n1)
		gentle := w.plainDrain("n1", "-no-deadline", "-m", "gently").says("may finish its work")
		sooner := w.plainDrain("n1", "-deadline=30m").says("forward, to 30m", "may finish its work")
		w.wantSame("the deadline", w.node(n1).DrainStrategy.Deadline, 30*time.Minute)
		w.drainJSON("n1", "-force", "-until=stopped").exits(0).says("Forcing the drain").warning("batch-killed")
		gentle.exits(0)
		sooner.exits(0)
		w.wantEmpty(n1)
		w.wantSame("the message", w.node(n1).LastDrain.Meta["message"], "gently")
		w.run(0, "node-restore", "n1")
		w.wantInService(n1, true)
	})

	w.scene("and follows up a drain that ignores system jobs", func(w *world) {
		work := w.latch("more-work")
		w.placeTogether(n1, testcluster.SystemJob("logs"), testcluster.BatchJob("work", work.wait()))
		theirs := anHourToDrain()
		theirs.DrainSpec.IgnoreSystemJobs = true
		w.sendDrain(n1, theirs)
		drain := w.plainDrain("n1").says("Attaching")
		work.open()
		drain.exits(0).moved("logs", drained.MoveSystem).says("Starting a drain")
		w.wantEmpty(n1)
	})

	w.scene("and finishes a drain that Nomad forgot", func(w *world) {
		work := w.latch("sysbatch")
		w.placeTogether(n1, testcluster.SysbatchJob("scan", work.wait()), testcluster.SystemJob("logs"))
		theirs := anHourToDrain()
		theirs.Meta = map[string]string{"by": "them"}
		w.sendDrain(n1, theirs)
		monitor := w.drainJSON("n1", "-monitor").says("may finish its work")
		work.open()
		monitor.says("without -monitor").keepsWaiting(time.Second)
		w.record("stuck")
		w.wantSame("still draining", w.node(n1).DrainStrategy != nil, true)

		w, proxy := w.behindProxy(w.Servers[0])
		sent := make(chan api.NodeUpdateDrainRequest, 10)
		proxy.SetIntercept(recordDrains(sent))
		w.plainDrain("n1").exits(0).warning("drain-stuck")
		w.wantEmpty(n1)
		monitor.exits(0).moved("scan", drained.MoveComplete).warning("drain-stuck")
		if deadline := (<-sent).DrainSpec.Deadline; deadline >= time.Hour || deadline < time.Hour-2*patience {
			w.t.Fatalf("the drain was sent again with the deadline %s", deadline)
		}
		w.wantSame("metadata", w.node(n1).LastDrain.Meta, theirs.Meta)
	})
}

// recordDrains passes on each request to drain a node.
func recordDrains(sent chan<- api.NodeUpdateDrainRequest) func(http.ResponseWriter, *http.Request) bool {
	return func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, "/drain") {
			body, _ := io.ReadAll(r.Body)
			r.Body = io.NopCloser(bytes.NewReader(body))
			var request api.NodeUpdateDrainRequest
			_ = json.Unmarshal(body, &request)
			sent <- request
		}
		return false
	}
}
