package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// run is one scenario on a cluster.
type run struct {
	scenario *scenario
	cluster  *site
	product  string
	scripts  string
	journal  journal
	checks   *checkServer
	watcher  watcher
	// originals are the instances that ran before any history.
	originals []*instance

	// power keeps a fault's healing from restarting a node that is being switched off.
	power sync.Mutex
	// decision lets one host go at a time, so that each is judged by what the other left.
	decision sync.Mutex
	// reboots counts those that are over.
	reboots atomic.Int32
	// opening is the cluster before the first command, and before as the latest round began.
	opening, before sight

	mu       sync.Mutex
	attempts []*attempt
	rulings  []ruling
}

func (r *run) victim() *testcluster.Agent { return r.cluster.Clients[0] }
func (r *run) spare() *testcluster.Agent  { return r.cluster.Clients[1] }
func (r *run) last() *testcluster.Agent   { return r.cluster.Clients[2] }

func (r *run) agent(name string) *testcluster.Agent {
	return first(r.cluster.Clients, func(a *testcluster.Agent) bool { return a.Name == name })
}

// entry is the agent that the commands talk to.
func (r *run) entry() *testcluster.Agent {
	s := r.scenario
	agents := slices.Clone(r.cluster.Servers)
	switch {
	case s.sharedHosts || s.plot.isOperation():
		return agents[0]
	case s.has(hostDies):
		agents = append(agents, r.victim())
	case s.plot != twinPlot && !s.has(disconnects):
		agents = append(agents, r.victim(), r.spare())
	}
	return agents[r.scenario.entry%len(agents)]
}

func (r *run) job(id string) *job {
	return first(r.scenario.jobs, func(j *job) bool { return j.id == id })
}

func (r *run) group(i *instance) *group {
	return first(r.job(i.job).groups, func(g *group) bool { return g.name == i.group })
}

// perform plays the whole scenario, and leaves the oracle's rulings in r.
func (r *run) perform() error {
	r.journal.path = filepath.Join(r.cluster.Dir, fmt.Sprintf("journal-%d", r.scenario.seed))
	r.watcher.blockedAt = map[string]time.Duration{}
	r.checks = newCheckServer(r.victim().Name)
	defer r.checks.server.Close()
	if err := r.prepare(); err != nil {
		return err
	}
	for _, e := range r.scenario.history {
		if err := r.play(e); err != nil {
			return fmt.Errorf("%s: %w", e, err)
		}
		if e.unsettled || e.kind == cordon {
			time.Sleep(2 * e.after)
			continue
		}
		if _, err := r.settle(time.Now()); err != nil {
			return err
		}
	}
	var err error
	r.opening, err = r.look()
	if err != nil {
		return err
	}
	if r.scenario.plot == waitPlot {
		return r.twice(true, r.waitCommands()...)
	}
	if err := r.operate(); err != nil || !r.scenario.does(drainVictim) {
		return err
	}
	return r.twice(r.scenario.plot == restorePlot, r.restoreCommand(r.victim()))
}

// prepare runs the jobs on the victim, fills their disks, and opens the other nodes.
func (r *run) prepare() error {
	s := r.scenario
	if err := errors.Join(r.setEligible(r.spare(), false),
		r.setEligible(r.last(), false), r.setEligible(r.victim(), true)); err != nil {
		return err
	}
	for _, spread := range []bool{false, true} {
		jobs := slices.DeleteFunc(slices.Clone(s.jobs), func(j *job) bool { return j.spread != spread })
		if spread && (len(jobs) > 0 || !s.crowded) {
			if err := r.setEligible(r.spare(), true); err != nil {
				return err
			}
		}
		for _, j := range jobs {
			if err := r.register(j, release{}); err != nil {
				return err
			}
		}
		if err := r.awaitEvaluations(); err != nil {
			return err
		}
	}
	if err := errors.Join(r.setEligible(r.spare(), !s.crowded),
		r.setEligible(r.last(), !s.crowded && s.needsLastNode())); err != nil {
		return err
	}
	ready, err := r.settle(time.Now())
	if err != nil {
		return err
	}
	r.originals = ready.instances
	for _, i := range r.originals {
		if r.group(i).disk {
			err = errors.Join(err, r.fill(i))
		}
	}
	return err
}

