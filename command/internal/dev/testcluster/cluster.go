// Package testcluster runs real Nomad agents on the loopback interface, for
// tests, benchmarks and the demo. Any number of clusters can run at once, in
// one process or several.
package testcluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"
)

const bindAttempts = 3

// Cluster is a running cluster. Call the methods that add or close agents from
// one goroutine at a time.
type Cluster struct {
	Servers []*Agent
	Clients []*Agent
	Dir     string      // holds every file of the cluster
	Binary  string      // path of the nomad program
	Token   string      // the management token, with Config.ACL
	API     *api.Client // the first server, with Token

	CACert, ClientCert, ClientKey string // paths, with Config.TLS

	config  Config
	version string
	closing sync.Once
}

// Start returns once every client can run tasks. The context bounds only the
// start: the cluster runs until Close.
func Start(ctx context.Context, config Config) (*Cluster, error) {
	config.Servers = cmp.Or(config.Servers, 1)
	config.Region = cmp.Or(config.Region, "global")
	binary, err := findBinary(ctx, config.Binary)
	if err != nil {
		return nil, fmt.Errorf("finding Nomad: %w", err)
	}
	version, err := binaryVersion(ctx, binary)
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		c := &Cluster{Binary: binary, config: config, version: version}
		err := c.start(ctx)
		if err == nil {
			return c, nil
		}
		err = errors.Join(err, c.Close())
		if !lostItsPort(err) || attempt == bindAttempts {
			return nil, err
		}
	}
}

func (c *Cluster) start(ctx context.Context) error {
	if err := c.makeDir(); err != nil {
		return err
	}
	if c.config.TLS {
		if err := c.writeCertificates(); err != nil {
			return err
		}
	}
	if err := c.startServers(ctx); err != nil {
		return err
	}
	for _, spec := range c.config.Clients {
		if _, err := c.ConfigureClient(spec); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, a := range c.Clients {
		group.Go(func() error { return c.startClient(ctx, a) })
	}
	return group.Wait()
}

func (c *Cluster) makeDir() (err error) {
	// Close compares Dir with paths from the kernel, which has resolved links.
	tmp, err := filepath.EvalSymlinks(os.TempDir())
	if err != nil {
		return err
	}
	c.Dir, err = os.MkdirTemp(tmp, "nomad-ext-")
	return err
}

func (c *Cluster) startServers(ctx context.Context) error {
	for i := range c.config.Servers {
		a, err := c.newAgent(fmt.Sprintf("s%d", i+1), func(a *Agent) (string, error) { return c.serverHCL(a), nil })
		if err != nil {
			return err
		}
		c.Servers = append(c.Servers, a)
		if err := a.spawn(); err != nil {
			return err
		}
	}
	first := c.Servers[0]
	c.API = first.api
	for _, a := range c.Servers {
		if err := a.await(ctx, "a leader", func(q *api.QueryOptions) error {
			for _, peer := range c.Servers {
				if !peer.alive() {
					return nil // no quorum will come; the peer's own wait reports why
				}
			}
			_, err := a.api.Raw().Query("/v1/agent/health", &struct{}{}, q)
			return err
		}); err != nil {
			return err
		}
	}
	if c.config.ACL {
		if err := first.await(ctx, "the ACL bootstrap", c.bootstrapACL); err != nil {
			return err
		}
	}
	if !c.AtLeast("1.4") {
		return nil
	}
	// Until the leader has made a key, it rejects every plan.
	return first.await(ctx, "the keyring", func(q *api.QueryOptions) error {
		keys, _, err := c.API.Keyring().List(q)
		if err == nil && len(keys) == 0 {
			return errors.New("no key yet")
		}
		return err
	})
}

func (c *Cluster) bootstrapACL(q *api.QueryOptions) error {
	token, _, err := c.API.ACLTokens().Bootstrap((&api.WriteOptions{}).WithContext(q.Context()))
	if err != nil {
		return err
	}
	c.Token = token.SecretID
	for _, a := range c.Servers {
		a.api.SetSecretID(c.Token)
	}
	return nil
}

func (c *Cluster) newAgent(name string, hcl func(*Agent) (string, error)) (_ *Agent, err error) {
	dir := filepath.Join(c.Dir, name)
	if _, err := os.Stat(dir); err == nil {
		// Nomad lets nodes share a name.
		dir += "-" + rand.Text()[:4]
	}
	a := &Agent{
		Name:       name,
		DataDir:    filepath.Join(dir, "data"),
		ConfigPath: filepath.Join(dir, "agent.hcl"),
		LogPath:    filepath.Join(dir, "agent.log"),
		Binary:     c.Binary,
		cluster:    c,
	}
	if err := os.MkdirAll(a.DataDir, 0o755); err != nil {
		return nil, err
	}
	a.ports, err = claimPorts()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			a.ports.release()
		}
	}()
	scheme := "http"
	if c.config.TLS {
		scheme = "https"
	}
	a.Addr = fmt.Sprintf("%s://127.0.0.1:%d", scheme, a.ports.http())
	a.api, err = api.NewClient(&api.Config{
		Address:   a.Addr,
		SecretID:  c.Token,
		TLSConfig: &api.TLSConfig{CACert: c.CACert, ClientCert: c.ClientCert, ClientKey: c.ClientKey},
	})
	if err != nil {
		return nil, err
	}
	text, err := hcl(a)
	if err != nil {
		return nil, err
	}
	return a, os.WriteFile(a.ConfigPath, []byte(text), 0o644)
}

