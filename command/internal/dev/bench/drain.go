package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// lastJob is the service whose replacement the benchmark holds back.
const lastJob = "the-last"

// drain measures real drains of 1 and 50 jobs.
func (b *bench) drain() {
	latch := b.runLastJob()
	for _, count := range []int{1, 50} {
		b.submit(b.Clients[0], b.Clients[1], count)
		b.await("health", func() bool { return b.countHealthy() == count })
		var ours, bare, extra []float64
		for range 5 {
			exit, query := b.lastHealthy(b.ours, latch, count)
			ours = append(ours, ms(exit))
			bare = append(bare, ms(query))
			extra = append(extra, ms(exit-query))
			b.restoreAndTurn(count)
		}
		compare(fmt.Sprintf("The last replacement is healthy -> exit, %d jobs", count), "ms", "query", ours, bare)
		figure("  of which after the bare query had returned", median(extra), "ms")
		if count == 1 {
			b.target("  to the exit", median(ours), 60, "ms")
		}
	}

	var received [2][]float64
	for side, command := range [][]string{{b.ours, "node-drain-wait"}, {b.Binary, "node", "drain", "-enable", "-yes"}} {
		proxy, env := b.metered()
		b.start(env, command[0], append(command[1:], b.Clients[0].NodeID)...).succeeds()
		received[side] = []float64{float64(proxy.Stats().BytesToClient) / 1000}
		check(proxy.Close())
		b.restoreAndTurn(50)
	}
	compare("Bytes received for a drain of 50 jobs", "kB", "nomad", received[0], received[1])
}

// runLastJob starts the service whose replacements wait for the file that it names.
func (b *bench) runLastJob() string {
	latch := filepath.Join(b.Dir, "latch")
	check(os.WriteFile(latch, nil, 0o644))
	job := lightJob(lastJob, 1)
	job.TaskGroups[0].AddTask(testcluster.Prestart("hold", fmt.Sprintf("until [ -e %s ]; do sleep 0.2; done", latch)))
	check(b.RunOn(b.ctx, job, b.Clients[0]))
	return latch
}

// lastHealthy gives the times from the server's stamp on the last health verdict
// to our exit, and to the return of a bare blocking query for it.
func (b *bench) lastHealthy(binary, latch string, count int) (exit, query time.Duration) {
	check(os.Remove(latch))
	var env []string
	if b.trace {
		proxy, proxied := b.metered()
		defer proxy.Close()
		env = proxied
	}
	r := b.start(env, binary, "node-drain-wait", b.Clients[0].NodeID)
	b.await("the others", func() bool {
		return b.countHealthy() == count-1 &&
			!slices.ContainsFunc(b.allocations(), func(a *api.AllocationListStub) bool { return a.NodeID == b.Clients[0].NodeID })
	})
	// The old ones stop, and the command settles down to wait.
	b.sleep(3 * time.Second)
	r.goesOn()
	check(os.WriteFile(latch, nil, 0o644))
	for index := uint64(1); ; {
		list, meta, err := b.API.Jobs().Allocations(lastJob, false, (&api.QueryOptions{WaitIndex: index}).WithContext(b.ctx))
		returned := time.Now()
		check(err)
		if i := slices.IndexFunc(list, func(a *api.AllocationListStub) bool {
			return a.NodeID == b.Clients[1].NodeID && a.DesiredStatus == "run" && healthy(a)
		}); i >= 0 {
			stamp := time.Unix(0, list[i].ModifyTime)
			return r.succeeds().ended.Sub(stamp), returned.Sub(stamp)
		}
		index = meta.LastIndex
	}
}
