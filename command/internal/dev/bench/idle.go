package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/standin"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	stuckJobs = 300
	window    = 30 * time.Second
)

// stuckDrain starts a drain of 300 jobs, in a cluster of 5,000 allocations, that
// cannot end: nothing on its nodes ever starts or stops, so every part stays open.
func (b *bench) stuckDrain(fleet *standin.Fleet, env []string) (waiter *run, node string) {
	addNodes(fleet, "bulk", 0, 47)
	for i := range 47 {
		job := lightJob(fmt.Sprint("bulk-", i), 100)
		job.Constrain(api.NewConstraint("${node.class}", "=", "bulk"))
		must(b.Run(job))
	}
	node = must(fleet.Add("a", "service"))
	for i := range stuckJobs {
		job := lightJob(fmt.Sprintf("service-%03d", i), 1)
		job.Constrain(api.NewConstraint("${node.class}", "=", "service"))
		must(b.Run(job))
	}
	check(fleet.Quiet(b.ctx))
	must(fleet.Add("b", "service"))

	waiter = b.start(env, b.ours, "node-drain-wait", "-force", "-preflight=off", node)
	b.await("the replacements", func() bool {
		b.sleep(time.Second)
		waiter.goesOn()
		return !slices.ContainsFunc(b.allocations(), func(a *api.AllocationListStub) bool { return a.NodeID == node })
	})
	return waiter, node
}

// idle measures one long wait.
func (b *bench) idle() {
	proxy, env := b.metered()
	defer proxy.Close()
	r, _ := b.stuckDrain(b.standIns(), env)
	defer r.kill()
	b.sleep(30 * time.Second)
	early := r.status("VmRSS:")
	proxy.ResetStats()
	b.sleep(window)
	figure("Requests while nothing changes, 300 jobs open", float64(proxy.Stats().Requests)/window.Seconds(), "a second")
	figure("Connections at most", float64(proxy.Stats().MaxConnections), "")

	// These are the last jobs in order, which no blocking query covers.
	var slowest time.Duration
	for i := range 8 {
		job := fmt.Sprintf("service-%03d", stuckJobs-1-i)
		live := b.allocations()
		old := live[slices.IndexFunc(live, func(a *api.AllocationListStub) bool { return a.JobID == job })]
		b.sleep(time.Duration(i) * 300 * time.Millisecond)
		must(b.API.Allocations().Stop(&api.Allocation{ID: old.ID}, nil))
		changed := time.Now()
		b.await("the change to show", func() bool { return r.said(fmt.Sprintf("%q (%s) replaced by", old.ID[:8], old.Name)) })
		slowest = max(slowest, time.Since(changed))
	}
	figure("The slowest of 8 changes to be shown", slowest.Seconds(), "s")

	figure("Memory once the wait has settled", early, "MB")
	b.sleep(b.soak)
	figure(fmt.Sprintf("Memory after %s", time.Since(r.started).Round(time.Second)), r.status("VmRSS:"), "MB")
}

// waiters measures what 50 waiters on that drain cost the server.
func (b *bench) waiters() {
	waiters := b.sizes(50)[0]
	fleet := b.standIns()
	first, node := b.stuckDrain(fleet, nil)
	first.kill()
	var proxies []*testcluster.Proxy
	for i := range waiters {
		proxy, env := b.ownAddress(i)
		r := b.start(env, b.ours, "node-drain-wait", "-monitor", node)
		defer r.kill()
		b.await("a waiter's blocking queries", func() bool {
			r.goesOn()
			return proxy.Stats().MaxConnections >= 8
		})
		proxies = append(proxies, proxy)
	}
	fmt.Printf("%d waiters, while nothing changes\n", waiters)
	b.target("  the server's processor use", b.load(proxies, window, func() {}).percent, 15, "% of a core")

	fmt.Printf("%d waiters, while another job changes every 2 s\n", waiters)
	count := 0
	b.load(proxies, window, func() {
		count++
		job := lightJob("bulk-busy", 1+count%2)
		job.Constrain(api.NewConstraint("${node.class}", "=", "bulk"))
		must(b.Run(job))
	})
}

// during calls step every two seconds, for a time.
func (b *bench) during(d time.Duration, step func()) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		step()
		b.sleep(min(2*time.Second, time.Until(end)))
	}
}
