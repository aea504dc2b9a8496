package main

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/standin"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// cost is what one run of nomad-ext took. All but seconds stay meaningful on a
// busy machine.
type cost struct {
	exit        int
	seconds     float64
	cpu         float64
	serverCPU   float64
	memoryMB    float64
	receivedMB  float64
	requests    int
	connections int
}

var objectID = regexp.MustCompile(
	`^/v1/(node|job|allocation|evaluation|var/nomad-ext/[a-z/]+|client/allocation|client/fs/[a-z]+)/[^/]+`)

// cost runs nomad-ext through a counting proxy, and prints what it took. An exit
// code other than the one expected is shown with its cause, since an old binary
// is worth measuring even where it fails.
func (b *bench) cost(expected int, args ...string) cost {
	return b.costBehind(standin.AnswerStats, expected, args...)
}

// costBehind is cost with the proxy's intercept.
func (b *bench) costBehind(answer intercept, expected int, args ...string) cost {
	proxy, env := b.metered()
	defer proxy.Close()
	proxy.SetIntercept(b.traced(answer))
	before := b.serverCPU()
	r := b.start(env, b.ours, args...).watched()
	<-r.done
	stats := proxy.Stats()
	c := cost{
		exit:        r.cmd.ProcessState.ExitCode(),
		seconds:     r.ended.Sub(r.started).Seconds(),
		cpu:         r.cpuSeconds(),
		serverCPU:   (b.serverCPU() - before).Seconds(),
		memoryMB:    r.peakMB(),
		receivedMB:  float64(stats.BytesToClient) / 1e6,
		requests:    stats.Requests,
		connections: stats.MaxConnections,
	}
	fmt.Printf("  %s\n    %s\n    %s\n", strings.Join(args, " "), c, commonest(stats))
	if c.exit != expected {
		b.missed = true
		fmt.Printf("    FAILED with exit %d:\n%s\n", c.exit, r.tail())
	}
	return c
}

func (c cost) String() string {
	return fmt.Sprintf(
		"%.1f s; processor %.2f s, the server's %.2f s; %.0f MB of memory; %d requests on %d connections, %.2f MB received",
		c.seconds, c.cpu, c.serverCPU, c.memoryMB, c.requests, c.connections, c.receivedMB)
}

// commonest names the kinds of request that were made most often.
func commonest(all ...testcluster.Stats) string {
	kinds := map[string]int{}
	for _, stats := range all {
		for path, count := range stats.Paths {
			kinds[objectID.ReplaceAllString(path, "/v1/$1/*")] += count
		}
	}
	paths := slices.SortedFunc(maps.Keys(kinds), func(a, b string) int {
		return cmp.Or(kinds[b]-kinds[a], cmp.Compare(a, b))
	})
	var list []string
	for _, path := range paths[:min(len(paths), 5)] {
		list = append(list, fmt.Sprintf("%d %s", kinds[path], strings.TrimPrefix(path, "/v1/")))
	}
	return strings.Join(list, ", ")
}

// target prints a figure beside the most that it may be.
func (b *bench) target(what string, value, limit float64, unit string) {
	result := "met"
	if value > limit {
		result = "MISSED"
		b.missed = true
	}
	fmt.Printf("%-52s %8.2f %s  (target %g: %s)\n", what, value, unit, limit, result)
}
