package e2e

import (
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
)

// batchHolds is what a guarded drain says once only batch work is left.
const batchHolds = "To let the deadline cut it off"

// scene runs a subtest, and then leaves the cluster as new for the next one.
func (w *world) scene(name string, test func(*world)) {
	w.sub(name, func(w *world) {
		defer w.clearStage()
		test(w)
	})
}

func (w *world) clearStage() {
	everywhere := &api.QueryOptions{Namespace: "*"}
	jobs, _, err := w.API.Jobs().List(everywhere)
	w.must(err)
	for _, job := range jobs {
		_, _, err := w.API.Jobs().Deregister(job.ID, true, &api.WriteOptions{Namespace: job.Namespace})
		w.must(err)
	}
	// Before 1.8 a purge leaves the job's allocations to the garbage collector.
	w.await("the allocations to go", func() bool {
		list, _, err := w.API.Allocations().List(everywhere)
		w.must(err)
		if len(list) > 0 {
			w.must(w.API.System().GarbageCollect())
		}
		return len(list) == 0
	})
	for _, client := range w.Clients {
		if _, _, err := w.API.Nodes().Info(client.NodeID, nil); err == nil {
			w.sendDrain(client, &api.DrainOptions{MarkEligible: true})
		}
	}
	w.clearLedger()
}

func (w *world) clearLedger() {
	if !w.AtLeast("1.4") {
		return
	}
	records, _, err := w.API.Variables().PrefixList("nomad-ext/", nil)
	w.must(err)
	for _, record := range records {
		_, err := w.API.Variables().Delete(record.Path, nil)
		w.must(err)
	}
}

// sendDrain changes a node's drain as another tool would.
func (w *world) sendDrain(agent *testcluster.Agent, options *api.DrainOptions) {
	w.t.Helper()
	_, err := w.API.Nodes().UpdateDrainOpts(agent.NodeID, options, nil)
	w.must(err)
}

func anHourToDrain() *api.DrainOptions {
	return &api.DrainOptions{DrainSpec: &api.DrainSpec{Deadline: time.Hour}}
}

// drainJSON starts node-drain-wait with -json.
func (w *world) drainJSON(node string, flags ...string) *process {
	w.t.Helper()
	return w.start(append([]string{"node-drain-wait", "-json", node}, flags...)...)
}

// plainDrain is drainJSON for Nomad's own drain.
func (w *world) plainDrain(node string, flags ...string) *process {
	w.t.Helper()
	return w.drainJSON(node, append(flags, "-guard=false")...)
}

// needsLedger skips a test of what Nomad 1.3 cannot do, which TestWithoutTheLedger shows.
func (w *world) needsLedger() {
	w.t.Helper()
	if !w.AtLeast("1.4") {
		w.t.Skip("this Nomad has no variables")
	}
}

// placeTogether is like place for several jobs, which it starts at once.
func (w *world) placeTogether(on *testcluster.Agent, jobs ...*api.Job) {
	w.t.Helper()
	others := slices.DeleteFunc(slices.Clone(w.Clients), func(a *testcluster.Agent) bool { return a == on })
	for _, other := range others {
		w.setEligible(other, false)
	}
	for _, job := range jobs {
		w.submit(job)
	}
	for _, job := range jobs {
		w.place(job)
	}
	for _, other := range others {
		w.setEligible(other, true)
	}
}

// nthAllocation waits until a job has had n allocations, and gives the nth.
func (w *world) nthAllocation(job *api.Job, n int) *api.AllocationListStub {
	w.t.Helper()
	w.await(fmt.Sprintf("allocation %d of %s", n, *job.ID), func() bool { return len(w.allocations(job)) >= n })
	return w.allocations(job)[n-1]
}

func (w *world) fullAllocation(id string) *api.Allocation {
	w.t.Helper()
	a, _, err := w.API.Allocations().Info(id, nil)
	w.must(err)
	return a
}

// wantTaskState checks one task's state on the servers.
func (w *world) wantTaskState(id, task, want string) {
	w.t.Helper()
	if state := w.fullAllocation(id).TaskStates[task]; state == nil || state.State != want {
		w.t.Fatalf("task %s of %s is %+v, want %s", task, id, state, want)
	}
}

func (w *world) deregister(job *api.Job, purge bool) {
	w.t.Helper()
	_, _, err := w.API.Jobs().Deregister(*job.ID, purge, nil)
	w.must(err)
}

func (w *world) wantSame(what string, got, want any) {
	w.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// movesOf lists the statuses of a job's drained allocations, sorted.
func (p *process) movesOf(job string) (statuses []string) {
	p.w.t.Helper()
	for _, move := range decode[struct{ Allocations []drained.Move }](p).Allocations {
		if move.JobID == job {
			statuses = append(statuses, string(move.Status))
		}
	}
	slices.Sort(statuses)
	return statuses
}

// moved checks what became of a job's drained allocations.
func (p *process) moved(job string, want ...drained.MoveStatus) *process {
	p.w.t.Helper()
	if got := p.movesOf(job); fmt.Sprint(got) != fmt.Sprint(want) {
		p.fail(fmt.Sprintf("the allocations of %s are %q, want %q", job, got, want))
	}
	return p
}

// rescheduling sets a job's reschedule policy to Nomad's shortest delay. Attempts
// below zero are unlimited.
func rescheduling(job *api.Job, attempts int) *api.Job {
	job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{
		Attempts: new(max(attempts, 0)), Unlimited: new(attempts < 0), Interval: new(time.Hour),
		Delay: new(5 * time.Second), DelayFunction: new("constant"),
	}
	return job
}

// lingering makes a job's main task outlive the signal to stop, until a latch opens.
func lingering(job *api.Job, until latch) *api.Job {
	job.TaskGroups[0].Tasks[0].KillTimeout = new(30 * time.Second)
	return script(job, fmt.Sprintf("trap '%s; exit 0' INT TERM; while :; do sleep 0.3; done", until.wait()))
}

// heldElsewhere gives a service whose replacements stay pending until a latch opens.
func heldElsewhere(id string, count int, until latch) *api.Job {
	return prestart(testcluster.ServiceJob(id, count), except("n1", until.wait()))
}

// brokenElsewhere gives a service that fails on every node but n1.
func brokenElsewhere(id string, attempts int) *api.Job {
	return rescheduling(script(testcluster.ServiceJob(id, 1), except("n1", "exit 7")+"; exec sleep 3600"), attempts)
}

// failsOnce is a script that fails the first time that it runs.
func failsOnce(mark latch) string {
	return fmt.Sprintf("if [ ! -e %[1]s ]; then touch %[1]s; exit 7; fi", mark.path)
}

// newVersion changes a job so that its allocations must be replaced.
func newVersion(job *api.Job) *api.Job {
	job.TaskGroups[0].Tasks[0].Env = map[string]string{"VERSION": "2"}
	return job
}
