package sim_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// restartsOf counts the restarts of a job's running instances, the oldest first.
func restartsOf(w *sim.World, job string) string {
	var counts []string
	for _, i := range w.Running(job) {
		a, _, err := w.API.Allocations().Info(i.ID, nil)
		w.Must(err)
		counts = append(counts, fmt.Sprint(a.TaskStates["main"].Restarts))
	}
	return strings.Join(counts, " ")
}

func expectRestarts(w *sim.World, job, want string) {
	w.Helper()
	w.Sleep(time.Second)
	if got := restartsOf(w, job); got != want {
		w.Errorf("the instances of %s have restarted %q times, want %q", job, got, want)
	}
}

// neverBelow fails the test at the moment when fewer instances of a job serve than must.
func neverBelow(w *sim.World, job string, floor int) {
	w.Always(func() {
		if serving := w.Serving(job); serving < floor {
			w.Fatalf("%d instances of %s serve, and %d must", serving, job, floor)
		}
	})
}

// fromNowOn sets how a job's instances behave at their next start, and how new ones do.
func fromNowOn(w *sim.World, job string, behave func(*nomad.Instance)) {
	w.Behave(func(i *nomad.Instance) {
		if i.Job == job {
			behave(i)
		}
	})
	for _, i := range w.Running(job) {
		changed := false
		w.Always(func() {
			if !changed && !i.Running() {
				changed = true
				behave(i)
			}
		})
	}
}

func slowToListen(i *nomad.Instance) { i.Warmup = 7 * time.Second }

func neverListens(i *nomad.Instance) { i.Sick = true }

func withDisks(job *api.Job) *api.Job {
	job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Sticky: new(true), Migrate: new(true)}
	return job
}

func allData(w *sim.World, job string) (data []string) {
	for _, i := range w.Running(job) {
		data = append(data, i.Data())
	}
	slices.Sort(data)
	return data
}

// expectTidy checks that no node is out of service, and that no record outlives its cause.
func expectTidy(w *sim.World) {
	w.Helper()
	for _, n := range w.Nodes() {
		if !n.Eligible() {
			w.Errorf("%s is out of service", n.Name)
		}
	}
	for path, items := range w.Variables() {
		if path != "nomad-ext/leases/waves" {
			w.Errorf("%s is left behind: %v", path, items)
		}
	}
}

// expectNoWrite waits for a command that must change nothing.
func expectNoWrite(w *sim.World, p *sim.Process, code int, texts ...string) {
	w.Helper()
	index := w.Index()
	p.Expect(code, texts...)
	if w.Index() != index {
		w.Errorf("%s changed the cluster", p)
	}
}

func TestRestartOutwaitsAStaleCheck(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := sim.Service("web", 3)
		job.TaskGroups[0].Services[0].Checks[0].Interval = 20 * time.Second
		w.Submit(job)
		w.SkewClocks(10 * time.Minute)
		w.Submit(secondRelease(job))
		fromNowOn(w, "web", slowToListen)
		neverBelow(w, "web", 2)

		p := w.Run("job-restart", "-yes", "-json", "web").Expect(0)
		expectServing(w, "web", 3)
		expectRestarts(w, "web", "1 1 1")
		expectTidy(w)
		var result struct{ Allocations []struct{ Status string } }
		w.Must(json.Unmarshal([]byte(p.Stdout()), &result))
		if got := fmt.Sprint(result.Allocations); got != "[{restarted} {restarted} {restarted}]" {
			w.Errorf("the results are %s", got)
		}
	})
}

func secondRelease(job *api.Job) *api.Job { return job.SetMeta("release", "2") }

func TestRestartStopsAtTheFirstBadOne(t *testing.T) {
	faults := map[string]func(*nomad.Instance){
		"never listens": neverListens,
		"never starts":  func(i *nomad.Instance) { i.StartTime = time.Hour },
		// It passes its check for less than min_healthy_time, long after its start.
		"listens briefly": func(i *nomad.Instance) { i.Warmup, i.RunFor, i.ExitCode = 12*time.Second, 18*time.Second, 1 },
	}
	for name, fault := range faults {
		for _, flags := range [][]string{{}, {"-reschedule"}} {
			t.Run(fmt.Sprint(name, flags), func(t *testing.T) {
				sim.Run(t, sim.Nodes(3), func(w *sim.World) {
					job := sim.Service("web", 4)
					group := job.TaskGroups[0]
					group.Update.MinHealthyTime = new(10 * time.Second)
					group.Migrate.MinHealthyTime = new(10 * time.Second)
					group.RestartPolicy = &api.RestartPolicy{Attempts: new(1000), Delay: new(time.Second)}
					w.Submit(job)
					fromNowOn(w, "web", fault)
					neverBelow(w, "web", 3)
					for range 2 {
						w.Run(append([]string{"job-restart", "-yes", "web"}, flags...)...).Expect(1)
					}
				})
			})
		}
	}
}

