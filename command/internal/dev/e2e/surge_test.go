package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// serveVariable makes the test binary a task that answers HTTP on that address.
const serveVariable = "E2E_SERVE"

func init() {
	if address := os.Getenv(serveVariable); address != "" {
		fmt.Println(http.ListenAndServe(address, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		os.Exit(1)
	}
}

func (w *world) wantCount(job *api.Job, want ...int) {
	w.t.Helper()
	current, _, err := w.API.Jobs().Info(*job.ID, in(job))
	w.must(err)
	for i, group := range current.TaskGroups {
		if *group.Count != want[i] {
			w.t.Fatalf("group %s of %s has count %d, want %d", *group.Name, *job.ID, *group.Count, want[i])
		}
	}
}

// sample calls probe until the result is called, which gives its complaints.
func sample(probe func() error) (stop func() (samples int, failures []error)) {
	var count int
	var failures []error
	quit := make(chan struct{})
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for {
			select {
			case <-quit:
				return
			case <-time.After(50 * time.Millisecond):
				count++
				if len(failures) < 5 {
					if err := probe(); err != nil {
						failures = append(failures, err)
					}
				}
			}
		}
	}()
	return func() (int, []error) {
		close(quit)
		<-ended
		return count, failures
	}
}

func TestSurgeLosesNoRequest(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	self, err := os.Executable()
	w.must(err)
	job := tuned(script(testcluster.ServiceJob("web", 1), "sleep 1; exec "+self), func(_ *api.Job, g *api.TaskGroup) {
		g.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
		g.Update.MinHealthyTime = new(4 * time.Second)
		g.Migrate.MinHealthyTime = new(4 * time.Second)
		g.Tasks[0].Env = map[string]string{serveVariable: "${NOMAD_ADDR_http}"}
		g.Tasks[0].Services = []*api.Service{{Name: "web", Provider: "nomad", PortLabel: "http"}}
		g.Tasks[0].ShutdownDelay = time.Second
	})
	w.place(job, w.Clients[0])

	// The registry lists an instance before it listens, so a client tries each.
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	stop := sample(func() error {
		instances, _, err := w.API.Services().Get("web", nil)
		for _, instance := range instances {
			var response *http.Response
			response, err = client.Get(fmt.Sprintf("http://127.0.0.1:%d/", instance.Port))
			if err == nil {
				return response.Body.Close()
			}
		}
		return fmt.Errorf("none of %d instances answered: %w", len(instances), err)
	})
	p := w.as(w.policy("operator")).start("node-drain-wait", "-surge=web", "n1")
	<-p.ended
	if requests, lost := stop(); requests < 20 || len(lost) > 0 {
		p.fail(fmt.Sprintf("%d requests, lost: %v", requests, lost))
	}
	p.exits(0).omits("Warning")
	if strings.Count(p.text(), "replaced by") != 1 {
		p.fail("the move should be told once")
	}
	w.wantEmpty(w.Clients[0])
	w.wantCount(job, 1)
	kept := w.wantHealthy(job, 1)[0]
	for _, a := range w.allocations(job) {
		if a.ID != kept.ID && a.ClientStatus != "complete" {
			t.Fatalf("surplus allocation %s is %s", a.ID, a.ClientStatus)
		}
	}
	w.run(0, "node-restore", "n1").omits("Warning")
	w.wantInService(w.Clients[0], true)
}

func TestSurgeRefusesBeforeChangingAnything(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{
		Clients: []testcluster.Client{{HostVolumes: []string{"disk[0]"}}, {MemoryMB: 1000, HostVolumes: []string{"disk[0]"}}},
	})
	n1 := w.Clients[0]
	scaling := func(id string, enabled bool, most int64) *api.Job {
		return tuned(sized(id, 1, 32), func(_ *api.Job, g *api.TaskGroup) {
			g.Scaling = &api.ScalingPolicy{Enabled: &enabled, Min: new(int64(1)), Max: &most}
		})
	}
	refusals := map[*api.Job]string{
		migrating(sized("disk", 1, 32)): "migrating disk",
		scaling("auto", true, 5):        "autoscaling",
		scaling("capped", false, 1):     "scaling maximum",
	}
	if w.AtLeast("1.5") {
		refusals[withVolume(sized("volume", 1, 32), "disk", true)] = "per allocation"
	}
	canary := tuned(sized("canary", 1, 32), func(_ *api.Job, g *api.TaskGroup) { g.Update.Canary = new(1) })
	refusals[canary] = "active deployment"
	huge := sized("huge", 1, 1500)
	plain := secondGroup(withPort(sized("plain", 1, 32)))
	w.setEligible(w.Clients[1], false)
	for job := range refusals {
		w.submit(job)
	}
	w.submit(huge)
	w.place(plain)
	w.place(canary)
	w.submit(revise(canary, "1"))
	w.run(0, "job-wait", "-until=canaries", "canary", "huge", "disk", "auto", "capped")
	w.setEligible(w.Clients[1], true)

	through, proxy := w.behindProxy(w.Servers[0])
	for job, why := range refusals {
		through.run(1, "node-drain-wait", "-json", "-surge=plain", "-surge", *job.ID, "n1").says(why).reason("surge-refused")
	}
	through.run(2, "node-drain-wait", "-json", "-preflight=off", "-surge=huge", "n1").says("memory").reason("surge-refused")
	through.run(1, "node-drain-wait", "-json", "-surge=plian", "n1").reason("not-found")
	if writes := proxy.Stats().Writes; writes > 0 {
		t.Fatalf("%d writes before a refusal", writes)
	}

	// The static port leaves room for the extra instance, but none for a replacement.
	w.reset([]*api.Job{huge, canary})
	p := w.run(0, "node-drain-wait", "-json", "-surge=*", "n1").says(`Raising group "second"`)
	p.warning("surge-skipped")
	w.wantEmpty(n1)
	w.wantCount(plain, 1, 1)
	w.wantHealthy(plain, 2)
}

