package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestRestoreAnswersForTheNodesWork(t *testing.T) {
	s := scenes{t, sim.Nodes(1)}
	for _, guard := range []string{"-guard", "-guard=false"} {
		s.play("and ends a drain under way with "+guard, func(w *sim.World) {
			w.Submit(sim.Batch("report"), sim.System("logs"))
			drain := drainJSON(w, guard, "n1")
			w.Sleep(time.Minute)
			restoreJSON(w, "n1").exits(0)
			drain.exits(1, verdict.CodeDrainCanceled)
			expectInService(w, "n1")
			expectSame(w, "running", len(w.Node("n1").Running()), 2)
		})
	}
	s.play("and names what is still stopping when it is interrupted", func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("db", 1))
		old := w.Running("db")[0]
		old.StopTime = time.Hour
		drain := drainJSON(w, "-pinned=db", "n1")
		w.Sleep(time.Minute)
		drain.Kill()
		restore := restoreJSON(w, "n1")
		w.Sleep(2 * time.Minute)
		restore.Interrupt()
		restore.exits(1, verdict.CodeInterrupted)
		if !strings.Contains(restore.Stdout(), old.ID[:8]) {
			w.Errorf("the result does not name the allocation:\n%s", restore.Stdout())
		}
	})
	s.play("a system job that has no room", func(w *sim.World) {
		w.Submit(sim.System("logs"))
		drainJSON(w, "n1").exits(0)
		w.Submit(taking(5000, sim.System("huge")))
		// The second run finds the node in service, and must say the same.
		for range 2 {
			var document struct {
				Reasons []struct{ Code, JobID string }
			}
			restoreJSON(w, "n1").exits(2).decode(&document)
			expectSame(w, "reasons", document.Reasons, "[{placement-blocked huge}]")
			expectInService(w, "n1")
			expectServing(w, "logs", 1)
		}
		_, _, err := w.API.Jobs().Deregister("huge", false, nil)
		w.Must(err)
		restoreJSON(w, "n1").exits(0)
	})
	s.play("a pinned job, in a second run too", func(w *sim.World) {
		w.Submit(sim.Service("db", 1))
		drainJSON(w, "-pinned=db", "n1").exits(0)
		w.Behave(func(i *nomad.Instance) { i.Warmup = 20 * time.Second })
		first := restoreJSON(w, "n1").says("db.g[0]")
		expectInService(w, "n1")
		second := restoreJSON(w, "n1")
		w.Until("a restore to end", func() bool { return first.Ended() || second.Ended() })
		expectServing(w, "db", 1)
		first.exits(0)
		second.exits(0)
	})
}

func TestARestoreNeverTakesANewHoldForAStrangers(t *testing.T) {
	for delay := time.Duration(0); delay < 40*time.Millisecond && !t.Failed(); delay += time.Millisecond {
		sim.Run(t, sim.Nodes(1), func(w *sim.World) {
			w.Submit(sim.Batch("report"))
			drainJSON(w, "n1")
			w.Sleep(delay)
			restore := restoreJSON(w, "-timeout=1m", "n1")
			restore.Wait()
			if strings.Contains(restore.Output(), "made ineligible without a drain") {
				w.Errorf("a restore that began %s after the drain did not know its hold", delay)
			}
		})
	}
}

func TestStatusShowsTheRestBesideAnUnreadableRecord(t *testing.T) {
	for _, path := range []string{"roll/claim", "roll/turns/default", "surges/a", "nodes/"} {
		scenes{t, sim.Nodes(1)}.play(path, func(w *sim.World) {
			w.SetEligible("n1", false)
			if path == "nodes/" {
				path += w.Node("n1").ID
			}
			_, _, err := w.API.Variables().Create(&api.Variable{Path: "nomad-ext/" + path, Items: api.VariableItems{"version": "9"}}, nil)
			w.Must(err)
			var document statusDocument
			startJSON(w, "status").exits(0).warns(verdict.CodeRecordUnreadable).decode(&document)
			expectSame(w, "nodes", len(document.Nodes), 1)
		})
	}
}