func TestRestartCuresTheSickBeforeItTakesAnother(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := sim.Service("web", 5)
		job.TaskGroups[0].Migrate.MaxParallel = new(2)
		w.Submit(job)
		sick := w.Running("web")[3]
		sick.Sick = true
		w.Sleep(10 * time.Second)
		w.Run("job-restart", "-yes", "web").Expect(1, "healthy_deadline")
		expectRestarts(w, "web", "0 0 0 1 0")

		w.Always(func() { sick.Sick = sick.Sick && sick.Running() })
		fewest := w.FewestServing("web")
		w.Run("job-restart", "-yes", "web").Expect(0)
		expectRestarts(w, "web", "1 1 1 2 1")
		if *fewest != 3 {
			w.Errorf("at the fewest %d served, and max_parallel allows 3", *fewest)
		}
	})
}

func TestRestartKeepsOneBudgetForAServiceOfSeveralGroups(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		job := sim.Service("db", 1)
		for _, name := range []string{"b", "c"} {
			group := sim.Service("db", 1).TaskGroups[0]
			group.Name = &name
			job.AddTaskGroup(group)
		}
		w.Submit(job)
		fromNowOn(w, "db", slowToListen)
		neverBelow(w, "db", 2)
		w.Run("job-restart", "-yes", "-group", " b ", "-group=c", "db").Expect(0)
		for _, i := range w.Running("db") {
			a, _, err := w.API.Allocations().Info(i.ID, nil)
			w.Must(err)
			if restarted := a.TaskStates["main"].Restarts == 1; restarted != (i.Group != "g") {
				w.Errorf("group %s has restarted: %t", i.Group, restarted)
			}
		}
	})
}

func TestRestartIsKilledAtEachWrite(t *testing.T) {
	faults := map[string]func(*sim.Process, int){
		"after":  func(p *sim.Process, n int) { p.AfterWrite(n, p.Kill) },
		"ctrl-c": func(p *sim.Process, n int) { p.AfterWrite(n, p.Interrupt) },
		"lost":   (*sim.Process).LoseAnswer,
	}
	slowToStop := withDisks(sim.Service("job", 2))
	slowToStop.TaskGroups[0].ShutdownDelay = new(4 * time.Second)
	for name, fault := range faults {
		for _, job := range []*api.Job{slowToStop, sim.System("job")} {
			if *job.Type == api.JobTypeSystem && name != "after" {
				continue
			}
			for _, mode := range []string{"-reschedule=false", "-reschedule"} {
				t.Run(name+"/"+*job.Type+mode, func(t *testing.T) {
					sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
						w.Submit(job)
						data := allData(w, "job")
						neverBelow(w, "job", 1)
						first := w.Start("job-restart", "-yes", mode, "job")
						fault(first, n)
						first.Wait()
						// A disk that is renamed and collected with nobody looking cannot be verified.
						if said := first.Output(); strings.Count(said, "has stopped") <= strings.Count(said, "is verified") {
							w.Collect()
						}
						restartAgain(w, first, mode)

						expectServing(w, "job", 2)
						if mode == "-reschedule=false" {
							expectRestarts(w, "job", "1 1")
						} else if all := w.Instances("job"); len(all) != 4 || all[0].Running() || all[1].Running() {
							w.Errorf("there have been %d instances, want the two old ones and their replacements", len(all))
						}
						if !slices.Equal(allData(w, "job"), data) {
							w.Errorf("the data is %v, and was %v", allData(w, "job"), data)
						}
					})
				})
			}
		}
	}
}

// restartAgain repeats a restart, unless that got as far as to remove its record.
func restartAgain(w *sim.World, first *sim.Process, mode string) {
	recorded := strings.Contains(fmt.Sprint(w.Variables()), `"Restart":`)
	untouched := len(w.Instances("job")) == 2 && restartsOf(w, "job") == "0 0"
	if first.Wait() != 0 && (recorded || untouched) {
		w.Run("job-restart", "-yes", mode, "job").Expect(0)
		expectTidy(w)
	}
}

