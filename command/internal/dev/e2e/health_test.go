package e2e

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// door is what a job's check knocks on. It is open at first.
type door struct {
	w    *world
	port string
	shut *atomic.Bool
}

func (w *world) door() door {
	if !w.AtLeast("1.4") {
		w.t.Skip("Nomad has checks of its own from 1.4")
	}
	shut := new(atomic.Bool)
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
		if shut.Load() {
			http.Error(reply, "no database", http.StatusServiceUnavailable)
		}
	}))
	w.t.Cleanup(server.Close)
	_, port, err := net.SplitHostPort(server.Listener.Addr().String())
	w.must(err)
	return door{w: w, port: port, shut: shut}
}

// guards makes a job's health go by a check of the door.
func (d door) guards(job *api.Job) *api.Job {
	group := job.TaskGroups[0]
	group.Services = []*api.Service{{
		Name: *job.ID, Provider: "nomad", Address: "127.0.0.1", PortLabel: d.port,
		Checks: []api.ServiceCheck{{Name: "front-door", Type: "http", Path: "/", Interval: time.Second, Timeout: 5 * time.Second}},
	}}
	group.Update.HealthCheck = new("checks")
	if group.Migrate != nil {
		group.Migrate.HealthCheck = new("checks")
	}
	return job
}

// shutOn shuts the door, and waits until an allocation's check has noticed.
func (d door) shutOn(allocID string) {
	d.shut.Store(true)
	d.w.await("the check to fail", func() bool {
		checks, _ := d.w.API.Allocations().Checks(allocID, nil)
		for _, check := range checks {
			if check.Status == "failure" {
				return true
			}
		}
		return false
	})
}

func TestHealthyMeansNow(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 1)})
	reader := w.as(w.policy("job-wait")).env

	w.scene("a check turns red", func(w *world) {
		door := w.door()
		job := door.guards(testcluster.ServiceJob("web", 1))
		eval := w.submit(job)
		w.run(0, "job-wait", "web")
		id := w.live(job)[0].ID
		door.shutOn(id)
		var waits []*process
		for _, args := range [][]string{
			{"job-wait", "web"}, {"alloc-wait", "-until=healthy", id}, {"eval-monitor", "-until=healthy", eval},
		} {
			waits = append(waits, w.with(reader...).start(args...))
		}
		for _, p := range waits {
			p.says(`fails its check "front-door"`, "HTTP 503: no database").keepsWaiting(time.Millisecond)
		}
		w.run(0, "job-wait", "-until=running", "web")

		blind, proxy := w.behindProxy(w.Servers[0])
		proxy.SetIntercept(func(reply http.ResponseWriter, r *http.Request) bool {
			refused := strings.HasSuffix(r.URL.Path, "/checks")
			if refused {
				http.Error(reply, "not through this gateway", http.StatusForbidden)
			}
			return refused
		})
		blind.run(0, "job-wait", "-json", "web").warning("checks-unread")

		door.shut.Store(false)
		for _, p := range waits {
			p.exits(0)
		}
	})

	w.scene("an allocation misses its deadline, and recovers", func(w *world) {
		door := w.door()
		door.shut.Store(true)
		job := door.guards(testcluster.ServiceJob("late", 1))
		job.TaskGroups[0].Update.MaxParallel = new(0)
		job.TaskGroups[0].Migrate.HealthyDeadline = new(2 * time.Second)
		w.submit(job)
		id := w.nthAllocation(job, 1).ID
		door.shutOn(id)
		w.run(1, "job-wait", "-json", "late").says("front-door").reason("alloc-unhealthy")
		door.shut.Store(false)
		w.run(0, "job-wait", "-json", "late").warning("healthy-late")
	})

	w.scene("a healthy task restarts", func(w *world) {
		job := testcluster.ServiceJob("shaky", 1)
		job.TaskGroups[0].Update.MinHealthyTime = new(2 * time.Second)
		w.submit(job)
		w.run(0, "job-wait", "shaky").omits("restarted")
		id := w.live(job)[0].ID
		w.must(w.API.Allocations().Restart(w.fullAllocation(id), "main", nil))
		w.await("the restart", func() bool { return w.fullAllocation(id).TaskStates["main"].Restarts > 0 })
		w.run(0, "job-wait", "shaky")
		if up := time.Since(w.fullAllocation(id).TaskStates["main"].StartedAt); up < 2*time.Second {
			w.t.Fatalf("healthy after only %s", up)
		}
	})

	w.scene("a result from before a restart", func(w *world) {
		door := w.door()
		job := door.guards(testcluster.ServiceJob("stale", 1))
		job.TaskGroups[0].Services[0].Checks[0].Interval = 6 * time.Second
		w.submit(job)
		w.run(0, "job-wait", "stale")
		door.shut.Store(true)
		// The servers show the old task for a moment yet, and the client its check's pass for seconds.
		w.must(w.API.Allocations().Restart(w.fullAllocation(w.live(job)[0].ID), "main", nil))
		p := w.with(reader...).start("job-wait", "stale").says(`fails its check "front-door"`)
		door.shut.Store(false)
		p.exits(0)
	})

	w.scene("a group takes no part in the deployment", func(w *world) {
		job := testcluster.ServiceJob("app", 1)
		worker := testcluster.ServiceJob("", 1).TaskGroups[0]
		worker.Name = new("worker")
		worker.Update.MaxParallel = new(0)
		job.TaskGroups = append(job.TaskGroups, worker)
		w.submit(job)
		w.run(0, "job-wait", "app").says("has stayed up")
	})

	w.scene("a system job comes back with a red check", func(w *world) {
		door := w.door()
		w.submit(door.guards(testcluster.SystemJob("ingress")))
		w.run(0, "job-wait", "ingress")
		w.run(0, "node-drain-wait", "n1")
		door.shut.Store(true)
		w.run(0, "node-restore", "n1")
		w.run(0, "node-wait", "n1")
		waits := []*process{
			w.start("node-restore", "-until=healthy", "n1"), w.start("node-wait", "-until=healthy", "n1"), w.start("job-wait", "ingress"),
		}
		for _, p := range waits {
			p.says(`fails its check "front-door"`).keepsWaiting(time.Millisecond)
		}
		door.shut.Store(false)
		for _, p := range waits {
			p.exits(0)
		}
	})
}

func TestAnInstanceOnADeadHostIsNotHealthy(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	reader := w.as(w.policy("job-wait"))
	n1 := w.Clients[0]
	w.place(testcluster.ServiceJob("web", 1), n1)
	reader.run(0, "job-wait", "web").omits("cannot be reached")

	walled, proxy := w.behindProxy(w.Servers[0])
	proxy.SetIntercept(func(reply http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasPrefix(r.URL.Path, "/v1/client/")
		if refused {
			http.Error(reply, "not through this gateway", http.StatusBadGateway)
		}
		return refused
	})
	walled.run(0, "job-wait", "-json", "web").warning("agents-out-of-reach")

	w.must(n1.Kill())
	waits := []*process{w.start("job-wait", "web"), reader.start("job-wait", "web")}
	for _, p := range waits {
		p.says(`is on "n1", whose agent does not answer`).keepsWaiting(time.Second)
	}
	w.must(n1.Restart(w.ctx()))
	for _, p := range waits {
		p.exits(0)
	}
}
