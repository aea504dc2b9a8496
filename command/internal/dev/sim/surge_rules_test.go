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

// slowFromNowOn makes new instances take most of their healthy deadline to answer.
func slowFromNowOn(w *sim.World) {
	w.Behave(func(i *nomad.Instance) { i.Warmup = 20 * time.Second })
}

// surging starts a surge of a single instance on n1, and gives it while its extra one starts.
func surging(w *sim.World, flags ...string) jsonRun {
	w.SubmitOn("n1", sim.Service("web", 1))
	slowFromNowOn(w)
	return drainJSON(w, append(flags, "-surge=web", "n1")...).says(`is starting on "n2"`)
}

// expectUntouched checks that the surge has left no trace.
func expectUntouched(w *sim.World) {
	w.Helper()
	w.Settle()
	expectSame(w, "count", w.Count("web"), 1)
	expectSame(w, "instances", len(w.Running("web")), 1)
	expectSame(w, "the first one serves", w.Instances("web")[0].Serving(), true)
	expectInService(w, "n1")
}

// onBoth starts services with one instance on n1 and one on n2.
func onBoth(w *sim.World, ids ...string) {
	for count, node := range []string{"n1", "n2"} {
		for _, id := range ids {
			w.SubmitOn(node, sim.Service(id, count+1))
		}
	}
}

func TestASurgeIsUndone(t *testing.T) {
	s := scenes{t, sim.Nodes(2)}
	s.play("by a timeout", func(w *sim.World) {
		surging(w, "-timeout=5s").exits(1, verdict.CodeTimeout)
		expectUntouched(w)
	})
	s.play("by an interrupt", func(w *sim.World) {
		drain := surging(w)
		drain.Interrupt()
		drain.exits(1, verdict.CodeInterrupted)
		expectUntouched(w)
	})
	s.play("by a restore, after a kill", func(w *sim.World) {
		surging(w).Kill()
		expectSame(w, "count", w.Count("web"), 2)
		restoreJSON(w, "n1").exits(0)
		expectUntouched(w)
	})
	s.play("by the next drain, which raises nothing more", func(w *sim.World) {
		surging(w).Kill()
		w.Always(func() { expectSame(w, "a count above 2", w.Count("web") > 2, false) })
		drainJSON(w, "-surge=web", "n1").exits(0)
		expectSame(w, "count", w.Count("web"), 1)
		expectServing(w, "web", 1)
	})
	s.play("but not over somebody else's change", func(w *sim.World) {
		drain := surging(w)
		w.Register(sim.Service("web", 3))
		drain.exits(0).warns(verdict.CodeSurgeChanged)
		restoreJSON(w, "n1").exits(0)
		expectSame(w, "count", w.Count("web"), 3)
		expectServing(w, "web", 3)
	})
	s.play("nor by a second waiter that gives up", func(w *sim.World) {
		first := surging(w)
		second := drainJSON(w, "n1").says("is surging")
		second.Terminate()
		second.exits(1)
		restoreJSON(w, "n1").exits(1, verdict.CodeSurgeBusy)
		expectSame(w, "the first one serves", w.Instances("web")[0].Serving(), true)
		expectSame(w, "raised", readStatus(w).RaisedCounts, "[{web 1 2 true}]")
		patient := drainJSON(w, "n1").says("is surging")
		first.exits(0)
		patient.exits(0)
		expectSame(w, "count", w.Count("web"), 1)
	})
}

func TestASurgeStaysWhileItServesForABadReplacement(t *testing.T) {
	// begin leaves n1 held, with the extra instance all that serves.
	begin := func(w *sim.World) *int {
		w.SubmitOn("n1", sim.Service("web", 1))
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Name == "web.g[0]" && i.Node.Name != "n1" })
		fewest := w.FewestServing("web")
		for range 2 {
			drainJSON(w, "-surge=web", "-rollback=false", "n1").exits(1).warns(verdict.CodeSurgeLeft)
			expectSame(w, "raised", readStatus(w).RaisedCounts, "[{web 1 2 false}]")
		}
		return fewest
	}
	s := scenes{t, sim.Nodes(2)}
	s.play("until a rollback has moved that back", func(w *sim.World) {
		fewest := begin(w)
		w.SetEligible("n2", false)
		drainJSON(w, "n1").exits(1).says("Putting back the count")
		expectSame(w, "count", w.Count("web"), 1)
		w.Settle()
		expectSame(w, "on n1", runningOn(w, "web", "n1"), 1)
		expectSame(w, "fewest serving", *fewest, 1)
	})
	s.play("through a restore, until it is mended", func(w *sim.World) {
		fewest := begin(w)
		restoreJSON(w, "n1").exits(0).warns(verdict.CodeSurgeLeft)
		expectInService(w, "n1")
		expectSame(w, "count", w.Count("web"), 2)
		for _, i := range w.Running("web") {
			i.Sick = false
		}
		w.Sleep(10 * time.Second)
		restoreJSON(w, "n1").exits(0).says("Putting back the count")
		w.Settle()
		expectSame(w, "count", w.Count("web"), 1)
		expectSame(w, "fewest serving", *fewest, 1)
	})
	s.play("through another node's surge", func(w *sim.World) {
		fewest := begin(w)
		w.AddNode(nomad.NodeConfig{})
		drainJSON(w, "-surge=web", "-timeout=2m", "n2").says(`still raised for node "n1"`).exits(1, verdict.CodeTimeout)
		expectSame(w, "count", w.Count("web"), 2)
		expectSame(w, "fewest serving", *fewest, 1)
	})
}

