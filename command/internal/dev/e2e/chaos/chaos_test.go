package chaos

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

var (
	runs      = flag.Int("runs", 0, "how many seeds to run; 0 runs a few fixed ones")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seedList  = flag.String("seeds", "", "run these seeds instead, separated by commas")
	clusters  = flag.Int("clusters", 3, "how many clusters to run side by side")
	binary    = flag.String("product", "", "the absolute path of a nomad-ext to run, instead of building this checkout")
	plots     = flag.String("plots", "", "of those seeds, run only the ones with these plots, separated by commas")
	verbose   = flag.Bool("account", false, "print the journal and the output of seeds that pass too")
	listOnly  = flag.Bool("describe", false, "print the seeds' scenarios, and run nothing")
)

const root = "../../../../.."

// fixedSeeds are quick: two hosts that reboot in turn, a drain that is refused, and a restart that is killed.
var fixedSeeds = []uint64{5023, 5028, 5173}

func TestChaos(t *testing.T) {
	scenarios := chooseScenarios(t)
	if *listOnly {
		for _, s := range scenarios {
			t.Logf("seed %d: %s", s.seed, s)
		}
		return
	}
	scripts, err := filepath.Abs("testdata")
	must(t, err)
	c := &campaign{product: findProduct(t), scripts: scripts, counts: map[string]int{}, wrong: map[string][]uint64{}}

	// Tasks outlive their agents, so Ctrl-C ends the test only between seeds.
	interrupt, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	queue := make(chan *scenario, len(scenarios))
	for _, s := range scenarios {
		queue <- s
	}
	close(queue)
	var workers sync.WaitGroup
	for range *clusters {
		workers.Go(func() { c.work(interrupt, t, queue) })
	}
	workers.Wait()
	if interrupt.Err() != nil {
		t.Error("interrupted")
	}
	t.Log(c.summary())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// chooseScenarios puts those that can share a cluster next to each other.
func chooseScenarios(t *testing.T) []*scenario {
	var seeds []uint64
	for text := range strings.FieldsFuncSeq(*seedList, func(r rune) bool { return r == ',' }) {
		seed, err := strconv.ParseUint(text, 10, 64)
		must(t, err)
		seeds = append(seeds, seed)
	}
	if *runs < 0 || *clusters < 1 || (*runs > 0 && len(seeds) > 0) {
		t.Fatal("give -runs or -seeds, not both, and at least one cluster")
	}
	for i := range uint64(*runs) {
		seeds = append(seeds, *firstSeed+i)
	}
	if len(seeds) == 0 {
		seeds = fixedSeeds
	}
	var scenarios []*scenario
	for _, seed := range seeds {
		s := newScenario(seed)
		if *plots == "" || slices.Contains(strings.Split(*plots, ","), string(s.plot)) {
			scenarios = append(scenarios, s)
		}
	}
	slices.SortStableFunc(scenarios, func(a, b *scenario) int { return cmp.Compare(a.shape(), b.shape()) })
	return scenarios
}

func findProduct(t *testing.T) string {
	path := *binary
	if path == "" {
		path = filepath.Join(t.TempDir(), "nomad-ext")
		build := exec.Command("go", "build", "-trimpath", "-o", path, ".")
		build.Dir = root
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		out, err := build.CombinedOutput()
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
	}
	return path
}

// campaign runs seeds and counts what comes of them.
type campaign struct {
	product string
	scripts string

	mu     sync.Mutex
	counts map[string]int
	// wrong holds the seeds that showed each kind of wrong answer.
	wrong map[string][]uint64
}

// work runs seeds one after another, on one cluster for as long as that will do.
func (c *campaign) work(ctx context.Context, t *testing.T, queue <-chan *scenario) {
	var cluster *site
	var current shape
	discard := func() {
		if cluster == nil {
			return
		}
		if err := cluster.Close(); err != nil {
			t.Error(err)
		}
		cluster = nil
	}
	defer discard()
	for s := range queue {
		if ctx.Err() != nil {
			return
		}
		if s.shape() != current {
			discard()
		}
		current = s.shape()
		t.Run(fmt.Sprint(s.seed), func(t *testing.T) {
			if cluster == nil {
				var err error
				cluster, err = startCluster(t.Context(), current)
				must(t, err)
			}
			if !c.runSeed(t, cluster, s) {
				discard()
			}
		})
	}
}

// runSeed reports whether the cluster can be used again.
func (c *campaign) runSeed(t *testing.T, cluster *site, s *scenario) bool {
	start := time.Now()
	r := &run{scenario: s, cluster: cluster, product: c.product, scripts: c.scripts}
	err := r.perform()
	r.abandon()
	c.record(r, err)

	report := fmt.Sprintf("seed %d on Nomad %s took %s: %s\n", s.seed, cluster.Version(), time.Since(start).Round(time.Second), s)
	for _, ruling := range r.rulings {
		report += ruling.String() + "\n"
	}
	switch {
	case err != nil:
		t.Errorf("%sthe harness failed: %v\n%s", report, err, r.account())
		return false
	case slices.ContainsFunc(r.rulings, func(r ruling) bool { return r.class != right }):
		t.Error(report + r.account())
	case *verbose:
		t.Log(report + r.account())
	default:
		t.Log(report)
	}
	if err := r.clear(); err != nil {
		t.Logf("the next seed gets a new cluster: %v", err)
		return false
	}
	return true
}

func (c *campaign) record(r *run, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts["seeds"]++
	c.counts["seeds with the plot "+string(r.scenario.plot)]++
	if err != nil {
		c.counts["seeds that the harness could not finish"]++
	}
	for _, ruling := range r.rulings {
		name := ruling.attempt.name()
		if ruling.class == right {
			c.counts[fmt.Sprintf("right: %s exit %d", name, ruling.attempt.code)]++
			continue
		}
		kind := fmt.Sprintf("%s: %s: %s", ruling.class, name, ruling.finding.kind)
		c.wrong[kind] = slices.Compact(append(c.wrong[kind], r.scenario.seed))
	}
}

func (c *campaign) summary() string {
	text := "in all:\n"
	for _, name := range slices.Sorted(maps.Keys(c.counts)) {
		text += fmt.Sprintf("%4d %s\n", c.counts[name], name)
	}
	for _, kind := range slices.Sorted(maps.Keys(c.wrong)) {
		text += fmt.Sprintf("%4d %s, in seeds %v\n", len(c.wrong[kind]), kind, c.wrong[kind])
	}
	return text
}
