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
			b.turn(count)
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
		b.turn(50)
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
	r := b.start(nil, binary, "node-drain-wait", b.Clients[0].NodeID)
	b.await("the others", func() bool {
		return b.countHealthy() == count-1 && (r.said("nothing more to evict") || r.said("no drain left")) &&
			!slices.ContainsFunc(b.allocations(), func(a *api.AllocationListStub) bool { return a.NodeID == b.Clients[0].NodeID })
	})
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

// scale measures real drains as the jobs and the cluster grow.
func (b *bench) scale() {
	for _, size := range []struct{ jobs, cluster int }{{30, 500}, {30, 4730}, {300, 5000}} {
		b.submit(b.Clients[0], b.Clients[1], size.jobs)
		b.fill(size.cluster)
		b.await("health", func() bool { return b.countHealthy() == size.jobs })
		fmt.Printf("%d jobs in a cluster of %d allocations\n", size.jobs, size.cluster)
		node := b.Clients[0].NodeID

		var plans, own, server []float64
		for range 3 {
			before := b.serverCPU()
			r := b.start(nil, b.ours, "node-drain-plan", node).succeeds()
			plans = append(plans, ms(r.ended.Sub(r.started)))
			own = append(own, r.cpuSeconds()*1000)
			server = append(server, ms(b.serverCPU()-before))
		}
		figure("  node-drain-plan", median(plans), "ms")
		figure("  its processor time", median(own), "ms")
		figure("  the server's processor time", median(server), "ms")

		proxy, env := b.metered()
		ours := b.start(env, b.ours, "node-drain-wait", node).watched()
		b.await("the drain", func() bool {
			info, _, err := b.API.Nodes().Info(node, nil)
			check(err)
			return info.DrainStrategy != nil
		})
		theirs := b.start(nil, b.Binary, "node", "drain", "-monitor", node).watched()
		ours.succeeds()
		stats := proxy.Stats()
		figure("  node-drain-wait, plan included", ours.ended.Sub(ours.started).Seconds(), "s")
		figure("  its processor time", ours.cpuSeconds()*1000, "ms")
		figure("  its requests", float64(stats.Requests), fmt.Sprintf("(%.1f a job)", float64(stats.Requests)/float64(size.jobs)))
		figure("  its connections at most", float64(stats.MaxConnections), "")
		compare("  its peak memory", "MB", "nomad", []float64{ours.peakMB()}, []float64{theirs.succeeds().peakMB()})
		check(proxy.Close())
		b.turn(size.jobs)
	}
}
