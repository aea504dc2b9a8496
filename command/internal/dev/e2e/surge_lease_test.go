package e2e

import (
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// killedAfter runs a command, and kills it once Nomad has acted on its nth write
// that the test picks. It reports whether there were that many.
func (w *world) killedAfter(n int, picks func(path string) bool, args ...string) bool {
	w.t.Helper()
	through, proxy := w.behindProxy(w.Servers[0])
	var writes atomic.Int64
	reached := make(chan struct{})
	dead := make(chan struct{})
	defer close(dead)
	proxy.SetRewrite(func(answer *http.Response) error {
		request := answer.Request
		isWrite := request.Method != http.MethodGet && !strings.HasSuffix(request.URL.Path, "/plan")
		if isWrite && picks(request.URL.Path) && writes.Add(1) == int64(n) {
			close(reached)
			<-dead
		}
		return nil
	})
	p := through.start(args...)
	select {
	case <-p.ended:
		return false
	case <-reached:
		p.signal(os.Kill)
		<-p.ended
		return true
	}
}

// wantAsItBegan checks a job's counts and reschedule policy against its first version.
func (w *world) wantAsItBegan(job *api.Job, began *api.Job) {
	w.t.Helper()
	w.wantCount(job, *began.TaskGroups[0].Count)
	now := w.currentVersion(job)
	if !reflect.DeepEqual(now.TaskGroups[0].ReschedulePolicy, began.TaskGroups[0].ReschedulePolicy) {
		w.t.Fatalf("job %s has the reschedule policy %s", *job.ID, now.TaskGroups[0].ReschedulePolicy)
	}
}

func (w *world) currentVersion(job *api.Job) *api.Job {
	w.t.Helper()
	current, _, err := w.API.Jobs().Info(*job.ID, in(job))
	w.must(err)
	return current
}

func TestSurgeKilledAfterEachWrite(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]
	every := func(string) bool { return true }
	killed := true
	for n := 1; killed && !t.Failed(); n++ {
		w.scene(fmt.Sprint("write ", n), func(w *world) {
			job := testcluster.ServiceJob(fmt.Sprint("web", n), 1)
			w.place(job, n1)
			began := w.currentVersion(job)
			killed = w.killedAfter(n, every, "node-drain-wait", "-surge", *job.ID, "n1")
			if n%2 == 0 {
				w.run(0, "node-drain-wait", "-surge", *job.ID, "n1")
				w.wantAsItBegan(job, began)
			}
			w.run(0, "node-restore", "n1")
			w.wantAsItBegan(job, began)
			w.wantInService(n1, true)
			if !killed && n < 7 {
				w.t.Fatalf("a surge made only %d writes", n-1)
			}
		})
	}
}

func TestSurgeKeepsTheJobAsItWas(t *testing.T) {
	volume := testcluster.Client{HostVolumes: []string{"certs"}}
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{volume, volume}})
	n1 := w.Clients[0]
	w.scene("killed with its reschedule policy in force", func(w *world) {
		job := prestart(testcluster.ServiceJob("policy", 1), except("n1", "mkdir "+w.latch("policy").path+" && exit 1; sleep 3600"))
		first := w.place(job, n1)[0]
		began := w.currentVersion(job)
		registers := func(path string) bool { return path == "/v1/job/policy" }
		w.wantSame("killed", w.killedAfter(1, registers, "node-drain-wait", "-max-reschedules=0", "-surge=policy", "n1"), true)
		w.wantSame("attempts meanwhile", *w.currentVersion(job).TaskGroups[0].ReschedulePolicy.Attempts, 1)
		w.run(0, "node-restore", "n1")
		w.wantAsItBegan(job, began)
		w.run(0, "job-wait", "policy")
		w.wantSame("the instance", w.wantHealthy(job, 1)[0].ID, first.ID)
	})
	w.scene("a second waiter gives up", func(w *world) {
		slow := w.latch("shared")
		job := heldElsewhere("shared", 1, slow)
		old := w.place(job, n1)[0]
		first := w.drainJSON("n1", "-surge=shared").says(`is starting on "n2"`)
		second := w.drainJSON("n1", "-rollback").says("is surging")
		second.signal(syscall.SIGTERM)
		second.exits(1)
		w.run(1, "node-restore", "-json", "n1").reason("surge-busy")
		w.wantCount(job, 2)
		w.wantSame("the old instance", w.fullAllocation(old.ID).DesiredStatus, "run")
		w.wantSame("raised", w.status().RaisedCounts, "[{shared 1 2 true}]")
		patient := w.drainJSON("n1").says("is surging")
		slow.open()
		first.exits(0)
		patient.exits(0)
		w.wantCount(job, 1)
	})
	w.scene("a token that may not mount the volume, and a tag", func(w *world) {
		job := secondGroup(withVolume(testcluster.ServiceJob("mounts", 1), "certs", false))
		job.TaskGroups[0].Volumes["v"].ReadOnly = true
		w.place(job, n1)
		if w.AtLeast("1.9") {
			_, err := w.API.Jobs().TagVersion("mounts", 0, "golden", "", nil)
			w.must(err)
		}
		w.as(w.policy("operator")).run(0, "node-drain-wait", "-surge=mounts", "n1")
		w.wantCount(job, 1, 1)
		versions, _, _, err := w.API.Jobs().Versions("mounts", false, nil)
		w.must(err)
		for _, version := range versions {
			w.wantSame(fmt.Sprint("a tag on version ", *version.Version),
				version.VersionTag != nil, w.AtLeast("1.9") && *version.Version == 0)
		}
	})
	w.scene("the latest version is not the one that runs", func(w *world) {
		job := tuned(testcluster.ServiceJob("stale", 2), func(_ *api.Job, g *api.TaskGroup) { g.Update.MaxParallel = new(1) })
		w.place(job, n1)
		w.submit(prestart(job, "sleep 3600"))
		w.nthAllocation(job, 3)
		deployment, _, err := w.API.Jobs().LatestDeployment("stale", nil)
		w.must(err)
		_, _, err = w.API.Deployments().Fail(deployment.ID, nil)
		w.must(err)
		w.run(1, "node-drain-wait", "-json", "-preflight=off",
			"-surge=stale", "n1").says("would deploy version 1").reason("surge-refused")
		w.wantSame("version", *w.currentVersion(job).Version, 1)
		w.wantInService(n1, true)
	})
}

func TestSurgesOfOneJobQueue(t *testing.T) {
	w := newWorld(t, 3)
	job := testcluster.ServiceJob("web", 2)
	job.Spreads = []*api.Spread{{Attribute: "${node.unique.name}", Weight: new(int8(100))}}
	placed := w.place(job, w.Clients[0], w.Clients[1])
	w.wantSame("on different nodes", placed[0].NodeID != placed[1].NodeID, true)
	check := w.neverDown(job)
	for _, p := range []*process{w.drainJSON("n1", "-surge=web"), w.drainJSON("n2", "-surge=web")} {
		p.exits(0).says("Raising")
	}
	check()
	w.wantCount(job, 2)
	for _, a := range w.wantHealthy(job, 2) {
		w.wantSame("node", a.NodeName, "n3")
	}
}
