package cluster

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
)

// dripping answers with a node after so many pieces of padding, one a second.
func dripping(pieces, size int) scripted.Fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		w.Header().Set("X-Nomad-Index", "5")
		w.Header().Set("X-Nomad-LastContact", "0")
		for range pieces {
			fmt.Fprint(w, strings.Repeat(" ", size))
			_ = http.NewResponseController(w).Flush()
			if Sleep(r.Context(), time.Second) != nil {
				return
			}
		}
		fmt.Fprint(w, `{"ID":"n"}`)
	}
}

func TestSlowAnswers(t *testing.T) {
	bubble(t, "a download outlasts every deadline", Config{RetryFor: 20 * time.Second}, func(t *testing.T, r *rig) {
		r.SetFault(dripping(300, 2000))
		node, err := r.client.Node(t.Context(), "n")
		if err != nil || node == nil || len(r.Requests()) != 2 || len(r.notices) > 0 {
			t.Fatalf("got %v, %v after %q, with notices %v", node, err, r.Requests(), r.notices)
		}
	})
	bubble(t, "a trickle does not", Config{RetryFor: 20 * time.Second}, func(t *testing.T, r *rig) {
		r.SetFault(dripping(300, 1))
		if _, err := r.client.Node(t.Context(), "n"); !Is(err, Unreachable) {
			t.Fatalf("got %v", err)
		}
	})
	bubble(t, "the client says what it waits for", Config{}, func(t *testing.T, r *rig) {
		r.SetFault(dripping(5, 2000))
		time.Sleep(time.Second)
		during := make(chan string, 1)
		time.AfterFunc(3*time.Second, func() { during <- r.client.Activity() })
		_, err := r.client.Node(t.Context(), "n")
		time.Sleep(time.Second)
		got := <-during
		if err != nil || got != `Waiting for Nomad to read node "n" (request 1)` || r.client.Activity() != "" {
			t.Fatalf("got %q, then %q, %v", got, r.client.Activity(), err)
		}
	})
}

func TestCostlyRequests(t *testing.T) {
	for name, c := range map[string]struct {
		fault    scripted.Fault
		repeated bool
	}{
		"no answer":           {scripted.Silence, false},
		"a gateway's timeout": {scripted.Status(http.StatusGatewayTimeout, ""), false},
		"no leader":           {scripted.Status(http.StatusInternalServerError, "No cluster leader"), true},
	} {
		bubble(t, name, Config{}, func(t *testing.T, r *rig) {
			r.SetFault(c.fault)
			start := time.Now()
			err := r.client.do(t.Context(), call{what: "plan", brief: time.Minute, costly: true}, func(ctx context.Context) error {
				_, err := nodeQuery("n").once(ctx, r.client, api.QueryOptions{})
				return err
			})
			sent := len(r.Requests()) - 1
			if !Is(err, Unreachable) || (sent > 1) != c.repeated {
				t.Fatalf("got %v after %d requests", err, sent)
			}
			if name == "no answer" && time.Since(start) < time.Minute {
				t.Errorf("gave up after %s", time.Since(start))
			}
		})
	}
}
