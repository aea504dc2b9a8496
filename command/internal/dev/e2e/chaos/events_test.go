package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// eventKind is something that operators, or the jobs themselves, do to a cluster.
type eventKind string

const (
	taskFails        eventKind = "task-fails"
	replacementFails eventKind = "replacement-fails"
	checkFails       eventKind = "check-fails"
	checkRecovers    eventKind = "check-recovers"
	workFinishes     eventKind = "work-finishes"
	newVersion       eventKind = "new-version"
	brokenVersion    eventKind = "broken-version"
	jobStopped       eventKind = "job-stopped"
	jobPurged        eventKind = "job-purged"
	socketOnDisk     eventKind = "socket-on-disk"
	pipeOnDisk       eventKind = "pipe-on-disk"
	// From then on the job's tasks fail as they start, as after a bad change of configuration.
	poisoned eventKind = "poisoned"

	cordon        eventKind = "cordon"
	roomGoes      eventKind = "room-goes"
	roomComes     eventKind = "room-comes"
	nodeDrained   eventKind = "node-drained"
	spareDrained  eventKind = "spare-drained"
	drainCanceled eventKind = "drain-cancelled"
	disconnects   eventKind = "disconnect-and-return"
	collected     eventKind = "garbage-collection"
	signalled     eventKind = "signal"
	// A host dies without a word: the spare, or the first that a roll has finished.
	hostDies     eventKind = "host-dies"
	doneHostDies eventKind = "finished-host-dies"
)

func (k eventKind) needsJob() bool {
	return !slices.Contains([]eventKind{
		cordon, roomGoes, roomComes, nodeDrained, spareDrained, drainCanceled, disconnects, collected, signalled,
		hostDies, doneHostDies,
	}, k)
}

func (k eventKind) befalls(j *job) bool {
	switch k {
	case replacementFails, brokenVersion, poisoned, socketOnDisk, pipeOnDisk:
		return j.kind == api.JobTypeService
	case checkFails, newVersion:
		return !j.isBatch()
	case workFinishes:
		return j.isBatch()
	default:
		return true
	}
}

// harms reports whether the event can undo a goal that was met.
func (k eventKind) harms() bool {
	return !slices.Contains([]eventKind{workFinishes, collected, signalled, roomComes}, k)
}

type event struct {
	kind eventKind
	job  *job
	// after is the pause before an event that comes while commands run. With onCue,
	// it comes as a poststop task starts instead, or without a job as any task stops.
	after time.Duration
	onCue bool
	// unsettled lets the next step follow an event of the history after a short pause.
	unsettled bool
}

func (e event) String() string {
	if e.job == nil {
		return string(e.kind)
	}
	return fmt.Sprintf("%s(%s%s)", e.kind, e.job.id, words(word{e.unsettled, "unsettled"}))
}

// playEvents plays the scenario's events in turn while the commands run.
func (r *run) playEvents(running context.Context, attempts []*attempt) error {
	for _, e := range r.scenario.events {
		switch {
		case e.kind == doneHostDies:
			// Batch work can hold the second host up until a later event, or for good.
			waiting, cancel := context.WithTimeout(running, time.Minute)
			_ = testcluster.WaitFor(waiting, "a second hook", func() (bool, error) { return r.doneHost() != "", nil })
			cancel()
			if r.doneHost() == "" {
				continue
			}
		case e.onCue && e.job == nil:
			r.awaitLine(running, func(l line) bool { return l.what == killed && l.at >= attempts[0].began })
			pause(running, e.after/10)
		case e.onCue:
			r.awaitLine(running, func(l line) bool { return l.task == backupTask && l.job == e.job.id })
		default:
			pause(running, e.after)
		}
		select {
		case <-running.Done():
			return nil
		default:
		}
		if e.kind == signalled {
			for _, a := range attempts {
				a.interrupt()
			}
		}
		if err := r.play(e); err != nil {
			return fmt.Errorf("%s: %w", e, err)
		}
	}
	return nil
}

