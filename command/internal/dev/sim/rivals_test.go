package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// unsteady gives a world clocks that are off, and instances that take their time.
func unsteady(w *sim.World) {
	w.SkewClocks(3 * time.Minute)
	w.Behave(func(i *nomad.Instance) {
		i.Warmup = w.Within(4 * time.Second)
		i.StopTime = w.Within(3 * time.Second)
	})
}

// expectEveryAbsenceRecorded fails the test at the moment when a node is out of service,
// and nothing in the ledger says for whom.
func expectEveryAbsenceRecorded(w *sim.World) {
	checked := w.Index()
	w.Always(func() {
		if checked == w.Index() {
			return
		}
		checked = w.Index()
		for _, n := range w.Nodes() {
			if !n.Eligible() && w.Variables()["nomad-ext/nodes/"+n.ID] == nil {
				w.Fatalf("%s is out of service for nobody", n.Name)
			}
		}
	})
}

func outOfService(w *sim.World) (names []string) {
	for _, n := range w.Nodes() {
		if !n.Eligible() {
			names = append(names, n.Name)
		}
	}
	return names
}

// startDrain starts a drain that must give 0 only for a node that is empty.
func startDrain(w *sim.World, host, node string, flags ...string) *sim.Process {
	p := w.StartOn(host, slices.Concat([]string{"node-drain-wait", "-timeout=15m"}, flags, []string{node})...)
	w.Always(whenEnded(p, func() {
		if p.Wait() == 0 {
			expectEmpty(w, node)
		}
	}))
	return p
}

func TestRivalDrainsKeepEveryFloor(t *testing.T) {
	sim.Seeds(t, sim.Nodes(4), func(w *sim.World) {
		unsteady(w)
		count := 2 + w.Random.IntN(3)
		jobs := []*api.Job{sim.Service("web", count), sim.Service("solo", 1).SetMeta("nomad_ext_move", "surge")}
		w.Submit(jobs...)
		want := endState(w, jobs)
		expectFloors(w, map[string]int{"web": count - 1, "solo": 1})
		expectEveryAbsenceRecorded(w)

		// Two of them may be for the same node.
		var nodes []string
		var processes []*sim.Process
		for i := range 2 + w.Random.IntN(2) {
			nodes = append(nodes, fmt.Sprint("n", 1+w.Random.IntN(3)))
			p := startDrain(w, fmt.Sprint("desk", i), nodes[i])
			w.Harass(p, 14)
			processes = append(processes, p)
			w.Sleep(w.Within(time.Duration(1+w.Random.IntN(2)*3000) * time.Millisecond))
		}
		for _, p := range processes {
			p.Wait()
		}
		for i, p := range processes {
			if p.Wait() != 0 {
				startDrain(w, "desk", nodes[i]).Expect(0)
			}
			expectEmpty(w, nodes[i])
		}
		for _, node := range nodes {
			w.Run("node-restore", node).Expect(0)
		}
		if got := endState(w, jobs); got != want {
			w.Errorf("it ends with\n%s\nand began with\n%s", got, want)
		}
	})
}

// rebooting is a host that drains itself in turn, reboots, and restores itself. It repeats
// whatever fails, as its units would.
type rebooting struct {
	*sim.World
	node   *nomad.Node
	limit  int
	faults int
	step   *sim.Process
	done   bool
}

func (r *rebooting) advance() {
	if r.done || !r.node.On() || (r.step != nil && !r.step.Ended()) {
		return
	}
	passed := r.step != nil && r.step.Wait() == 0
	r.step = nil
	switch {
	case passed && r.node.Boots() == 0:
		expectEmpty(r.World, r.node.Name)
		r.node.Reboot(time.Second + r.Within(time.Minute))
		return
	case passed:
		r.done = true
		return
	case r.node.Boots() == 0:
		r.step = r.StartOn(r.node.Name, "node-drain-wait", "-self", fmt.Sprint("-max-concurrent=", r.limit))
	default:
		r.step = r.StartOn(r.node.Name, "node-restore", "-self", "-if-ours")
	}
	if r.faults > 0 {
		r.faults--
		r.Harass(r.step, 10)
	}
}