func TestASurgeIsRefusedBeforeAnyChange(t *testing.T) {
	scaling := func(id string, enabled bool, most int64) *api.Job {
		job := sim.Service(id, 1)
		job.TaskGroups[0].Scaling = &api.ScalingPolicy{Enabled: &enabled, Min: new(int64(1)), Max: &most}
		return job
	}
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{{}, {MemoryMB: 2000}}}, func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("plain", 1), sim.Database("disk"), scaling("auto", true, 5), scaling("capped", false, 1))
		for id, why := range map[string]string{"disk": "migrating disk", "auto": "autoscaling", "capped": "scaling maximum"} {
			drainJSON(w, "-surge=plain", "-surge", id, "n1").changesNothing().exits(1, verdict.CodeSurgeRefused).says(why)
		}
		drainJSON(w, "-surge=plian", "n1").changesNothing().exits(1, verdict.CodeNotFound)

		fewest := w.FewestServing("plain")
		drainJSON(w, "-surge=*", "n1").exits(0).warns(verdict.CodeSurgeSkipped)
		expectSame(w, "fewest serving", *fewest, 1)

		w.SetEligible("n1", true)
		w.SubmitOn("n1", taking(2500, sim.Service("huge", 1)))
		drainJSON(w, "-preflight=off", "-surge=huge", "n1").changesNothing().exits(2, verdict.CodeSurgeRefused).says("memory")
	})
}

func TestSurgesOfOneJobTakeTurns(t *testing.T) {
	s := scenes{t, sim.Nodes(3)}
	s.play("and keep its count up", func(w *sim.World) {
		onBoth(w, "web")
		fewest := w.FewestServing("web")
		for _, drain := range []jsonRun{drainJSON(w, "-surge=web", "n1"), drainJSON(w, "-surge=web", "n2")} {
			drain.exits(0).says("Raising")
		}
		expectSame(w, "count, on n3, and fewest serving", []int{w.Count("web"), runningOn(w, "web", "n3"), *fewest}, []int{2, 2, 2})
	})
	s.play("and the later one plans again", func(w *sim.World) {
		onBoth(w, "web")
		slowFromNowOn(w)
		first := drainJSON(w, "-surge=web", "n1").says("is starting")
		second := drainJSON(w, "-surge=web", "n2").says("is surging")
		w.Register(pinnedTo("n2", "tied"))
		first.exits(0)
		second.exits(2, verdict.CodeDoesNotFit)
		expectInService(w, "n2")
		expectSame(w, "count", w.Count("web"), 2)
	})
	s.play("though each has one of two jobs", func(w *sim.World) {
		onBoth(w, "a", "b")
		slowFromNowOn(w)
		owner := drainJSON(w, "-surge=b", "n1").says("is starting")
		second := drainJSON(w, "-surge=a", "-surge=b", "n2").says("is surging")
		second.Pause()
		owner.Kill()
		again := drainJSON(w, "-surge=a", "-surge=b", "n1").says("is surging")
		second.Resume()
		second.exits(0)
		again.exits(0)
		expectSame(w, "counts", []int{w.Count("a"), w.Count("b")}, []int{2, 2})
	})
}

func TestALoweringAndAnotherWaveKeepTheFloor(t *testing.T) {
	rivals := map[string][]string{
		"a restart": {"job-restart", "-yes", "web"},
		// Its plan doubts the version that the lower count makes.
		"a drain": {"node-drain-wait", "-allow-unsure", "n2"},
	}
	// begin gives a drain that the budget has just allowed to lower a count from 4 to 3.
	begin := func(w *sim.World) *sim.Process {
		w.SubmitOn("n2", sim.Service("web", 2))
		w.SubmitOn("n1", sim.Service("web", 3))
		w.SetEligible("n2", false)
		neverBelow(w, "web", 2)
		drain := w.Start("node-drain-wait", "-surge=web", "n1")
		w.Until("the lowering", func() bool { return strings.Contains(drain.Output(), "Putting back") })
		fromNowOn(w, "web", slowToListen)
		return drain
	}
	s := scenes{t, sim.Nodes(3)}
	for name, args := range rivals {
		s.play(name+" before the count is lowered", func(w *sim.World) {
			drain := begin(w)
			drain.Pause()
			rival := w.Start(args...)
			w.Until("its wave", func() bool { return w.Serving("web") < 4 })
			expectSame(w, "count", w.Count("web"), 4)
			drain.Resume()
			rival.Expect(0)
			drain.Expect(0)
		})
		s.play(name+" before the scheduler has stopped the surplus", func(w *sim.World) {
			drain := begin(w)
			w.Backlog = 5 * time.Second
			w.Until("the lower count", func() bool { return w.Count("web") == 3 })
			w.Run(args...).Expect(0)
			drain.Expect(0)
		})
	}
}

func TestAnInstanceThatFailedBeforeAScalingIsNoLackOfRoom(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		web := sim.Service("web", 2)
		web.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
		web.TaskGroups[0].Update.MaxParallel = new(0)
		w.SubmitOn("n1", web)
		w.Running("web")[0].Exit(1)
		w.Settle()
		_, _, err := w.API.Jobs().Scale("web", "g", new(3), "", false, nil, nil)
		w.Must(err)
		w.Run("job-wait", "web").Expect(1, "failed under an earlier version")
	})
}
