package e2e

import (
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
)

// guardRules are all that a guarded drain takes. They grant no variables.
const guardRules = `
node { policy = "write" }
namespace "*" { capabilities = ["read-job", "read-fs", "submit-job", "alloc-lifecycle"] }`

// countServing counts the allocations that are healthy and not marked to stop.
func countServing(list []*api.AllocationListStub) int {
	return len(slices.DeleteFunc(list, func(a *api.AllocationListStub) bool {
		healthy := a.DeploymentStatus != nil && a.DeploymentStatus.Healthy != nil && *a.DeploymentStatus.Healthy
		return a.DesiredStatus != "run" || a.ClientStatus != "running" || !healthy
	}))
}

// watchStrength samples a service until the function that it gives is called, which
// tells the fewest instances that were serving.
func (w *world) watchStrength(job *api.Job) (fewest func() int) {
	least := countServing(w.allocations(job))
	stop := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for {
			select {
			case <-stop:
				return
			case <-time.After(50 * time.Millisecond):
			}
			if list, _, err := w.API.Jobs().Allocations(*job.ID, false, nil); err == nil {
				least = min(least, countServing(list))
			}
		}
	})
	fewest = sync.OnceValue(func() int {
		close(stop)
		sampler.Wait()
		return least
	})
	w.t.Cleanup(func() { fewest() })
	return fewest
}

// wantLiveOn checks how many of a job's live allocations are on a client.
func (w *world) wantLiveOn(job *api.Job, agent *testcluster.Agent, want int) {
	w.t.Helper()
	on := slices.DeleteFunc(w.live(job), func(a *api.AllocationListStub) bool { return a.NodeID != agent.NodeID })
	w.wantSame("live allocations of "+*job.ID+" on "+agent.Name, len(on), want)
}

// sickElsewhere gives a service whose replacements miss their healthy deadline
// unless a latch is open.
func sickElsewhere(id string, count int, until latch) *api.Job {
	job := heldElsewhere(id, count, until)
	job.TaskGroups[0].Migrate.HealthyDeadline = new(2 * time.Second)
	return job
}

