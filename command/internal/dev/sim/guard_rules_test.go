package sim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func taking(mb int, job *api.Job) *api.Job {
	job.TaskGroups[0].Tasks[0].Resources.MemoryMB = &mb
	return job
}

func TestTheGuardStopsAtTheFirstBadMove(t *testing.T) {
	s := scenes{t, sim.Nodes(2)}
	s.play("an unhealthy replacement stops every group", func(w *sim.World) {
		slow := sim.Service("slow", 2)
		slow.TaskGroups[0].Migrate.HealthyDeadline = new(5 * time.Minute)
		w.SubmitOn("n1", sim.Service("web", 3), slow)
		sickElsewhere(w, "web")
		w.Behave(func(i *nomad.Instance) {
			if i.Job == "slow" {
				i.Warmup = 2 * time.Minute
			}
		})
		fewest := w.FewestServing("web")
		drainJSON(w, "-rollback=false", "n1").says("No more moves start").exits(1, verdict.CodeAllocUnhealthy)
		expectSame(w, "left on n1", []int{runningOn(w, "web", "n1"), runningOn(w, "slow", "n1")}, []int{2, 1})
		expectServing(w, "slow", 2)
		expectSame(w, "eligible", w.Node("n1").Eligible(), false)

		// With the other node out of the way, only the old one can take the bad replacement.
		w.SetEligible("n2", false)
		drainJSON(w, "-preflight=auto", "n1").exits(1).says("Moving bad replacement").warns(verdict.CodeRolledBack)
		expectInService(w, "n1")
		expectServing(w, "web", 3)
		expectSame(w, "fewest serving", *fewest, 2)
	})
	s.play("a failed replacement is not given another try", func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		w.Behave(func(i *nomad.Instance) {
			if len(w.Instances("web")) <= 3 {
				i.RunFor = time.Second
				i.ExitCode = 7
			}
		})
		drainJSON(w, "n1").exits(1, verdict.CodeAllocFailed).warns(verdict.CodeRolledBack)
		expectInService(w, "n1")
		originals := w.Instances("web")[:2]
		expectSame(w, "just one original was stopped", originals[0].Running() != originals[1].Running(), true)
	})
	s.play("a lost disk keeps the next one where it is", func(w *sim.World) {
		db := sim.Database("db")
		db.TaskGroups[0].Count = new(2)
		w.SubmitOn("n1", db)
		w.Behave(func(i *nomad.Instance) { i.CopyTime = 5 * time.Second })
		drain := drainJSON(w, "n1")
		w.Until("a stop", func() bool { return runningOn(w, "db", "n1") == 1 })
		w.Sleep(time.Second)
		w.Node("n1").CollectDisks()
		drain.exits(1, verdict.CodeDiskLost)
		expectSame(w, "left on n1", runningOn(w, "db", "n1"), 1)
	})
}

func TestTheGuardLeavesRunningWhatCannotMove(t *testing.T) {
	s := scenes{t, sim.Nodes(2)}
	s.play("what has no room", func(w *sim.World) {
		w.SubmitOn("n2", taking(2000, sim.Service("filler", 1)))
		w.SubmitOn("n1", taking(1500, sim.Service("web", 2)))
		drainJSON(w, "n1").changesNothing().exits(2, verdict.CodeDoesNotFit, verdict.CodePreflightRefused)
		drainJSON(w, "-preflight=auto", "n1").exits(2, verdict.CodeDoesNotFit)
		expectServing(w, "web", 2)
		expectSame(w, "left on n1", runningOn(w, "web", "n1"), 1)
	})
	s.play("a service that is short, at the deadline", func(w *sim.World) {
		w.Submit(sim.Service("web", 2).Constrain(api.NewConstraint("", api.ConstraintDistinctHosts, "true")))
		w.AddNode(nomad.NodeConfig{})
		sibling := w.Node("n2").Running()[0]
		sibling.Sick = true
		w.Sleep(5 * time.Second)
		drainJSON(w, "-deadline=1m", "n1").exits(1, verdict.CodeDeadlinePassed, verdict.CodeGroupShort).says(sibling.ID[:8])
		expectServing(w, "web", 1)
		sibling.Sick = false
		drainJSON(w, "n1").exits(0)
	})
	s.play("batch work, at the deadline", func(w *sim.World) {
		w.SubmitOn("n1", sim.Batch("report"))
		drain := drainJSON(w, "-deadline=1m", "n1").says("To let the deadline cut it off")
		if waits := fmt.Sprint(readStatus(w).Nodes); !strings.Contains(waits, "report.g[0]") {
			w.Errorf("status does not name the work: %s", waits)
		}
		drain.exits(1, verdict.CodeDeadlinePassed)
		expectSame(w, "left on n1", runningOn(w, "report", "n1"), 1)
		expectInService(w, "n1")
		drainJSON(w, "-deadline=1m", "-anytime=report", "n1").exits(0).warns(verdict.CodeBatchKilled)
		expectEmpty(w, "n1")
	})
	s.play("max_parallel = 0, without a surge", func(w *sim.World) {
		web := sim.Service("web", 1)
		web.TaskGroups[0].Migrate.MaxParallel = new(0)
		w.SubmitOn("n1", web)
		fewest := w.FewestServing("web")
		startJSON(w, "node-drain-plan", "n1").exits(1, verdict.CodeGuardRefused)
		startJSON(w, "node-drain-plan", "-guard=false", "n1").exits(0)
		drainJSON(w, "n1").changesNothing().exits(1, verdict.CodeGuardRefused)
		drainJSON(w, "-surge=web", "n1").exits(0)
		expectEmpty(w, "n1")
		expectSame(w, "fewest serving", *fewest, 1)
	})
}

