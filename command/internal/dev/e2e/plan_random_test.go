package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

var planClusters = flag.Int("plan-clusters", 0,
	"random clusters on which to compare ten plans each with real drains; 0 stops at one of each sure answer")

func pick[T any](r *rand.Rand, options ...T) T { return options[r.IntN(len(options))] }

func randomClients(r *rand.Rand) []testcluster.Client {
	clients := make([]testcluster.Client, 3+r.IntN(2))
	for i := range clients {
		clients[i] = testcluster.Client{
			MemoryMB: pick(r, 800, 1000, 1500), Datacenter: pick(r, "dc1", "dc1", "dc1", "dc2"),
			Meta: map[string]string{"rack": pick(r, "a", "b", "c")}, HostVolumes: pick(r, nil, []string{"data"}),
		}
	}
	return clients
}

func randomJob(r *rand.Rand, id string) *api.Job {
	job := sized(id, pick(r, 1, 1, 2, 2, 3), pick(r, 100, 200, 300, 400, 500))
	job.Datacenters = pick(r, []string{"dc1"}, []string{"dc1", "dc2"}, []string{"dc1", "dc2"})
	switch r.IntN(10) {
	case 0:
		apart(job, distinctHosts())
	case 1:
		apart(job, distinctRack())
	case 2:
		withPort(job)
	case 3:
		withVolume(job, "data", false)
	case 4:
		job.Constrain(api.NewConstraint("${meta.rack}", "!=", pick(r, "a", "b", "c")))
	case 5:
		secondGroup(job).Constrain(distinctHosts())
	}
	return job
}

// randomDrain runs up to five jobs that fit, and compares the plan for an
// occupied node, or sometimes two, with the real drain.
func (w *world) randomDrain(r *rand.Rand, name string) (planned, shown forecast) {
	var jobs []*api.Job
	defer func() { w.reset(jobs) }()
	var hosts []*testcluster.Agent
	for i, want := 0, 2+r.IntN(4); len(jobs) < want && i < 20; i++ {
		job := randomJob(r, fmt.Sprintf("%s-%d", name, i))
		plan, _, err := w.API.Jobs().Plan(job, false, nil)
		w.must(err)
		if len(plan.FailedTGAllocs) > 0 {
			continue
		}
		jobs = append(jobs, job)
		eval := w.submit(job)
		w.await("placement", func() bool {
			info, _, err := w.API.Evaluations().Info(eval, nil)
			w.must(err)
			return info.Status == "complete"
		})
	}
	for _, job := range jobs {
		for _, a := range w.place(job) {
			for _, node := range w.Clients {
				if node.NodeID == a.NodeID {
					hosts = append(hosts, node)
				}
			}
		}
	}
	nodes := []*testcluster.Agent{pick(r, hosts...)}
	if second := pick(r, hosts...); r.IntN(5) == 0 && second != nodes[0] {
		nodes = append(nodes, second)
	}
	planned, p := w.forecast(nodes)
	shown = w.reallyDrain(nodes, jobs, time.Minute)
	if planned != mayFit && planned != shown {
		w.t.Errorf("%s: the plan said %q, and the drain showed %q\n%s", name, planned, shown, p.text())
	}
	return planned, shown
}

func TestPlanAgreesWithRandomDrains(t *testing.T) {
	t.Parallel()
	clusters := max(*planClusters, 1)
	var mu sync.Mutex
	tally := map[string]int{}
	t.Cleanup(func() { t.Logf("plan / real drain: %v", tally) })
	for seed := range uint64(clusters) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			w := newWorldWith(t, testcluster.Config{Clients: randomClients(r)})
			seen := map[forecast]bool{}
			for i := range 10 {
				planned, shown := w.randomDrain(r, fmt.Sprintf("s%dd%d", seed, i))
				mu.Lock()
				tally[fmt.Sprintf("%s / %s", planned, shown)]++
				mu.Unlock()
				seen[planned] = true
				if *planClusters == 0 && seen[willFit] && seen[willNotFit] {
					return
				}
			}
			// A planner that is always unsure would otherwise pass.
			if *planClusters == 0 {
				t.Errorf("ten plans gave only %v", seen)
			}
		})
	}
}
