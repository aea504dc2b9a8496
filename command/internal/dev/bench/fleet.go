package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// lightJob is a service that costs little: no log collector and no deployment.
func lightJob(id string, count int) *api.Job {
	job := testcluster.ServiceJob(id, count)
	group := job.TaskGroups[0]
	group.Update.MaxParallel = new(0)
	group.Tasks[0].LogConfig.Disabled = new(true)
	group.Migrate.HealthyDeadline = new(15 * time.Minute)
	return job
}

// allocations lists the allocations that are meant to run, less the bulk.
func (b *bench) allocations() []*api.AllocationListStub {
	list, _, err := b.API.Allocations().List(&api.QueryOptions{Filter: `DesiredStatus == "run" and JobID not matches "^bulk"`})
	check(err)
	return list
}

func healthy(a *api.AllocationListStub) bool {
	return a.DeploymentStatus != nil && a.DeploymentStatus.Healthy != nil && *a.DeploymentStatus.Healthy
}

func (b *bench) countHealthy() int {
	b.sleep(time.Second)
	return len(slices.DeleteFunc(b.allocations(), func(a *api.AllocationListStub) bool { return !healthy(a) }))
}

func (b *bench) setEligible(node *testcluster.Agent, eligible bool) {
	must(b.API.Nodes().ToggleEligibility(node.NodeID, eligible, nil))
}

// submit puts one-allocation jobs on one of the two clients, until there are count.
func (b *bench) submit(on, other *testcluster.Agent, count int) {
	b.setEligible(other, false)
	for i := len(b.allocations()); i < count; i++ {
		must(b.Run(lightJob(fmt.Sprintf("service-%03d", i), 1)))
	}
	b.await("placement on "+on.Name, func() bool { return len(b.allocations()) == count })
	b.setEligible(other, true)
}

// turn readies the next drain, in the other direction, with no leftovers to list.
func (b *bench) turn(count int) {
	b.await("health", func() bool { return b.countHealthy() == count })
	b.await("the drain's end", func() bool {
		node, _, err := b.API.Nodes().Info(b.Clients[0].NodeID, nil)
		check(err)
		return node.DrainStrategy == nil
	})
	b.setEligible(b.Clients[0], true)
	b.Clients[0], b.Clients[1] = b.Clients[1], b.Clients[0]
	check(b.API.System().GarbageCollect())
	b.sleep(2 * time.Second)
}
