package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// queue measures what hosts that wait for a turn cost the server, as they grow tenfold.
func (b *bench) queue() {
	fleet := b.standIns()
	// It keeps the turn until it is restored.
	first := must(fleet.Add("first", ""))
	b.drainInTurn(nil, first).succeeds()

	var proxies []*testcluster.Proxy
	var waiters []*run
	var loads []load
	for _, hosts := range b.sizes(50, 500) {
		for i := len(waiters); i < hosts; i++ {
			proxy, env := b.ownAddress(i)
			r := b.joinQueue(env, must(fleet.Add(fmt.Sprintf("host-%04d", i), "")))
			proxies = append(proxies, proxy)
			waiters = append(waiters, r)
		}
		fmt.Printf("%d hosts in the queue\n", hosts)
		for _, r := range waiters {
			r.forget()
		}
		// A whole round of the slowest heartbeat.
		loads = append(loads, b.load(proxies, time.Minute, func() {}))
		if slices.ContainsFunc(waiters, func(r *run) bool { return r.said("Nomad") }) {
			// A server that gets no processor time uses none.
			check(errors.New("hosts complained of Nomad, so the figure does not count"))
		}
	}
	b.target("  the server's processor use", loads[1].percent, 15, "% of a core")
	b.target("  growth of their requests", loads[1].requests/loads[0].requests, 12, "times")
	for _, r := range waiters {
		r.goesOn()
	}
}

func (b *bench) drainInTurn(env []string, node string) *run {
	return b.start(env, b.ours, "node-drain-wait", "-max-concurrent=1", node)
}

// joinQueue starts a host's drain, and waits until it is queued. On a busy machine, one
// start in hundreds outlasts the seconds that an address gets for its first answer.
func (b *bench) joinQueue(env []string, node string) *run {
	r := b.drainInTurn(env, node)
	b.await("a place in the queue", func() bool {
		if r.said("Cannot reach Nomad") {
			fmt.Println("  a host could not reach Nomad in time, and starts again")
			r = b.drainInTurn(env, node)
		}
		if r.said("Waiting for a turn") {
			return true
		}
		if !r.said("Cannot reach Nomad") {
			r.goesOn()
		}
		return false
	})
	return r
}

// ownAddress is metered for the ith of many hosts. Each has its own loopback address,
// because an agent limits the connections from one.
func (b *bench) ownAddress(i int) (*testcluster.Proxy, []string) {
	const inABlock = 250
	proxy, env := b.metered()
	b.cleanups = append(b.cleanups, proxy.Close)
	proxy.SetSource(netip.AddrFrom4([4]byte{127, 0, byte(i / inABlock), byte(2 + i%inABlock)}))
	return proxy, env
}

// load is what many waiting processes cost the server.
type load struct {
	// percent is of one core, and requests are for each second.
	percent, requests float64
}

// load lets the processes behind some proxies settle, and then measures them for a time.
func (b *bench) load(proxies []*testcluster.Proxy, period time.Duration, meanwhile func()) load {
	b.during(window, meanwhile)
	for _, proxy := range proxies {
		proxy.ResetStats()
	}
	before := b.serverCPU()
	b.during(period, meanwhile)
	l := load{percent: 100 * (b.serverCPU() - before).Seconds() / period.Seconds()}
	var bytes float64
	var all []testcluster.Stats
	for _, proxy := range proxies {
		stats := proxy.Stats()
		l.requests += float64(stats.Requests) / period.Seconds()
		bytes += float64(stats.BytesToClient)
		all = append(all, stats)
	}
	fmt.Printf("  %.1f%% of a core; %.1f requests and %.0f kB a second\n    %s\n",
		l.percent, l.requests, bytes/1000/period.Seconds(), commonest(all...))
	return l
}