func TestAPinnedJobOnlyHasToStop(t *testing.T) {
	// Nomad's drainer would hold the second instance until the deadline.
	for _, guard := range []string{"-guard", "-guard=false"} {
		scenes{t, sim.Nodes(2)}.play(guard, func(w *sim.World) {
			tied := pinnedTo("n1", "tied")
			tied.TaskGroups[0].Count = new(2)
			w.Submit(tied)
			drainJSON(w, guard, "-pinned=tyed", "n1").changesNothing().exits(1, verdict.CodeNotFound)
			drainJSON(w, guard, "-pinned=ti*", "-timeout=1m", "n1").exits(0).warns(verdict.CodeDowntime)
			expectEmpty(w, "n1")
			restoreJSON(w, "n1").exits(0)
			expectServing(w, "tied", 2)
		})
	}
}

func TestTheGuardFallsBackToNothing(t *testing.T) {
	s := scenes{t, withACL(sim.Nodes(2))}
	for name, rights := range map[string][]nomad.Right{
		"alloc-lifecycle": {nomad.AllocLifecycle}, "submit-job": {nomad.SubmitJob, nomad.PlanJob},
		"read-fs": {nomad.ReadFS}, "variables": {nomad.Variables}, "node:write": {nomad.WriteNodes},
	} {
		s.play("without "+name, func(w *sim.World) {
			w.SubmitOn("n1", sim.Database("db"))
			drainJSON(w, "n1").lacking(rights...).exits(1, verdict.CodeDenied).says(name)
			expectSame(w, "instances", len(w.Instances("db")), 1)
			expectSame(w, "records", len(w.Variables()), 0)
			expectInService(w, "n1")
		})
	}
	s.play("but health, if told to do without a plan", func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		drainJSON(w, "-preflight=auto", "n1").lacking(nomad.SubmitJob, nomad.PlanJob).exits(0).warns(verdict.CodeGuardUnplanned)
	})
	s.play("but Nomad's drain, if that is under way", func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 3))
		_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{Deadline: time.Hour}, false, nil)
		w.Must(err)
		drainJSON(w, "-guard", "n1").exits(1, verdict.CodeGuardRefused)
		drainJSON(w, "n1").exits(0).warns(verdict.CodeGuardOff)
		expectEmpty(w, "n1")
	})
}

func TestTwoDrainsWantTheOnlyRoom(t *testing.T) {
	small := nomad.NodeConfig{MemoryMB: 1000}
	sim.Seeds(t, nomad.Config{Nodes: []nomad.NodeConfig{small, small, small}}, func(w *sim.World) {
		w.SubmitOn("n1", taking(600, sim.Service("first", 1)))
		w.SubmitOn("n2", taking(600, sim.Service("second", 1)))
		winner := drainJSON(w, "n1")
		w.Sleep(w.Within(20 * time.Millisecond))
		loser := drainJSON(w, "n2")
		if winner.Wait() != 0 {
			winner, loser = loser, winner
		}
		winner.exits(0)
		loser.exits(2, verdict.CodeDoesNotFit)
		expectServing(w, "first", 1)
		expectServing(w, "second", 1)
		expectSame(w, "instances", len(w.Instances("first"))+len(w.Instances("second")), 3)
	})
}

func TestTwoDrainsOfOneNodeAreUndoneByOneRestore(t *testing.T) {
	for _, guard := range []string{"-guard", "-guard=false"} {
		t.Run(guard, func(t *testing.T) {
			sim.Seeds(t, sim.Nodes(2), func(w *sim.World) {
				w.Behave(func(i *nomad.Instance) {
					if i.Job == "report" {
						i.RunFor = time.Minute
					}
				})
				w.SubmitOn("n1", sim.Service("web", 1), sim.Batch("report"))
				first := drainJSON(w, guard, "n1")
				w.Sleep(w.Within(20 * time.Millisecond))
				drainJSON(w, guard, "n1").exits(0)
				first.exits(0)
				expectEmpty(w, "n1")
				restoreJSON(w, "n1").exits(0)
				expectInService(w, "n1")
			})
		})
	}
}

func TestARerunFailsForAnInstanceThatFailedOnceItWasMovedBack(t *testing.T) {
	waysOut := map[string]func(*sim.World){
		"a restore": func(w *sim.World) { w.Run("node-restore", "n1").Expect(0) },
		"a stop": func(w *sim.World) {
			_, _, err := w.API.Jobs().Deregister("web", false, nil)
			w.Must(err)
			w.Settle()
		},
	}
	s := scenes{t, sim.Nodes(2)}
	for name, wayOut := range waysOut {
		s.play(name, func(w *sim.World) {
			web := sim.Service("web", 1)
			web.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{
				Attempts: new(1), Unlimited: new(false), Interval: new(time.Hour),
				Delay: new(5 * time.Second), DelayFunction: new("constant"),
			}
			w.SubmitOn("n1", web)
			w.Behave(func(i *nomad.Instance) {
				i.RunFor = 100 * time.Millisecond
				i.ExitCode = 1
			})
			w.Run("node-drain-wait", "-max-reschedules=0", "n1").Expect(1)
			w.Settle()
			w.Run("node-drain-wait", "n1").Expect(1, "answers for it too", "Nomad will not reschedule it")
			wayOut(w)
			w.Run("node-drain-wait", "n1").Expect(0)
		})
	}
}
