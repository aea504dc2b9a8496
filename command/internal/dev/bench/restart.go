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

	const waves = count / together
	least := waves * (startUp + minHealthy)
	inPlace := b.timeRestart("-reschedule=false")
	b.target("  as a multiple of waves times start-up and health", inPlace/least.Seconds(), 1.15, "")
	replaced := b.timeRestart("-reschedule")
	figure("  as that multiple", replaced/least.Seconds(), "")
	// There the verdict is Nomad's, which also stops the old one and sets up the new.
	var own []float64
	for _, a := range b.allocations() {
		own = append(own, a.DeploymentStatus.Timestamp.Sub(time.Unix(0, a.CreateTime)).Seconds())
	}
	b.target("  and of waves times Nomad's time for one", replaced/(waves*median(own)), 1.15, "")
}

func (b *bench) timeRestart(mode string) (seconds float64) {
	r := b.start(nil, b.ours, "job-restart", "-yes", mode, "web").succeeds()
	seconds = time.Since(r.started).Seconds()
	figure("job-restart "+mode, seconds, "s")
	return seconds
}
