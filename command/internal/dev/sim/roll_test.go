package sim_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// patch makes the hook return at once, and reboot its host 3 s later. It fails the test if
// anything runs there by then, and gives the names of the nodes that it has run for.
func patch(w *sim.World, away time.Duration) *[]string {
	var names []string
	w.Hook("patch", func(call *sim.Call) {
		names = append(names, call.Node.Name)
		if len(call.Node.Running()) > 0 || call.Node.Eligible() {
			w.Errorf("the hook ran on %s, which is not drained", call.Node.Name)
		}
		w.After(3*time.Second, func() { call.Node.Reboot(away) })
	})
	return &names
}

// script has a function stand for the hook, and gives the names of the nodes that it has run for.
func script(w *sim.World, hook func(*sim.Call)) *[]string {
	var names []string
	w.Hook("patch", func(call *sim.Call) {
		names = append(names, call.Node.Name)
		hook(call)
	})
	return &names
}

func succeed(*sim.Call) {}

func rebootAll(flags ...string) []string {
	return append([]string{"node-roll", "-yes", "-all", "-exec=patch", "-wait-restart=host"}, flags...)
}

func patchAll(flags ...string) []string {
	return append([]string{"node-roll", "-yes", "-all", "-exec=patch", "-wait-restart=none"}, flags...)
}

func wantOut(w *sim.World, want ...string) {
	w.Helper()
	var out []string
	for _, node := range w.Nodes() {
		if !node.Eligible() || node.Draining() {
			out = append(out, node.Name)
		}
	}
	wantList(w, out, want...)
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// killAndRepeat kills a line after its nth write, and runs it again. Nothing may be left of it.
func killAndRepeat(w *sim.World, n int, line []string) {
	w.Helper()
	first := w.Start(line...)
	first.AfterWrite(n, first.Kill)
	first.Wait()
	w.Run(line...).Expect(0)
	w.Settle()
	if status := w.Run("status").Expect(0).Output(); strings.Contains(status, "node-roll") {
		w.Errorf("something is left:\n%s", status)
	}
}

func TestRollKilledAfterAWriteIsFinishedByTheSameLine(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
		w.Submit(sim.System("logs"))
		w.SetEligible("n2", false)
		ran := script(w, succeed)
		killAndRepeat(w, n, patchAll())
		wantList(w, distinct(*ran), "n1", "n2")
		wantOut(w, "n2")
		if w.Serving("logs") != 1 {
			w.Error("the system job is not back")
		}
	})
}

func TestRollThatSteersAndSurgesKilledAfterAWrite(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(3), func(w *sim.World, n int) {
		w.SubmitOn("n1", sim.Service("solo", 1))
		w.SubmitOn("n2", sim.Service("web", 2))
		solo := w.FewestServing("solo")
		killAndRepeat(w, n, []string{"node-roll", "-yes", "-run-id=r", "-steer", "-surge=solo", "n1", "n2"})
		wantOut(w)
		if *solo < 1 || w.Serving("solo") != 1 || len(w.Node("n2").Running()) > 0 {
			w.Errorf("solo has %d and had %d, or n2 was not drained", w.Serving("solo"), *solo)
		}
	})
}

func TestRollOfRebootsKilledAfterAWrite(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
		w.Submit(sim.Database("db"))
		patch(w, 5*time.Second)
		first := w.Start(rebootAll("-run-id=r")...)
		first.AfterWrite(n, first.Kill)
		first.Wait()
		w.Sleep(time.Minute)
		w.Run(rebootAll("-run-id=r")...).Expect(0)
		wantOut(w)
		wantRecords(w, "nomad-ext/roll/runs/r/0")
		if w.Node("n1").Boots() == 0 || w.Node("n2").Boots() == 0 || w.Serving("db") != 1 {
			w.Error("a host was not rebooted, or the database is down")
		}
	})
}