// doneHost names the first host whose hook ran, once another's has.
func (r *run) doneHost() string {
	all := hooks(r.journal.read())
	if len(all) < 2 || all[0].alloc == all[len(all)-1].alloc {
		return ""
	}
	return all[0].alloc
}

// awaitLine gives up after a while, since what it waits for may never happen.
func (r *run) awaitLine(running context.Context, matches func(line) bool) {
	ctx, cancel := context.WithTimeout(running, 10*time.Second)
	defer cancel()
	_ = testcluster.WaitFor(ctx, "a line", func() (bool, error) { return slices.ContainsFunc(r.journal.read(), matches), nil })
}

// play does nothing if the event has lost its subject.
func (r *run) play(e event) error {
	s := r.glance()
	var jobID, allocID string
	var target *instance
	if e.job != nil {
		jobID = e.job.id
		if s.saw(0, jobID, jobStopped, jobPurged) {
			return nil
		}
	}
	if slices.Contains([]eventKind{taskFails, replacementFails, checkFails, socketOnDisk, pipeOnDisk}, e.kind) {
		target = r.target(s, e)
		if target == nil {
			return nil
		}
		allocID = target.id
	}
	if err := r.journal.write(eventBegan, string(e.kind), jobID, allocID); err != nil {
		return err
	}
	if err := r.cause(e, s, target); err != nil {
		return err
	}
	return r.journal.write(eventKnown, string(e.kind), jobID, allocID)
}

func (r *run) target(s sight, e event) *instance {
	candidates := s.of(e.job, e.job.groups[0])
	if e.kind == checkFails {
		slices.Reverse(candidates)
	}
	return first(candidates, func(i *instance) bool {
		atHome := i.node == r.victim().Name
		return i.runs(mainTask) && (e.kind == checkFails || atHome != (e.kind == replacementFails))
	})
}

// cause returns once Nomad shows what it did.
func (r *run) cause(e event, s sight, target *instance) error {
	switch e.kind {
	case taskFails, replacementFails:
		return r.failTask(target)
	case checkFails:
		return r.failCheck(target)
	case workFinishes:
		return r.finishWork(e.job)
	case newVersion, brokenVersion:
		return r.register(e.job, release{version: s.version(e.job) + 1, broken: e.kind == brokenVersion})
	case jobStopped, jobPurged:
		return r.deregister(e.job, e.kind == jobPurged)
	case socketOnDisk:
		return r.victim().BreakDiskCopy(target.id)
	case pipeOnDisk:
		return syscall.Mkfifo(filepath.Join(r.victim().AllocDir(target.id), "alloc/data/pipe"), 0o644)
	case poisoned:
		return os.WriteFile(r.poison(e.job), nil, 0o644)
	default:
		return r.causeInCluster(e)
	}
}

func (r *run) causeInCluster(e event) error {
	switch e.kind {
	case hostDies:
		return r.cutPower(r.spare().Name, clientPart, serverPart)
	case doneHostDies:
		return r.cutPower(r.doneHost(), clientPart)
	case cordon:
		return persist("a cordon", func() error {
			_, err := r.cluster.API.Nodes().ToggleEligibility(r.victim().NodeID, false, nil)
			return err
		})
	case roomGoes, roomComes:
		return r.setEligible(r.spare(), e.kind == roomComes)
	case nodeDrained:
		return r.startDrain(r.victim(), 2*time.Second)
	case spareDrained:
		return r.startDrain(r.spare(), forever)
	case drainCanceled:
		return r.setEligible(r.victim(), true)
	case disconnects:
		return r.disconnect()
	case collected:
		return persist("a collection", r.cluster.API.System().GarbageCollect)
	default:
		return nil
	}
}

