package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
)

// wantLiveOn checks how many of a job's live allocations are on a client.
func (w *world) wantLiveOn(job *api.Job, agent *testcluster.Agent, want int) {
	w.t.Helper()
	on := slices.DeleteFunc(w.live(job), func(a *api.AllocationListStub) bool { return a.NodeID != agent.NodeID })
	w.wantSame("live allocations of "+*job.ID+" on "+agent.Name, len(on), want)
}

// slowToListen keeps a new instance from answering for longer than it must stay up to be healthy.
var slowToListen = except("n1", "sleep 1")

func TestGuard(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	w.needsLedger()
	w = w.as(w.policy("host"))
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("services move first, and Nomad's drain takes the rest", func(w *world) {
		work := w.latch("work")
		web := w.doorJob("web", 3, slowToListen)
		w.placeTogether(n1, web, testcluster.BatchJob("work", work.wait()), testcluster.SystemJob("logs"))
		fewest := w.watchDoors(web)
		through, proxy := w.behindProxy(w.Servers[0])
		sent := make(chan api.NodeUpdateDrainRequest, 10)
		proxy.SetIntercept(recordDrains(sent))
		drain := through.drainJSON("n1", "-deadline=20m").says(batchHolds)
		w.wantSame("answering, and drains sent", []int{w.answering(web), len(sent)}, []int{3, 0})
		w.wantLiveOn(web, n1, 0)
		work.open()
		drain.exits(0).moved("web", drained.MoveHealthy, drained.MoveHealthy, drained.MoveHealthy).moved("logs", drained.MoveSystem)
		if deadline := (<-sent).DrainSpec.Deadline; deadline >= 20*time.Minute || deadline < 15*time.Minute {
			w.t.Errorf("Nomad's drain has a deadline of %s, want what is left of 20m", deadline)
		}
		w.wantSame("fewest answering", fewest(), 2)
		w.wantEmpty(n1)
		w.drainJSON("n1").exits(0).moved("web", drained.MoveHealthy, drained.MoveHealthy, drained.MoveHealthy)
	})

	w.scene("a replacement that runs and never answers is moved back", func(w *world) {
		deaf := w.doorJob("deaf", 2, except("n1", "exec sleep 3600"))
		deaf.TaskGroups[0].Migrate.HealthyDeadline = new(8 * time.Second)
		w.place(deaf, n1)
		fewest := w.watchDoors(deaf)
		drain := w.drainJSON("n1").says("replaced by")
		// With the other node out of the way, only the old one can take the bad replacement.
		w.setEligible(n2, false)
		drain.exits(1).says("Moving bad replacement").warning("rolled-back")
		w.wantInService(n1, true)
		w.wantLiveOn(deaf, n1, 2)
		w.wantSame("answering, and the fewest", []int{w.answering(deaf), fewest()}, []int{2, 1})
	})

	w.scene("a canary moves after the old version", func(w *world) {
		trial := w.doorJob("trial", 1, slowToListen)
		trial.TaskGroups[0].Update.Canary = new(1)
		w.place(trial, n1)
		w.setEligible(n2, false)
		trial.TaskGroups[0].Tasks[0].Env["VERSION"] = "2"
		w.submit(trial)
		w.await("the canary", func() bool { return countHealthy(w.allocations(trial)) == 2 })
		w.setEligible(n2, true)
		fewest := w.watchDoors(trial)
		w.drainJSON("n1").exits(0)
		w.wantSame("fewest answering", fewest(), 1)
		w.wantEmpty(n1)
	})

	w.scene("a job's metadata has it surge", func(w *world) {
		solo := w.doorJob("solo", 1, slowToListen).SetMeta("nomad_ext_move", "surge")
		w.place(solo, n1)
		fewest := w.watchDoors(solo)
		p := w.run(0, "node-drain-wait", "n1").omits("Warning")
		w.wantSame("moves told", strings.Count(p.text(), "replaced by"), 1)
		w.wantSame("answering, and the fewest", []int{w.answering(solo), fewest()}, []int{1, 1})
		w.wantEmpty(n1)
		w.wantCount(solo, 1)
		w.wantHealthy(solo, 1)
		w.run(0, "node-restore", "n1").omits("Warning")
		w.wantInService(n1, true)
	})
}

func TestTwoGuardedDrainsShareAService(t *testing.T) {
	w := newWorld(t, 3)
	w.needsLedger()
	web := apart(w.doorJob("web", 2, slowToListen), distinctHosts())
	w.place(web, w.Clients[0], w.Clients[1])
	// The same instances may now come together.
	web.TaskGroups[0].Constraints = nil
	w.place(web)
	w.wantLiveOn(web, w.Clients[0], 1)
	w.wantLiveOn(web, w.Clients[1], 1)

	// The first stop is held back, so that the other drain decides while nothing has
	// changed. If that one stops too, both go through together.
	proxied, proxy := w.behindProxy(w.Servers[0])
	var stops atomic.Int32
	second := make(chan struct{})
	proxy.SetIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, "/stop") {
			return false
		}
		switch stops.Add(1) {
		case 1:
			select {
			case <-second:
			case <-time.After(3 * time.Second):
			}
		case 2:
			close(second)
		}
		return false
	})
	fewest := w.watchDoors(web)
	for _, drain := range []*process{proxied.drainJSON("n1"), proxied.drainJSON("n2")} {
		drain.exits(0)
	}
	w.wantSame("answering, and the fewest", []int{w.answering(web), fewest()}, []int{2, 1})
	w.wantLiveOn(web, w.Clients[2], 2)
}
