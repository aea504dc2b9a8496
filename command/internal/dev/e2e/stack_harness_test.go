//go:build stack

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// newStack marks the test parallel, and starts a stack for it.
func newStack(t *testing.T, config stack.Config) (*world, *stack.Stack) {
	t.Helper()
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	s, err := stack.Start(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			calls, _ := s.Storage.Log()
			t.Logf("the storage's calls:\n%s", strings.Join(calls, "\n"))
		}
		if err := s.Close(); err != nil {
			t.Error(err)
		}
	})
	return &world{Cluster: s.Cluster, t: t, env: s.Cluster.Env()}, s
}

func twoClients() testcluster.Config {
	return testcluster.Config{Clients: make([]testcluster.Client, 2)}
}

// awaitPlugin waits until the servers know that many healthy instances of a plugin.
func (w *world) awaitPlugin(plugin stack.Plugin, nodes, controllers int) {
	w.t.Helper()
	w.await("plugin "+plugin.ID, func() bool {
		p, _, err := w.API.CSIPlugins().Info(plugin.ID, nil)
		return err == nil && p.NodesHealthy == nodes && p.ControllersHealthy == controllers
	})
}

func (w *world) storageLog(s *stack.Stack) []string {
	w.t.Helper()
	log, err := s.Storage.Log()
	w.must(err)
	return log
}

// awaitCall waits for a line in the storage's log.
func (w *world) awaitCall(s *stack.Stack, line string) {
	w.t.Helper()
	w.await(line, func() bool { return slices.Contains(w.storageLog(s), line) })
}

// wantCallOrder checks the order in which lines first came in the storage's log.
func (w *world) wantCallOrder(s *stack.Stack, lines ...string) {
	w.t.Helper()
	log := w.storageLog(s)
	previous := -1
	for _, line := range lines {
		i := slices.Index(log, line)
		if i <= previous {
			w.t.Fatalf("%q is missing or out of order in %q", line, lines)
		}
		previous = i
	}
}

// wantReleased checks with the kernel, the storage and Nomad that a node has let go of a volume.
func (w *world) wantReleased(s *stack.Stack, id string, node *testcluster.Agent) {
	w.t.Helper()
	mounted, err := s.Storage.Mounted(id, node)
	w.must(err)
	attached := s.Storage.Attached(id, node)
	volume, _, err := w.API.CSIVolumes().Info(id, nil)
	w.must(err)
	claimed := slices.ContainsFunc(volume.Allocations, func(a *api.AllocationListStub) bool { return a.NodeID == node.NodeID })
	if mounted || attached || claimed {
		w.t.Fatalf("volume %s on %s: mounted %t, attached %t, claimed %t", id, node.Name, mounted, attached, claimed)
	}
}

func (w *world) wantMounted(s *stack.Stack, id string, node *testcluster.Agent) {
	w.t.Helper()
	mounted, err := s.Storage.Mounted(id, node)
	w.must(err)
	if !mounted {
		w.t.Fatalf("volume %s is not mounted on %s", id, node.Name)
	}
}

// website is a web server that Consul checks, and whose check a test can turn
// red on each node.
type website struct {
	w   *world
	job *api.Job
}

func (w *world) website(name string, count int) website {
	site := website{w: w, job: testcluster.ServiceJob(name, count)}
	for _, node := range w.Clients {
		w.must(os.MkdirAll(site.dir(node.Name), 0o755))
		w.must(os.WriteFile(filepath.Join(site.dir(node.Name), "index.html"), []byte(node.Name), 0o644))
		site.pass(node)
	}
	script(site.job,
		fmt.Sprintf("exec %s httpd -f -p 127.0.0.1:$NOMAD_PORT_http -h %s", stack.Busybox(), site.dir("${node.unique.name}")))
	group := site.job.TaskGroups[0]
	group.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
	group.Services = []*api.Service{{
		Name: name, PortLabel: "http", Provider: "consul",
		Checks: []api.ServiceCheck{{Name: "front-page", Type: "http", Path: "/ok", Interval: time.Second, Timeout: 10 * time.Second}},
	}}
	group.Update.HealthCheck = new("checks")
	group.Migrate.HealthCheck = new("checks")
	return site
}

func (s website) dir(node string) string { return filepath.Join(s.w.Dir, "www", *s.job.ID, node) }

func (s website) pass(node *testcluster.Agent) {
	s.w.must(os.WriteFile(filepath.Join(s.dir(node.Name), "ok"), nil, 0o644))
}

func (s website) fail(node *testcluster.Agent) {
	s.w.must(os.Remove(filepath.Join(s.dir(node.Name), "ok")))
}

// awaitPassing waits until Consul's servers have that many passing instances of a website.
func (w *world) awaitPassing(s *stack.Stack, site website, count int) {
	w.t.Helper()
	w.await(fmt.Sprintf("%d passing instances", count), func() bool {
		instances, err := s.Consul.Passing(w.t.Context(), *site.job.ID)
		w.must(err)
		return len(instances) == count
	})
}

// wantMessage checks that a reason's own message has each phrase.
func (p *process) wantMessage(r reason, phrases ...string) {
	p.w.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(r.Message, phrase) {
			p.fail(fmt.Sprintf("%s does not say %s", r.Code, phrase))
		}
	}
}
