package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestAnAgentIsAskedAtItsOwnAddress(t *testing.T) {
	answer := func(nodeID string) scripted.Fault {
		return scripted.Status(http.StatusOK, fmt.Sprintf(
			`{"Config": {"DataDir": "data", "Client": {"GCMaxAllocs": 7}}, "Stats": {"Client": {"node_id": %q}}}`, nodeID))
	}
	for name, c := range map[string]struct {
		// front answers at the client's address, and direct at the node's.
		front, direct scripted.Fault
		encrypted     bool
		asked, known  bool
	}{
		"it is the client's own":         {front: answer("n1"), known: true},
		"it is another":                  {front: answer(""), direct: answer("n1"), asked: true, known: true},
		"another node has its address":   {front: answer(""), direct: answer("n2"), asked: true},
		"a firewall drops the request":   {front: answer(""), direct: scripted.Silence, asked: true},
		"the token would be seen in use": {front: answer(""), direct: answer("n1"), encrypted: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			server := scripted.New(t)
			var hosts []string
			server.SetFault(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
				hosts = append(hosts, r.Host)
				map[string]scripted.Fault{"front.invalid": c.front, "n1.invalid:4646": c.direct}[r.Host](w, r, serve)
			})
			client, err := New(Config{Address: "http://front.invalid", Dial: server.Dial})
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			client.encrypted = c.encrypted
			node := &model.Node{ID: "n1", HTTPAddr: "n1.invalid:4646"}
			client.AgentSettings(t.Context(), node)
			got := client.AgentSettings(t.Context(), node)
			synctest.Wait()
			if (got != nil && got.GC.Allocations == 7) != c.known || slices.Contains(hosts, node.HTTPAddr) != c.asked || len(hosts) > 2 {
				t.Errorf("%s: %+v after asking %q", name, got, hosts)
			}
		})
	}
}

func TestOnlyAVariableThatTheTokenCouldReadIsMissing(t *testing.T) {
	server := scripted.New(t)
	server.SetFault(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		map[string]scripted.Fault{
			"/v1/vars":            scripted.Status(http.StatusOK, `[{"Path": "a/listed"}]`),
			"/v1/var/a/hidden":    scripted.Status(http.StatusForbidden, "Permission denied"),
			"/v1/var/a/deleted":   scripted.Status(http.StatusNotFound, "variable not found"),
			"/v1/var/a/brand-new": scripted.Status(http.StatusOK, `{}`),
		}[r.URL.Path](w, r, serve)
	})
	client, err := New(Config{Address: "http://nomad.invalid", Dial: server.Dial})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	var keys []model.VariableKey
	for _, path := range []string{"a/listed", "a/hidden", "a/deleted", "a/brand-new", "a/../../nodes?x"} {
		keys = append(keys, model.VariableKey{Namespace: "prod", Path: path})
	}
	missing, err := client.MissingVariables(t.Context(), keys)
	if fmt.Sprint(missing) != "[{prod a/deleted}]" || err != nil || len(server.Requests()) != 4 {
		t.Errorf("%v, %v, after %q", missing, err, server.Requests())
	}
}
