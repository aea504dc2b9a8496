package sim_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Harm that a default drain must see coming.

func TestADeadlineKillsNoWorkOfADrainUnderWay(t *testing.T) {
	for _, flag := range []string{"-yes", "-guard"} {
		t.Run(flag, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				w.Behave(func(i *nomad.Instance) {
					if i.Job == "report" {
						i.RunFor = 30 * time.Minute
					}
					i.Warmup = 10 * time.Second
				})
				w.SubmitOn("n1", sim.Service("web", 3))
				w.SetEligible("n2", false)
				w.Register(sim.Batch("report"))
				w.Sleep(5 * time.Second)
				w.SetEligible("n2", true)
				_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{}, false, nil)
				w.Must(err)
				p := w.Run("node-drain-wait", flag, "-deadline=1m", "n1")
				w.Sleep(2 * time.Minute)
				if len(w.Running("report")) == 0 {
					w.Errorf("exit %d, and the batch work was killed", p.Wait())
				}
			})
		})
	}
}

func TestAKinThatMayNotMoveIsRefused(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := apart(asGroups("db", 2))
		job.TaskGroups[1].Migrate.MaxParallel = new(0)
		w.Submit(job)
		for _, i := range w.Running("db") {
			if i.Group == "g" {
				began := time.Now()
				p := w.Run("node-drain-wait", i.Node.Name)
				if time.Since(began) > 5*time.Minute {
					w.Errorf("exit %d after %s", p.Wait(), time.Since(began))
				}
			}
		}
	})
}

func TestAPausedDrainStopsNothingOnAnOldJudgement(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(3), func(w *sim.World, n int) {
		w.Submit(apart(sim.Service("web", 2)))
		all := w.Running("web")
		w.Behave(func(i *nomad.Instance) { i.Warmup = 10 * time.Second })
		p := w.Start("node-drain-wait", "-deadline=5m", all[0].Node.Name)
		p.AfterWrite(n, func() {
			if !strings.Contains(w.Trace(), "/stop") {
				p.PauseFor(2 * time.Minute)
				all[1].Sick = true
			}
		})
		expectNoStopBelow(w, 1)
		p.Wait()
	})
}

func TestWorkThatArrivesOnAReopenedNodeIsGuarded(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		w.SetEligible("n1", false)
		w.Behave(func(i *nomad.Instance) {
			if i.Job == "report" {
				i.RunFor = 2 * time.Hour
			}
		})
		p := w.Start("node-drain-wait", "-deadline=5m", "n1")
		w.Until("the plan", func() bool { return strings.Contains(p.Output(), "no instance running") })
		p.Pause()
		w.SetEligible("n1", true)
		w.Register(sim.Batch("report").Constrain(api.NewConstraint("${node.unique.name}", "=", "n1")))
		w.Sleep(3 * time.Second)
		p.Resume()
		p.Wait()
		if len(w.Running("report")) == 0 {
			w.Error("the batch work was killed")
		}
	})
}

func TestAStickyDiskLeftByAnothersDrainFails(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", stickyDisk(sim.Service("db", 1)))
		w.Running("db")[0].StopTime = 5 * time.Second
		_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{Deadline: time.Hour}, false, nil)
		w.Must(err)
		if w.Run("node-drain-wait", "n1").Wait() == 0 {
			w.Error("exit 0, and the database has restarted on an empty disk")
		}
	})
}

func TestASurgePreemptsNoOtherService(t *testing.T) {
	config := nomad.Config{Preemption: true, Nodes: []nomad.NodeConfig{{MemoryMB: 1100}, {MemoryMB: 2100}}}
	sim.Run(t, config, func(w *sim.World) {
		low := taking(1000, sim.Service("low", 1))
		low.Priority = new(20)
		w.SubmitOn("n2", low)
		w.SubmitOn("n1", taking(1000, sim.Service("web", 1)))
		fewest := w.FewestServing("low")
		code := w.Run("node-drain-wait", "-surge=web", "n1").Wait()
		if *fewest == 0 {
			w.Errorf("exit %d, and the other service was evicted", code)
		}
	})
}

func TestTheAdvisedFlagWorksBesideANamesake(t *testing.T) {
	config := sim.Nodes(2)
	config.Namespaces = []string{"staging"}
	sim.Run(t, config, func(w *sim.World) {
		other := sim.Service("db", 1)
		other.Namespace = new("staging")
		w.SubmitOn("n2", other)
		w.SubmitOn("n1", stickyDisk(sim.Service("db", 1)))
		_, rest, _ := strings.Cut(w.Run("node-drain-wait", "n1").Expect(1).Output(), "pass -disposable=")
		w.Run("node-drain-wait", "-disposable="+strings.Fields(rest)[0], "n1").Expect(0)
	})
}

func TestAnAmbiguousNameIsNoConsentInADrainRegardless(t *testing.T) {
	config := sim.Nodes(1)
	config.Namespaces = []string{"staging"}
	sim.Run(t, config, func(w *sim.World) {
		other := sim.Service("db", 1)
		other.Namespace = new("staging")
		w.Submit(other, sim.Database("db"))
		w.Run("node-drain-wait", "-regardless", "-disposable=db", "n1").Expect(2, "matches jobs in 2 namespaces", "is left running")
	})
}

