package testcluster

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestCluster(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	c, err := Start(ctx, Config{ACL: true, TLS: true, Region: "west", Clients: []Client{
		{}, {Class: "big", Meta: map[string]string{"rack": "r1"}, HostVolumes: []string{"data"}},
	}})
	must(t, err)
	defer c.Close()

	if leader, err := c.Leader(); err != nil || leader != c.Servers[0] {
		t.Errorf("Leader() = %v, %v", leader, err)
	}
	_, err = c.NewToken(`node { policy = "read" }`)
	must(t, err)

	n2 := c.Clients[1]
	withPort := func(job *api.Job) *api.Job {
		job.TaskGroups[0].Networks = []*api.NetworkResource{{ReservedPorts: []api.Port{{Label: "p", Value: StaticPort}}}}
		return job
	}
	must(t, c.RunOn(ctx, withPort(ServiceJob("web", 1)), n2))
	allocs, _, err := c.API.Jobs().Allocations("web", false, nil)
	must(t, err)
	_, err = os.Stat(n2.AllocDir(allocs[0].ID))
	must(t, err)

	plan, _, err := c.API.Jobs().Plan(withPort(ServiceJob("web", 3)), false, nil)
	must(t, err)
	if len(plan.FailedTGAllocs) == 0 {
		t.Error("a static port fits three times on two nodes")
	}

	must(t, n2.Restart(ctx))
	must(t, c.Close())
	must(t, c.Close())
	if _, err := os.Stat(c.Dir); !os.IsNotExist(err) {
		t.Errorf("%s is still there: %v", c.Dir, err)
	}
}
