package e2e

import (
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type planOutput struct {
	Nodes  []struct{ Name string }
	Groups []struct {
		JobID, Status string
		Reasons       []string
	}
}

// forecast is what a plan says, or a drain shows, of all groups together.
type forecast string

const (
	willFit    forecast = "fits"
	willNotFit forecast = "does not fit"
	mayFit     forecast = "unsure"
)

// forecast plans a drain, and checks that doing so wrote nothing.
func (w *world) forecast(nodes []*testcluster.Agent, flags ...string) (forecast, *process) {
	w.t.Helper()
	args := append([]string{"node-drain-plan", "-json"}, flags...)
	for _, node := range nodes {
		args = append(args, node.Name)
	}
	through, proxy := w.behindProxy(w.Servers[0])
	p := through.start(args...)
	<-p.ended
	result := willFit
	code := 0
	for _, group := range decode[planOutput](p).Groups {
		if status := forecast(group.Status); status == willNotFit || (status == mayFit && result == willFit) {
			result = status
			code = 2
		}
	}
	if proxy.Stats().Writes > 0 {
		p.fail("a plan must write nothing")
	}
	return result, p.exits(code).omits("node.unique.id").omits("nomadext").omits("regexp")
}

// reallyDrain drains through Nomad's API alone, and reports whether every
// allocation of the jobs came to run elsewhere.
func (w *world) reallyDrain(nodes []*testcluster.Agent, jobs []*api.Job, deadline time.Duration) forecast {
	w.t.Helper()
	onDrained := func(a *api.AllocationListStub) bool {
		return slices.ContainsFunc(nodes, func(n *testcluster.Agent) bool { return n.NodeID == a.NodeID })
	}
	want := map[*api.Job]int{}
	for _, job := range jobs {
		if live := w.live(job); *job.Type != "system" && slices.ContainsFunc(live, onDrained) {
			want[job] = len(live)
		}
	}
	for _, node := range nodes {
		w.setEligible(node, false)
	}
	for _, node := range nodes {
		_, err := w.API.Nodes().UpdateDrain(node.NodeID, &api.DrainSpec{Deadline: deadline}, false, nil)
		w.must(err)
	}
	var result forecast
	w.await("the drain's outcome", func() bool {
		result = willFit
		for job, count := range want {
			evals, _, err := w.API.Jobs().Evaluations(*job.ID, in(job))
			w.must(err)
			live := w.live(job)
			switch refused := slices.ContainsFunc(evals, func(e *api.Evaluation) bool {
				return e.TriggeredBy == "node-drain" && len(e.FailedTGAllocs) > 0
			}); {
			case refused, *job.Type == "batch" && len(live) == 0 && w.AtLeast("1.11"):
				result = willNotFit
				return true
			case len(live) < count ||
				slices.ContainsFunc(live, func(a *api.AllocationListStub) bool { return onDrained(a) || a.ClientStatus != "running" }):
				result = ""
			}
		}
		return result != ""
	})
	return result
}

// reset stops the jobs, and returns every node to service.
func (w *world) reset(jobs []*api.Job) {
	w.t.Helper()
	for _, job := range jobs {
		_, _, err := w.API.Jobs().Deregister(*job.ID, false, &api.WriteOptions{Namespace: in(job).Namespace})
		w.must(err)
	}
	for _, node := range w.Clients {
		_, err := w.API.Nodes().UpdateDrain(node.NodeID, nil, true, nil)
		w.must(err)
	}
	w.await("the jobs to stop", func() bool {
		return !slices.ContainsFunc(jobs, func(job *api.Job) bool {
			return slices.ContainsFunc(w.allocations(job), func(a *api.AllocationListStub) bool {
				return a.ClientStatus == "pending" || a.ClientStatus == "running"
			})
		})
	})
}

func sized(id string, count, mb int) *api.Job { return memory(testcluster.ServiceJob(id, count), mb) }

func withPort(job *api.Job) *api.Job {
	job.TaskGroups[0].Networks = []*api.NetworkResource{{ReservedPorts: []api.Port{{Label: "fixed", Value: testcluster.StaticPort}}}}
	return job
}

func withVolume(job *api.Job, source string, perAlloc bool) *api.Job {
	job.TaskGroups[0].Volumes = map[string]*api.VolumeRequest{"v": {Name: "v", Type: "host", Source: source, PerAlloc: perAlloc}}
	return job
}

func distinctHosts() *api.Constraint { return api.NewConstraint("", "distinct_hosts", "true") }

func distinctRack() *api.Constraint {
	return api.NewConstraint("${meta.rack}", "distinct_property", "1")
}

func apart(job *api.Job, constraint *api.Constraint) *api.Job {
	job.TaskGroups[0].Constrain(constraint)
	return job
}

func secondGroup(job *api.Job) *api.Job {
	group := testcluster.ServiceJob("", 1).TaskGroups[0]
	group.Name = new("second")
	job.TaskGroups = append(job.TaskGroups, group)
	return job
}

// tuned applies a change that has no builder of its own.
func tuned(job *api.Job, change func(*api.Job, *api.TaskGroup)) *api.Job {
	change(job, job.TaskGroups[0])
	return job
}