func TestAStaleAcceptanceStopsNoDrainRegardless(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		w.Run("node-drain-wait", "-regardless", "-accept-lost-disk=0123abcd", "n1").Expect(0, "no such disk is known")
		expectEmpty(w, "n1")
	})
}

func TestPinnedWorkRunsBesideBatchWorkThatMayBeCutOff(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) {
			if i.Job == "report" {
				i.RunFor = 2 * time.Hour
			}
		})
		w.Submit(sim.Service("db", 1).SetMeta("nomad_ext_move", "pinned"))
		w.Register(sim.Batch("report").SetMeta("nomad_ext_move", "anytime"))
		w.Sleep(5 * time.Second)
		p := w.Start("node-drain-wait", "n1")
		w.Until("the stop", func() bool { return w.Serving("db") == 0 })
		stopped := time.Now()
		p.Expect(0)
		if down := time.Since(stopped); down > 3*time.Minute {
			w.Errorf("the pinned service was down for %s before the node was safe", down)
		}
	})
}

func TestAJobThatIsMadeAnewInMidDrainHoldsNothingUp(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 3))
		w.Behave(func(i *nomad.Instance) { i.Warmup = 20 * time.Second })
		p := w.Start("node-drain-wait", "n1")
		w.Sleep(10 * time.Second)
		_, _, err := w.API.Jobs().Deregister("web", true, nil)
		w.Must(err)
		w.Sleep(time.Second)
		w.Register(sim.Service("web", 2))
		began := time.Now()
		p.Expect(0)
		if time.Since(began) > 3*time.Minute {
			w.Error(time.Since(began))
		}
	})
}

func TestTwoModesShareAPinnedJobsBudget(t *testing.T) {
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		w.Submit(apart(sim.Service("db", 3)).SetMeta("nomad_ext_move", "pinned"))
		fewest := w.FewestServing("db")
		a := w.Start("node-drain-wait", "-guard=false", "-deadline=2m", "n1")
		b := w.Start("node-drain-wait", "-deadline=2m", "n2")
		a.Wait()
		b.Wait()
		w.Sleep(5 * time.Minute)
		if *fewest < 2 {
			w.Error(*fewest)
		}
	})
}

func TestBatchWorkThatFailsByItselfIsNoFaultOfTheDrain(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) {
			i.Warmup = 20 * time.Second
			if i.Job == "report" {
				i.RunFor, i.ExitCode = 15*time.Second, 1
			}
		})
		w.SubmitOn("n1", sim.Service("web", 3))
		report := sim.Batch("report")
		report.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{
			Attempts: new(1), Interval: new(time.Hour), Delay: new(5 * time.Second), Unlimited: new(false),
		}
		w.SetEligible("n2", false)
		w.Register(report)
		w.Sleep(5 * time.Second)
		w.SetEligible("n2", true)
		w.Run("node-drain-wait", "n1").Expect(0)
		expectServing(w, "web", 3)
	})
}

func TestARollbackSteersClearOfTheBadNode(t *testing.T) {
	sim.Seeds(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		w.SetEligible("n3", false)
		sickElsewhere(w, "web")
		w.Run("node-drain-wait", "n1").Expect(1, "do not stop it")
		expectServing(w, "web", 2)
		expectInService(w, "n1")
		expectInService(w, "n2")
	})
}

func TestRolesThatChecksTellAreNoSickness(t *testing.T) {
	sim.Run(t, sim.Nodes(4), func(w *sim.World) {
		job := apart(sim.Service("db", 3))
		job.TaskGroups[0].Update.HealthCheck = new("task_states")
		job.TaskGroups[0].Migrate.HealthCheck = new("task_states")
		w.Behave(func(i *nomad.Instance) { i.Sick = !strings.HasSuffix(i.Name, "[0]") })
		w.Submit(job)
		w.Sleep(time.Minute)
		follower := w.Running("db")[1]
		w.Run("node-drain-wait", "-deadline=2m", follower.Node.Name).Expect(0)
	})
}

func TestNomadsOwnDrainNeedsNoLedgerForAWishedSurge(t *testing.T) {
	config := sim.Nodes(2)
	config.NoVariables = true
	sim.Run(t, config, func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1).SetMeta("nomad_ext_move", "surge"))
		w.Run("node-drain-plan", "n1").Expect(1, "variables")
		w.Run("node-drain-wait", "n1").Expect(1, "-guard=false")
		w.Run("node-drain-wait", "-guard=false", "n1").Expect(0, "without the surge")
	})
}

func TestNomadsOwnDrainFollowsAPinnedJobThatStopsSlowly(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		pinned := sim.Service("db", 1).SetMeta("nomad_ext_move", "pinned")
		pinned.TaskGroups[0].ShutdownDelay = new(20 * time.Second)
		w.SubmitOn("n1", pinned, sim.Service("web", 2))
		w.Run("node-drain-wait", "-guard=false", "-deadline=10s", "n1").Expect(0)
		expectServing(w, "web", 2)
	})
}