func TestRollUnderFaultsLeavesNoNodeOut(t *testing.T) {
	sim.Seeds(t, sim.Nodes(4), func(w *sim.World) {
		w.SkewClocks(5 * time.Minute)
		w.Submit(sim.Service("web", 3))
		web := w.FewestServing("web")
		ran := script(w, func(call *sim.Call) { call.Takes = w.Within(10 * time.Second) })
		line := patchAll("-run-id=r", "-batch-size=2")
		first := w.Start(line...)
		w.Harass(first, 80)
		w.Sleep(w.Within(time.Minute))
		second := w.StartOn("laptop", line...)
		first.Wait()
		second.Wait()
		w.Run(append(line, "-retry-failed")...).Expect(0)
		wantList(w, distinct(*ran), "n1", "n2", "n3", "n4")
		wantOut(w)
		if *web < 2 {
			w.Errorf("web was down to %d", *web)
		}
	})
}

func TestTheSameLineGoesOnWithItsRunAndThenStartsAfresh(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		code := 1
		ran := script(w, func(call *sim.Call) {
			if call.Node.Name == "n2" {
				call.Code = code
			}
		})
		w.Run(patchAll("-retry-failed")...).Expect(1, "no unfinished run")
		w.Run(patchAll()...).Expect(1)
		w.Run(patchAll()...).Expect(1, "Resuming", `failed for node "n2" earlier`)
		w.Run("node-roll", "-yes", "-all", "-exec=other", "-wait-restart=none").Expect(1, `has not finished with node "n2"`)
		wantOut(w, "n2")
		code = 0
		w.Run(patchAll("-retry-failed")...).Expect(0)
		wantOut(w)
		wantList(w, *ran, "n1", "n2", "n2", "n3")

		for range 2 {
			w.Run(patchAll()...).Expect(0, "Starting")
		}
		variables, _, err := w.API.Variables().List(nil)
		if err != nil || len(variables) != 1 || len(*ran) != 10 {
			w.Errorf("%d records after %d hooks: %v", len(variables), len(*ran), err)
		}
	})
}

func TestAFinishedRunsNameDoesNothingNewInSilence(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		ran := script(w, succeed)
		w.Run(patchAll("-run-id=monthly")...).Expect(0)
		w.Run(patchAll("-run-id=monthly")...).Expect(0, "0 of 2 nodes left")
		w.Run(patchAll("-run-id=monthly", "-exec=other")...).Expect(1, "had another -exec")
		w.Run("node-roll", "-yes", "-all", "-run-id=monthly").Expect(1, "had another -exec")
		w.Run("server-roll", "-yes", "-exec=patch", "-run-id=monthly").Expect(1, "belongs to node-roll")
		w.AddNode(nomad.NodeConfig{})
		w.Run(patchAll("-run-id=monthly")...).Expect(1, `did not have node "n3"`)
		wantList(w, *ran, "n1", "n2")
	})
}

func TestAResumeKeepsHowItsRunWasStarted(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n3", sim.Service("wiki", 1))
		wiki := w.FewestServing("wiki")
		patch(w, 5*time.Second)
		w.Hook("probe", succeed)
		w.Run(rebootAll("-run-id=r", "-surge=wiki", "-gate=probe", "-limit=1")...).Expect(0)

		resume := []string{"node-roll", "-yes", "-run-id=r", "-exec=patch"}
		w.Run(resume...).Expect(1, "1 -gate command")
		resume = append(resume, "-gate=probe")
		w.Run(append(resume, "-wait-restart=agent")...).Expect(1, "-wait-restart=host")
		w.Run(append(resume, "-limit=1", "-disposable=wiki")...).Expect(0)
		if last := w.Run(resume...).Expect(0, "-surge=wiki", "has restarted its host"); strings.Contains(last.Output(), "disposable") {
			w.Error("consent that was given for one resume outlasted it")
		}
		variable, _, err := w.API.Variables().Read("nomad-ext/roll/runs/r/0", nil)
		w.Must(err)
		if text := fmt.Sprint(variable.Items); *wiki < 1 || strings.Contains(text, "patch") || strings.Contains(text, "probe") {
			w.Errorf("wiki was down to %d, and the record is %s", *wiki, text)
		}
	})
}

