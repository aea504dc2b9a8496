// Command bench runs nomad-ext and Nomad's own CLI side by side on real
// clusters, and prints medians and ratios. It reads /proc, so it needs Linux.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// bench is one section's cluster. Its methods panic with a failure when they
// cannot go on, which keeps the measurements readable.
type bench struct {
	*testcluster.Cluster
	options
	ctx context.Context
	// missed is set once a target is missed or a measured run fails.
	missed   bool
	cleanups []func() error
}

type options struct {
	// ours is the nomad-ext to measure.
	ours string
	// earlier is another build to compare it with.
	earlier string
	soak    time.Duration
	scaleBy float64
	pause   bool
	trace   bool
}

type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

type section struct {
	name string
	run  func(*bench)
	// clients is how many real clients the section starts with.
	clients int
}

// serversSection is the only one with three servers.
const serversSection = "servers"

var sections = []section{
	{"small", (*bench).small, 2},
	{"drain", (*bench).drain, 2},
	{"idle", (*bench).idle, 0},
	{"waiters", (*bench).waiters, 0},
	{"queue", (*bench).queue, 0},
	{"history", (*bench).history, 0},
	{"plan", (*bench).plan, 0},
	{"check", (*bench).check, 0},
	{"retire", (*bench).retire, 0},
	{"nodes", (*bench).nodes, 0},
	{"waves", (*bench).waves, 2},
	{"jobs", (*bench).jobs, 2},
	{"restart", (*bench).restart, 2},
	{"guard", (*bench).guard, 0},
	{"save", (*bench).save, 1},
	{serversSection, (*bench).servers, 0},
}

var errMissed = errors.New("a target was missed, or a run failed")

func main() {
	var o options
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	flag.StringVar(&o.ours, "binary", "bin/nomad-ext", "the nomad-ext to measure")
	flag.StringVar(&o.earlier, "against", "", "compare with this other build of nomad-ext, in place of every section")
	flag.DurationVar(&o.soak, "soak", 0, "how much longer to keep the idle wait open before its memory is read")
	flag.Float64Var(&o.scaleBy, "scale", 1, "a factor for the numbers of nodes, jobs and waiters")
	flag.BoolVar(&o.pause, "pause", false, "keep each section's cluster until Ctrl-C, for profiling")
	flag.BoolVar(&o.trace, "trace", false, "print each request that is counted")
	only := flag.String("only", strings.Join(names, ","), "the sections to run")
	flag.Parse()
	chosen := strings.Split(*only, ",")
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			fmt.Fprintf(os.Stderr, "There is no section %q; choose from %s\n", name, strings.Join(names, ", "))
			os.Exit(1)
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := 0
	run := slices.DeleteFunc(slices.Clone(sections), func(s section) bool { return !slices.Contains(chosen, s.name) })
	if o.earlier != "" {
		run = []section{{"against", (*bench).against, 2}}
	}
	for _, s := range run {
		if ctx.Err() != nil {
			break
		}
		if err := s.measure(ctx, o); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", s.name, err)
			code = 1
		}
	}
	stop()
	os.Exit(code)
}

func (s section) measure(interrupted context.Context, o options) (err error) {
	ctx, cancel := context.WithTimeout(interrupted, 20*time.Minute+o.soak)
	defer cancel()
	clients := slices.Repeat([]testcluster.Client{{MemoryMB: 1 << 20, CPU: 1 << 20}}, s.clients)
	// Killed and stand-in clients must stay ready, to hold allocations that cost nothing.
	config := testcluster.Config{Clients: clients, HeartbeatGrace: 3*time.Hour + o.soak}
	if s.name == serversSection {
		config.Servers = 3
	}
	cluster, err := testcluster.Start(ctx, config)
	if err != nil {
		return err
	}
	b := &bench{Cluster: cluster, options: o, ctx: ctx}
	defer func() {
		cancel()
		for _, cleanup := range b.cleanups {
			_ = cleanup()
		}
		_ = cluster.Close()
		if cause := recover(); cause != nil {
			stopped, ok := cause.(failure)
			if !ok {
				panic(cause)
			}
			err = stopped
		}
	}()
	fmt.Printf("\n== %s (Nomad %s)\n", s.name, cluster.Version())
	s.run(b)
	if o.pause {
		fmt.Printf("The server is process %d; %s\n", cluster.Servers[0].PID(), strings.Join(cluster.Env(), " "))
		<-interrupted.Done()
	}
	if b.missed {
		return errMissed
	}
	return nil
}

// sizes applies -scale.
func (b *bench) sizes(sizes ...int) []int {
	for i, size := range sizes {
		sizes[i] = max(1, int(float64(size)*b.scaleBy))
	}
	return sizes
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

// compare prints the medians of both sides, and ours as a share of theirs.
func compare(what, unit, other string, ours, theirs []float64) {
	a := median(ours)
	b := median(theirs)
	ratio := fmt.Sprintf("%.1f times", a/b)
	if a < b {
		ratio = fmt.Sprintf("1/%.1f", b/a)
	}
	fmt.Printf("%-52s %8.1f %-2s  %s %8.1f %-2s  ratio %s  n=%d\n", what, a, unit, other, b, unit, ratio, len(ours))
}

func figure(what string, value float64, unit string) {
	fmt.Printf("%-52s %8.1f %s\n", what, value, unit)
}
