package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/standin"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// standIns gives a fleet whose allocations start and stop until the test ends.
func (w *world) standIns() *standin.Fleet {
	fleet, err := standin.New(w.ctx(), w.Cluster)
	w.must(err)
	stop := fleet.Live(100 * time.Millisecond)
	w.t.Cleanup(func() {
		w.must(stop())
		w.must(fleet.Close())
	})
	return fleet
}

func (w *world) addStandIn(fleet *standin.Fleet, name, class string) string {
	id, err := fleet.Add(name, class)
	w.must(err)
	return id
}

func undeployed(id string, count int) *api.Job {
	job := testcluster.ServiceJob(id, count)
	job.TaskGroups[0].Update.MaxParallel = new(0)
	return job
}

func TestFinishedAllocationsAreNotDownloaded(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, HeartbeatGrace: time.Hour})
	fleet := w.standIns()
	node := w.addStandIn(fleet, "a", "")
	work := testcluster.BatchJob("work", "true")
	work.TaskGroups[0].Count = new(40)
	w.submit(work)
	w.submit(undeployed("old", 30))
	w.must(fleet.Quiet(w.ctx()))
	_, _, err := w.API.Jobs().Deregister("old", false, nil)
	w.must(err)
	w.must(fleet.Quiet(w.ctx()))

	nodeList := "/v1/node/" + node + "/allocations"

	w.sub("a run that failed and awaits its retry is still owed", func(w *world) {
		job := rescheduling(testcluster.BatchJob("retried", "false"), 1)
		job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{SizeMB: new(10), Sticky: new(true), Migrate: new(true)}
		job.TaskGroups[0].ReschedulePolicy.Delay = new(time.Hour)
		job.TaskGroups[0].ReschedulePolicy.Interval = new(24 * time.Hour)
		fleet.Hold("retried")
		w.submit(job)
		failed := w.nthAllocation(job, 1)
		// It fails while the node is in service, so only its evaluation keeps it in view.
		w.must(fleet.Fail(failed))
		w.await("the delayed retry", func() bool {
			evals, _, err := w.API.Jobs().Evaluations("retried", nil)
			w.must(err)
			return slices.ContainsFunc(evals, func(e *api.Evaluation) bool { return !e.WaitUntil.IsZero() })
		})
		drain := w.start("node-drain-wait", "-preflight=off", "a").says("retried").keepsWaiting(time.Second)
		drain.signal(os.Interrupt)
		drain.exits(1)
		w.deregister(job, true)
		_, err := w.API.Nodes().UpdateDrainOpts(node, &api.DrainOptions{MarkEligible: true}, nil)
		w.must(err)
	})

	w.sub("a drain and a restore", func(w *world) {
		w.needsLedger()
		web := undeployed("web", 1)
		w.submit(web)
		w.must(fleet.Quiet(w.ctx()))
		other := w.addStandIn(fleet, "b", "")
		metered, proxy := w.as(w.policy("host")).behindProxy(w.Servers[0])
		proxy.SetIntercept(func(answer http.ResponseWriter, r *http.Request) bool {
			// A stand-in takes no signal, by which the token's right to stop is tested.
			return strings.HasSuffix(r.URL.Path, "/signal") || standin.AnswerStats(answer, r)
		})
		metered.run(0, "node-drain-wait", "-json", "a").moved("web", "healthy")
		w.wantSame("the service's node", w.live(web)[0].NodeID, other)
		metered.run(0, "node-restore", "a")
		full := 0
		for path, count := range proxy.Stats().Paths {
			if strings.HasPrefix(path, "/v1/allocation/") {
				full += count
			}
		}
		// Before 1.6 a list does not name successors, so each stopped service is read.
		if lists := proxy.Stats().Paths[nodeList]; lists > 0 || (full > 30 && w.AtLeast("1.6")) {
			w.t.Errorf("%d reads of the node's whole list, and %d of single allocations", lists, full)
		}
	})

	w.sub("a token whose rules cannot be read is still found out", func(w *world) {
		_, err := w.API.Namespaces().Register(&api.Namespace{Name: "secret"}, nil)
		w.must(err)
		w.submit(inSecret(testcluster.SystemJob("hidden")))
		w.must(fleet.Quiet(w.ctx()))
		blind, proxy := w.as(w.policy("plain drain") + denySecret).behindProxy(w.Servers[0])
		var refused atomic.Int32
		proxy.SetIntercept(func(answer http.ResponseWriter, r *http.Request) bool {
			if !strings.HasPrefix(r.URL.Path, "/v1/acl/policy/") {
				return false
			}
			refused.Add(1)
			answer.WriteHeader(http.StatusForbidden)
			fmt.Fprint(answer, "Permission denied")
			return true
		})
		blind.run(1, "node-drain-wait", "-json", "a").reason("partial-view")
		if refused.Load() == 0 || proxy.Stats().Writes > 0 {
			w.t.Errorf("%d policies refused, %d writes", refused.Load(), proxy.Stats().Writes)
		}
	})
}
