package consul

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func serve(t *testing.T, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv("CONSUL_HTTP_ADDR", server.URL)
	t.Setenv("CONSUL_HTTP_TOKEN", "secret")
	t.Setenv("CONSUL_HTTP_TOKEN_FILE", "")
	t.Setenv("CONSUL_HTTP_SSL", "")
}

func TestChecksGoToTheirAllocations(t *testing.T) {
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		if got := r.Header.Get("X-Consul-Token"); got != "secret" {
			t.Errorf("the token is %q", got)
		}
		_, _ = io.WriteString(w, `[
			{"Node": "up", "CheckID": "_nomad-check-1", "Name": "page", "Status": "warning", "Output": "slow\n",
				"ServiceID": "_nomad-task-aa-group-g-web-http", "ServiceName": "web"},
			{"Node": "up", "CheckID": "_service_maintenance:x", "Status": "critical", "ServiceID": "_nomad-task-aa-group-g-web-http"},
			{"Node": "dead", "CheckID": "_nomad-check-2", "Name": "page", "Status": "passing",
				"ServiceID": "_nomad-task-bb-main-web-http", "ServiceName": "web"},
			{"Node": "dead", "CheckID": "serfHealth", "Name": "Serf Health Status", "Status": "critical"},
			{"Node": "full", "CheckID": "_nomad-check-3", "Name": "page", "Status": "passing", "ServiceID": "_nomad-task-cc-x"},
			{"Node": "full", "CheckID": "disk", "Name": "disk", "Status": "critical"},
			null]`)
	})
	got, err := new(Client).Checks(t.Context(), []string{"aa", "bb", "cc", "dd"})
	want := map[string][]Check{
		"aa": {{Name: "page", Service: "web", Status: Warning, Output: "slow"}, {Status: Critical, Hides: true}},
		"cc": {{Name: "page", Status: Passing}, {Name: "disk", Status: Critical, Hides: true}},
		"bb": {{Name: "page", Service: "web", Status: Passing}, {Name: "Serf Health Status", Status: Critical}},
	}
	if err != nil || !reflect.DeepEqual(got.Checks, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestManyAllocationsTakeFewRequests(t *testing.T) {
	requests := 0
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests++
		if len(r.RequestURI) > 8000 {
			t.Errorf("the request has %d bytes", len(r.RequestURI))
		}
		_, _ = io.WriteString(w, "[]")
	})
	var ids []string
	for i := range 1000 {
		ids = append(ids, fmt.Sprintf("%08d-0000-0000-0000-000000000000", i))
	}
	// The last asks for other datacenters.
	if _, err := new(Client).Checks(t.Context(), ids); err != nil || requests != 11 {
		t.Errorf("%d requests, error %v", requests, err)
	}
}

func TestAnErrorShowsNoToken(t *testing.T) {
	serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "refused "+r.Header.Get("X-Consul-Token"), http.StatusForbidden)
	})
	_, err := new(Client).Checks(t.Context(), []string{"aa"})
	if err == nil || !strings.Contains(err.Error(), "403") || strings.Contains(err.Error(), "secret") {
		t.Errorf("the error is %v", err)
	}
}

func TestTLSGoesByConsulsVariables(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `[{"Name": "page", "Status": "critical", "ServiceID": "_nomad-task-aa-main-web-http"}]`)
	}))
	t.Cleanup(server.Close)
	t.Setenv("CONSUL_HTTP_ADDR", server.Listener.Addr().String())
	t.Setenv("CONSUL_HTTP_SSL", "true")
	t.Setenv("CONSUL_HTTP_SSL_VERIFY", "")
	t.Setenv("CONSUL_CACERT", "")
	_, err := new(Client).Checks(t.Context(), []string{"aa"})
	if err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("an unknown authority gave %v", err)
	}

	authority := filepath.Join(t.TempDir(), "ca.pem")
	err = os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("CONSUL_CACERT", authority)
	got, err := new(Client).Checks(t.Context(), []string{"aa"})
	if err != nil || len(got.Checks["aa"]) != 1 || got.Checks["aa"][0].Status != Critical {
		t.Errorf("got %v, %v", got, err)
	}
}
