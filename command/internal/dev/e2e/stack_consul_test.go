//go:build stack

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
)

func TestStackConsul(t *testing.T) {
	failOnDefaultConsulAddress(t)
	w, s := newStack(t, stack.Config{Cluster: twoClients(), Consul: true})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	unaware := w
	w = w.with("CONSUL_HTTP_ADDR=" + s.Consul.Addr)

	w.scene("a check that turns red holds every wait", func(w *world) {
		site := w.website("web", 1)
		site.job.TaskGroups[0].Services[0].Name = "${NOMAD_JOB_NAME}"
		site.job.TaskGroups[0].Services[0].Checks = append(site.job.TaskGroups[0].Services[0].Checks,
			api.ServiceCheck{
				Name: "optional", Type: "http", Path: "/missing", Interval: time.Second, Timeout: 10 * time.Second, OnUpdate: "ignore",
			})
		w.place(site.job, n1)
		w.run(0, "node-drain-wait", "n1").omits("cannot be read")
		site.fail(n2)
		w.await("the check to fail", func() bool {
			failing, err := s.Consul.Failing(w.t.Context())
			w.must(err)
			return slices.Contains(failing, "front-page")
		})

		waits := []*process{
			w.start("job-wait", "web"),
			w.start("alloc-wait", "-until=healthy", w.live(site.job)[0].ID),
			w.start("node-drain-wait", "n1"),
		}
		for _, p := range waits {
			p.says("front-page", "404").omits("optional").keepsWaiting(time.Second)
		}

		// Nomad's status stands wherever Consul does not tell.
		token, err := s.Consul.NewToken(w.ctx(), "blind", `service_prefix "" { policy = "deny" }`)
		w.must(err)
		w.with("CONSUL_HTTP_TOKEN="+token).run(0, "job-wait", "-json", "web").says("no instance").omits(token).warning("checks-unread")
		w.with("CONSUL_HTTP_ADDR=127.0.0.1:1").run(0, "job-wait", "-json", "web").says("connection refused").warning("checks-unread")
		unaware.run(0, "job-wait", "-json", "web").says("Consul is not asked").warning("checks-unread")

		site.pass(n2)
		for _, p := range waits {
			p.exits(0)
		}
	})

	w.scene("the guard waits for a sibling that Consul finds sick", func(w *world) {
		site := w.website("api", 2)
		site.job.TaskGroups[0].Spreads = []*api.Spread{{Attribute: "${node.unique.name}", Weight: new(int8(100))}}
		w.place(site.job)
		w.wantRunsOn(site.job, n2)
		site.fail(n2)
		w.awaitPassing(s, site, 1)

		p := w.start("node-drain-wait", "-guard", "n1").says("front-page").keepsWaiting(2 * time.Second)
		w.wantRunsOn(site.job, n1)
		site.pass(n2)
		p.exits(0)
		w.awaitPassing(s, site, 2)
	})

	w.scene("a surge loses no request", func(w *world) {
		site := w.website("shop", 1)
		site.job.TaskGroups[0].ShutdownDelay = new(3 * time.Second)
		w.place(site.job, n1)
		w.awaitPassing(s, site, 1)

		answers := map[string]int{}
		visit := func() {
			node, err := visitThroughConsul(w.t.Context(), s.Consul, "shop")
			w.must(err)
			answers[node]++
		}
		visit()
		drain := w.start("node-drain-wait", "-surge=shop", "n1")
		for drain.running() {
			visit()
			time.Sleep(20 * time.Millisecond)
		}
		drain.exits(0)
		visit()
		w.wantEmpty(n1)
		w.wantHealthy(site.job, 1)
		if answers["n1"] == 0 || answers["n2"] == 0 {
			w.t.Fatalf("the answers came from %v, want both nodes", answers)
		}
	})
}

// visitThroughConsul asks one passing instance of a service, once, and gives its answer.
func visitThroughConsul(ctx context.Context, consul *stack.Consul, service string) (string, error) {
	instances, err := consul.Passing(ctx, service)
	if err != nil {
		return "", err
	}
	if len(instances) == 0 {
		return "", errors.New("no instance is passing")
	}
	chosen := instances[rand.IntN(len(instances))].Service
	response, err := http.Get(fmt.Sprintf("http://%s:%d/", chosen.Address, chosen.Port))
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// failOnDefaultConsulAddress listens where a Consul client goes when it is told
// nothing. Neither a command nor an agent of any test has business there.
func failOnDefaultConsulAddress(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:8500")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener,
		Config: &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			t.Errorf("Consul's default address was asked for %s", r.URL.Path)
		})}}
	server.Start()
	t.Cleanup(server.Close)
}
