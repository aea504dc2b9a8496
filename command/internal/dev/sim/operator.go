package sim

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// Client gives an API client for the test's own use, which asks a node's agent, or a
// server if that is nil. Time passes while one of its queries blocks.
func (w *World) Client(token string, agent *nomad.Node) *api.Client {
	client, err := api.NewClient(&api.Config{
		Address: "http://" + loopback, SecretID: token, HttpClient: &http.Client{Transport: direct{w, agent}},
	})
	w.Must(err)
	return client
}

// Must ends the test if there is an error.
func (w *World) Must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

type direct struct {
	world *World
	agent *nomad.Node
}

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	request := nomad.Request{Agent: d.agent, Method: r.Method, URL: r.URL, Token: r.Header.Get("X-Nomad-Token")}
	if r.Body != nil {
		defer r.Body.Close()
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		request.Body = body
	}
	if isWrite(request) {
		d.world.Note("the operator: %s %s", r.Method, r.URL.RequestURI())
	}
	var response *http.Response
	d.world.Serve(request, func(answer nomad.Response) {
		response = &http.Response{
			StatusCode: answer.Status, Header: answer.Header,
			Body: io.NopCloser(bytes.NewReader(answer.Body)), ContentLength: int64(len(answer.Body)),
		}
	})
	if response == nil {
		d.world.Until("an answer to "+r.URL.Path, func() bool { return response != nil })
	}
	return response, nil
}

// Register submits a job, and gives its evaluation's ID.
func (w *World) Register(job *api.Job) string {
	w.Helper()
	answer, _, err := w.API.Jobs().Register(job, nil)
	w.Must(err)
	return answer.EvalID
}

// Submit registers jobs, and lets the cluster settle.
func (w *World) Submit(jobs ...*api.Job) {
	w.Helper()
	for _, job := range jobs {
		w.Register(job)
	}
	w.Settle()
}

// SetEligible is an operator's "nomad node eligibility".
func (w *World) SetEligible(name string, eligible bool) {
	w.Helper()
	_, err := w.API.Nodes().ToggleEligibility(w.Node(name).ID, eligible, nil)
	w.Must(err)
}

// SubmitOn is Submit while only one node takes work, so that the jobs start there
// without being bound to it.
func (w *World) SubmitOn(name string, jobs ...*api.Job) {
	w.Helper()
	var closed []string
	for _, n := range w.Nodes() {
		if n.Name != name && n.Eligible() {
			closed = append(closed, n.Name)
			w.SetEligible(n.Name, false)
		}
	}
	w.Submit(jobs...)
	for _, other := range closed {
		w.SetEligible(other, true)
	}
	w.Settle()
}

// Service gives a job with one group "g" of one task "main", which takes 256 MB and is
// healthy once its Nomad check has passed for two seconds.
func Service(id string, count int) *api.Job {
	job := newJob(id, api.JobTypeService)
	group := job.TaskGroups[0]
	group.Count = &count
	group.Update = &api.UpdateStrategy{MinHealthyTime: new(2 * time.Second), HealthyDeadline: new(30 * time.Second)}
	group.Migrate = &api.MigrateStrategy{MinHealthyTime: new(2 * time.Second), HealthyDeadline: new(30 * time.Second)}
	group.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
	group.Services = []*api.Service{{
		Name: id, Provider: "nomad", PortLabel: "http",
		Checks: []api.ServiceCheck{{Name: "alive", Type: "tcp", Interval: 2 * time.Second, Timeout: time.Second}},
	}}
	return job
}

// Database gives a Service of one instance whose disk migrates.
func Database(id string) *api.Job {
	job := Service(id, 1)
	job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Sticky: new(true), Migrate: new(true)}
	return job
}

// Batch gives a batch job, which runs until its instance's RunFor has passed.
func Batch(id string) *api.Job { return newJob(id, api.JobTypeBatch) }

// System gives a system job.
func System(id string) *api.Job { return newJob(id, api.JobTypeSystem) }

func newJob(id, jobType string) *api.Job {
	task := &api.Task{Name: "main", Driver: "raw_exec", Resources: &api.Resources{MemoryMB: new(256)}}
	group := &api.TaskGroup{Name: new("g"), RestartPolicy: &api.RestartPolicy{Attempts: new(0)}, Tasks: []*api.Task{task}}
	return &api.Job{ID: &id, Type: &jobType, TaskGroups: []*api.TaskGroup{group}}
}
