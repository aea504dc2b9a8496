package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// staged is a job, and the numbers of the nodes that it starts on.
type staged struct {
	job *api.Job
	on  []int
}

func on(job *api.Job, nodes ...int) staged { return staged{job, nodes} }

// scenario is a drain of n1, unless drain says otherwise.
type scenario struct {
	name string
	jobs []staged
	// closed are nodes that are ineligible during the drain.
	drain, closed []int
	since         string
	before        func(*world)
	plan          forecast
	// real is what the drain shows, if that is not what the plan says.
	real forecast
	says string
}

// planClients have 1000 MB each. Jobs reach n1 to n3 unless they say otherwise.
func planClients() []testcluster.Client {
	return []testcluster.Client{
		{MemoryMB: 1000, Meta: map[string]string{"rack": "a", "ssd": "yes"}, HostVolumes: []string{"only", "both", "disk[0]"}},
		{MemoryMB: 1000, Meta: map[string]string{"rack": "b"}, HostVolumes: []string{"both", "disk[1]"}},
		{MemoryMB: 1000, Meta: map[string]string{"rack": "a"}},
		{MemoryMB: 1000, Datacenter: "dc2"},
	}
}

func (w *world) numbered(numbers []int) (agents []*testcluster.Agent) {
	for _, n := range numbers {
		agents = append(agents, w.Clients[n-1])
	}
	return agents
}

func (w *world) play(scenarios []scenario) {
	for i, s := range scenarios {
		if s.since != "" && !w.AtLeast(s.since) {
			continue
		}
		w.sub(s.name, func(w *world) {
			var jobs []*api.Job
			defer func() { w.reset(jobs) }()
			for _, stage := range s.jobs {
				*stage.job.ID = fmt.Sprintf("%s%d", *stage.job.ID, i)
				jobs = append(jobs, stage.job)
				w.place(stage.job, w.numbered(stage.on)...)
			}
			for _, node := range w.numbered(s.closed) {
				w.setEligible(node, false)
			}
			if s.before != nil {
				s.before(w)
			}
			nodes := w.Clients[:1]
			deadline := time.Minute
			flags := []string(nil)
			if s.drain != nil {
				nodes = w.numbered(s.drain)
			}
			if slices.ContainsFunc(jobs, func(job *api.Job) bool { return *job.Type == "batch" }) {
				deadline = time.Second
				// Only Nomad's own drain cuts batch work off, and so needs room for it.
				flags = []string{"-deadline=1s", "-guard=false"}
			}
			got, p := w.forecast(nodes, flags...)
			p.says(s.says)
			if got != s.plan {
				p.fail(fmt.Sprintf("the plan says %q, want %q", got, s.plan))
			}
			if s.real == "" {
				s.real = s.plan
			}
			if shown := w.reallyDrain(nodes, jobs, deadline); shown != s.real && s.real != mayFit {
				p.fail(fmt.Sprintf("the real drain shows %q, want %q", shown, s.real))
			}
		})
	}
}