func TestAHookNeedsAWordOnWhatItRestarts(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Run("node-roll", "-yes", "-all", "-exec=patch").Expect(1, "-exec needs -wait-restart")
		wantRecords(w)
		script(w, succeed)
		began := time.Now()
		w.Run(rebootAll()...).Expect(1, "within 30m0s (-node-timeout)")
		if took := time.Since(began); took > 31*time.Minute {
			w.Errorf("it took %s", took)
		}
	})
}

func TestANodeWhoseHookDidNotFinishGetsNoWorkWithoutConsent(t *testing.T) {
	for name, end := range map[string]func(*sim.Process){"killed": (*sim.Process).Kill, "terminated": (*sim.Process).Terminate} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				script(w, func(call *sim.Call) {
					call.Takes = time.Hour
					w.After(time.Second, func() { end(call.Process) })
				})
				w.Run(patchAll("-run-id=r")...)
				w.Run("node-restore", "n1").Expect(1, "did not finish")
				w.StartOn("n1", "node-restore", "-self", "-if-ours").Expect(0)
				w.Run("node-roll", "-abort", "-run-id=r").Expect(0, "stays out of service")
				w.Run("node-restore", "n1").Expect(1, "did not finish")
				w.Run("node-roll", "-yes", "n1").Expect(0, "stays out of service")
				wantOut(w, "n1")

				// A new run's hook finishes the work, and so returns the node.
				script(w, succeed)
				w.Run(patchAll()...).Expect(0)
				wantOut(w)
			})
		})
	}
}

func TestAHookIsRunAgainOnlyOnceTheFirstIsOver(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		finished := 0
		ran := script(w, func(call *sim.Call) {
			call.Takes = 10 * time.Minute
			call.Then = func() { finished++ }
		})
		first := w.Start(patchAll()...)
		w.Until("the hook", func() bool { return len(*ran) == 1 })
		first.Pause()
		w.Sleep(time.Minute)
		w.Run(patchAll()...).Expect(1, "may still be running")

		// Whoever takes the claim does not end the hook by that.
		w.StartOn("laptop", "node-roll", "-abort").Expect(0)
		first.Resume()
		first.Expect(1, "no longer holds")
		if finished != 1 {
			w.Error("the loss of the claim ended the hook")
		}

		second := w.Start(patchAll()...)
		w.Until("the hook", func() bool { return len(*ran) == 2 })
		second.Kill()
		w.Sleep(time.Minute)
		w.StartOn("laptop", patchAll()...).Expect(1, "may still be running")
		w.StartOn("laptop", patchAll("-retry-failed")...).Expect(0)
		wantOut(w)
	})
}

func TestAFinishedNodeThatGoesWrongStopsTheRoll(t *testing.T) {
	for name, harm := range map[string]func(*nomad.Node){
		"dies":        (*nomad.Node).PowerOff,
		"falls quiet": (*nomad.Node).Silence,
		"turns sick":  func(n *nomad.Node) { n.Running()[0].Sick = true },
	} {
		for _, during := range []string{"n2", "n3"} {
			t.Run(name+" during "+during, func(t *testing.T) {
				sim.Run(t, sim.Nodes(3), func(w *sim.World) {
					logs := sim.Service("logs", 1)
					logs.Type = new(api.JobTypeSystem)
					logs.TaskGroups[0].Migrate = nil
					w.Submit(logs)
					ran := script(w, func(call *sim.Call) {
						call.Takes = 5 * time.Second
						if call.Node.Name == during {
							harm(w.Node("n1"))
						}
					})
					for range 2 {
						w.Run(patchAll()...).Expect(1, "failed after it was done")
					}
					w.Run("status").Expect(0, "stopped working after it was done")
					if last := (*ran)[len(*ran)-1]; last != during {
						w.Errorf("the roll went on to %s", last)
					}
					w.Run(patchAll("-skip=n1")...).Expect(0)
					wantList(w, *ran, "n1", "n2", "n3")
				})
			})
		}
	}
}

