// Command bench runs nomad-ext and Nomad's own CLI side by side on real
// clusters, and prints medians and ratios. It reads /proc, so it needs Linux.
package main

import (
	"context"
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
}

type options struct {
	// ours is the nomad-ext to measure.
	ours string
	soak time.Duration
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
}

func main() {
	var o options
	flag.StringVar(&o.ours, "binary", "bin/nomad-ext", "the nomad-ext to measure")
	flag.DurationVar(&o.soak, "soak", 0, "how much longer to keep the idle wait open before its memory is read")
	only := flag.String("only", "small,drain,scale,idle", "the sections to run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code := 0
	for _, s := range []section{{"small", (*bench).small}, {"drain", (*bench).drain}, {"scale", (*bench).scale}, {"idle", (*bench).idle}} {
		if !slices.Contains(strings.Split(*only, ","), s.name) || ctx.Err() != nil {
			continue
		}
		if err := s.measure(ctx, o); err != nil {
			fmt.Fprintf(os.Stderr, "%s: %v\n", s.name, err)
			code = 1
		}
	}
	stop()
	os.Exit(code)
}

func (s section) measure(ctx context.Context, o options) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Minute+o.soak)
	defer cancel()
	big := testcluster.Client{MemoryMB: 1 << 20, CPU: 1 << 20}
	// Killed clients must stay ready, to hold allocations that cost nothing.
	cluster, err := testcluster.Start(ctx, testcluster.Config{Clients: []testcluster.Client{big, big}, HeartbeatGrace: time.Hour + o.soak})
	if err != nil {
		return err
	}
	defer func() {
		cancel()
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
	s.run(&bench{Cluster: cluster, options: o, ctx: ctx})
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

// compare prints the medians of both sides, and ours as a share of theirs.
func compare(what, unit, other string, ours, theirs []float64) {
	a, b := median(ours), median(theirs)
	ratio := fmt.Sprintf("%.1f times", a/b)
	if a < b {
		ratio = fmt.Sprintf("1/%.1f", b/a)
	}
	fmt.Printf("%-52s %8.1f %-2s  %s %8.1f %-2s  ratio %s  n=%d\n", what, a, unit, other, b, unit, ratio, len(ours))
}

func figure(what string, value float64, unit string) {
	fmt.Printf("%-52s %8.1f %s\n", what, value, unit)
}
