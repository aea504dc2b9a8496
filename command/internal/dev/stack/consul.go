package stack

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	firstConsulPort  = 9000
	portsPerConsul   = 3
	consulAdminToken = "7d0f6a52-3c1e-4b8a-9f47-000000000001"
)

// consulsStarted hands out ports. Nobody else has this network namespace.
var consulsStarted atomic.Int32

// Consul is a server, and an agent for each of Nomad's clients. Its ACLs are
// on, and allow whatever a token does not deny.
type Consul struct {
	Addr string // URL of the server's HTTP API

	dir     string
	daemons []*daemon
	proxies []*testcluster.Proxy
}

// Instance is one of a service's instances.
type Instance struct {
	Service struct {
		ID, Address string
		Port        int
	}
}

func (c *Consul) start(ctx context.Context, clients []testcluster.Client) error {
	if err := os.MkdirAll(c.dir, 0o755); err != nil {
		return err
	}
	// Only the server has ACLs. A client agent of 1.7.3 that has them can crash as it starts,
	// since it looks for their mode before it has set up its list of servers.
	acl := map[string]any{"enabled": true, "default_policy": "allow", "tokens": map[string]string{"master": consulAdminToken}}
	port, err := c.startAgent(ctx, "server", map[string]any{"server": true, "bootstrap_expect": 1, "acl": acl})
	if err != nil {
		return err
	}
	c.Addr = fmt.Sprintf("http://127.0.0.1:%d", port)
	server := fmt.Sprintf("127.0.0.1:%d", port+1)
	for i := range clients {
		port, err := c.startAgent(ctx, fmt.Sprintf("agent%d", i+1),
			map[string]any{"retry_join": []string{server}, "retry_interval": "1s"})
		if err != nil {
			return err
		}
		proxy, err := testcluster.NewProxy(fmt.Sprintf("http://127.0.0.1:%d", port))
		if err != nil {
			return err
		}
		proxy.SetRewrite(claimNewerVersion)
		c.proxies = append(c.proxies, proxy)
		clients[i].ConsulAddr = strings.TrimPrefix(proxy.URL, "http://")
	}
	return nil
}

// startAgent returns the agent's HTTP port. Its gossip port is the next one.
func (c *Consul) startAgent(ctx context.Context, name string, config map[string]any) (int, error) {
	port := firstConsulPort + portsPerConsul*int(consulsStarted.Add(1))
	base := filepath.Join(c.dir, name)
	config["node_name"] = name
	config["data_dir"] = base
	config["bind_addr"] = "127.0.0.1"
	config["client_addr"] = "127.0.0.1"
	config["disable_update_check"] = true
	config["performance"] = map[string]int{"raft_multiplier": 1}
	config["ports"] = map[string]int{"http": port, "serf_lan": port + 1, "server": port + 2, "serf_wan": -1, "dns": -1, "grpc": -1}
	config["primary_datacenter"] = "dc1"
	text, err := json.Marshal(config)
	if err != nil {
		return 0, err
	}
	if err := os.WriteFile(base+".json", text, 0o644); err != nil {
		return 0, err
	}
	d, err := startDaemon(base+".log", exec.Command(fetched("conda/bin/consul"), "agent", "-config-file", base+".json"))
	if err != nil {
		return 0, err
	}
	c.daemons = append(c.daemons, d)
	return port, d.await(ctx, func() error {
		// Only a leader answers this.
		return callConsul(ctx, http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/v1/catalog/nodes", port), nil, new([]struct{}))
	})
}

// claimNewerVersion lets Nomad 1.9 and later place services, for which they ask
// for Consul 1.8. The newest on conda-forge is 1.7.3, and has all that is used here.
func claimNewerVersion(response *http.Response) error {
	if response.Request.URL.Path != "/v1/agent/self" {
		return nil
	}
	body, err := io.ReadAll(response.Body)
	body = bytes.ReplaceAll(body, []byte(`"Version":"1.7.3"`), []byte(`"Version":"1.8.0"`))
	response.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// Passing lists the instances of a service whose checks all pass.
func (c *Consul) Passing(ctx context.Context, service string) (instances []Instance, err error) {
	err = callConsul(ctx, http.MethodGet, c.Addr+"/v1/health/service/"+service+"?passing", nil, &instances)
	return instances, err
}

// Failing lists the names of the checks that are critical.
func (c *Consul) Failing(ctx context.Context) (names []string, err error) {
	var checks []struct{ Name string }
	err = callConsul(ctx, http.MethodGet, c.Addr+"/v1/health/state/critical", nil, &checks)
	for _, check := range checks {
		names = append(names, check.Name)
	}
	return names, err
}

// NewToken creates a token whose only policy has the given HCL rules.
func (c *Consul) NewToken(ctx context.Context, name, rules string) (string, error) {
	var policy struct{ ID string }
	if err := callConsul(ctx, http.MethodPut, c.Addr+"/v1/acl/policy",
		map[string]string{"Name": name, "Rules": rules}, &policy); err != nil {
		return "", err
	}
	var token struct{ SecretID string }
	err := callConsul(ctx, http.MethodPut, c.Addr+"/v1/acl/token", map[string]any{"Policies": []any{policy}}, &token)
	return token.SecretID, err
}

func callConsul(ctx context.Context, method, url string, body, reply any) error {
	text, err := json.Marshal(body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("X-Consul-Token", consulAdminToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		problem, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s %s: %s: %s", method, url, response.Status, problem)
	}
	return json.NewDecoder(response.Body).Decode(reply)
}

func (c *Consul) close() (err error) {
	for _, proxy := range c.proxies {
		err = errors.Join(err, proxy.Close())
	}
	for _, d := range c.daemons {
		d.end(os.Kill)
	}
	return err
}
