// Package stack surrounds a test cluster with what production has: dockerd,
// Consul and CSI storage. It starts only under scripts/private-stack.sh, whose
// namespaces keep these daemons from the machine; scripts/test-stack.sh sets
// that up.
package stack

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// Config describes a stack. Every client can run the exec driver, which unlike
// raw_exec mounts volumes.
type Config struct {
	Cluster testcluster.Config
	Docker  bool // each client gets a dockerd of its own
	Consul  bool // each client gets a Consul agent of its own
}

// Stack is a running cluster and its surroundings.
type Stack struct {
	Cluster  *testcluster.Cluster
	Storage  *Storage
	Registry *Registry // with Config.Docker
	Dockers  []*Docker // one for each client, with Config.Docker
	Consul   *Consul   // with Config.Consul

	dir string
}

// Start returns once every client can run tasks with each of its drivers.
func Start(ctx context.Context, config Config) (*Stack, error) {
	if err := checkPrivate(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "stack-")
	if err != nil {
		return nil, err
	}
	s := &Stack{dir: dir}
	if err := s.start(ctx, config); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func checkPrivate() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	connected := slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0
	})
	if connected || os.Getenv("STACK_CGROUP") == "" {
		return errors.New("the stack starts only in private namespaces: run scripts/test-stack.sh")
	}
	return nil
}

func (s *Stack) start(ctx context.Context, config Config) (err error) {
	s.Storage, err = newStorage(filepath.Join(s.dir, "storage"))
	if err != nil {
		return err
	}
	clients := slices.Clone(config.Cluster.Clients)
	for i := range clients {
		clients[i].Drivers = []string{"exec"}
		clients[i].HCL += fmt.Sprintf("\n  chroot_env {\n    %q = \"/bin\"\n    \"/etc/passwd\" = \"/etc/passwd\"\n  }\n",
			filepath.Dir(Busybox()))
	}
	if config.Docker {
		if err := s.startDockers(ctx, clients); err != nil {
			return err
		}
	}
	if config.Consul {
		s.Consul = &Consul{dir: filepath.Join(s.dir, "consul")}
		if err := s.Consul.start(ctx, clients); err != nil {
			return err
		}
	}
	config.Cluster.Clients = clients
	s.Cluster, err = testcluster.Start(ctx, config.Cluster)
	if err != nil {
		return err
	}
	for i, agent := range s.Cluster.Clients {
		if err := s.awaitDrivers(ctx, agent, clients[i].Drivers); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stack) startDockers(ctx context.Context, clients []testcluster.Client) error {
	s.Registry = newRegistry()
	group, ctx := errgroup.WithContext(ctx)
	for i := range clients {
		docker := &Docker{dir: filepath.Join(s.dir, fmt.Sprintf("docker%d", i+1))}
		s.Dockers = append(s.Dockers, docker)
		clients[i].Drivers = append(clients[i].Drivers, "docker")
		clients[i].AgentHCL += docker.pluginHCL()
		group.Go(func() error { return docker.install(ctx, s.Registry.Image(BaseImage)) })
	}
	return group.Wait()
}

func (s *Stack) awaitDrivers(ctx context.Context, agent *testcluster.Agent, drivers []string) error {
	return testcluster.WaitFor(ctx, fmt.Sprintf("the drivers %v of %s", drivers, agent.Name), func() (bool, error) {
		node, _, err := s.Cluster.API.Nodes().Info(agent.NodeID, nil)
		if err != nil {
			return false, err
		}
		missing := slices.ContainsFunc(drivers, func(name string) bool {
			return node.Drivers[name] == nil || !node.Drivers[name].Healthy
		})
		return !missing, nil
	})
}

// Close ends the cluster and the daemons, so that they do not slow later
// tests. Their files and mounts go with the namespaces.
func (s *Stack) Close() (err error) {
	if s.Cluster != nil {
		err = s.Cluster.Close()
	}
	for _, docker := range s.Dockers {
		docker.close()
	}
	if s.Registry != nil {
		s.Registry.server.Close()
	}
	if s.Consul != nil {
		err = errors.Join(err, s.Consul.close())
	}
	return err
}

// Busybox returns the path of a static busybox.
func Busybox() string { return fetched("debian/bin/busybox") }

// fetched returns the path of a file from scripts/get-stack.sh.
func fetched(name string) string { return filepath.Join(os.Getenv("STACK_DIR"), name) }