func TestRestartFromScratch(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Submit(sim.Service("web", 3))
		fromNowOn(w, "web", slowToListen)
		w.Run("job-restart", "-yes", "-timeout=15s", "web").Expect(1, "Timed out")
		w.Sleep(time.Minute)
		expectRestarts(w, "web", "1 1 0")
		expectNoWrite(w, w.Start("job-restart", "web"), 1, "Going on with the restart", "-from-scratch")
		w.Run("job-restart", "-yes", "-from-scratch", "web").Expect(0)
		expectRestarts(w, "web", "2 2 1")
		expectTidy(w)
	})
}

func TestAnOldRestartIsNotTakenForThisOne(t *testing.T) {
	for want, meanwhile := range map[string]func(*sim.World){
		"2 2 1": func(w *sim.World) { w.Sleep(2 * time.Hour) },
		"1 1 1": func(w *sim.World) {
			changed := sim.Service("web", 3)
			changed.TaskGroups[0].Tasks[0].Env = map[string]string{"NEW": "1"}
			w.Submit(changed)
		},
	} {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			w.Submit(sim.Service("web", 3))
			fromNowOn(w, "web", slowToListen)
			w.Run("job-restart", "-yes", "-timeout=15s", "web").Expect(1, "Timed out")
			w.Sleep(time.Minute)
			meanwhile(w)
			w.Run("job-restart", "-yes", "web").Expect(0)
			expectRestarts(w, "web", want)
			expectTidy(w)
		})
	}
}

func TestRestartThatAlwaysTimesOutComesToAnEnd(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Submit(sim.Service("web", 2))
		fromNowOn(w, "web", neverListens)
		w.Run("job-restart", "-yes", "-timeout=10s", "web").Expect(1, "Timed out")
		w.Sleep(time.Minute)
		w.Run("job-restart", "-yes", "-timeout=10s", "web").Expect(1, "healthy_deadline")
		expectTidy(w)
	})
}

func TestTwoRestartsTakeTurns(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Submit(sim.Service("web", 3))
		neverBelow(w, "web", 2)
		first := w.Start("job-restart", "-yes", "web")
		w.Sleep(4 * time.Second)
		second := w.StartOn("other", "job-restart", "-yes", "web")
		first.Expect(0)
		second.Expect(0)
		expectRestarts(w, "web", "2 2 2")
		expectTidy(w)
	})
}

func TestRestartRefuses(t *testing.T) {
	config := sim.Nodes(2)
	config.ACL = true
	sim.Run(t, config, func(w *sim.World) {
		consul := sim.Service("consul", 2)
		consul.TaskGroups[0].Services[0].Provider = "consul"
		still := sim.Service("still", 2)
		still.TaskGroups[0].Migrate.MaxParallel = new(0)
		sticky := sim.Service("sticky", 2)
		sticky.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Sticky: new(true)}
		w.Submit(sim.Service("web", 2), sim.Service("single", 1), sim.Service("none", 0), sim.Batch("batch"), consul, still, sticky,
			sim.Database("db"))
		for line, text := range map[string]string{
			"":                                      "exactly one job",
			"web single":                            "exactly one job",
			"wbe":                                   `has the ID "wbe"`,
			"batch":                                 "batch work",
			"none":                                  "no instance running",
			"-group=G web":                          `no group "G" to restart; it has: g`,
			"-task=mian web":                        `no task "mian" to restart; it has: main`,
			"-task=main -all-tasks web":             "cannot be used together",
			"-task=main -reschedule web":            "cannot be used together",
			"-disposable=web web":                   "needs -reschedule",
			"-batch-size=2 web":                     "max_parallel",
			"-anytime=wbe web":                      `no job "wbe"`,
			"consul":                                "-reschedule",
			"still":                                 "-anytime=still",
			"-reschedule sticky":                    "-disposable=sticky",
			"-reschedule -accept-lost-disk=abcd db": "no such disk",
		} {
			expectNoWrite(w, w.Start(append([]string{"job-restart", "-yes"}, strings.Fields(line)...)...), 1, text)
		}
		expectNoWrite(w, w.Start("job-restart", "single"), 1, "single instance, and will be down", "pass -yes")
		for right, text := range map[nomad.Right]string{
			nomad.Variables: "nomad-ext/*", nomad.AllocLifecycle: "alloc-lifecycle", nomad.ReadFS: "read-fs",
		} {
			p := w.Start("job-restart", "-yes", "-reschedule", "db")
			p.Token = w.NewToken(right)
			expectNoWrite(w, p, 1, text)
		}

		w.Submit(sim.System("agent"))
		mayOnlyPlan := w.Start("job-restart", "-yes", "-reschedule", "agent")
		mayOnlyPlan.Token = w.NewToken(nomad.SubmitJob)
		mayOnlyPlan.Expect(1, "submit-job")
		expectServing(w, "agent", 2)

		cache := sim.System("cache")
		cache.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Sticky: new(true)}
		w.Submit(cache)
		expectNoWrite(w, w.Start("job-restart", "-yes", "-reschedule", "cache"), 1, "-disposable=cache")

		w.Run("job-restart", "-yes", "-reschedule", "consul").Expect(0)
		w.Run("job-restart", "-yes", "-anytime=still", "still").Expect(0, "all its 2 instances")
		w.Run("job-restart", "-yes", "-reschedule", "-disposable=sticky", "sticky").Expect(0)
		w.Behave(slowToListen)
		w.Register(secondRelease(sim.Service("web", 2)))
		w.Sleep(time.Second)
		w.Run("job-restart", "-yes", "web").Expect(1, "has deployment")
	})
}

