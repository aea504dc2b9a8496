package sim_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// endState describes all that an operator could tell of a cluster at rest, but for IDs and times.
func endState(w *sim.World, jobs []*api.Job) string {
	w.Settle()
	var lines []string
	for _, n := range w.Nodes() {
		lines = append(lines, fmt.Sprintf("%s: eligible %t, draining %t", n.Name, n.Eligible(), n.Draining()))
	}
	for _, job := range jobs {
		id := *job.ID
		lines = append(lines, fmt.Sprintf("%s: count %d, %d run, %d serve", id, w.Count(id), len(w.Running(id)), w.Serving(id)))
	}
	for _, path := range slices.Sorted(maps.Keys(w.Variables())) {
		// What a dead process had reserved lapses, and goes with the next wave of anybody's.
		if path != "nomad-ext/leases/waves" {
			lines = append(lines, path)
		}
	}
	return strings.Join(lines, "\n")
}

func expectNothingStored(w *sim.World) {
	w.Helper()
	for path, items := range w.Variables() {
		if path != "nomad-ext/leases/waves" {
			w.Errorf("%s is left behind: %v", path, items)
		}
	}
}

// operation is a command to be killed, on a cluster where n1 runs everything.
type operation struct {
	jobs func() []*api.Job
	// before are run first, and the last of them leaves the node as the command finds it.
	before [][]string
	host   string
	args   []string
	// floors are how many instances of each job must serve at every moment.
	floors map[string]int
}

func ordinaryJobs() []*api.Job {
	return []*api.Job{sim.Service("web", 2), sim.Database("db"), sim.System("logs")}
}

func twoGroups() []*api.Job {
	job := sim.Service("web", 1).SetMeta("nomad_ext_move", "surge")
	second := sim.Service("api", 1).TaskGroups[0]
	second.Name = new("api")
	return []*api.Job{job.AddTaskGroup(second)}
}

func withPinned() []*api.Job {
	return []*api.Job{sim.Service("web", 2), pinnedTo("n1", "printer").SetMeta("nomad_ext_move", "pinned")}
}

var operations = map[string]operation{
	"drain":       {jobs: ordinaryJobs, host: "n1", args: []string{"node-drain-wait", "-self"}, floors: map[string]int{"web": 1}},
	"plain drain": {jobs: ordinaryJobs, host: "n1", args: []string{"node-drain-wait", "-self", "-guard=false"}},
	"regardless": {
		jobs: ordinaryJobs, host: "n1", args: []string{"node-drain-wait", "-self", "-regardless"}, floors: map[string]int{"web": 1},
	},
	"pinned": {jobs: withPinned, host: "n1", args: []string{"node-drain-wait", "-self"}, floors: map[string]int{"web": 1}},
	"surge":  {jobs: twoGroups, host: "n1", args: []string{"node-drain-wait", "-self"}, floors: map[string]int{"web": 2}},
	"turn": {
		jobs: ordinaryJobs, host: "n1",
		args: []string{"node-drain-wait", "-self", "-max-concurrent=1"}, floors: map[string]int{"web": 1},
	},
	"restore": {
		jobs: withPinned, before: [][]string{{"node-drain-wait", "-max-concurrent=1", "n1"}},
		host: "n1", args: []string{"node-restore", "-self"}, floors: map[string]int{"web": 2},
	},
	"roll": {
		jobs: ordinaryJobs, host: "desk",
		args:   []string{"node-roll", "-yes", "-run-id=r", "-exec=patch", "-wait-restart=none", "n1", "n2"},
		floors: map[string]int{"web": 1},
	},
}

// play runs an operation with a fault, and then again until it is done. It gives the end state.
func (o operation) play(w *sim.World, arm func(*sim.Process), rerunOn string) string {
	jobs := o.jobs()
	w.SubmitOn("n1", jobs...)
	w.Hook("patch", func(call *sim.Call) {
		expectEmpty(w, call.Node.Name)
		call.Takes = time.Second
	})
	for _, args := range o.before {
		w.Run(args...).Expect(0)
	}
	expectFloors(w, o.floors)
	data := database(w)

	p := w.StartOn(o.host, o.args...)
	arm(p)
	if p.Wait() != 0 {
		w.Sleep(w.Within(time.Minute))
		w.Collect()
		args := o.args
		if rerunOn != o.host {
			args = strings.Fields(strings.Replace(strings.Join(args, " "), "-self", "", 1) + " n1")
		}
		w.StartOn(rerunOn, args...).Expect(0)
	}
	state := endState(w, jobs)
	if got := database(w); got != data {
		w.Errorf("the database holds %q, and held %q", got, data)
	}
	return state
}

// database gives what the job "db" has on its disk.
func database(w *sim.World) string {
	for _, i := range w.Running("db") {
		return i.Data()
	}
	return ""
}

// expectFloors fails the test at the moment when fewer instances of a job serve than must.
func expectFloors(w *sim.World, floors map[string]int) {
	w.Always(func() {
		for job, floor := range floors {
			if serving := w.Serving(job); serving < floor {
				w.Fatalf("%s has %d instances that serve, and must keep %d", job, serving, floor)
			}
		}
	})
}

func TestAFaultAtAnyWriteLeavesTheSameEndState(t *testing.T) {
	faults := map[string]func(p *sim.Process, n int){
		"killed after":  func(p *sim.Process, n int) { p.AfterWrite(n, p.Kill) },
		"killed before": func(p *sim.Process, n int) { p.BeforeWrite(n, p.Kill) },
		"interrupted":   func(p *sim.Process, n int) { p.AfterWrite(n, p.Interrupt) },
		"lost answer":   (*sim.Process).LoseAnswer,
	}
	if testing.Short() {
		maps.DeleteFunc(faults, func(name string, _ func(*sim.Process, int)) bool { return name != "killed after" })
	}
	for name, o := range operations {
		t.Run(name, func(t *testing.T) {
			var want string
			sim.Run(t, sim.Nodes(3), func(w *sim.World) { want = o.play(w, func(*sim.Process) {}, o.host) })
			for fault, arm := range faults {
				rerunOn := o.host
				if fault == "killed before" && o.host == "n1" {
					// No other machine can see that the first process is dead.
					rerunOn = "desk"
				}
				t.Run(fault, func(t *testing.T) {
					sim.EachWrite(t, sim.Nodes(3), func(w *sim.World, n int) {
						if got := o.play(w, func(p *sim.Process) { arm(p, n) }, rerunOn); got != want {
							w.Errorf("it ends with\n%s\nand without a fault with\n%s", got, want)
						}
					})
				})
			}
		})
	}
}

func TestARestoreUndoesADrainThatWasKilledAtAnyWrite(t *testing.T) {
	for _, name := range []string{"drain", "surge", "turn"} {
		o := operations[name]
		t.Run(name, func(t *testing.T) {
			sim.EachWrite(t, sim.Nodes(3), func(w *sim.World, n int) {
				w.Behave(func(i *nomad.Instance) { i.StopTime = 2 * time.Second })
				jobs := o.jobs()
				w.SubmitOn("n1", jobs...)
				want := endState(w, jobs)
				expectFloors(w, o.floors)
				p := w.StartOn("n1", o.args...)
				p.AfterWrite(n, p.Kill)
				p.Wait()
				w.Run("node-restore", "n1").Expect(0)
				if got := endState(w, jobs); got != want {
					w.Errorf("it ends with\n%s\nand began with\n%s", got, want)
				}
			})
		})
	}
}
