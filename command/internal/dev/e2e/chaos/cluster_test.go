package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// shape is the kind of cluster that a seed needs. Seeds of one shape share clusters.
type shape int

const (
	// Each has ACLs but the open cluster. The slow ones come first, so that no worker is left with them.
	serversOnHosts shape = iota
	threeServers
	shortHeartbeats
	oneServer
	openCluster
)

const (
	// patience is how long any step of the harness may take.
	patience       = 2 * time.Minute
	otherNamespace = "other"
	smallNodeMB    = 4096

	// Without its dash, the victim's short host name begins the last node's ID.
	victimName      = "db-1.example.com"
	victimShortName = "db-1"
	lastNodeID      = "db1c0ffe-0000-4000-8000-000000000003"
)

// persist repeats a step of the harness until it works: the cluster may be in
// an election.
func persist(what string, step func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var last error
	err := testcluster.WaitFor(ctx, what, func() (bool, error) {
		last = step()
		return last == nil, nil
	})
	return errors.Join(err, last)
}

// pause waits for d, and reports whether ctx ended first.
func pause(ctx context.Context, d time.Duration) (ended bool) {
	select {
	case <-ctx.Done():
		return true
	case <-time.After(d):
		return false
	}
}

// site is a cluster, and a token for each role if it has ACLs.
type site struct {
	*testcluster.Cluster
	tokens map[role]string
	// eyes is the client that the oracle polls with.
	eyes *api.Client
}

// uncompressed spares both ends a good part of the cost of polling.
type uncompressed struct{ http.RoundTripper }

func (u uncompressed) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Accept-Encoding", "identity")
	return u.RoundTripper.RoundTrip(request)
}

func startCluster(ctx context.Context, shape shape) (*site, error) {
	// A client that lost its server retries when a heartbeat succeeds, or after 30 s.
	config := testcluster.Config{ServerHCL: `min_heartbeat_ttl = "1s"`}
	names := [3]string{victimName, "spare", "last"}
	switch shape {
	case serversOnHosts:
		config.Servers = 3
		// The harness asks the first server, so its host is the one that stays up.
		names = [3]string{"s2", "s3", "s1"}
	case threeServers:
		config.Servers = 3
	case shortHeartbeats:
		config = testcluster.Config{HeartbeatGrace: 6 * time.Second}
	case oneServer, openCluster:
	}
	config.ACL = shape != openCluster
	cluster, err := testcluster.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	started := &site{Cluster: cluster}
	started.eyes, err = api.NewClient(&api.Config{
		Address: cluster.Servers[0].Addr, SecretID: cluster.Token,
		HttpClient: &http.Client{Transport: uncompressed{&http.Transport{}}},
	})
	if err == nil {
		err = furnish(ctx, cluster, names)
	}
	if err == nil && config.ACL {
		started.tokens, err = issueTokens(cluster)
	}
	if err != nil {
		return nil, errors.Join(err, cluster.Close())
	}
	return started, nil
}

func furnish(ctx context.Context, cluster *testcluster.Cluster, names [3]string) error {
	for _, spec := range []testcluster.Client{
		{Name: names[0], MemoryMB: smallNodeMB}, {Name: names[1], MemoryMB: smallNodeMB}, {Name: names[2], MemoryMB: 4 * smallNodeMB},
	} {
		if _, err := cluster.ConfigureClient(spec); err != nil {
			return err
		}
	}
	state := filepath.Join(cluster.Clients[2].DataDir, "client")
	if err := os.MkdirAll(state, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(state, "client-id"), []byte(lastNodeID), 0o600); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var starts errgroup.Group
	for _, agent := range cluster.Clients {
		starts.Go(func() error {
			if err := agent.Restart(ctx); err != nil {
				return err
			}
			return agent.WaitReady(ctx)
		})
	}
	if err := starts.Wait(); err != nil {
		return err
	}
	return persist("a namespace", func() error {
		_, err := cluster.API.Namespaces().Register(&api.Namespace{Name: otherNamespace}, nil)
		return err
	})
}

// awaitClient waits until the servers can reach a client, which takes a while after
// either has restarted.
func (r *run) awaitClient(agent *testcluster.Agent) error {
	return persist("node "+agent.Name, func() error {
		node, _, err := r.cluster.API.Nodes().Info(agent.NodeID, nil)
		if err != nil {
			return err
		}
		if node.Status != api.NodeStatusReady {
			return fmt.Errorf("it is %s", node.Status)
		}
		_, err = r.cluster.API.Nodes().Stats(agent.NodeID, nil)
		return err
	})
}
