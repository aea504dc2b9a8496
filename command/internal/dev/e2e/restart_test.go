package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// oneAtATime gives a doorJob that can spare one instance.
func (w *world) oneAtATime(id string, count int, before string) *api.Job {
	if !w.AtLeast("1.4") {
		w.t.Skip("Nomad has variables and checks of its own from 1.4")
	}
	job := w.doorJob(id, count, before)
	job.TaskGroups[0].Migrate.MaxParallel = new(1)
	return job
}

// keepsUp runs a command, and checks that a doorJob never has more than one instance down.
func (w *world) keepsUp(job *api.Job, code int, args ...string) *process {
	w.t.Helper()
	count := *job.TaskGroups[0].Count
	fewest := w.watchDoors(job)
	p := w.start(args...).exits(code)
	if atExit := w.answering(job); fewest() < count-1 || (code == 0 && atExit != count) {
		p.fail(fmt.Sprintf("of %d instances, %d answered at the fewest, and %d at its end", count, fewest(), atExit))
	}
	return p
}

// starting is a script that notes each start of a task, and starts counts those of each instance.
func (w *world) starting(task string) string {
	return fmt.Sprintf("echo $NOMAD_ALLOC_ID >>%s", filepath.Join(w.Dir, "starts-"+task))
}

func (w *world) starts(task string) string {
	text, err := os.ReadFile(filepath.Join(w.Dir, "starts-"+task))
	w.must(err)
	counts := map[string]int{}
	for id := range strings.FieldsSeq(string(text)) {
		counts[id]++
	}
	var sorted []int
	for _, count := range counts {
		sorted = append(sorted, count)
	}
	slices.Sort(sorted)
	return fmt.Sprint(sorted)
}

func TestJobRestartInPlace(t *testing.T) {
	w := newGuardedWorld(t, 1)
	broken := w.latch("broken")
	job := w.oneAtATime("web", 2, fmt.Sprintf("%s; [ -e %s ] && exit 1; sleep 1", w.starting("main"), broken.path))
	proxy := testcluster.Prestart("proxy", w.starting("proxy")+"; exec sleep 3600")
	proxy.Lifecycle.Sidecar = true
	group := job.TaskGroups[0].AddTask(proxy).AddTask(testcluster.Prestart("init", w.starting("init")))
	group.RestartPolicy = &api.RestartPolicy{Attempts: new(5), Delay: new(time.Minute), Interval: new(time.Hour), Mode: new("delay")}
	first := w.place(job)[0]
	w.run(0, "job-wait", "web")
	owner := w.as(strings.Replace(w.policy("restart"), `, "submit-job", "read-fs"`, "", 1))
	starts := func() string { return w.starts("init") + w.starts("main") + w.starts("proxy") }

	owner.killedAfter("/v1/client/allocation/"+first.ID+"/restart", "job-restart", "-yes", "-all-tasks", "web")
	owner.run(0, "job-restart", "-yes", "-json", "-all-tasks", "web").warning("restart-resumed")
	w.wantSame("starts", starts(), "[2 2][2 2][2 2]")
	owner.keepsUp(job, 0, "job-restart", "-yes", "web")
	w.wantSame("starts", starts(), "[2 2][3 3][3 3]")
	owner.keepsUp(job, 0, "job-restart", "-yes", "-task=main", "web")
	w.wantSame("starts", starts(), "[2 2][4 4][3 3]")
	owner.run(1, "job-restart", "-yes", "-task=init", "web").says("-all-tasks")

	broken.open()
	owner.keepsUp(job, 1, "job-restart", "-yes", "-json", "web").reason("task-failed")
	w.wantSame("starts", starts(), "[2 2][4 5][3 4]")
}

// keepsBirth is a script that notes the first allocation to have a disk, and notes each start under that ID.
func (w *world) keepsBirth() string {
	return "born=$NOMAD_ALLOC_DIR/data/born; [ -e $born ] || echo $NOMAD_ALLOC_ID >$born; " +
		"NOMAD_ALLOC_ID=$(cat $born); " + w.starting("main")
}

