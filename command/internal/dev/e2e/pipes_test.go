package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// nomadSays runs Nomad's own CLI, and gives what it would send down a pipe.
func (w *world) nomadSays(args ...string) string {
	w.t.Helper()
	return w.command(w.Binary, args...).start().exits(0).stdout.String()
}

// registered is what "nomad job run -detach" prints for a job.
func (w *world) registered(job *api.Job) string {
	text, err := json.Marshal(struct{ Job *api.Job }{job})
	w.must(err)
	path := filepath.Join(w.t.TempDir(), "job.json")
	w.must(os.WriteFile(path, text, 0o644))
	return w.nomadSays("job", "run", "-detach", "-json", path)
}

func inProd(job *api.Job) *api.Job {
	job.Namespace = new("prod")
	return job
}

// waitedFor lists the jobs in job-wait's JSON.
func (p *process) waitedFor() string {
	var names []string
	for _, job := range decode[struct {
		Jobs []struct {
			Namespace, ID string
			Version       int
		}
	}](p).Jobs {
		names = append(names, fmt.Sprintf("%s/%s:%d", job.Namespace, job.ID, job.Version))
	}
	return strings.Join(names, " ")
}

func TestJobWaitTakesWhatPipelinesSend(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 1)})
	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "prod"}, nil)
	w.must(err)
	web := inProd(testcluster.ServiceJob("web", 1))
	reader := w.as(`namespace "prod" { capabilities = ["read-job"] }`)
	reader.pipe(0, w.registered(web), "job-wait", "-")

	w.sub("a scale", func(w *world) {
		p := reader.pipe(0, w.nomadSays("job", "scale", "-namespace=prod", "-detach", "web", "2"), "job-wait", "-json", "-")
		w.wantSame("the jobs", p.waitedFor(), "prod/web:1")
		w.wantHealthy(web, 2)
	})
	w.sub("job@namespace", func(w *world) {
		w.place(testcluster.BatchJob("a@b,c", "true"))
		w.wantSame("the jobs", reader.run(0, "job-wait", "-json", "web@prod").waitedFor(), "prod/web:1")
		p := w.pipe(0, `["web@prod", "a@b,c", "a@b,c@default"]`, "job-wait", "-json", "-")
		w.wantSame("the jobs", p.waitedFor(), "default/a@b,c:0 prod/web:1")
		w.run(1, "job-wait", "-json", "web@default").reason("not-found")
	})
	w.sub("repeats are looked up once", func(w *world) {
		metered, proxy := w.behindProxy(w.Servers[0])
		eval := w.live(web)[0].EvalID
		metered.pipe(0,
			strings.Repeat("web@prod\n", 100)+strings.Repeat("Evaluation ID: "+eval+"\n", 100), "job-wait", "-until=running", "-")
		if stats := proxy.Stats(); stats.Paths["/v1/evaluation/"+eval] != 1 || stats.Paths["/v1/job/web@prod"] != 1 {
			w.t.Errorf("the requests were %v", stats.Paths)
		}
	})
	w.sub("a retried dispatch gives the run's outcome", func(w *world) {
		for id, code := range map[string]int{"true": 0, "false": 1} {
			job := rescheduling(inProd(testcluster.BatchJob(id, id)), 0)
			job.ParameterizedJob = &api.ParameterizedJobConfig{}
			reader.pipe(0, w.registered(job), "job-wait", "-").says("nothing to wait for")
			for range 2 {
				output := w.nomadSays("job", "dispatch", "-namespace=prod", "-detach", "-idempotency-token=once", id)
				if got := reader.pipe(code, output, "job-wait", "-json", "-").waitedFor(); !strings.HasPrefix(got, "prod/"+id+"/dispatch-") {
					w.t.Errorf("waited for %q", got)
				}
			}
		}
	})
	w.sub("a periodic job", func(w *world) {
		job := inProd(testcluster.BatchJob("cron", "true"))
		job.Periodic = &api.PeriodicConfig{Spec: new("0 0 1 1 *"), SpecType: new(api.PeriodicSpecCron)}
		output := w.registered(job)
		w.wantSame("the jobs", reader.pipe(0, output, "job-wait", "-json", "-").waitedFor(), "")
		w.run(1, "job-wait", "-json", "cron@prod").reason("job-is-parent")
		w.pipe(1, output, "eval-monitor", "-").says("use job-wait")
	})
	w.sub("the canaries' addresses", func(w *world) {
		job := inProd(testcluster.ServiceJob("site", 1))
		job.TaskGroups[0].Update.Canary = new(1)
		job.TaskGroups[0].Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
		type document struct {
			Canaries []struct {
				ID    string
				Ports []struct{ Label, Address string }
			}
		}
		first := reader.pipe(0, w.registered(job), "job-wait", "-until=canaries", "-json", "-")
		w.wantSame("the first version's canaries", len(decode[document](first).Canaries), 0)
		w.wantHealthy(job, 1)
		p := reader.pipe(0, w.registered(newVersion(job)), "job-wait", "-until=canaries", "-json", "-")
		canaries := decode[document](p).Canaries
		if len(canaries) != 1 {
			p.fail("want one canary")
		}
		canary, _, err := w.API.Allocations().Info(canaries[0].ID, in(job))
		w.must(err)
		port := canary.AllocatedResources.Shared.Ports[0]
		w.wantSame("its mark", canary.DeploymentStatus.Canary, true)
		w.wantSame("its ports", fmt.Sprint(canaries[0].Ports),
			fmt.Sprintf("[{http %s}]", net.JoinHostPort(port.HostIP, fmt.Sprint(port.Value))))
	})
}
