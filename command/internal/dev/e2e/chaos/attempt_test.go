package chaos

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	placementGrace = "-placement-grace=2s"
	// heldAfter is how long a wait that nothing can end is left to run.
	heldAfter = 3500 * time.Millisecond
	// hangAfter is how long any other may outlast the cluster's last change.
	hangAfter = 40 * time.Second
)

// command is a command line, and the oracle's knowledge of what it promises.
type command struct {
	args []string
	// jobs are those that it is about.
	jobs []*job
	// truth lists what stands between a sight and the command's goal.
	truth func(a *attempt, s sight) []finding
	// drain is set for node-drain-wait.
	drain *drainOracle

	role role
	// entry is the agent that it talks to, if not the first server.
	entry *testcluster.Agent
	// hosts are those that it takes out of service.
	hosts []string
	// One that guards promises to do no harm, and one that plans to move no disk that cannot arrive.
	guards, plans bool
	// One that repeats is run again even after a 0.
	reboots, inPlace, repeats bool
	deadline                  time.Duration
}

// reason is an entry of the JSON document's Reasons or Warnings.
type reason struct{ Code, JobID, AllocID, Task, Message string }

// document is as much of the JSON output as the oracle reads.
type document struct {
	ExitCode          *int
	Reasons, Warnings []reason
	Allocations       []struct{ OldID, NewID string }
}

// launching is how a command is run.
type launching struct {
	// round is when the commands that run side by side with it were started.
	round time.Duration
	// A troubled one meets the quirks.
	second, troubled bool
	kill             fatalWrite
}

// attempt is one run of a command.
type attempt struct {
	command *command
	launching
	// before is the cluster as its round began.
	before  sight
	began   time.Duration
	proxy   *testcluster.Proxy
	process *exec.Cmd
	// The harness interrupts as an event, and when it gives up on a wait.
	interrupted atomic.Bool
	gaveUp      *sight
	killed      atomic.Bool
	planned     atomic.Bool
	writes      atomic.Int32

	mu   sync.Mutex
	acts []act
	// charges are harms that were found as they happened.
	charges []finding

	// The rest is set when ended is closed.
	ended          chan struct{}
	stdout, stderr bytes.Buffer
	code           int
	document       document
	exit           sight
	err            error
}

func (a *attempt) name() string { return a.command.args[0] }

func (a *attempt) wasCutOff() bool { return a.killed.Load() || a.interrupted.Load() }

func (a *attempt) charge(f finding) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.charges = append(a.charges, f)
}

func (a *attempt) String() string {
	isHook := func(arg string) bool { return strings.HasPrefix(arg, "-exec=") || strings.HasPrefix(arg, "-if=") }
	return strings.Join(slices.DeleteFunc(slices.Clone(a.command.args), isHook), " ") + words(word{a.second, "(second run)"})
}

func (a *attempt) isOver() bool {
	select {
	case <-a.ended:
		return true
	default:
		return false
	}
}

func (a *attempt) interrupt() {
	a.interrupted.Store(true)
	signal := []os.Signal{os.Interrupt, syscall.SIGTERM}[a.process.Process.Pid%2]
	// After Ctrl-C, a roll would finish what it has in hand.
	if a.command.reboots {
		signal = syscall.SIGTERM
	}
	_ = a.process.Process.Signal(signal)
}

// warns reports whether a warning is about the job, and has one of the codes if any are given.
func (a *attempt) warns(j *job, codes ...string) bool {
	return slices.ContainsFunc(a.warnings(), func(w reason) bool {
		return (w.JobID == j.id || strings.Contains(w.Message, j.id)) && (len(codes) == 0 || slices.Contains(codes, w.Code))
	})
}

func (a *attempt) warnings() []reason {
	if !a.isOver() {
		return nil
	}
	return a.document.Warnings
}

// launched gives every attempt so far.
func (r *run) launched() []*attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.attempts)
}

