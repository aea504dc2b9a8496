package main

import (
	"errors"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// servers measures the longest time without a write while three servers are restarted: by
// server-roll, and by the usual script, which restarts, sleeps, and waits for autopilot.
func (b *bench) servers() {
	restart := func(server *testcluster.Agent) error { return errors.Join(server.Stop(), server.Restart(b.ctx)) }
	check(b.AwaitVoters(b.ctx))

	gap := b.ProbeWrites()
	b.sleep(20 * time.Second)
	figure("Longest time without a write, with no restart", gap().Seconds(), "s")

	var failures error
	request, stop := b.OnRequest(func(name string) { failures = errors.Join(failures, restart(b.Server(name))) })
	gap = b.ProbeWrites()
	r := b.start(nil, b.ours, "server-roll", "-yes", "-exec="+request+" $NOMAD_EXT_SERVER_NAME").succeeds()
	ours := gap()
	stop()
	check(failures)

	check(b.AwaitVoters(b.ctx))
	gap = b.ProbeWrites()
	for _, server := range b.Servers {
		check(restart(server))
		b.sleep(2 * time.Second)
		b.await("autopilot to be healthy", func() bool {
			health, _, err := b.API.Operator().AutopilotServerHealth(nil)
			return err == nil && health.Healthy
		})
	}
	theirs := gap()

	compare("Longest time without a write", "s", "script", []float64{ours.Seconds()}, []float64{theirs.Seconds()})
	b.target("  that of server-roll", ours.Seconds(), 0.3, "s")
	figure("  its whole time", r.ended.Sub(r.started).Seconds(), "s")
}