func TestAFinishedNodeThatWentWrongCanHaveItsHookAgain(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		logs := sim.Service("logs", 1)
		logs.Type = new(api.JobTypeSystem)
		logs.TaskGroups[0].Migrate = nil
		w.Submit(logs)
		ran := script(w, func(call *sim.Call) {
			if call.Node.Name == "n2" {
				w.Node("n1").Running()[0].Sick = true
			}
		})
		w.Run(patchAll()...).Expect(1, "failed after it was done", "-retry-failed")
		w.Run(patchAll("-retry-failed")...).Expect(0)
		wantList(w, *ran, "n1", "n2", "n1")
		wantOut(w)
	})
}

func TestACollectedNodeIsNotDone(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		ran := script(w, func(call *sim.Call) {
			if call.Node.Name == "n1" {
				call.Code = 1
				call.Node.PowerOff()
			}
		})
		w.Run(patchAll()...).Expect(1)
		w.Sleep(time.Minute)
		w.Collect()
		for _, flags := range [][]string{nil, {"-dry-run"}, {"-retry-failed"}} {
			w.Run(patchAll(flags...)...).Expect(1, "was removed from the cluster")
		}
		w.Run(patchAll("-skip=n1")...).Expect(0)
		wantList(w, *ran, "n1", "n2")
	})
}

func TestARollWhoseDrainFailsReturnsTheNode(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("solo", 1))
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Node.Name != "n1" })
		ran := script(w, succeed)
		w.Run("node-roll", "-yes", "-exec=patch", "-wait-restart=none", "n1").Expect(1, "rolled back")
		wantOut(w)
		wantList(w, *ran)
	})
}

// mostOut keeps track of the most nodes that were out of service at once.
func mostOut(w *sim.World) *int {
	most := 0
	w.Always(func() { most = max(most, len(slices.DeleteFunc(w.Nodes(), (*nomad.Node).Eligible))) })
	return &most
}

func TestABatchHoldsWhatTheBudgetCanSpare(t *testing.T) {
	for pace := 1; pace <= 3; pace++ {
		sim.Run(t, sim.Nodes(8), func(w *sim.World) {
			web := sim.Service("web", 4)
			web.TaskGroups[0].Migrate.MaxParallel = &pace
			web.Constrain(api.NewConstraint("", "distinct_hosts", "true"))
			line := []string{"node-roll", "-yes", "-batch-size=4", "-guard=false"}
			w.Submit(web)
			for _, node := range w.Nodes() {
				if len(node.Running()) > 0 {
					line = append(line, node.Name)
				}
			}
			most := mostOut(w)
			w.Run(line...).Expect(0)
			if *most != pace {
				w.Errorf("%d nodes were out at once, with max_parallel %d", *most, pace)
			}
		})
	}
}

func TestAPinnedMemberStaysWhileAnotherIsSick(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.Submit(sim.Service("quorum", 3).Constrain(api.NewConstraint("", "distinct_hosts", "true")))
		fewest := w.FewestServing("quorum")
		sick := w.Node("n3").Running()[0]
		sick.Sick = true
		w.Sleep(10 * time.Second)
		ran := script(w, func(call *sim.Call) { call.Takes = time.Minute })
		line := []string{"node-roll", "-yes", "-exec=patch", "-wait-restart=none", "-batch-size=2", "-pinned=quorum", "n1", "n2"}
		for range 2 {
			p := w.Start(line...)
			w.Sleep(time.Minute)
			p.Terminate()
			p.Expect(1, "must keep 2")
		}
		wantList(w, *ran)
		sick.Sick = false
		w.Run(line...).Expect(0)
		wantList(w, *ran, "n1", "n2")
		if *fewest < 2 {
			w.Errorf("the quorum was down to %d", *fewest)
		}
	})
}