func isStop(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/stop") }

// kindOfWrite tells a drain's writes apart, and is empty for other requests.
func kindOfWrite(r *http.Request) string {
	if r.Method == http.MethodGet || strings.HasSuffix(r.URL.Path, "/plan") || strings.HasSuffix(r.URL.Path, "/signal") {
		return ""
	}
	// The proxy has kept its own copy of the body.
	body, _ := io.ReadAll(r.Body)
	return r.URL.Path + regexp.MustCompile(`"unique[^:]*:.`).FindString(string(body))
}

func TestGuard(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)}).as(guardRules)
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("services move first, and Nomad's drain takes the rest", func(w *world) {
		work := w.latch("work")
		web := testcluster.ServiceJob("web", 3)
		db := migrating(script(testcluster.ServiceJob("db", 1), "[ -e ../alloc/data/f ] || echo x > ../alloc/data/f; exec sleep 3600"))
		w.placeTogether(n1, web, db, testcluster.BatchJob("work", work.wait()), testcluster.SystemJob("logs"))
		fewest := w.watchStrength(web)
		drain := w.drainJSON("n1", "-guard", "-deadline=20m").says("may finish its work")
		w.wantHealthy(web, 3)
		w.wantLiveOn(web, n1, 0)
		if deadline := w.node(n1).DrainStrategy.Deadline; deadline >= 20*time.Minute || deadline < 15*time.Minute {
			w.t.Errorf("Nomad's drain has a deadline of %s, want what is left of 20m", deadline)
		}
		work.open()
		drain.exits(0).moved("web", drained.MoveHealthy, drained.MoveHealthy,
			drained.MoveHealthy).moved("logs", drained.MoveSystem).says("is verified")
		w.wantSame("fewest serving", fewest(), 2)
		w.wantEmpty(n1)
		w.drainJSON("n1", "-guard").exits(0).moved("db", drained.MoveHealthy)
	})

	w.scene("an unhealthy replacement stops every group", func(w *world) {
		start := w.latch("slow")
		web := sickElsewhere("web", 3, w.latch("never"))
		slow := heldElsewhere("slow", 2, start)
		w.placeTogether(n1, web, slow)
		fewest := w.watchStrength(web)
		drain := w.drainJSON("n1", "-guard").says("No more moves start")
		start.open()
		drain.exits(1).moved("slow", drained.MoveHealthy, drained.MoveWaiting).reason("alloc-unhealthy")
		w.wantLiveOn(web, n1, 2)
		w.wantLiveOn(slow, n1, 1)

		if !w.AtLeast("1.5") {
			// The first run could not store its hold, so no later one may undo it.
			return
		}
		// With the other node out of the way, only the old one can take the bad replacement.
		w.setEligible(n2, false)
		w.drainJSON("n1", "-guard", "-rollback").exits(1).says("Moving bad replacement").warning("rolled-back")
		w.wantInService(n1, true)
		w.wantLiveOn(web, n1, 3)
		w.wantSame("fewest serving", fewest(), 2)
	})

	w.scene("a failed replacement is not given another try", func(w *world) {
		web := brokenElsewhere("web", -1)
		web.TaskGroups[0].Count = new(2)
		web.TaskGroups[0].Update.MaxParallel = new(2)
		w.place(web, n1)
		w.drainJSON("n1", "-guard", "-rollback").exits(1).moved("web", drained.MoveFailed, drained.MoveWaiting).reason("alloc-failed")
		w.wantInService(n1, true)
	})

	w.scene("a lost disk keeps the next one where it is", func(w *world) {
		db := migrating(script(testcluster.ServiceJob("db", 2),
			`[ "${node.unique.name}" != n1 ] || echo x > ../alloc/data/f; exec sleep 3600`))
		for _, a := range w.place(db, n1) {
			w.must(n1.BreakDiskCopy(a.ID))
		}
		lost := w.drainJSON("n1", "-guard").exits(1).says("node-drain-wait -guard -accept-lost-disk=").reason("disk-lost")
		w.wantLiveOn(db, n1, 1)
		w.deregister(db, true)
		w.drainJSON("n1", "-guard", "-accept-lost-disk="+lost.AllocID).exits(0)
	})

	w.scene("what has no room stays running", func(w *world) {
		web := testcluster.ServiceJob("web", 2)
		web.TaskGroups[0].Migrate.MaxParallel = new(2)
		w.place(memory(testcluster.ServiceJob("filler", 1), 2000), n2)
		w.place(memory(web, 1500), n1)
		w.drainJSON("n1", "-guard", "-placement-grace=1s").exits(2).reason("does-not-fit")
		w.wantHealthy(web, 2)
		w.wantLiveOn(web, n1, 1)
	})

	w.scene("a short group is waited for, and the deadline kills nothing", func(w *world) {
		start := w.latch("short")
		web := heldElsewhere("web", 1, start)
		w.place(web, n1)
		w.setEligible(n1, false)
		web.TaskGroups[0].Count = new(2)
		w.submit(web)
		sick := w.nthAllocation(web, 2)
		w.await("the first instance to be healthy", func() bool { return countServing(w.allocations(web)) == 1 })
		w.setEligible(n1, true)
		drain := w.drainJSON("n1", "-guard", "-deadline=3s").exits(1)
		drain.reason("deadline-passed")
		w.wantSame("the sick instance is named", strings.Contains(drain.reason("group-short").Message, sick.ID[:8]), true)
		w.wantLiveOn(web, n1, 1)
		start.open()
		w.drainJSON("n1", "-guard").exits(0)
	})

	w.scene("killed after any write, a second run goes on", func(w *world) {
		web := testcluster.ServiceJob("web", 2)
		w.place(web, n1)
		fewest := w.watchStrength(web)
		proxied, proxy := w.behindProxy(w.Servers[0])
		kills := 0
		// Each run is killed at its first request after a write that no run has made yet.
		made := map[string]bool{}
		for {
			var lock sync.Mutex
			fresh := false
			due := make(chan struct{}, 1)
			proxy.SetIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
				lock.Lock()
				defer lock.Unlock()
				if fresh {
					select {
					case due <- struct{}{}:
					default:
					}
					return true
				}
				if write := kindOfWrite(r); write != "" && !made[write] {
					made[write] = true
					fresh = true
				}
				return false
			})
			drain := proxied.drainJSON("n1", "-guard")
			select {
			case <-due:
				drain.signal(syscall.SIGKILL)
				<-drain.ended
				kills++
				continue
			case <-drain.ended:
			}
			drain.exits(0).moved("web", drained.MoveHealthy, drained.MoveHealthy)
			break
		}
		w.wantSame("fewest serving", fewest(), 1)
		w.wantEmpty(n1)
		if kills < 7 {
			w.t.Errorf("only %d runs were killed", kills)
		}
		w.run(0, "node-restore", "n1")
		w.wantInService(n1, true)
	})

	w.scene("max_parallel = 0 needs a surge", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		web.TaskGroups[0].Migrate.MaxParallel = new(0)
		w.place(web, n1)
		w.drainJSON("n1", "-guard").exits(1).reason("guard-refused")
		w.wantInService(n1, true)
		w.drainJSON("n1", "-guard", "-surge=web").exits(0)
		w.wantHealthy(web, 1)
		w.wantEmpty(n1)
	})

	w.scene("a surge stays while it serves for a bad replacement", func(w *world) {
		// Only the first instance that starts elsewhere, the extra one, gets healthy.
		once := w.latch("once")
		web := prestart(testcluster.ServiceJob("web", 1), except("n1", "[ ! -e "+once.path+" ] || sleep 3600; touch "+once.path))
		web.TaskGroups[0].Migrate.HealthyDeadline = new(4 * time.Second)
		w.place(web, n1)
		for range 2 {
			w.drainJSON("n1", "-guard", "-surge=web").exits(1).warning("surge-left")
			w.wantSame("serving", countServing(w.allocations(web)), 1)
		}
		w.setEligible(n2, false)
		w.drainJSON("n1", "-guard", "-rollback").exits(1).says("Putting back the count")
		w.await("the extra instance to stop", func() bool { return len(w.live(web)) == 1 })
		w.wantLiveOn(web, n1, 1)
	})

	w.scene("a restore leaves such a surge too", func(w *world) {
		// The replacement misses its deadline, and starts only once it is mended.
		once := w.latch("once-more")
		mended := w.latch("mended")
		web := prestart(testcluster.ServiceJob("web", 1), except("n1", "[ ! -e "+once.path+" ] || "+mended.wait()+"; touch "+once.path))
		web.TaskGroups[0].Migrate.HealthyDeadline = new(4 * time.Second)
		w.place(web, n1)
		w.drainJSON("n1", "-guard", "-surge=web").exits(1).warning("surge-left")
		w.run(0, "node-restore", "-json", "n1").warning("surge-left")
		w.wantInService(n1, true)
		w.wantCount(web, 2)
		w.wantSame("serving", countServing(w.allocations(web)), 1)

		mended.open()
		w.await("the replacement to run", func() bool {
			return !slices.ContainsFunc(w.live(web), func(a *api.AllocationListStub) bool {
				return a.TaskStates["main"].State != "running"
			})
		})
		w.run(0, "node-restore", "n1").says("Putting back the count")
		w.wantCount(web, 1)
	})

	w.scene("a canary moves after the old version", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		web.TaskGroups[0].Update.Canary = new(1)
		w.place(web, n1)
		w.setEligible(n2, false)
		w.submit(newVersion(web))
		w.await("the canary", func() bool { return countServing(w.allocations(web)) == 2 })
		w.setEligible(n2, true)
		fewest := w.watchStrength(web)
		w.drainJSON("n1", "-guard").exits(0)
		w.wantSame("fewest serving", fewest(), 1)
		w.wantEmpty(n1)
	})

	w.scene("a pinned job only has to stop", func(w *world) {
		tied := testcluster.ServiceJob("tied", 2).Constrain(api.NewConstraint("${node.unique.name}", "=", "n1"))
		w.place(tied)
		w.drainJSON("n1", "-guard", "-pinned=tyed").exits(1).reason("not-found")
		w.drainJSON("n1", "-guard", "-pinned=ti*").exits(0)
		w.wantEmpty(n1)
		w.run(0, "node-restore", "n1")
		w.wantLiveOn(tied, n1, 2)

		// Nomad's drainer would hold the second instance until the deadline.
		w.drainJSON("n1", "-pinned=tied").exits(0).says("Stopping pinned allocation").warning("downtime")
		w.wantEmpty(n1)
	})

	w.scene("without alloc-lifecycle nothing is changed", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		w.place(web, n1)
		before := w.node(n1).Events
		weak := w.as(strings.Replace(guardRules, `, "alloc-lifecycle"`, "", 1))
		weak.drainJSON("n1", "-guard").exits(1).says("alloc-lifecycle").reason("permission-denied")
		w.wantInService(n1, true)
		w.wantSame("the node's last event", w.node(n1).Events[len(before)-1], before[len(before)-1])
		w.drainJSON("n1", "-guard", "-force").exits(1).reason("usage")

		unplanned := w.as(strings.Replace(guardRules, `, "submit-job"`, "", 1))
		unplanned.drainJSON("n1", "-guard").exits(0).warning("guard-unplanned")
	})

	w.scene("it is too late once Nomad drains", func(w *world) {
		w.place(heldElsewhere("web", 2, w.latch("never")), n1)
		w.sendDrain(n1, anHourToDrain())
		w.drainJSON("n1", "-guard").exits(1).reason("guard-refused")
	})
}