func TestRestartFailsIfItsJobIsStopped(t *testing.T) {
	for _, mode := range []string{"-reschedule=false", "-reschedule"} {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			w.Submit(sim.Service("web", 3))
			p := w.Start("job-restart", "-yes", mode, "web")
			w.Sleep(3 * time.Second)
			_, _, err := w.API.Jobs().Deregister("web", false, nil)
			w.Must(err)
			p.Expect(1, "was stopped")
			expectTidy(w)
		})
	}
}

func TestRescheduleNeedsRoomOnlyWhereItsOwnIsLost(t *testing.T) {
	config := nomad.Config{Nodes: []nomad.NodeConfig{{MemoryMB: 512}, {MemoryMB: 512}}}
	sim.Run(t, config, func(w *sim.World) {
		pinned := sim.Service("web", 2).SetMeta("nomad_ext_move", "pinned")
		w.Submit(sim.System("agent"), withDisks(pinned))
		neverBelow(w, "web", 1)
		w.Run("job-restart", "-yes", "-reschedule", "web").Expect(0, "its node handed it over")
		job, _, err := w.API.Jobs().Info("web", nil)
		w.Must(err)
		if len(w.Instances("web")) != 4 || *job.Version != 0 {
			w.Errorf("there have been %d instances, and the job has version %d", len(w.Instances("web")), *job.Version)
		}

		w.SetEligible("n2", false)
		for _, name := range []string{"web", "agent"} {
			expectNoWrite(w, w.Start("job-restart", "-yes", "-reschedule", name), 2, "Nothing was restarted")
		}
	})
}

var acceptFlag = regexp.MustCompile(`-accept-lost-disk=\w+`)

func TestRescheduleRemembersALostDisk(t *testing.T) {
	for _, elsewhere := range []bool{false, true} {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			w.SubmitOn("n1", withDisks(sim.Service("db", 2)))
			w.SetEligible("n1", !elsewhere)
			w.Node("n1").DiskUsed = 95
			expectNoWrite(w, w.Start("job-restart", "-yes", "-reschedule", "db"), 1, "garbage collector")

			w.Node("n1").DiskUsed = 10
			w.Behave(func(i *nomad.Instance) {
				if len(w.Instances("db")) == 3 {
					w.Node("n1").DiskUsed = 95
				}
			})
			w.Run("job-restart", "-yes", "-reschedule", "db").Expect(1, "-accept-lost-disk")
			if count := len(w.Instances("db")); count != 3 {
				w.Errorf("%d instances were replaced, want 1", count-2)
			}
		})
	}
}