func TestADryRunWritesNothingAndOrdersAsTheRollDoes(t *testing.T) {
	sim.Run(t, sim.Nodes(4), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		w.SetEligible("n2", false)
		w.Node("n4").PowerOff()
		w.Sleep(time.Minute)
		ran := script(w, succeed)
		dry := w.Run(patchAll("-dry-run", "-limit=2")...).Expect(0, "1      n3", "2      n1", "-limit leaves 1 node", `"n4"`)
		if dry.Writes > 0 {
			w.Errorf("a dry run made %d writes", dry.Writes)
		}
		w.Run(patchAll()...).Expect(0)
		wantList(w, *ran, "n3", "n1", "n2")
	})
}

func TestAFreezeHoldsTheNextNodeAndNotTheOneInHand(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		ran := script(w, func(call *sim.Call) { call.Takes = time.Minute })
		var events []string
		w.Hook("tell", func(call *sim.Call) {
			var event struct{ Event string }
			w.Must(json.Unmarshal([]byte(call.Stdin), &event))
			events = append(events, event.Event)
		})
		p := w.Start(patchAll("-notify=tell")...)
		w.Until("the hook", func() bool { return len(*ran) == 1 })
		w.Run("freeze", "-m=incident").Expect(0)
		w.Sleep(10 * time.Minute)
		wantOut(w)
		wantList(w, *ran, "n1")
		w.Run("freeze", "-end").Expect(0)
		p.Expect(0, "incident")
		wantList(w, events, "started", "back", "started", "back")
	})
}

// A run of either earlier release lay in pages of 32 nodes, and might leave no hold on one.
func TestAFreezeThatComesWhileAFinishedNodeIsUnwellHoldsTheNext(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		ran := script(w, func(call *sim.Call) {
			if call.Node.Name == "n2" {
				w.Node("n1").RestartAgent(15 * time.Second)
			}
		})
		p := w.Start(patchAll()...)
		w.Until("the second node", func() bool { return strings.Contains(p.Output(), `Node "n2" is done`) })
		w.Sleep(3 * time.Second)
		w.Run("freeze").Expect(0)
		w.Sleep(5 * time.Minute)
		wantList(w, *ran, "n1", "n2")
		w.Run("freeze", "-end").Expect(0)
		p.Expect(0)
		wantList(w, *ran, "n1", "n2", "n3")
	})
}

func TestARunOfAnEarlierReleaseIsFinished(t *testing.T) {
	for version, hooks := range map[string]string{"1": "", "2": `{"Exec":"0123","Restart":"none"}`} {
		sim.Run(t, sim.Nodes(3), func(w *sim.World) {
			w.SetEligible("n2", false)
			w.SetEligible("n3", false)
			for page, state := range []string{`"done"`, `"executing","Held":true`, `"pending","Held":true`} {
				node := w.Nodes()[page]
				items := api.VariableItems{
					"version": version, "pages": "3", "selection": "abc", "retire": "false", "hooks": hooks,
					"nodes": fmt.Sprintf(`[{"ID":%q,"Name":%q,"Phase":%s}]`, node.ID, node.Name, state),
				}
				_, _, err := w.API.Variables().Create(&api.Variable{Path: fmt.Sprint("nomad-ext/roll/runs/old/", page), Items: items}, nil)
				w.Must(err)
			}
			ran := script(w, func(call *sim.Call) { wantOut(w, call.Node.Name) })
			w.Run("status").Expect(0, "1 of 3")
			w.Run("node-roll", "-yes", "-run-id=old").Expect(1, "cannot resume with less")
			w.Run("node-roll", "-yes", "-run-id=old", "-exec=patch", "-wait-restart=none").Expect(0)
			wantList(w, *ran, "n2", "n3")
			wantOut(w)
			wantRecords(w, "nomad-ext/roll/runs/old/0")
		})
	}
}