func TestSurgeIsUndone(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]
	// held starts a surge whose extra instance waits for the latch.
	held := func(w *world, id string, flags ...string) (*api.Job, latch, *process) {
		slow := w.latch(id)
		job := prestart(testcluster.ServiceJob(id, 1), except("n1", slow.wait()))
		w.place(job, n1)
		w.t.Cleanup(func() { slow.open() })
		return job, slow, w.start(append([]string{"node-drain-wait", "-json", "-surge", id, "n1"}, flags...)...)
	}
	untouched := func(w *world, job *api.Job) {
		w.t.Helper()
		w.wantCount(job, 1)
		w.wantInService(n1, true)
		w.run(0, "job-wait", *job.ID)
		w.wantHealthy(job, 1)
		if first := w.allocations(job)[0]; first.DesiredStatus != "run" || w.node(n1).LastDrain != nil {
			w.t.Fatalf("the first instance is told to %s, or the node was drained", first.DesiredStatus)
		}
		w.reset([]*api.Job{job})
	}
	const waiting = `is starting on "n2"`
	for code, policy := range map[string]*api.ReschedulePolicy{
		"alloc-failed": {Attempts: new(0), Unlimited: new(false)}, "reschedule-limit": nil,
	} {
		w.sub("extra instances fail: "+code, func(w *world) {
			job := prestart(testcluster.ServiceJob(code, 1), except("n1", "mkdir "+w.latch(code).path+" && exit 1; sleep 3600"))
			job.TaskGroups[0].ReschedulePolicy = policy
			w.place(job, n1)
			w.run(1, "node-drain-wait", "-json", "-max-reschedules=0", "-surge", code, "n1").reason(code)
			untouched(w, job)
		})
	}
	w.sub("timeout", func(w *world) {
		job, _, p := held(w, "late", "-timeout=3s")
		p.exits(1).reason("timeout")
		untouched(w, job)
	})
	w.sub("interrupt", func(w *world) {
		job, _, p := held(w, "cut")
		p.says(waiting).signal(os.Interrupt)
		p.exits(1).reason("interrupted")
		untouched(w, job)
	})
	w.sub("killed, then node-restore", func(w *world) {
		job, _, p := held(w, "left")
		p.says(waiting).signal(syscall.SIGKILL)
		<-p.ended
		w.wantCount(job, 2)
		w.run(0, "node-restore", "n1")
		untouched(w, job)
	})
	w.sub("somebody else's change stands", func(w *world) {
		job, _, p := held(w, "taken")
		p.says(waiting)
		job.TaskGroups[0].Count = new(3)
		w.submit(job)
		p.exits(1).warning("surge-changed")
		w.run(0, "node-restore", "n1")
		w.wantCount(job, 3)
		w.reset([]*api.Job{job})
	})
	w.sub("killed, then the next run", func(w *world) {
		job, slow, p := held(w, "resumed")
		p.says(waiting).signal(syscall.SIGKILL)
		<-p.ended
		slow.open()
		w.run(0, "node-drain-wait", "-surge=resumed", "n1").omits("Raising")
		w.wantCount(job, 1)
		w.wantHealthy(job, 1)
		w.run(0, "node-restore", "n1")
		w.wantInService(n1, true)
	})
}
