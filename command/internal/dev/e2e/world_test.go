package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// patience bounds every wait, so that a hang fails its own test.
const patience = 2 * time.Minute

// world is a cluster, and the test that uses it.
type world struct {
	*testcluster.Cluster
	t *testing.T
	// env is the environment of the commands that the test runs.
	env []string
}

// newWorld starts a cluster with plain clients n1, n2 and so on.
func newWorld(t *testing.T, clients int) *world {
	t.Helper()
	return newWorldWith(t, testcluster.Config{Clients: make([]testcluster.Client, clients)})
}

// newWorldWith marks the test parallel, and starts a cluster for it.
func newWorldWith(t *testing.T, config testcluster.Config) *world {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	cluster, err := testcluster.Start(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
	})
	return &world{Cluster: cluster, t: t, env: cluster.Env()}
}

// sub runs a subtest on the same cluster.
func (w *world) sub(name string, test func(*world)) {
	w.t.Run(name, func(t *testing.T) { test(&world{Cluster: w.Cluster, t: t, env: w.env}) })
}

// with gives a world whose commands have these variables too.
func (w *world) with(env ...string) *world {
	return &world{Cluster: w.Cluster, t: w.t, env: slices.Concat(w.env, env)}
}

// behindProxy gives a world whose commands reach an agent through a proxy.
func (w *world) behindProxy(agent *testcluster.Agent) (*world, *testcluster.Proxy) {
	proxy, err := testcluster.NewProxy(agent.Addr)
	w.must(err)
	w.t.Cleanup(func() { _ = proxy.Close() })
	return w.with("NOMAD_ADDR=" + proxy.URL), proxy
}

// as gives a world whose commands use a token with exactly these rules.
func (w *world) as(rules string) *world {
	token, err := w.NewToken(rules)
	w.must(err)
	return w.with("NOMAD_TOKEN=" + token.SecretID)
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) ctx() context.Context {
	ctx, cancel := context.WithTimeout(w.t.Context(), patience)
	w.t.Cleanup(cancel)
	return ctx
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	w.must(testcluster.WaitFor(w.ctx(), what, func() (bool, error) { return done(), nil }))
}

// submit registers a job, and gives its evaluation's ID.
func (w *world) submit(job *api.Job) string {
	w.t.Helper()
	id, err := w.Run(job)
	w.must(err)
	return id
}

// place runs a job on the given clients, or anywhere, and gives its live
// allocations once they are up.
func (w *world) place(job *api.Job, on ...*testcluster.Agent) []*api.AllocationListStub {
	w.t.Helper()
	w.must(w.RunOn(w.ctx(), job, on...))
	return w.live(job)
}

// in scopes a query to a job's namespace.
func in(job *api.Job) *api.QueryOptions {
	if job.Namespace == nil {
		return &api.QueryOptions{}
	}
	return &api.QueryOptions{Namespace: *job.Namespace}
}

// allocations lists a job's allocations, oldest first.
func (w *world) allocations(job *api.Job) []*api.AllocationListStub {
	w.t.Helper()
	list, _, err := w.API.Jobs().Allocations(*job.ID, false, in(job))
	w.must(err)
	slices.SortStableFunc(list, func(a, b *api.AllocationListStub) int { return int(a.CreateIndex) - int(b.CreateIndex) })
	return list
}

// live lists the allocations that are meant to run and have not ended.
func (w *world) live(job *api.Job) []*api.AllocationListStub {
	w.t.Helper()
	return slices.DeleteFunc(w.allocations(job), func(a *api.AllocationListStub) bool {
		return a.DesiredStatus != "run" || (a.ClientStatus != "pending" && a.ClientStatus != "running")
	})
}

func (w *world) node(agent *testcluster.Agent) *api.Node {
	w.t.Helper()
	node, _, err := w.API.Nodes().Info(agent.NodeID, nil)
	w.must(err)
	return node
}

func (w *world) setEligible(agent *testcluster.Agent, eligible bool) {
	w.t.Helper()
	_, err := w.API.Nodes().ToggleEligibility(agent.NodeID, eligible, nil)
	w.must(err)
}

// wantInService checks that a node is eligible and not draining, or the reverse.
func (w *world) wantInService(agent *testcluster.Agent, want bool) {
	w.t.Helper()
	if node := w.node(agent); (node.SchedulingEligibility == "eligible" && node.DrainStrategy == nil) != want {
		w.t.Fatalf("node %s is %s with drain %+v; want in service: %v", agent.Name,
			node.SchedulingEligibility, node.DrainStrategy, want)
	}
}

// wantEmpty checks that a node is ineligible, with no drain and no task alive.
func (w *world) wantEmpty(agent *testcluster.Agent) {
	w.t.Helper()
	if node := w.node(agent); node.SchedulingEligibility != "ineligible" || node.DrainStrategy != nil {
		w.t.Fatalf("node %s is %s with drain %+v", agent.Name, node.SchedulingEligibility, node.DrainStrategy)
	}
	list, _, err := w.API.Nodes().Allocations(agent.NodeID, nil)
	w.must(err)
	for _, a := range list {
		alive := a.ClientStatus != "complete" && a.ClientStatus != "failed"
		for _, task := range a.TaskStates {
			alive = alive || task.State != "dead"
		}
		if alive {
			w.t.Fatalf("allocation %s (%s) on %s is %s with a task alive", a.ID, a.Name, agent.Name, a.ClientStatus)
		}
	}
}

// wantHealthy checks that a service has exactly count live allocations, all
// running and healthy, and gives them.
func (w *world) wantHealthy(job *api.Job, count int) []*api.AllocationListStub {
	w.t.Helper()
	live := w.live(job)
	for _, a := range live {
		if a.ClientStatus != "running" || a.DeploymentStatus == nil ||
			a.DeploymentStatus.Healthy == nil || !*a.DeploymentStatus.Healthy {
			w.t.Fatalf("allocation %s (%s) is %s and not healthy", a.ID, a.Name, a.ClientStatus)
		}
	}
	if len(live) != count {
		w.t.Fatalf("job %s has %d live allocations, want %d", *job.ID, len(live), count)
	}
	return live
}

// latch is a file that task scripts wait for.
type latch struct {
	w    *world
	path string
}

func (w *world) latch(name string) latch { return latch{w, filepath.Join(w.Dir, "latch-"+name)} }

// wait is a script that blocks until the latch opens.
func (l latch) wait() string { return fmt.Sprintf("until [ -e %s ]; do sleep 0.2; done", l.path) }

func (l latch) open() { l.w.must(os.WriteFile(l.path, nil, 0o644)) }

// script replaces what a job's main task runs.
func script(job *api.Job, text string) *api.Job {
	job.TaskGroups[0].Tasks[0].Config["args"] = []string{"-c", text}
	return job
}

// except makes a script run on every node but one.
func except(node, text string) string {
	return fmt.Sprintf(`if [ "${node.unique.name}" != %s ]; then %s; fi`, node, text)
}

// prestart gives a job a task that runs before its main one.
func prestart(job *api.Job, text string) *api.Job {
	job.TaskGroups[0].Tasks = append(job.TaskGroups[0].Tasks, testcluster.Prestart("init", text))
	return job
}

// memory sets what a job's main task reserves.
func memory(job *api.Job, mb int) *api.Job {
	job.TaskGroups[0].Tasks[0].Resources.MemoryMB = &mb
	return job
}

// migrating gives a job a disk that follows it.
func migrating(job *api.Job) *api.Job {
	job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Sticky: new(true), Migrate: new(true), SizeMB: new(300)}
	return job
}