func TestPlanAgreesOnResources(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: planClients()[:2]})
	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "other"}, nil)
	w.must(err)
	elsewhere := func(job *api.Job) *api.Job {
		return tuned(job, func(j *api.Job, _ *api.TaskGroup) { j.Namespace = new("other") })
	}
	canaries := func(job *api.Job, n int) *api.Job {
		return tuned(job, func(_ *api.Job, g *api.TaskGroup) { g.Update.Canary = &n })
	}
	paced := tuned(sized("a", 3, 300), func(_ *api.Job, g *api.TaskGroup) { g.Update.MaxParallel = new(1) })
	// From 1.11 drained batch work is not replaced, with or without room.
	batchFit := willFit
	batchFull := willNotFit
	batchSays := "batch-at-risk"
	realBatch := willFit
	if w.AtLeast("1.11") {
		batchFull = willFit
		realBatch = willNotFit
		batchSays = "not moved"
	}
	w.play([]scenario{
		{name: "fits", jobs: []staged{on(sized("a", 1, 600), 1)}, plan: willFit, says: "downtime"},
		{name: "no memory", jobs: []staged{
			on(sized("a", 1, 600), 1), on(sized("b", 1, 600), 2),
		}, plan: willNotFit, says: `"memory" is exhausted`},
		{name: "max_parallel=1, 3 move, room for 2", jobs: []staged{on(paced, 1), on(sized("b", 1, 300), 2)}, plan: willNotFit},
		{name: "canary=1, 3 move, room for 2", jobs: []staged{
			on(canaries(sized("a", 3, 300), 1), 1), on(sized("b", 1, 300), 2),
		}, plan: willNotFit},
		{name: "canary=2, 1 moves, room for 1", jobs: []staged{on(canaries(sized("a", 1, 600), 2), 1)}, plan: willFit},
		{name: "two namespaces fit only alone",
			jobs: []staged{on(sized("a", 1, 450), 1), on(elsewhere(sized("b", 1, 450)), 1), on(sized("c", 1, 300), 2)},
			plan: willNotFit, says: "competes"},
		{name: "batch, no room",
			jobs: []staged{on(memory(testcluster.BatchJob("a", "exec sleep 3600"), 600), 1), on(sized("b", 1, 600), 2)},
			plan: batchFull, real: willNotFit, says: batchSays},
		{name: "batch, room, the deadline hits", jobs: []staged{
			on(testcluster.BatchJob("a", "exec sleep 3600"), 1),
		}, plan: batchFit, real: realBatch, says: batchSays},
	})
}

func TestPlanAgreesOnConstraints(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: planClients()[:3]})
	w.play([]scenario{
		{name: "job-level constraint", jobs: []staged{
			on(sized("a", 1, 32).Constrain(api.NewConstraint("${meta.ssd}", "=", "yes"))),
		}, plan: willNotFit, says: "meta.ssd"},
		{name: "distinct_hosts, 3 on 3", jobs: []staged{
			on(apart(sized("a", 3, 32), distinctHosts())),
		}, plan: willNotFit, says: "distinct_hosts"},
		{name: "distinct_hosts, 2 on 3", jobs: []staged{on(apart(sized("a", 2, 32), distinctHosts()), 1, 2)}, plan: willFit},
		{name: "job-level distinct_hosts, 1 node left",
			jobs:  []staged{on(secondGroup(sized("a", 1, 32)).Constrain(distinctHosts()), 1, 2)},
			drain: []int{1, 2}, plan: willNotFit, says: "distinct_hosts"},
		{name: "job-level distinct_hosts, a spare node", jobs: []staged{
			on(secondGroup(sized("a", 1, 32)).Constrain(distinctHosts()), 1, 2),
		}, plan: willFit},
		{name: "distinct_property, no free rack", jobs: []staged{
			on(apart(sized("a", 2, 32), distinctRack()), 1, 2),
		}, drain: []int{2}, plan: willNotFit, says: "distinct_property"},
		{name: "distinct_property, the same rack is free", jobs: []staged{
			on(apart(sized("a", 2, 32), distinctRack()), 1, 2),
		}, plan: willFit},
		{name: "distinct_property, all that it allows are leaving", jobs: []staged{
			on(sized("a", 2, 32).Constrain(api.NewConstraint("${node.datacenter}", "distinct_property", "2")), 1),
		}, plan: willFit},
		{name: "a survivor's node no longer meets the constraint", since: "1.5",
			jobs: []staged{on(sized("a", 2, 600).Constrain(api.NewConstraint("${meta.retired}", "is_not_set", "")), 1, 2)},
			before: func(w *world) {
				_, err := w.API.Nodes().Meta().Apply(&api.NodeMetaApplyRequest{
					NodeID: w.Clients[1].NodeID, Meta: map[string]*string{"retired": new("yes")},
				}, nil)
				w.must(err)
				w.await("the metadata", func() bool { return w.node(w.Clients[1]).Meta["retired"] == "yes" })
			}, plan: willFit},
	})
}

