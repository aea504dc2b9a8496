package main

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// idle measures a drain of 300 jobs that cannot end, because both clients are
// dead: every one of its parts stays open.
func (b *bench) idle() {
	const jobs, window = 300, 40 * time.Second
	check(b.Clients[0].Kill())
	check(b.Clients[1].Kill())
	b.submit(b.Clients[0], b.Clients[1], jobs)
	b.fill(5000)
	node := b.Clients[0].NodeID

	proxy, env := b.metered()
	defer proxy.Close()
	r := b.start(env, b.ours, "node-drain-wait", "-force", node)
	defer r.kill()
	b.await("the replacements", func() bool {
		b.sleep(time.Second)
		return !slices.ContainsFunc(b.allocations(), func(a *api.AllocationListStub) bool { return a.NodeID == node })
	})
	b.sleep(15 * time.Second)
	early := r.status("VmRSS:")
	proxy.ResetStats()
	b.sleep(window)
	figure("Requests while nothing changes, 300 jobs open", float64(proxy.Stats().Requests)/window.Seconds(), "a second")
	figure("Connections at most", float64(proxy.Stats().MaxConnections), "")

	// These are the last jobs in order, which no blocking query covers.
	var slowest time.Duration
	for i := range 8 {
		job := fmt.Sprintf("service-%03d", jobs-1-i)
		live := b.allocations()
		old := live[slices.IndexFunc(live, func(a *api.AllocationListStub) bool { return a.JobID == job })]
		b.sleep(time.Duration(i) * 300 * time.Millisecond)
		must(b.API.Allocations().Stop(&api.Allocation{ID: old.ID}, nil))
		changed := time.Now()
		b.await("the change to show", func() bool { return r.said(fmt.Sprintf("%q (%s) replaced by", old.ID[:8], old.Name)) })
		slowest = max(slowest, time.Since(changed))
	}
	figure("The slowest of 8 changes to be shown", slowest.Seconds(), "s")

	b.crowd(node, window)
	figure("Memory once the wait has settled", early, "MB")
	b.sleep(b.soak)
	figure(fmt.Sprintf("Memory after %s", time.Since(r.started).Round(time.Second)), r.status("VmRSS:"), "MB")
}

// crowd measures what 50 more waiters on that drain cost the server. Each has its
// own address, because an agent limits the connections from one.
func (b *bench) crowd(node string, window time.Duration) {
	const waiters = 50
	load := func() float64 {
		before := b.serverCPU()
		b.sleep(window)
		return 100 * (b.serverCPU() - before).Seconds() / window.Seconds()
	}
	figure("Server processor use with 1 waiter", load(), "% of a core")
	var proxies []*testcluster.Proxy
	for i := range waiters {
		proxy, env := b.metered()
		defer proxy.Close()
		proxy.SetSource(netip.AddrFrom4([4]byte{127, 0, 0, byte(2 + i)}))
		r := b.start(env, b.ours, "node-drain-wait", "-monitor", node)
		defer r.kill()
		b.await("a waiter", func() bool { return r.said("is starting") })
		proxies = append(proxies, proxy)
	}
	for _, proxy := range proxies {
		proxy.ResetStats()
	}
	figure("Server processor use with 50 more", load(), "% of a core")
	var requests, bytes float64
	for _, proxy := range proxies {
		requests, bytes = requests+float64(proxy.Stats().Requests), bytes+float64(proxy.Stats().BytesToClient)
	}
	figure("Their requests together", requests/window.Seconds(), "a second")
	figure("Their traffic together", bytes/1000/window.Seconds(), "kB a second")
}