func TestHostsNeverOutnumberTheirTurns(t *testing.T) {
	sim.Seeds(t, sim.Nodes(4), func(w *sim.World) {
		unsteady(w)
		w.Submit(sim.Service("web", 2))
		limit := 1 + w.Random.IntN(2)
		expectFloors(w, map[string]int{"web": 1})
		expectEveryAbsenceRecorded(w)
		w.Always(func() {
			if out := outOfService(w); len(out) > limit {
				w.Fatalf("%s are out of service, with a limit of %d", out, limit)
			}
		})
		var hosts []*rebooting
		for _, n := range w.Nodes()[:3] {
			host := &rebooting{World: w, node: n, limit: limit, faults: 3}
			hosts = append(hosts, host)
			w.After(w.Within(2*time.Second), func() { w.Always(host.advance) })
		}
		w.Until("every host to be back", func() bool { return !slices.ContainsFunc(hosts, func(h *rebooting) bool { return !h.done }) })
		expectInService(w, "n1", "n2", "n3")
		for path := range w.Variables() {
			// The ticket of a host that was killed in the queue goes when the next one waits.
			if !strings.Contains(path, "/queues/") && path != "nomad-ext/leases/waves" {
				w.Errorf("%s is left behind", path)
			}
		}
	})
}

func TestARerunNeverForgetsABadMove(t *testing.T) {
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		unsteady(w)
		count := 1 + w.Random.IntN(2)
		w.SubmitOn("n1", sim.Service("web", count))
		sick := true
		w.Behave(func(i *nomad.Instance) { i.Sick = sick })
		modes := [][]string{nil, {"-rollback=false"}, {"-guard=false"}, {"-regardless"}}
		run := func() *sim.Process { return startDrain(w, "n1", "n1", modes[w.Random.IntN(len(modes))]...) }

		for range 3 {
			p := run()
			w.Harass(p, 8)
			if p.Wait() == 0 {
				w.Fatalf("%s gave 0, with %d of %d instances serving", p, w.Serving("web"), count)
			}
			w.Sleep(w.Within(time.Minute))
			w.Node("n1").Unmount(10 * w.Random.IntN(2))
			w.Collect()
		}

		sick = false
		for _, i := range w.Instances("web") {
			i.Sick = false
		}
		w.Sleep(time.Minute)
		run().Expect(0)
		expectServing(w, "web", count)
	})
}

func TestTheLastHolderReturnsTheNode(t *testing.T) {
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		unsteady(w)
		w.SubmitOn("n1", sim.Service("web", 2))
		expectEveryAbsenceRecorded(w)
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Node.Name != "n1" })
		first := startDrain(w, "desk", "n1")
		w.Sleep(w.Within(time.Duration(1+w.Random.IntN(2)*40_000) * time.Millisecond))
		second := startDrain(w, "laptop", "n1")
		second.LoseAnswer(1 + w.Random.IntN(8))
		first.Expect(1)
		second.Expect(1)
		expectInService(w, "n1")
	})
}

func TestAPausedHolderThatLostItsPlaceChangesNoJob(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
		w.SubmitOn("n1", sim.Service("web", 1))
		paused := false
		first := w.Start("node-drain-wait", "-surge=web", "n1")
		first.AfterWrite(n, func() {
			paused = true
			first.Pause()
		})
		w.Until("the pause", func() bool { return paused || first.Ended() })
		// Until it holds the node, it may as well take its place anew.
		if paused && !w.Node("n1").Eligible() {
			w.Sleep(2 * time.Minute)
			w.StartOn("laptop", "node-restore", "n1").Expect(0)
			expectSame(w, "count", w.Count("web"), 1)
			w.Always(func() { expectSame(w, "count", w.Count("web"), 1) })
		}
		first.Resume()
		first.Wait()
	})
}