func TestPlanAgreesOnPortsAndVolumes(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: planClients()[:3]})
	w.play([]scenario{
		{name: "static port taken", jobs: []staged{
			on(withPort(sized("a", 1, 32)), 1), on(withPort(sized("b", 1, 32)), 2),
		}, closed: []int{3}, plan: willNotFit, says: "port"},
		{name: "two jobs, one port, 1 node left", jobs: []staged{
			on(withPort(sized("a", 1, 32)), 1), on(withPort(sized("b", 1, 32)), 2),
		}, drain: []int{1, 2}, plan: willNotFit},
		{name: "host volume only on the drained node", jobs: []staged{
			on(withVolume(sized("a", 1, 32), "only", false)),
		}, plan: willNotFit, says: "volumes"},
		{name: "host volume elsewhere too", jobs: []staged{on(withVolume(sized("a", 1, 32), "both", false), 1)}, plan: willFit},
		{name: "per_alloc volume", since: "1.5", jobs: []staged{
			on(withVolume(sized("a", 2, 32), "disk", true)),
		}, drain: []int{2}, plan: willNotFit},
		{name: "system job with a port", jobs: []staged{
			on(withPort(testcluster.SystemJob("a"))), on(sized("b", 1, 32), 1),
		}, plan: willFit},
		{name: "system job only on the drained node", jobs: []staged{
			on(testcluster.SystemJob("a").Constrain(api.NewConstraint("${meta.ssd}", "=", "yes"))),
		}, plan: willFit},
	})
}

func TestPlanAgreesOnTopologyAndPreemption(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{
		Clients:   planClients(),
		ServerHCL: "default_scheduler_config {\n preemption_config {\n service_scheduler_enabled = true\n }\n}",
	})
	if w.AtLeast("1.6") {
		_, err := w.AddClient(w.ctx(), testcluster.Client{Pool: "gpu"})
		w.must(err)
	}
	pooled := func() *api.Job {
		return tuned(sized("p", 1, 32), func(j *api.Job, _ *api.TaskGroup) { j.NodePool = new("gpu") })
	}
	ranked := func(id string, mb, priority int) *api.Job {
		return tuned(sized(id, 1, mb), func(j *api.Job, _ *api.TaskGroup) { j.Priority = &priority })
	}
	far := tuned(sized("f", 1, 32), func(j *api.Job, _ *api.TaskGroup) { j.Datacenters = []string{"dc2"} })
	w.play([]scenario{
		{name: "last node of a pool", since: "1.6", jobs: []staged{on(pooled())}, drain: []int{5}, plan: willNotFit},
		{name: "two nodes, two pools", since: "1.6", jobs: []staged{on(pooled()), on(sized("a", 1, 32),
			1)}, drain: []int{1, 5}, plan: willNotFit, says: "node_pool = gpu"},
		{name: "two nodes, two datacenters", jobs: []staged{on(far), on(sized("a", 1, 32),
			1)}, drain: []int{1, 4}, plan: willNotFit, says: "datacenters = dc2"},
		{name: "fits by preempting", jobs: []staged{
			on(ranked("a", 600, 80), 1), on(ranked("victim", 600, 20), 2),
		}, closed: []int{3}, plan: willNotFit, real: willFit, says: "fits nowhere else"},
		{name: "fits by preempting what fits elsewhere", jobs: []staged{
			on(ranked("a", 800, 80), 1), on(ranked("victim", 400, 20), 2), on(ranked("peer", 500, 80), 3),
		}, plan: willFit, says: "may be preempted"},
		{name: "priorities 80 and 20", jobs: []staged{
			on(ranked("a", 500, 80), 1), on(ranked("b", 500, 20), 1), on(ranked("c", 900, 50), 2),
		}, closed: []int{3}, plan: willNotFit, real: mayFit},
		// There is room for 400 and 300, unless a 200 goes to the 300 first.
		{name: "tight packing", jobs: []staged{
			on(sized("a", 1, 300), 1), on(sized("b", 1, 200), 1),
			on(sized("c", 1, 200), 1), on(sized("d", 1, 600), 2), on(sized("e", 1, 700), 3),
		},
			plan: mayFit, real: mayFit, says: "trials"},
	})
}