// ConfigureClient writes a client's configuration and adds it to Clients, for
// a caller that runs the agent itself and then calls WaitReady. Close still
// ends the agent and its tasks.
func (c *Cluster) ConfigureClient(spec Client) (*Agent, error) {
	name := cmp.Or(spec.Name, fmt.Sprintf("n%d", len(c.Clients)+1))
	a, err := c.newAgent(name, func(a *Agent) (string, error) { return c.clientHCL(a, spec) })
	if err != nil {
		return nil, err
	}
	c.Clients = append(c.Clients, a)
	return a, nil
}

// AddClient starts another client and waits until it can run tasks.
func (c *Cluster) AddClient(ctx context.Context, spec Client) (*Agent, error) {
	for attempt := 1; ; attempt++ {
		a, err := c.ConfigureClient(spec)
		if err != nil {
			return nil, err
		}
		err = c.startClient(ctx, a)
		if err == nil {
			return a, nil
		}
		c.Clients = c.Clients[:len(c.Clients)-1]
		err = errors.Join(err, a.close())
		if !lostItsPort(err) || attempt == bindAttempts {
			return nil, err
		}
	}
}

func (c *Cluster) startClient(ctx context.Context, a *Agent) error {
	if err := a.spawn(); err != nil {
		return err
	}
	return a.await(ctx, "the node", a.checkReady)
}

// WaitReady waits until a client can run tasks, and sets its NodeID.
func (a *Agent) WaitReady(ctx context.Context) error {
	q := (&api.QueryOptions{}).WithContext(ctx)
	return WaitFor(ctx, "node "+a.Name, func() (bool, error) { return a.checkReady(q) == nil, nil })
}

func (a *Agent) checkReady(q *api.QueryOptions) error {
	id, err := os.ReadFile(filepath.Join(a.DataDir, "client", "client-id"))
	if err != nil {
		return err
	}
	// Asking through the client proves that its own API is up as well.
	node, _, err := a.api.Nodes().Info(string(id), q)
	if err != nil {
		return err
	}
	if driver := node.Drivers["raw_exec"]; node.Status != api.NodeStatusReady || driver == nil || !driver.Healthy {
		return fmt.Errorf("the node is %s and its raw_exec driver is %+v", node.Status, driver)
	}
	a.NodeID = node.ID
	return nil
}

// Env returns the variables that point a command at the first server.
func (c *Cluster) Env() []string {
	env := []string{"NOMAD_ADDR=" + c.Servers[0].Addr}
	if c.config.ACL {
		env = append(env, "NOMAD_TOKEN="+c.Token)
	}
	if c.config.TLS {
		env = append(env, "NOMAD_CACERT="+c.CACert, "NOMAD_CLIENT_CERT="+c.ClientCert, "NOMAD_CLIENT_KEY="+c.ClientKey)
	}
	return env
}

// Leader returns the running server that leads now, or an error during an election.
func (c *Cluster) Leader() (*Agent, error) {
	for _, a := range c.Servers {
		if !a.alive() {
			continue
		}
		// Only a server's word about itself counts: a follower names a dead
		// leader for a while. The deadline passes over a suspended server.
		ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
		var leader string
		_, err := a.api.Raw().Query("/v1/status/leader", &leader, (&api.QueryOptions{AllowStale: true}).WithContext(ctx))
		cancel()
		if err == nil && leader == a.RPCAddr() {
			return a, nil
		}
	}
	return nil, errors.New("no server leads")
}

// NewToken creates a client token whose only policy has the given HCL rules.
func (c *Cluster) NewToken(rules string) (*api.ACLToken, error) {
	name := "policy-" + rand.Text()[:8]
	if _, err := c.API.ACLPolicies().Upsert(&api.ACLPolicy{Name: name, Rules: rules}, nil); err != nil {
		return nil, err
	}
	token, _, err := c.API.ACLTokens().Create(&api.ACLToken{Name: name, Type: "client", Policies: []string{name}}, nil)
	return token, err
}

// Close ends the agents and all that they started, and removes Dir. A second
// call does nothing.
func (c *Cluster) Close() (err error) {
	c.closing.Do(func() {
		if c.Dir == "" {
			return
		}
		for _, a := range slices.Concat(c.Clients, c.Servers) {
			err = errors.Join(err, a.close())
		}
		err = errors.Join(err, removeLeftovers(c.Dir), os.RemoveAll(c.Dir))
	})
	return err
}
