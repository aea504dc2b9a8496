package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// waves times six instances that move one at a time.
func (b *bench) waves() {
	const count = 6
	job := lightJob("web", count)
	job.TaskGroups[0].Migrate.MaxParallel = new(1)
	// Without a deployment, the first instances would get no health status.
	job.TaskGroups[0].Update.MaxParallel = new(count)
	check(b.RunOn(b.ctx, job, b.Clients[0]))
	b.start(nil, b.ours, "job-wait", "web").succeeds()
	fmt.Println("Six waves")
	b.countedDrain(count)
	b.race(count, 5, 0.5)
}

// jobs times the drain of many jobs of one instance.
func (b *bench) jobs() {
	for _, size := range []struct{ jobs, rounds, requests int }{{40, 5, 220}, {300, 3, 1200}} {
		count := b.sizes(size.jobs)[0]
		b.submit(b.Clients[0], b.Clients[1], count)
		b.await("health", func() bool { return b.countHealthy() == count })
		fmt.Printf("%d jobs of one instance\n", count)
		counted := b.countedDrain(count)
		b.target("  requests", float64(counted.requests), float64(size.requests), "")
		b.target("  connections at most", float64(counted.connections), 12, "")
		b.race(count, size.rounds, 0.8)
	}
}

// countedDrain drains the first client through a proxy, which would slow a timed run.
func (b *bench) countedDrain(count int) cost {
	counted := b.costBehind(nil, 0, "node-drain-wait", b.Clients[0].NodeID)
	b.restoreAndTurn(count)
	return counted
}

// race times our drain and Nomad's in turn, until the last of count replacements is healthy.
func (b *bench) race(count, rounds int, share float64) {
	var times [2][]float64
	for range rounds {
		for side, command := range [][]string{{b.ours, "node-drain-wait"}, {b.Binary, "node", "drain", "-enable", "-yes"}} {
			from := b.Clients[0].NodeID
			r := b.start(nil, command[0], append(command[1:], from)...).succeeds()
			times[side] = append(times[side], b.lastReplacement(from, count).Sub(r.started).Seconds())
			b.restoreAndTurn(count)
		}
	}
	compare("  until the last replacement is healthy", "s", "nomad", times[0], times[1])
	fmt.Printf("    each run: %.2f against %.2f\n", times[0], times[1])
	b.target("  as a share of Nomad's time", median(times[0])/median(times[1]), share, "")
}

// lastReplacement waits for count healthy allocations off a node, and gives the time
// at which its client found the last one healthy.
func (b *bench) lastReplacement(from string, count int) (last time.Time) {
	var moved []*api.AllocationListStub
	b.await("the replacements", func() bool {
		// Asking more often would take processor time from the clients.
		b.sleep(time.Second)
		moved = slices.DeleteFunc(b.allocations(), func(a *api.AllocationListStub) bool { return a.NodeID == from || !healthy(a) })
		return len(moved) == count
	})
	for _, a := range moved {
		if a.DeploymentStatus.Timestamp.After(last) {
			last = a.DeploymentStatus.Timestamp
		}
	}
	return last
}

func (b *bench) restoreAndTurn(count int) {
	b.start(nil, b.ours, "node-restore", "-force", b.Clients[0].NodeID).succeeds()
	b.turn(count)
}