// launch starts a command behind a proxy of its own.
func (r *run) launch(c *command, how launching) (*attempt, error) {
	proxy, err := testcluster.NewProxy(cmp.Or(c.entry, r.cluster.Servers[0]).Addr)
	if err != nil {
		return nil, err
	}
	a := &attempt{command: c, launching: how, before: r.before, proxy: proxy, ended: make(chan struct{}), began: uptime()}
	a.process = exec.Command(r.product, slices.Concat(c.args[:1], []string{"-json", "-address", proxy.URL}, c.args[1:])...)
	a.process.Env = []string{"NOMAD_TOKEN=" + r.token(c.role)}
	a.process.Stdout = &a.stdout
	a.process.Stderr = &a.stderr
	proxy.SetIntercept(r.overhear(a, how.kill))
	if r.scenario.skew != (skew{}) {
		proxy.SetRewrite(r.scenario.skew.rewrite(len(r.launched()))) //nolint:bodyclose // the proxy closes it
	}
	if how.troubled {
		r.arrange(proxy)
	}
	if how.troubled && slices.Contains(r.scenario.quirks, closedOutput) {
		reader, writer, err := os.Pipe()
		if err != nil {
			return nil, errors.Join(err, proxy.Close())
		}
		_ = reader.Close()
		defer writer.Close()
		a.process.Stderr = writer
	}
	r.journal.note("run %s", a)
	if err := a.process.Start(); err != nil {
		return nil, errors.Join(err, proxy.Close())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.attempts = append(r.attempts, a)
	go r.seeOut(a)
	return a, nil
}

// seeOut takes the sight by which an exit is judged, and acts on a drain's first 0
// as a script would.
func (r *run) seeOut(a *attempt) {
	defer close(a.ended)
	defer a.proxy.Close()
	_ = a.process.Wait()
	a.exit = r.glance()
	a.code = a.process.ProcessState.ExitCode()
	r.journal.note("exit %d of %s", a.code, a)
	var offErr error
	if a.command.drain != nil && a.code == 0 && !a.command.drain.saidSafe.Swap(true) {
		offErr = r.switchOff(a, a.command.drain.node.Name, clientPart, serverPart)
	}
	a.exit, a.err = r.complete(a.exit)
	a.err = errors.Join(a.err, offErr)
	// A document that is missing is the oracle's to find.
	_ = json.Unmarshal(a.stdout.Bytes(), &a.document)
}

// allowance is how long a command may go on once the cluster is at rest.
func allowance(findings []finding) time.Duration {
	switch {
	case slices.ContainsFunc(findings, func(f finding) bool { return len(f.blockers) > 0 || f.lingers }):
		// It cannot name a blocker before its plan is over.
		return 4 * heldAfter
	case anyIn(findings, held, doubtful):
		return heldAfter
	default:
		return hangAfter
	}
}

// hasHadItsChance keeps a slow command from being interrupted just before it would have done harm.
func (a *attempt) hasHadItsChance(now time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.acts) == 0 {
		return !a.command.guards || now-a.began > 4*heldAfter
	}
	return now-a.acts[len(a.acts)-1].at > heldAfter
}

// supervise waits for the attempts, and ends those that the cluster will never end.
func (r *run) supervise(troubleOver <-chan struct{}) error {
	var calmSince time.Time
	for start := time.Now(); ; time.Sleep(poll / 3) {
		// A reboot starts its boot unit before it is over.
		isRebooting := r.isRebooting()
		open := slices.DeleteFunc(r.launched(), (*attempt).isOver)
		if len(open) == 0 && !isRebooting && !r.isRebooting() {
			return nil
		}
		if isRebooting && !calmSince.IsZero() {
			calmSince = time.Now()
		}
		if time.Since(start) > 2*patience {
			return fmt.Errorf("neither the cluster nor %v comes to an end", open)
		}
		select {
		case <-troubleOver:
			troubleOver = nil
			calmSince = time.Now()
		default:
		}
		s, rest, err := r.watch(calmSince)
		if err != nil {
			return err
		}
		if calmSince.IsZero() || rest < heldAfter {
			continue
		}
		for _, a := range open {
			if a.gaveUp == nil && rest > allowance(r.hindrances(a, s)) && a.hasHadItsChance(s.at) {
				a.gaveUp = &s
				a.interrupt()
			}
		}
	}
}
