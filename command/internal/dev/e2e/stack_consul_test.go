//go:build stack

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
)

func TestStackConsul(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients(), Consul: true})
	n1 := w.Clients[0]
	w = w.with("CONSUL_HTTP_ADDR=" + s.Consul.Addr)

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
