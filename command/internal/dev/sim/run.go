package sim

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

var (
	seedCount  = flag.Int("seeds", 5, "how many seeds each seeded simulation runs")
	shard      = flag.String("shard", "1/1", "which share of the seeds to run, as in 2/4")
	traceReads = flag.Bool("trace-reads", false, "put reads in the trace too")
	showTrace  = flag.Bool("trace-sim", false, "log the trace and output of simulations that pass too")
)

// stallLimit is how much real time one scene may take.
const stallLimit = time.Minute

func init() {
	// The channel is made on first use, and must belong to no bubble.
	crash.Context().Done()
	// One process acts at a time, so more threads only add handovers. With these two
	// settings a seed takes less than half the time; -shard uses the other cores.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(800)
}

// Nodes describes a cluster of ordinary clients, named "n1", "n2"...
func Nodes(count int) nomad.Config { return nomad.Config{Nodes: make([]nomad.NodeConfig, count)} }

// Run plays a scene once.
func Run(t *testing.T, config nomad.Config, scene func(*World)) {
	t.Helper()
	// The commands must not see the developer's own cluster, or service manager.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "NOMAD_") || strings.HasPrefix(name, "CONSUL_") || name == "NOTIFY_SOCKET" {
			t.Setenv(name, "")
		}
	}
	cryptotest.SetGlobalRandom(t, config.Seed)
	watchdog := time.AfterFunc(stallLimit, func() { reportStall(t.Name()) })
	defer watchdog.Stop()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, config)
		defer w.close()
		scene(w)
	})
}

// reportStall ends the tests, and shows the goroutines that keep time from passing.
func reportStall(test string) {
	stacks := make([]byte, 16<<20)
	stacks = stacks[:runtime.Stack(stacks, true)]
	for stack := range strings.SplitSeq(string(stacks), "\n\n") {
		state, _, _ := strings.Cut(stack, "\n")
		if strings.Contains(state, "synctest bubble") && !strings.Contains(state, "(durable)") {
			fmt.Fprint(os.Stderr, stack, "\n\n")
		}
	}
	fmt.Fprintf(os.Stderr, "FAIL: %s is stalled. Is a mutex held across a request, or does a loop never wait?\n", test)
	os.Exit(1)
}

// Seeds plays a scene once for each seed from 1 to -seeds, and stops at the first that fails.
func Seeds(t *testing.T, config nomad.Config, scene func(*World)) {
	t.Helper()
	var first, every int
	if _, err := fmt.Sscanf(*shard, "%d/%d", &first, &every); err != nil || first < 1 || first > every {
		t.Fatalf("-shard=%s is no share such as 2/4", *shard)
	}
	for seed := first; seed <= *seedCount && !t.Failed(); seed += every {
		config.Seed = uint64(seed)
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { Run(t, config, scene) })
	}
}

// EachWrite plays a scene for n = 1, 2..., in which a fault is armed for the nth write
// of a process. The last is the one whose process makes fewer, and so meets no fault.
func EachWrite(t *testing.T, config nomad.Config, scene func(w *World, n int)) {
	t.Helper()
	const mostWrites = 500
	for n, last := 1, false; !last && !t.Failed() && n <= mostWrites; n++ {
		t.Run(fmt.Sprint("write=", n), func(t *testing.T) {
			Run(t, config, func(w *World) {
				scene(w, n)
				last = w.faultsRemain()
				if last && n == 1 {
					w.Error("the process made no write")
				}
				if !last && n == mostWrites {
					w.Errorf("the process makes more than %d writes, or the scene arms no fault", mostWrites)
				}
			})
		})
	}
}
