package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

func TestAKilledProcessWritesNoMore(t *testing.T) {
	for name, c := range map[string]struct {
		arm    func(p *sim.Process, n int, f func())
		unsent int
	}{"before": {(*sim.Process).BeforeWrite, 1}, "after": {(*sim.Process).AfterWrite, 0}} {
		t.Run(name, func(t *testing.T) {
			sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
				w.SubmitOn("n1", sim.Service("web", 2))
				p := w.Start("node-drain-wait", "-guard", "n1")
				c.arm(p, n, p.Kill)
				if p.Wait() != sim.Killed {
					p.Expect(0)
					return
				}
				requests := p.Requests
				w.Sleep(10 * time.Minute)
				if p.Writes != n-c.unsent || p.Requests != requests {
					w.Errorf("it made %d writes, and %d requests after its death", p.Writes, p.Requests-requests)
				}
			})
		})
	}
}

func TestDrainSurvivesEachLostAnswer(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
		w.SubmitOn("n1", sim.Service("web", 2))
		p := w.Start("node-drain-wait", "-guard", "n1")
		p.LoseAnswer(n)
		p.Expect(0)
		if n <= p.Writes && !strings.Contains(w.Trace(), "loses the answer") {
			w.Error("no answer was lost")
		}
		expectEmpty(w, "n1")
		expectServing(w, "web", 2)
	})
}

func TestAPausedProcessIsSilentUntilItGoesOn(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		p := w.Start("node-drain-wait", "-guard=false", "n1")
		w.Until("the drain", w.Node("n1").Draining)
		p.Pause()
		requests := p.Requests
		w.Sleep(2 * time.Minute)
		if p.Ended() || p.Requests != requests {
			w.Fatal("it went on while it was paused")
		}
		p.Resume()
		p.Expect(0)
	})
}

func TestAnInterruptEndsAWait(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		p := w.Start("node-wait", "-until=gone", "n1")
		w.After(time.Minute, p.Interrupt)
		p.Expect(1, "signal")
	})
}

func TestAProcessAndItsHookDieWithThePower(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Hook("patch", func(call *sim.Call) {
			call.Takes = 2 * time.Second
			call.Then = func() { w.Error("the hook outlived its machine") }
			w.After(time.Second, w.Node("n1").PowerOff)
		})
		w.StartOn("n1", "node-roll", "-yes", "-exec=patch", "-wait-restart=none", "n2").Expect(sim.Killed)
		w.Sleep(2 * time.Second)
	})
}

// rivals is a scene of three processes with a fault each, and of clocks that are off.
func rivals(w *sim.World) {
	w.SkewClocks(3 * time.Minute)
	w.Behave(func(i *nomad.Instance) { i.Warmup = w.Within(3 * time.Second) })
	w.Submit(sim.Service("web", 3), sim.Database("db"))
	var processes []*sim.Process
	for _, name := range []string{"n1", "n2"} {
		p := w.StartOn(name, "node-drain-wait", "-self", "-guard", "-timeout=5m")
		w.Harass(p, 8)
		w.Always(whenEnded(p, func() {
			if p.Wait() == 0 {
				expectEmpty(w, name)
			}
		}))
		processes = append(processes, p)
		w.Sleep(w.Within(3 * time.Second))
	}
	processes = append(processes, w.Start("job-wait", "-timeout=5m", "web"))
	for _, p := range processes {
		p.Wait()
	}
}

func whenEnded(p *sim.Process, f func()) func() {
	called := false
	return func() {
		if p.Ended() && !called {
			called = true
			f()
		}
	}
}

func TestRivalsGiveZeroOnlyForAnEmptyNode(t *testing.T) { sim.Seeds(t, sim.Nodes(4), rivals) }

func TestASeedReplaysExactly(t *testing.T) {
	traces := map[string]string{}
	scene := func(w *sim.World) {
		rivals(w)
		_, seed, _ := strings.Cut(w.Name(), "seed=")
		if first, again := traces[seed]; again && first != w.Trace() {
			w.Errorf("the first trace was:\n%s", first)
		}
		traces[seed] = w.Trace()
	}
	for _, round := range []string{"first", "again"} {
		t.Run(round, func(t *testing.T) { sim.Seeds(t, sim.Nodes(4), scene) })
	}
}