func (r *run) awaitEvaluations() error {
	return persist("the placements", func() error {
		s, err := r.look()
		if err == nil && slices.ContainsFunc(s.nomad.evals, due) {
			return errors.New("an evaluation is pending")
		}
		return err
	})
}

func (r *run) fill(i *instance) error {
	for name, content := range r.job(i.job).files() {
		path := filepath.Join(r.agent(i.node).AllocDir(i.id), name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, content, 0o644)); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) operate() error {
	var commands []*command
	for _, op := range r.scenario.operations {
		commands = append(commands, r.command(op, r.opening))
	}
	if r.scenario.drain.attach {
		if err := r.startDrain(r.victim(), forever); err != nil {
			return err
		}
		time.Sleep(time.Duration(r.scenario.seed%4) * time.Second)
	}
	if r.scenario.plot != hastyPlot {
		return r.twice(r.scenario.plot != restorePlot, commands...)
	}

	r.before = r.opening
	a, err := r.launch(commands[0], launching{round: uptime()})
	if err != nil {
		return err
	}
	r.awaitLine(context.Background(), func(l line) bool { return l.what == stopping && l.job == r.scenario.jobs[0].id })
	a.interrupt()
	<-a.ended
	return errors.Join(a.err, r.switchOn())
}

// twice runs commands side by side and has them judged, and then does so again
// with no events or faults.
func (r *run) twice(troubled bool, commands ...*command) error {
	firsts, err := r.round(commands, launching{troubled: troubled})
	if err != nil || slices.ContainsFunc(r.rulings, func(r ruling) bool { return r.class == hang }) {
		return err
	}
	firsts = slices.DeleteFunc(firsts, func(a *attempt) bool {
		return a.code == 0 && !a.command.repeats && r.scenario.plot.isOperation()
	})
	if len(firsts) == 0 {
		return nil
	}
	if troubled && r.scenario.collectsBetween {
		if err := r.play(event{kind: collected}); err != nil {
			return err
		}
	}
	commands = nil
	for _, a := range firsts {
		commands = append(commands, a.command)
	}
	seconds, err := r.round(commands, launching{second: true})
	if err != nil {
		return err
	}
	for i := range commands {
		r.compare(firsts[i], seconds[i])
	}
	return nil
}

func (r *run) launchAll(commands []*command, how launching) (attempts []*attempt, err error) {
	r.before, err = r.look()
	if err != nil {
		return nil, err
	}
	how.round = uptime()
	if how.troubled {
		how.kill = r.scenario.kill
	}
	for _, c := range commands {
		a, err := r.launch(c, how)
		if err != nil {
			return nil, err
		}
		attempts = append(attempts, a)
		how.kill = fatalWrite{}
	}
	return attempts, nil
}

func (r *run) round(commands []*command, how launching) ([]*attempt, error) {
	attempts, err := r.launchAll(commands, how)
	if err != nil {
		return nil, err
	}
	start := time.Now()
	running, ended := context.WithCancel(context.Background())
	var trouble, hosts errgroup.Group
	hosts.Go(func() error { return r.obeyHooks(running) })
	if how.troubled {
		// An address that never answered is meant to fail at once.
		for _, a := range attempts {
			for a.proxy.Stats().BytesToClient == 0 && !a.isOver() && time.Since(start) < patience {
				time.Sleep(10 * time.Millisecond)
			}
		}
		trouble.Go(func() error { return r.inject(running, attempts) })
		trouble.Go(func() error { return r.playEvents(running, attempts) })
	}
	var troubleErr error
	troubleOver := make(chan struct{})
	go func() {
		defer close(troubleOver)
		troubleErr = trouble.Wait()
	}()
	err = r.supervise(troubleOver)
	ended()
	<-troubleOver
	if err := errors.Join(err, troubleErr, hosts.Wait()); err != nil {
		return nil, err
	}
	return attempts, r.judge(attempts[0].round)
}

