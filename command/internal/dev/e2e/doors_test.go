package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// serveVariable makes the test binary a task that answers HTTP on that address, with its job's ID.
const serveVariable = "E2E_SERVE"

func init() {
	if address := os.Getenv(serveVariable); address != "" {
		answer := func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, os.Getenv("NOMAD_JOB_ID")) }
		fmt.Println(http.ListenAndServe(address, http.HandlerFunc(answer)))
		os.Exit(1)
	}
}

// doorJob gives a service with a check, whose instances run a script and then answer on a
// port. Each leaves its address in a directory, so that it is found without Nomad.
func (w *world) doorJob(id string, count int, before string) *api.Job {
	self, err := os.Executable()
	w.must(err)
	w.must(os.MkdirAll(w.doorsOf(id), 0o777))
	job := script(testcluster.ServiceJob(id, count),
		fmt.Sprintf("touch %s/$%s; %s; exec %s", w.doorsOf(id), serveVariable, before, self))
	group := job.TaskGroups[0]
	group.Tasks[0].Env = map[string]string{serveVariable: "127.0.0.1:${NOMAD_PORT_http}"}
	group.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
	group.Services = []*api.Service{{
		Name: id, Provider: "nomad", PortLabel: "http",
		Checks: []api.ServiceCheck{{Name: "door", Type: "tcp", Interval: time.Second, Timeout: 10 * time.Second}},
	}}
	group.Update.HealthCheck = new("checks")
	group.Migrate.HealthCheck = new("checks")
	return job
}

func (w *world) doorsOf(id string) string { return filepath.Join(w.Dir, "doors", id) }

// answering counts the instances of a doorJob that answer now. It takes the better of two
// rounds, since one can meet an instance just before it is up and the next just after it went.
func (w *world) answering(job *api.Job) int {
	client := &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	round := func() (count int) {
		doors, _ := os.ReadDir(w.doorsOf(*job.ID))
		for _, door := range doors {
			response, err := client.Get("http://" + door.Name())
			if err != nil {
				continue
			}
			body, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if string(body) == *job.ID {
				count++
			}
		}
		return count
	}
	return max(round(), round())
}

// watchDoors samples a doorJob until the function that it gives is called, which tells the
// fewest instances that answered.
func (w *world) watchDoors(job *api.Job) (fewest func() int) {
	return w.watchFewest(func() (int, error) { return w.answering(job), nil })
}

// watchStrength is watchDoors by Nomad's word, for a job that has no port.
func (w *world) watchStrength(job *api.Job) (fewest func() int) {
	return w.watchFewest(func() (int, error) {
		list, _, err := w.API.Jobs().Allocations(*job.ID, false, nil)
		return countHealthy(list), err
	})
}

// countHealthy counts the allocations that are healthy and not marked to stop.
func countHealthy(list []*api.AllocationListStub) (count int) {
	for _, a := range list {
		healthy := a.DeploymentStatus != nil && a.DeploymentStatus.Healthy != nil && *a.DeploymentStatus.Healthy
		if a.DesiredStatus == "run" && a.ClientStatus == "running" && healthy {
			count++
		}
	}
	return count
}

func (w *world) watchFewest(count func() (int, error)) (fewest func() int) {
	least, err := count()
	w.must(err)
	stop := sample(func() error {
		if now, err := count(); err == nil {
			least = min(least, now)
		}
		return nil
	})
	fewest = sync.OnceValue(func() int {
		stop()
		return least
	})
	w.t.Cleanup(func() { fewest() })
	return fewest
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