func (r *run) failTask(target *instance) error {
	before := time.Now()
	target.signal(mainTask, syscall.SIGUSR1)
	return persist("Nomad to show the failure", func() error {
		alloc, _, err := r.cluster.API.Allocations().Info(target.id, &api.QueryOptions{Namespace: r.job(target.job).namespace})
		if notFound(err) {
			return nil
		}
		if err != nil {
			return err
		}
		task := cmp.Or(alloc.TaskStates[mainTask], &api.TaskState{})
		if alloc.ClientTerminalStatus() || task.State == "dead" || task.LastRestart.After(before) || r.isOff(target.node) {
			return nil
		}
		return errors.New("the task still runs")
	})
}

// failCheck takes the failure back if Nomad does not come to show it: 1.6 was seen to
// show a check as passing for good after a reconnect.
func (r *run) failCheck(target *instance) error {
	r.checks.red.Store(target.id, true)
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	for !pause(ctx, poll/3) {
		if !find(r.glance().instances, target.id).runs(mainTask) || r.isOff(target.node) {
			return nil
		}
		checks, _ := r.cluster.API.Allocations().Checks(target.id, &api.QueryOptions{Namespace: r.job(target.job).namespace})
		for _, check := range checks {
			if check.Check == "door" && check.Status == "failure" {
				return nil
			}
		}
	}
	r.checks.red.Delete(target.id)
	return r.journal.write(remark, string(checkRecovers), target.job, target.id)
}

func (r *run) finishWork(j *job) error {
	if err := os.WriteFile(r.latch(j), nil, 0o644); err != nil {
		return err
	}
	for _, i := range r.glance().instances {
		if i.job == j.id && i.runs(mainTask) {
			i.signal(mainTask, syscall.SIGUSR2)
		}
	}
	return nil
}

// disconnect freezes the victim's agent until Nomad has missed it and has replaced
// what it can.
func (r *run) disconnect() error {
	victim := r.victim()
	awaitStatus := func(ready bool) error {
		return persist("the node's status", func() error {
			node, _, err := r.cluster.API.Nodes().Info(victim.NodeID, nil)
			if err == nil && (node.Status == api.NodeStatusReady) != ready && !r.isOff(victim.Name) {
				return fmt.Errorf("the node is %s", node.Status)
			}
			return err
		})
	}
	// The signals fail only if the node was switched off meanwhile.
	_ = victim.Signal(syscall.SIGSTOP)
	err := awaitStatus(false)
	missed := uptime()
	r.awaitLine(context.Background(), func(l line) bool {
		return l.at > missed && l.what == started && l.task == mainTask && l.job == r.scenario.jobs[0].id
	})
	time.Sleep(time.Second)
	_ = victim.Signal(syscall.SIGCONT)
	return errors.Join(err, awaitStatus(true))
}

func notFound(err error) bool { return err != nil && strings.Contains(err.Error(), "not found") }

func (r *run) register(j *job, version release) error {
	return persist("the registration of "+j.id, func() error {
		_, err := r.cluster.Run(r.jobSpec(j, version))
		return err
	})
}

func (r *run) deregister(j *job, purge bool) error {
	return persist("the end of "+j.id, func() error {
		_, _, err := r.cluster.API.Jobs().Deregister(j.id, purge, &api.WriteOptions{Namespace: j.namespace})
		if notFound(err) {
			return nil
		}
		return err
	})
}

func (r *run) startDrain(agent *testcluster.Agent, deadline time.Duration) error {
	return persist("a drain", func() error {
		_, err := r.cluster.API.Nodes().UpdateDrain(agent.NodeID, &api.DrainSpec{Deadline: deadline}, false, nil)
		return err
	})
}

// setEligible also ends a drain.
func (r *run) setEligible(agent *testcluster.Agent, eligible bool) error {
	return persist("eligibility", func() error {
		nodes := r.cluster.API.Nodes()
		node, _, err := nodes.Info(agent.NodeID, nil)
		switch {
		case err != nil:
		case node.DrainStrategy != nil:
			_, err = nodes.UpdateDrain(agent.NodeID, nil, eligible, nil)
		default:
			_, err = nodes.ToggleEligibility(agent.NodeID, eligible, nil)
		}
		return err
	})
}