// judge has a round's attempts judged once the cluster is at rest, and then boots what is off.
func (r *run) judge(round time.Duration) error {
	// Every change restarts the wait, so a run that changed nothing costs none.
	time.Sleep(poll)
	settled, err := r.settle(time.Time{})
	if err != nil {
		return err
	}
	attempts := slices.DeleteFunc(r.launched(), func(a *attempt) bool { return a.round != round })
	for _, a := range attempts {
		if a.err != nil {
			return a.err
		}
		r.rulings = append(r.rulings, r.rule(a, settled))
	}
	r.checkRows(attempts)
	if err := errors.Join(r.checkRecords(attempts, settled), r.switchOn()); err != nil {
		return err
	}
	if settled.saw(0, "", hostDies, doneHostDies) {
		_, err = r.settle(time.Time{})
	}
	return err
}

// clear leaves the cluster without a job or a task, for the next seed.
func (r *run) clear() error {
	for _, agent := range r.cluster.Clients {
		if err := r.setEligible(agent, false); err != nil {
			return err
		}
	}
	for _, j := range r.scenario.jobs {
		if err := r.deregister(j, false); err != nil {
			return err
		}
	}
	// A purge would leave tasks behind on some versions, so it comes second.
	err := persist("the tasks to end", func() error {
		s, err := r.look()
		for _, i := range s.instances {
			i.signal(backupTask, syscall.SIGUSR2)
			i.signal(mainTask, syscall.SIGUSR2)
			if i.alive() {
				err = fmt.Errorf("%s still runs", i)
			}
		}
		if slices.ContainsFunc(s.nomad.allocs, func(a *api.AllocationListStub) bool {
			return a.ClientStatus == api.AllocClientStatusRunning
		}) {
			err = errors.New("an allocation still runs")
		}
		if err != nil {
			time.Sleep(poll)
		}
		return err
	})
	// A client that was killed may never end a task's executor, which the next seed would meet.
	for _, i := range r.glance().instances {
		for _, p := range i.tasks {
			i.killExecutor(p)
		}
	}
	for _, j := range r.scenario.jobs {
		err = errors.Join(err, r.deregister(j, true))
	}
	return errors.Join(err, persist("a collection", r.cluster.API.System().GarbageCollect), r.forgetHolds())
}

// forgetHolds deletes the node metadata and variables in which the product may
// remember a node.
func (r *run) forgetHolds() error {
	for _, agent := range r.cluster.Clients {
		if err := persist("a node's metadata", func() error { return clearMeta(agent) }); err != nil {
			return err
		}
	}
	return persist("the variables", func() error {
		variables, _, err := r.cluster.API.Variables().List(&api.QueryOptions{Namespace: api.AllNamespacesNamespace})
		for _, v := range variables {
			_, deleteErr := r.cluster.API.Variables().Delete(v.Path, &api.WriteOptions{Namespace: v.Namespace})
			err = errors.Join(err, deleteErr)
		}
		return err
	})
}

func clearMeta(agent *testcluster.Agent) error {
	meta := agent.API().Nodes().Meta()
	stored, err := meta.Read(agent.NodeID, nil)
	if err != nil {
		return err
	}
	unset := map[string]*string{}
	for key, value := range stored.Dynamic {
		if value != nil {
			unset[key] = nil
		}
	}
	if len(unset) == 0 {
		return nil
	}
	_, err = meta.Apply(&api.NodeMetaApplyRequest{NodeID: agent.NodeID, Meta: unset}, nil)
	return err
}

// abandon ends the commands that a failure of the harness left running.
func (r *run) abandon() {
	for _, a := range r.launched() {
		_ = a.process.Process.Kill()
		<-a.ended
	}
}

// account is all that is needed to understand a wrong answer.
func (r *run) account() string {
	var text strings.Builder
	for _, a := range r.launched() {
		fmt.Fprintf(&text, "--- %s\n%s", a, &a.stderr)
		if !slices.ContainsFunc(r.rulings, func(r ruling) bool { return r.attempt == a && r.class != right }) {
			continue
		}
		fmt.Fprintf(&text, "--- Nomad at that exit\n%s", a.exit.state())
		for _, reason := range slices.Concat(a.document.Reasons, a.document.Warnings) {
			fmt.Fprintf(&text, "%s: %s\n", reason.Code, reason.Message)
		}
	}
	for _, agent := range slices.Concat(r.cluster.Servers, r.cluster.Clients) {
		if crash := agent.Crash(); crash != "" {
			fmt.Fprintf(&text, "--- agent %s crashed\n%s\n", agent.Name, crash)
		}
	}
	return text.String() + "--- journal\n" + describe(r.journal.read())
}
