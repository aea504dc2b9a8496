package e2e

import (
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func (w *world) currentVersion(job *api.Job) *api.Job {
	w.t.Helper()
	current, _, err := w.API.Jobs().Info(*job.ID, in(job))
	w.must(err)
	return current
}

func (w *world) wantCount(job *api.Job, want ...int) {
	w.t.Helper()
	for i, group := range w.currentVersion(job).TaskGroups {
		if *group.Count != want[i] {
			w.t.Fatalf("group %s of %s has count %d, want %d", *group.Name, *job.ID, *group.Count, want[i])
		}
	}
}

// wantUntouched checks that a job of one instance is as it began, and has kept that instance.
func (w *world) wantUntouched(job, began *api.Job) {
	w.t.Helper()
	w.wantCount(job, 1)
	if now := w.currentVersion(job).TaskGroups[0].ReschedulePolicy; !reflect.DeepEqual(now, began.TaskGroups[0].ReschedulePolicy) {
		w.t.Fatalf("job %s has the reschedule policy %s", *job.ID, now)
	}
	w.run(0, "job-wait", *job.ID)
	w.wantSame("the instance", w.wantHealthy(job, 1)[0].ID, w.allocations(job)[0].ID)
	w.wantInService(w.Clients[0], true)
}

// killedAfter runs a command, and kills it once Nomad has acted on its first write to a path.
func (w *world) killedAfter(path string, args ...string) {
	w.t.Helper()
	through, proxy := w.behindProxy(w.Servers[0])
	reached := make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	dead := make(chan struct{})
	defer close(dead)
	proxy.SetRewrite(func(answer *http.Response) error {
		if answer.Request.Method != http.MethodGet && answer.Request.URL.Path == path {
			reach()
			<-dead
		}
		return nil
	})
	p := through.start(args...)
	select {
	case <-p.ended:
		p.fail("it never wrote to " + path)
	case <-reached:
		p.kill()
	}
}

// extraFails gives a service whose first instance off n1 fails, and whose later ones never start.
func (w *world) extraFails(id string) *api.Job {
	return prestart(testcluster.ServiceJob(id, 1), except("n1", "mkdir "+w.latch(id).path+" && exit 1; sleep 3600"))
}

// A lower count would stop a healthy instance in the place of one that has failed.
func TestASurgeIsUndoneOverAFailedInstance(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	for code, policy := range map[string]*api.ReschedulePolicy{
		"alloc-failed": {Attempts: new(0), Unlimited: new(false)}, "reschedule-limit": nil,
	} {
		w.scene(code, func(w *world) {
			job := w.extraFails(code)
			job.TaskGroups[0].ReschedulePolicy = policy
			w.place(job, n1)
			began := w.currentVersion(job)
			w.drainJSON("n1", "-max-reschedules=0", "-surge", code).exits(1).reason(code)
			w.wantUntouched(job, began)
		})
	}
	w.scene("killed with its reschedule policy in force, in a group with a scaling policy", func(w *world) {
		job := w.extraFails("scaled")
		job.TaskGroups[0].Scaling = &api.ScalingPolicy{Enabled: new(false), Min: new(int64(1)), Max: new(int64(3))}
		w.place(job, n1)
		began := w.currentVersion(job)
		w.killedAfter("/v1/jobs", "node-drain-wait", "-max-reschedules=0", "-surge=scaled", "n1")
		w.wantSame("attempts meanwhile", *w.currentVersion(job).TaskGroups[0].ReschedulePolicy.Attempts, 1)
		w.run(0, "node-restore", "n1")
		w.wantUntouched(job, began)
	})
}

func TestASurgeKeepsTheJobAsItWas(t *testing.T) {
	volumes := testcluster.Client{HostVolumes: []string{"certs", "disk[0]"}}
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{volumes, volumes}})
	w.needsLedger()
	n1 := w.Clients[0]
	w.scene("a token that may not mount the volume, a static port, and a tag", func(w *world) {
		// The port leaves room for the extra instance, but none for a replacement.
		job := secondGroup(withPort(withVolume(testcluster.ServiceJob("mounts", 1), "certs", false)))
		job.TaskGroups[0].Volumes["v"].ReadOnly = true
		w.place(job, n1)
		if w.AtLeast("1.9") {
			_, err := w.API.Jobs().TagVersion("mounts", 0, "golden", "", nil)
			w.must(err)
		}
		w.as(w.policy("host")).run(0, "node-drain-wait", "-surge=mounts", "n1").says(`Raising group "second"`)
		w.wantEmpty(n1)
		w.wantCount(job, 1, 1)
		w.wantHealthy(job, 2)
		versions, _, _, err := w.API.Jobs().Versions("mounts", false, nil)
		w.must(err)
		for _, version := range versions {
			w.wantSame(fmt.Sprint("a tag on version ", *version.Version),
				version.VersionTag != nil, w.AtLeast("1.9") && *version.Version == 0)
		}
	})
	w.scene("what scaling would change is refused", func(w *world) {
		stale := tuned(testcluster.ServiceJob("stale", 2), func(_ *api.Job, g *api.TaskGroup) { g.Update.MaxParallel = new(1) })
		canary := tuned(sized("canary", 1, 32), func(_ *api.Job, g *api.TaskGroup) { g.Update.Canary = new(1) })
		w.placeTogether(n1, stale, canary, withVolume(sized("volume", 1, 32), "disk", true))
		w.submit(revise(canary, "1"))
		w.submit(prestart(stale, "sleep 3600"))
		w.nthAllocation(canary, 2)
		w.nthAllocation(stale, 3)
		w.failDeployment(stale)

		through, proxy := w.behindProxy(w.Servers[0])
		p := through.drainJSON("n1", "-preflight=off", "-surge=stale", "-surge=canary", "-surge=volume").exits(1)
		p.says("would deploy version 1", "active deployment", "per allocation").reason("surge-refused")
		w.wantSame("writes", proxy.Stats().Writes, 0)
	})
	w.scene("auto_revert does not raise the count again", func(w *world) {
		job := testcluster.ServiceJob("web", 1)
		job.TaskGroups[0].Update.AutoRevert = new(true)
		// That leaves the time to fail the deployment of the lower count.
		job.TaskGroups[0].Update.MinHealthyTime = new(4 * time.Second)
		w.place(job, n1)
		w.killedAfter("/v1/job/web/scale", "node-drain-wait", "-surge=web", "n1")
		w.run(0, "job-wait", "web")
		w.wantSame("the raised version is stable", *w.currentVersion(job).Stable, true)
		w.run(0, "node-restore", "n1")
		w.wantCount(job, 1)
		lowered := *w.currentVersion(job).Version
		w.await("its deployment", func() bool {
			deployment, _, err := w.API.Jobs().LatestDeployment("web", nil)
			w.must(err)
			return deployment.JobVersion == lowered
		})
		w.failDeployment(job)
		w.wantCount(job, 1)
	})
}

func (w *world) failDeployment(job *api.Job) {
	w.t.Helper()
	deployment, _, err := w.API.Jobs().LatestDeployment(*job.ID, nil)
	w.must(err)
	_, _, err = w.API.Deployments().Fail(deployment.ID, nil)
	w.must(err)
}