func TestJobRestartReschedules(t *testing.T) {
	w := newGuardedWorld(t, 2)
	job := migrating(w.oneAtATime("db", 2, w.keepsBirth()+"; sleep 1"))
	agent := script(testcluster.SystemJob("agent"), w.starting("agent")+"; exec sleep 3600")
	agent.TaskGroups[0].Update.MaxParallel = new(1)
	w.place(agent)
	w.place(job, w.Clients[0])
	w.run(0, "job-wait", "db", "agent")
	owner := w.as(w.policy("restart"))

	owner.keepsUp(job, 0, "job-restart", "-yes", "-reschedule", "db").says("its node handed it over")
	w.wantSame("starts on each disk", w.starts("main"), "[2 2]")
	w.wantSame("allocations", len(w.allocations(job)), 4)
	w.wantSame("version", *w.currentVersion(job).Version, uint64(0))

	owner.run(0, "job-restart", "-yes", "agent")
	owner.run(0, "job-restart", "-yes", "-reschedule", "agent")
	w.wantSame("starts of the system job", w.starts("agent"), "[1 1 2 2]")
	w.setEligible(w.Clients[1], false)
	owner.run(2, "job-restart", "-yes", "-reschedule", "agent")
	w.wantSame("its instances", len(w.live(agent)), 2)
}

func TestRebalance(t *testing.T) {
	w := newGuardedWorld(t, 3)
	job := migrating(w.oneAtATime("db", 3, w.keepsBirth()+"; sleep 1")).AddSpread(api.NewSpread("${node.unique.id}", 100, nil))
	agent := testcluster.SystemJob("agent")
	w.place(agent)
	w.place(job, w.Clients[0])
	w.run(0, "job-wait", "db", "agent")
	operator := w.as(w.policy("roll"))

	operator.killedAfter("/v1/node/"+w.Clients[0].NodeID+"/eligibility", "rebalance", "-yes")
	operator.keepsUp(job, 0, "rebalance", "-yes").says("releasing its holds", "Made 2 moves")
	nodes := map[string]bool{}
	for _, a := range w.live(job) {
		nodes[a.NodeID] = true
	}
	w.wantSame("nodes", len(nodes), 3)
	w.wantSame("starts on each disk", w.starts("main"), "[1 2 2]")
	w.wantSame("allocations of the system job", len(w.allocations(agent)), 3)
	w.wantAllInService()

	again, proxy := operator.behindProxy(w.Servers[0])
	again.run(0, "rebalance").says("Nothing needs to move")
	w.wantSame("writes", proxy.Stats().Writes, 0)
}

func TestRebalanceCountsTheInstancesOnClosedNodes(t *testing.T) {
	rack := func(name string) testcluster.Client { return testcluster.Client{Meta: map[string]string{"rack": name}} }
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{rack("a"), rack("b"), rack("b"), rack("b")}})
	w.needsLedger()
	job := testcluster.ServiceJob("web", 4).AddSpread(api.NewSpread("${node.unique.id}", 100, nil))
	job.TaskGroups[0].Constrain(api.NewConstraint("${meta.rack}", "distinct_property", "2"))
	w.place(job, w.Clients[0], w.Clients[1])
	w.run(0, "job-wait", "web")

	// Rack b is full, so only one of its own instances can move.
	w.run(0, "rebalance", "-yes").says("Made 1 move", "is taken")
	w.wantHealthy(job, 4)
	w.wantSame("allocations", len(w.allocations(job)), 5)
	w.wantAllInService()
}

func TestARestartReplacesASystemJobsFailedInstanceFirst(t *testing.T) {
	w := newGuardedWorld(t, 2)
	broken := w.latch("broken")
	job := testcluster.SystemJob("ingress")
	job.TaskGroups[0].Update.MaxParallel = new(1)
	prestart(job, "[ ! -e "+broken.path+" ]")
	w.place(job)
	w.run(0, "job-wait", "ingress")
	broken.open()
	for range 2 {
		w.run(1, "job-restart", "-yes", "-all-tasks", "ingress")
		w.await("the failure", func() bool { return len(w.live(job)) == 1 })
	}
	w.must(os.Remove(broken.path))
	w.run(0, "job-restart", "-yes", "ingress").says("is replaced first")
	w.wantSame("instances", len(w.live(job)), 2)
}