func TestALostDiskStopsARerunUntilItIsAccepted(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", withDisks(sim.Service("db", 2)))
		w.SetEligible("n1", false)
		breakFirstCopy(w, "db", 2)
		w.Run("job-restart", "-yes", "-reschedule", "db").Expect(1, "-accept-lost-disk")
		w.Settle()

		again := w.Start("job-restart", "-yes", "-reschedule", "db")
		expectNoWrite(w, again, 1, "in an earlier move")
		w.Run("node-drain-wait", "n1").Expect(1, "in an earlier move")
		w.Run("job-restart", "-yes", "-reschedule", acceptFlag.FindString(again.Output()), "db").Expect(0)
		w.Run("node-drain-wait", "n1").Expect(0)
	})
}

// breakFirstCopy has n1's agent away while the first replacement of a job copies its disk.
func breakFirstCopy(w *sim.World, job string, count int) {
	w.Behave(func(i *nomad.Instance) {
		if len(w.Instances(job)) == count+1 {
			i.CopyTime = 3 * time.Second
			w.After(2*time.Second, func() { w.Node("n1").RestartAgent(2 * time.Second) })
		}
	})
}

// stopsOnlyAbove fails the test if an instance that serves is taken while the job can spare
// none. What has fallen sick or silent by itself is not our doing, so that must lie a while back.
func stopsOnlyAbove(w *sim.World, job string, floor int, spontaneous func(*nomad.Instance) bool) {
	served := map[*nomad.Instance]bool{}
	w.Always(func() {
		for _, i := range w.Instances(job) {
			if served[i] && !i.Serving() && !spontaneous(i) && w.Serving(job) < floor {
				w.Fatalf("%s was taken, and %d instances of %s serve where %d must", i.ID, w.Serving(job), job, floor)
			}
			served[i] = i.Serving()
		}
	})
}

// afflict may make an instance sick or its node silent, and reports whether that outlasts a restart.
func afflict(w *sim.World, victim *nomad.Instance) bool {
	switch w.Random.IntN(5) {
	case 0:
		victim.Sick = true
		w.Always(func() { victim.Sick = victim.Sick && victim.Running() })
	case 1:
		victim.Sick = true
		return true
	case 2:
		victim.Node.Silence()
		w.After(15*time.Second+w.Within(time.Minute), victim.Node.Reconnect)
		return true
	}
	return false
}

func TestRestartAmongBadSiblingsAndRivals(t *testing.T) {
	sim.Seeds(t, sim.Nodes(4), func(w *sim.World) {
		w.SkewClocks(5 * time.Minute)
		count := 3 + w.Random.IntN(3)
		pace := 1 + w.Random.IntN(2)
		job := sim.Service("web", count)
		job.TaskGroups[0].Migrate.MaxParallel = &pace
		if w.Random.IntN(2) == 0 {
			withDisks(job)
		}
		w.Submit(job)
		old := w.Running("web")
		mode := []string{"-reschedule=false", "-reschedule"}[w.Random.IntN(2)]
		fromNowOn(w, "web", func(i *nomad.Instance) {
			i.Warmup = w.Within(12 * time.Second)
			i.StopTime = w.Within(4 * time.Second)
		})

		victim := old[w.Random.IntN(count)]
		incurable := afflict(w, victim)
		w.Sleep(6 * time.Second)
		stopsOnlyAbove(w, "web", count-pace, func(i *nomad.Instance) bool { return i.Node == victim.Node && incurable })

		var drain *sim.Process
		if w.Random.IntN(2) == 0 {
			w.After(w.Within(20*time.Second), func() { drain = w.StartOn("other", "node-drain-wait", "-timeout=10m", "n1") })
		}
		args := []string{"job-restart", "-yes", "-timeout=15m", mode, "web"}
		first := w.Start(args...)
		w.Harass(first, 15)
		code := first.Wait()
		if code != 0 {
			code = w.Run(args...).Wait()
		}
		if code != 0 && !incurable {
			w.Fatalf("a job that could be restarted was not")
		}
		if code == 0 && drain == nil {
			expectServing(w, "web", count)
		}
		for _, i := range w.Running("web") {
			a, _, err := w.API.Allocations().Info(i.ID, nil)
			if code == 0 && err == nil && slices.Contains(old, i) && i.Serving() && a.TaskStates["main"].Restarts == 0 && !incurable {
				w.Errorf("%s still runs as it did, under exit 0", i.ID)
			}
		}
		w.Sleep(20 * time.Second)
		if drain != nil && drain.Wait() != 0 && !incurable {
			w.Errorf("the drain beside it failed")
		}
	})
}
