package chaos

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

var (
	runs      = flag.Int("runs", 0, "how many seeds to run; 0 runs a few fixed ones")
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	control   = flag.Bool("control", false, `run "nomad node drain" instead, to show what the oracle catches`)
)

// fixedSeeds end in 0, 1 and 2, and are quick.
var fixedSeeds = []uint64{7, 8, 1}

// patience is how long anything may take once the faults are over.
const patience = 2 * time.Minute

const otherNamespace = "other"

func TestChaos(t *testing.T) {
	seeds := fixedSeeds
	if *runs > 0 {
		seeds = nil
		for i := range uint64(*runs) {
			seeds = append(seeds, *firstSeed+i)
		}
	}
	binary := filepath.Join(t.TempDir(), "nomad-ext")
	build := exec.Command("go", "build", "-trimpath", "-o", binary, ".")
	build.Dir, build.Env = "../../../../..", append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}

	var cluster *testcluster.Cluster
	defer func() {
		if cluster != nil {
			must(t, cluster.Close())
		}
	}()
	classes, codes := map[class]int{}, map[int]int{}
	// Tasks outlive their agents, so Ctrl-C ends the test only between seeds.
	interrupt, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, seed := range seeds {
		if interrupt.Err() != nil {
			t.Error("interrupted")
			break
		}
		passed := t.Run(fmt.Sprint(seed), func(t *testing.T) {
			if cluster == nil {
				cluster = startCluster(t)
			}
			r := &run{t: t, Cluster: cluster, scenario: newScenario(seed)}
			t.Log(r.scenario)
			r.prepare()
			exit := r.drain(binary)
			class, why := r.oracle().classify(exit)
			classes[class]++
			codes[exit.code]++
			t.Logf("%s: exit %d after %s (%s)", class, exit.code, exit.took.Round(100*time.Millisecond), why)
			if class != right && !*control {
				t.Fatalf("%s: %s\n%s\n%s", class, why, exit.output, strings.Join(r.events, "\n"))
			}
			r.clear()
		})
		if !passed && cluster != nil {
			must(t, cluster.Close())
			cluster = nil
		}
	}
	t.Logf("%d seeds: %d right, %d false 0s, %d false failures, %d hangs; exit codes 0, 1, 2: %d, %d, %d",
		len(seeds), classes[right], classes[falseZero], classes[falseFailure], classes[hang], codes[0], codes[1], codes[2])
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// persist repeats a step of the harness until it works: the cluster may be in
// an election.
func persist(what string, step func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var last error
	err := testcluster.WaitFor(ctx, what, func() (bool, error) {
		last = step()
		return last == nil, nil
	})
	return errors.Join(err, last)
}

func startCluster(t *testing.T) *testcluster.Cluster {
	// A client that lost its server retries when a heartbeat succeeds, or after 30 s.
	cluster, err := testcluster.Start(t.Context(), testcluster.Config{
		Servers: 3, Clients: make([]testcluster.Client, 2), ServerHCL: `min_heartbeat_ttl = "1s"`,
	})
	must(t, err)
	if err := persist("a namespace", func() error {
		_, err := cluster.API.Namespaces().Register(&api.Namespace{Name: otherNamespace}, nil)
		return err
	}); err != nil {
		t.Fatal(errors.Join(err, cluster.Close()))
	}
	return cluster
}

// run is one scenario on a cluster.
type run struct {
	t *testing.T
	*testcluster.Cluster
	scenario
	proxy   *testcluster.Proxy
	process *os.Process
	// disks holds the files that each job's replacement must have.
	disks map[string]map[string][]byte

	mu          sync.Mutex
	events      []string
	interrupted bool
}

func (r *run) victim() *testcluster.Agent { return r.Clients[r.seed%2] }
func (r *run) spare() *testcluster.Agent  { return r.Clients[1-r.seed%2] }

// entry is the agent that the command talks to.
func (r *run) entry() *testcluster.Agent { return slices.Concat(r.Servers, r.Clients)[r.agent] }

func (r *run) note(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, time.Now().Format("15:04:05.000 ")+event)
}

func (r *run) setEligible(agent *testcluster.Agent, eligible bool) error {
	return persist("eligibility", func() error {
		_, err := r.API.Nodes().UpdateDrain(agent.NodeID, nil, eligible, nil)
		if err == nil {
			_, err = r.API.Nodes().ToggleEligibility(agent.NodeID, eligible, nil)
		}
		return err
	})
}