func TestARestartThatCrashesForGoodLacksNoRoom(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := sim.Service("web", 3)
		job.TaskGroups[0].Migrate.MaxParallel = new(2)
		job.TaskGroups[0].Update.MaxParallel = new(2)
		job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
		w.Submit(job)
		all := w.Running("web")
		w.Sleep(time.Minute)
		for _, i := range all {
			i.Warmup = 25 * time.Second
		}
		p := w.Start("job-restart", "-yes", "-placement-grace=2s", "web")
		w.Until("a restart", func() bool { return w.Serving("web") == 1 })
		w.Sleep(3 * time.Second)
		all[slices.IndexFunc(all, func(i *nomad.Instance) bool { return !i.Serving() })].Exit(1)
		p.Expect(1, "failed")
	})
}

func TestARestartInDoubtIsGivenUpAfterAFailure(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(3), func(w *sim.World, n int) {
		job := apart(sim.Service("web", 3))
		job.TaskGroups[0].Migrate.MaxParallel = new(2)
		job.TaskGroups[0].Update.MaxParallel = new(2)
		job.TaskGroups[0].Update.HealthyDeadline = new(5 * time.Minute)
		job.TaskGroups[0].Update.ProgressDeadline = new(10 * time.Minute)
		job.TaskGroups[0].Migrate.HealthyDeadline = new(5 * time.Minute)
		w.Submit(job)
		all := w.Running("web")
		p := w.Start("job-restart", "-yes", "web")
		p.BeforeWrite(n, func() {
			all[0].Node.RestartAgent(10 * time.Second)
			w.After(2*time.Second, func() { all[1].Exit(1) })
		})
		p.Wait()
		if strings.Contains(p.Output(), "has not started again") {
			w.Error("it waited out a restart that it had stopped asking for")
		}
	})
}

func TestADiskStaysOnceItsNodeHasFilledUp(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		db := sim.Database("db")
		db.TaskGroups[0].Count = new(2)
		w.SubmitOn("n1", db)
		data := allData(w, "db")
		p := w.Start("node-drain-wait", "n1")
		w.Until("the first disk", func() bool { return strings.Contains(p.Output(), "is verified") })
		w.Node("n1").DiskUsed = 90
		p.Expect(2, "collector")
		expectSame(w, "data", allData(w, "db"), data)
	})
}

func TestADiskThatNoOtherHostCanFetchStays(t *testing.T) {
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{{Advertise: "127.0.0.1:4646"}, {}}}, func(w *sim.World) {
		w.SubmitOn("n1", sim.Database("db"))
		drainJSON(w, "n1").changesNothing().exits(2, verdict.CodeFitUnsure).says("no other host can reach")
	})
}

func TestAnOldClientHandsOverADiskThatIsNotStickyOnlyWithoutACLs(t *testing.T) {
	for _, acl := range []bool{false, true} {
		sim.Run(t, nomad.Config{ACL: acl, Nodes: []nomad.NodeConfig{{Version: "1.5.3"}, {}}}, func(w *sim.World) {
			job := sim.Database("db")
			job.TaskGroups[0].EphemeralDisk.Sticky = new(false)
			w.SubmitOn("n1", job)
			if acl {
				drainJSON(w, "n1").changesNothing().exits(2, verdict.CodeFitUnsure).says("needs sticky")
			} else {
				drainJSON(w, "n1").exits(0)
			}
		})
	}
}

func TestASurgeBreaksNoCheckOfAnOldClient(t *testing.T) {
	for _, c := range []struct {
		version, path string
		code          int
	}{{"1.9.7", "/${NOMAD_ALLOC_INDEX}", 1}, {"1.9.7", "/", 0}, {"1.10.0", "/${NOMAD_ALLOC_INDEX}", 0}} {
		sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{{Version: c.version}, {}}}, func(w *sim.World) {
			job := sim.Service("web", 1)
			job.TaskGroups[0].Services[0].Checks[0].Path = c.path
			w.SubmitOn("n1", job)
			if drain := drainJSON(w, "-surge=web", "n1"); c.code == 0 {
				drain.exits(0)
			} else {
				drain.changesNothing().exits(1, verdict.CodeSurgeRefused).says("would break check")
			}
		})
	}
}

func TestASurgeReplacesNoMisplacedInstance(t *testing.T) {
	tagged := nomad.NodeConfig{Meta: map[string]string{"tier": "web"}}
	sim.Run(t, nomad.Config{Nodes: []nomad.NodeConfig{tagged, tagged, tagged}}, func(w *sim.World) {
		w.SetEligible("n3", false)
		w.Submit(apart(sim.Service("web", 2)).Constrain(api.NewConstraint("${meta.tier}", "=", "web")))
		w.SetEligible("n3", true)
		request := &api.NodeMetaApplyRequest{NodeID: w.Node("n2").ID, Meta: map[string]*string{"tier": new("batch")}}
		_, err := w.API.Nodes().Meta().Apply(request, nil)
		w.Must(err)
		w.Sleep(time.Minute)
		drainJSON(w, "-surge=web", "n1").changesNothing().exits(1, verdict.CodeSurgeRefused).says("no longer suits")
	})
}
