package sim_test

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
)

// stallAfter suspends a process for minutes after its nth write, unless it has acted by then,
// and has something happen meanwhile.
func stallAfter(w *sim.World, p *sim.Process, n int, acted *bool, meanwhile func()) {
	p.AfterWrite(n, func() {
		if !*acted {
			p.PauseFor(3 * time.Minute)
			w.After(time.Minute, meanwhile)
		}
	})
}

func TestNothingGoesOnAnOldProofOfQuorum(t *testing.T) {
	for _, line := range [][]string{
		{"server-roll", "-yes", "-exec=patch", "-restart-grace=1s", "s2"},
		{"node-roll", "-yes", "-exec=patch", "-wait-restart=none", "s2"},
		{"node-drain-wait", "s2"},
	} {
		t.Run(line[0], func(t *testing.T) {
			sim.EachWrite(t, hosts(3), func(w *sim.World, n int) {
				acted := false
				act := func(*sim.Call) {
					acted = true
					expectSame(w, "s3 is up when s2 may go", w.Server("s3").Up(), true)
				}
				w.Hook("patch", act)
				p := w.Start(line...)
				stallAfter(w, p, n, &acted, w.Server("s3").Stop)
				// Nothing can be done about a stall just before the exit.
				if p.Wait() == 0 && !acted && n < p.Writes {
					act(nil)
				}
			})
		})
	}
}

func TestNoHookRunsOnANodeThatWasReopenedDuringAStall(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
		acted := false
		w.Hook("patch", func(call *sim.Call) {
			acted = true
			expectSame(w, "eligible under the hook", call.Node.Eligible(), false)
		})
		p := w.Start("node-roll", "-yes", "-exec=patch", "-wait-restart=none", "n1")
		stallAfter(w, p, n, &acted, func() {
			if !w.Node("n1").Draining() {
				w.SetEligible("n1", true)
			}
		})
		p.Wait()
	})
}

func TestAStallAloneFailsNoRoll(t *testing.T) {
	for _, line := range [][]string{
		{"server-roll", "-yes", "-exec=patch", "s2"},
		{"node-roll", "-yes", "-exec=patch", "-wait-restart=none", "s2"},
	} {
		t.Run(line[0], func(t *testing.T) {
			sim.EachWrite(t, hosts(3), func(w *sim.World, n int) {
				hooks := 0
				acted := false
				w.Hook("patch", func(*sim.Call) {
					acted = true
					hooks++
					w.Server("s2").Restart(time.Second)
				})
				p := w.Start(line...)
				stallAfter(w, p, n, &acted, func() {})
				p.Expect(0)
				expectSame(w, "hooks", hooks, 1)
				wantOut(w)
			})
		})
	}
}
