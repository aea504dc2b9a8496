package main

import (
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/hashicorp/nomad/api"
)

// serveVariable makes this program a task that answers HTTP on that address.
const serveVariable = "BENCH_SERVE"

func init() {
	if address := os.Getenv(serveVariable); address != "" {
		fmt.Println(http.ListenAndServe(address, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))
		os.Exit(1)
	}
}

// restart times job-restart of twelve instances, against the time that they must take.
func (b *bench) restart() {
	const count, together = 12, 3
	// The second is Nomad's default.
	const startUp, minHealthy = 5 * time.Second, 10 * time.Second
	job := lightJob("web", count)
	group := job.TaskGroups[0]
	group.Migrate.MaxParallel = new(together)
	group.Migrate.HealthCheck = new("checks")
	group.Migrate.MinHealthyTime = new(minHealthy)
	group.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
	group.Services = []*api.Service{{Name: "web", Provider: "nomad", PortLabel: "http", Checks: []api.ServiceCheck{
		{Type: "http", Path: "/", Interval: time.Second, Timeout: time.Second},
	}}}
	task := group.Tasks[0]
	task.Env = map[string]string{serveVariable: "${NOMAD_ADDR_http}"}
	task.Config["args"] = []string{"-c", fmt.Sprintf("sleep %g; exec %s", startUp.Seconds(), must(os.Executable()))}
	must(b.Run(job))
	b.start(nil, b.ours, "job-wait", "web").succeeds()

	least := count / together * (startUp + minHealthy)
	for _, mode := range []string{"-reschedule=false", "-reschedule"} {
		r := b.start(nil, b.ours, "job-restart", "-yes", mode, "web").succeeds()
		took := time.Since(r.started)
		figure(fmt.Sprintf("job-restart %s, %d instances", mode, count), took.Seconds(), "s")
		b.target("  as a multiple of waves times their least time", took.Seconds()/least.Seconds(), 1.15, "")
	}
}