func TestRetiredNodesLeaveNoRecord(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(3), func(w *sim.World, n int) {
		w.SubmitOn("n1", sim.Service("web", 2))
		script(w, func(call *sim.Call) { w.After(time.Second, call.Node.PowerOff) })
		line := []string{"node-roll", "-yes", "-retire", "-exec=patch", "-run-id=r", "n1", "n2"}
		first := w.Start(line...)
		first.AfterWrite(n, first.Kill)
		first.Wait()
		w.Run(line...).Expect(0)
		wantRecords(w, "nomad-ext/roll/runs/r/0")
		if len(w.Node("n3").Running()) != 2 {
			w.Error("the service is not on the node that stays")
		}
	})
}

func TestARollTakesTheNodeOfASickInstanceFirst(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SetEligible("n3", false)
		w.Submit(apart(sim.Service("web", 2)))
		w.SetEligible("n3", true)
		w.Node("n2").Running()[0].Sick = true
		w.Sleep(time.Minute)
		ran := patch(w, time.Minute)
		w.Run(rebootAll("-skip=n3")...).Expect(0)
		wantList(w, *ran, "n2", "n1")
		expectServing(w, "web", 2)
	})
}

func TestARollThatIsStoppedSaysWhatItsNodeWaitsFor(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		slow := w.Running("web")[0]
		slow.StopTime = time.Hour
		patch(w, time.Minute)
		p := w.Start(rebootAll("-json", "-skip=n2")...)
		w.After(time.Minute, p.Terminate)
		if result := p.Expect(1).Stdout(); !strings.Contains(result, slow.ID) {
			w.Errorf("the result names no allocation: %s", result)
		}
	})
}

func TestAnotherHookDoesNotPassOverTheHostThatTheFirstKilled(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		script(w, func(call *sim.Call) { call.Node.PowerOff() })
		w.Run(rebootAll()...).Expect(1)
		w.Hook("better", func(*sim.Call) {})
		better := []string{"node-roll", "-yes", "-all", "-exec=better", "-wait-restart=none"}
		w.Run(better...).Expect(1, `has not finished with node "n1"`)
		w.Run(append(better, "-skip=n1")...).Expect(0)
		w.Must(w.API.System().GarbageCollect())
		w.Run(better...).Expect(1, `has not finished with node "n1"`)
	})
}

func TestTheServerOfAFinishedHostStaysWatched(t *testing.T) {
	sim.Run(t, hosts(5), func(w *sim.World) {
		ran := script(w, func(call *sim.Call) {
			if call.Node.Name == "s3" {
				w.Server("s2").Stop()
			}
		})
		line := []string{"node-roll", "-yes", "-exec=patch", "-wait-restart=none", "s2", "s3"}
		w.Run(line...).Expect(1, `Server "s2" has`)
		w.Server("s2").Start()
		w.Run(line...).Expect(0)
		wantList(w, *ran, "s2", "s3")
	})
}

func TestTheSameLineFindsARunOfTheFirstRelease(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		ran := script(w, succeed)
		w.Run(patchAll("-run-id=sample")...).Expect(0)
		stored, _, err := w.API.Variables().Read("nomad-ext/roll/runs/sample/0", nil)
		w.Must(err)
		var sample struct{ Selection string }
		w.Must(json.Unmarshal([]byte(stored.Items["record"]), &sample))
		w.SetEligible("n1", false)
		store(w, "nomad-ext/roll/runs/old/0", map[string]string{
			"version": "1", "pages": "1", "selection": sample.Selection, "retire": "false",
			"nodes": fmt.Sprintf(`[{"ID":%q,"Name":"n1","Phase":"draining","Held":true}]`, w.Node("n1").ID),
		})
		w.Run(patchAll()...).Expect(0, `"old"`)
		wantList(w, *ran, "n1", "n2", "n1")
		wantOut(w)
	})
}