// prepare runs the jobs on the victim, and fills their disks.
func (r *run) prepare() {
	must(r.t, errors.Join(r.setEligible(r.spare(), false), r.setEligible(r.victim(), true)))
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	var group errgroup.Group
	for _, j := range r.jobs {
		group.Go(func() error {
			return persist(j.id, func() error { return r.RunOn(ctx, j.spec(r.victim().Name, r.Dir)) })
		})
	}
	must(r.t, group.Wait())

	r.disks = map[string]map[string][]byte{}
	for _, task := range tasksOf(r.Cluster) {
		i := slices.IndexFunc(r.jobs, func(j job) bool { return j.id == task.job && j.kind == disk })
		if i < 0 {
			continue
		}
		r.disks[task.job] = r.jobs[i].files()
		for name, content := range r.disks[task.job] {
			path := filepath.Join(task.dir, name)
			must(r.t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, content, 0o644)))
		}
		r.disks[task.job][farewellFile] = []byte("bye\n")
		if r.twist == brokenCopy {
			must(r.t, r.victim().BreakDiskCopy(filepath.Base(task.dir)))
		}
	}
	if r.twist != lateRoom {
		must(r.t, r.setEligible(r.spare(), true))
	}
}

// drain runs the command under the faults, and returns once they are all healed.
func (r *run) drain(binary string) exit {
	var err error
	r.proxy, err = testcluster.NewProxy(r.entry().Addr)
	must(r.t, err)
	defer r.proxy.Close()

	args := []string{"node-drain-wait", "-preflight=off", r.deadline, "-address", r.proxy.URL, r.victim().Name}
	if r.entry() == r.victim() {
		args[len(args)-1] = "-self"
	}
	if r.twist == noRoom {
		args = append(args, "-placement-grace=2s")
	}
	if *control {
		binary, args = r.Binary, []string{"node", "drain", "-enable", "-yes", r.deadline, "-address", r.proxy.URL, r.victim().NodeID}
	}
	if r.attach {
		must(r.t, persist("a drain", func() error {
			_, err := r.API.Nodes().UpdateDrain(r.victim().NodeID, &api.DrainSpec{Deadline: time.Hour}, false, nil)
			return err
		}))
		time.Sleep(2 * r.twistAt)
	}
	var output bytes.Buffer
	cmd := exec.Command(binary, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, &output, &output
	defer r.arrange(cmd)()
	start := time.Now()
	must(r.t, cmd.Start())
	r.process = cmd.Process

	running, ended := context.WithCancel(context.Background())
	var result exit
	go func() {
		defer ended()
		_ = cmd.Wait()
		result = exit{code: cmd.ProcessState.ExitCode(), took: time.Since(start), sight: r.oracle().look()}
	}()
	var group errgroup.Group
	group.Go(func() error { return r.inject(running) })
	group.Go(func() error { return r.turn(running) })
	err = group.Wait()
	hung := !pause(running, patience)
	_ = cmd.Process.Kill()
	<-running.Done()
	must(r.t, err)
	result.hung, result.interrupted, result.output = hung, r.interrupted, output.String()
	return result
}

// pause waits for d, and reports whether ctx ended first.
func pause(ctx context.Context, d time.Duration) (ended bool) {
	select {
	case <-ctx.Done():
		return true
	case <-time.After(d):
		return false
	}
}

func (r *run) oracle() oracle {
	return oracle{Cluster: r.Cluster, node: r.victim(), jobs: r.jobs, disks: r.disks}
}

func (r *run) purge(j job) error {
	return persist("the purge of "+j.id, func() error {
		_, _, err := r.API.Jobs().Deregister(j.id, true, &api.WriteOptions{Namespace: j.namespace})
		if err != nil && strings.Contains(err.Error(), "not found") {
			return nil
		}
		return err
	})
}

// clear leaves the cluster without a task, for the next seed.
func (r *run) clear() {
	must(r.t, errors.Join(r.setEligible(r.victim(), false), r.setEligible(r.spare(), false)))
	for _, j := range r.jobs {
		must(r.t, r.purge(j))
	}
	must(r.t, persist("the tasks to end", func() error {
		if tasks := tasksOf(r.Cluster); len(tasks) > 0 {
			return fmt.Errorf("%v still run", tasks)
		}
		return nil
	}))
}
