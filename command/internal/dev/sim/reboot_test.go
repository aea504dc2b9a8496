package sim_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/notify"
)

// dueFleet is a world whose hosts all need a reboot.
type dueFleet struct {
	*sim.World
	// rebooted lists the hosts that have asked for one, and told the events of -notify.
	rebooted, told []string
}

func newDueFleet(w *sim.World) *dueFleet {
	f := &dueFleet{World: w}
	w.Hook("due", func(*sim.Call) {})
	w.Hook("reboot", func(call *sim.Call) { f.rebooted = append(f.rebooted, call.Node.Name) })
	w.Hook("tell", func(call *sim.Call) {
		var event notify.Event
		w.Must(json.Unmarshal([]byte(call.Stdin), &event))
		f.told = append(f.told, fmt.Sprint(event.Target.Name, " ", event.Event))
	})
	return f
}

// check starts what a host's timer does.
func (f *dueFleet) check(name string, flags ...string) *sim.Process {
	return f.StartOn(name, append([]string{"node-reboot", "-if=due", "-exec=reboot", "-notify=tell"}, flags...)...)
}

// boot reboots a host, and starts what its boot unit does.
func (f *dueFleet) boot(name string) *sim.Process {
	f.Node(name).Reboot(time.Minute)
	f.Until("the boot", f.Node(name).AgentUp)
	return f.StartOn(name, "node-restore", "-self", "-if-ours", "-until=healthy", "-soak=5m", "-retry-for=0", "-notify=tell")
}

func (f *dueFleet) expect(rebooted, told string) {
	f.Helper()
	if strings.Join(f.rebooted, ", ") != rebooted || strings.Join(f.told, ", ") != told {
		f.Fatalf("rebooted %q and told %q; want %q and %q", f.rebooted, f.told, rebooted, told)
	}
}

func TestAFreezeHoldsWhatHasNotStarted(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		f := newDueFleet(w)
		w.Behave(func(i *nomad.Instance) { i.StartTime = 15 * time.Second })
		w.SubmitOn("n1", sim.Service("web", 2))
		inHand := f.check("n1")
		w.Until("the drain", func() bool { return !w.Node("n1").Eligible() })
		queued := f.check("n2")
		w.Sleep(10 * time.Second)

		w.Run("freeze", "-m=incident 42").Expect(0)
		inHand.Expect(0)
		f.boot("n1").Expect(0)
		queued.Expect(0, "incident 42")
		f.check("n3").Expect(0, "incident 42")
		f.expect("n1", "n1 started, n1 back")
		expectInService(w, "n1", "n2", "n3")
		w.Run("status").Expect(0, "operator@workstation", "incident 42", "Needs a Reboot")

		w.Run("node-drain-wait", "n1").Expect(0, "incident 42")
		w.Run("node-restore", "n1").Expect(0)
		w.Sleep(time.Hour)
		f.check("n3").Expect(0)
		w.Run("freeze", "-end").Expect(0)
		f.check("n3").Expect(0)
		f.expect("n1, n3", "n1 started, n1 back, n3 stuck, n3 started")
	})
}

func TestAShutdownLockIsRespected(t *testing.T) {
	backup := host.Lock{Who: "backup", Why: "nightly"}
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		w.SubmitOn("n1", sim.Service("web", 1))
		w.SetShutdownLocks("n1", backup)
		f.check("n1").Expect(0, "nightly")
		if w.Running("web")[0].Node.Name != "n1" {
			w.Fatal("the node was drained under a lock")
		}

		lockDuringTheDrain := func() *sim.Process {
			w.SetShutdownLocks("n1")
			p := f.check("n1")
			w.Until("the drain", func() bool { return !w.Node("n1").Eligible() })
			w.SetShutdownLocks("n1", backup)
			return p
		}
		lockDuringTheDrain().Expect(1, "nightly")
		expectInService(w, "n1")
		f.expect("", "n1 started, n1 failed")

		patient := lockDuringTheDrain()
		w.Sleep(2 * time.Minute)
		f.expect("", "n1 started, n1 failed, n1 started")
		w.SetShutdownLocks("n1")
		patient.Expect(0)
		f.expect("n1", "n1 started, n1 failed, n1 started")
	})
}

// drainedUnderALock starts the reboot of s2, and leaves it waiting for a lock.
func (f *dueFleet) drainedUnderALock() *sim.Process {
	p := f.check("s2")
	f.Until("the drain", func() bool { return !f.Node("s2").Eligible() })
	f.SetShutdownLocks("s2", host.Lock{Who: "backup", Why: "nightly"})
	f.Sleep(time.Minute)
	return p
}

func TestAServerThatDiesWhileALockIsAwaitedStopsTheReboot(t *testing.T) {
	uncounted := hosts(3)
	uncounted.NoExpect = true
	for name, c := range map[string]struct {
		config  nomad.Config
		drained []string
		deadFor time.Duration
	}{
		"of three":                   {config: hosts(3), deadFor: 10 * time.Second},
		"and autopilot forgets it":   {config: uncounted, deadFor: time.Minute},
		"which forgets it meanwhile": {config: uncounted, deadFor: 33 * time.Second},
		"of five, with one more out": {config: hosts(5), drained: []string{"s4"}, deadFor: 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, c.config, func(w *sim.World) {
				for _, name := range c.drained {
					w.Run("node-drain-wait", name).Expect(0)
				}
				f := newDueFleet(w)
				p := f.drainedUnderALock()
				w.Server("s3").Stop()
				w.Sleep(c.deadFor)
				w.SetShutdownLocks("s2")
				p.Expect(1, "nightly", "cannot be spared")
				expectInService(w, "s2")
				f.expect("", "s2 started, s2 failed")
			})
		})
	}
}

func TestWhatHappensDuringAServersLastProofStopsTheReboot(t *testing.T) {
	upgrade := host.Lock{Who: "APT", Why: "an upgrade"}
	for phrase, meanwhile := range map[string]func(*sim.World){
		"returned to service by somebody else": func(w *sim.World) { w.SetEligible("s2", true) },
		"an upgrade":                           func(w *sim.World) { w.SetShutdownLocks("s2", upgrade) },
	} {
		sim.Run(t, hosts(3), func(w *sim.World) {
			f := newDueFleet(w)
			p := f.drainedUnderALock()
			w.Server("s3").Stop()
			w.SetShutdownLocks("s2")
			// The proof waits for s3 meanwhile.
			w.Sleep(8 * time.Second)
			meanwhile(w)
			w.Server("s3").Start()
			p.Expect(1, phrase)
			expectSame(w, "reboots", len(f.rebooted), 0)
		})
	}
}

func TestALockThatComesBackGetsNoMoreTime(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		p := newDueFleet(w).drainedUnderALock()
		w.Sleep(3 * time.Minute)
		w.SetShutdownLocks("s2")
		writes := p.Writes
		w.Until("the servers' proof", func() bool { return p.Writes > writes })
		w.SetShutdownLocks("s2", host.Lock{Who: "backup", Why: "nightly"})
		w.Sleep(2 * time.Minute)
		expectInService(w, "s2")
		p.Expect(1, "nightly")
	})
}

func TestANodeIsStillHeldWhenItsLockGoes(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*sim.World)
		code      int
		rebooted  int
	}{
		"its agent restarts":  {func(w *sim.World) { w.StartOn("n1", "node-restore", "-self", "-if-ours").Expect(0) }, 0, 1},
		"somebody returns it": {func(w *sim.World) { w.SetEligible("n1", true) }, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Nodes(2), func(w *sim.World) {
				f := newDueFleet(w)
				w.SubmitOn("n1", sim.Service("web", 1))
				p := f.check("n1")
				w.Until("the drain", func() bool { return !w.Node("n1").Eligible() })
				w.SetShutdownLocks("n1", host.Lock{Who: "APT", Why: "an upgrade"})
				w.Sleep(time.Minute)
				c.meanwhile(w)
				w.SetShutdownLocks("n1")
				p.Expect(c.code)
				expectSame(w, "reboots", len(f.rebooted), c.rebooted)
				expectSame(w, "in service", w.Node("n1").Eligible(), c.rebooted == 0)
			})
		})
	}
}

func TestAFailedMoveIsNotRepeated(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		w.Behave(func(i *nomad.Instance) {
			if i.Node.Name != "n1" {
				i.RunFor = 100 * time.Millisecond
				i.ExitCode = 3
			}
		})
		solo := sim.Service("solo", 1)
		w.SubmitOn("n1", solo)
		// A host that has booted since its window opened would wait for the next.
		w.Sleep(25 * time.Hour)
		stops := func() bool {
			w.Until("the service", func() bool { return w.Serving("solo") == 1 })
			before := w.Running("solo")[0]
			f.check("n1", "-window=00:00-24:00").Expect(1, "solo")
			expectInService(w, "n1")
			w.Sleep(10 * time.Minute)
			return !before.Running()
		}
		got := []bool{stops(), stops(), stops()}
		w.Run("status").Expect(0, `An earlier try failed to move job "solo"`)
		solo.Meta = map[string]string{"fixed": "not really"}
		w.SubmitOn("n1", solo)
		got = append(got, stops(), stops())
		w.Sleep(24 * time.Hour)
		got = append(got, stops(), stops())
		if want := []bool{true, false, false, true, false, true, false}; !slices.Equal(got, want) {
			w.Errorf("which checks stopped the service: got %v, want %v", got, want)
		}
	})
}

func TestAFailedSurgeIsNotRepeated(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		job := sim.Service("web", 1)
		job.Meta = map[string]string{"nomad_ext_move": "surge"}
		w.SubmitOn("n1", job)
		w.Behave(neverListens)
		f.check("n1").Expect(1)
		w.Sleep(10 * time.Minute)
		w.Behave(func(*nomad.Instance) { w.Error("an instance was started again") })
		f.check("n1").Expect(1, `An earlier try failed to move job "web"`)
	})
}

func TestANodeThatWasReturnedDuringASlowNotifyIsNotRebooted(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		w.Hook("tell", func(call *sim.Call) { call.Takes = 8 * time.Second })
		p := f.check("n1")
		w.Sleep(4 * time.Second)
		w.SetEligible("n1", true)
		p.Expect(1, "returned to service by somebody else")
		f.expect("", "")
	})
}

func TestAHostKeepsItsTurnThroughItsSoak(t *testing.T) {
	for name, dies := range map[string]bool{"and gives it up": false, "and dies": true} {
		t.Run(name, func(t *testing.T) {
			sim.Run(t, sim.Nodes(3), func(w *sim.World) {
				f := newDueFleet(w)
				w.Submit(sim.System("logs"))
				f.check("n1").Expect(0)
				next := f.check("n2")
				restore := f.boot("n1")
				w.Sleep(4 * time.Minute)
				expectInService(w, "n1", "n2")
				if dies {
					w.Node("n1").PowerOff()
					w.Sleep(2 * time.Hour)
					f.expect("n1", "n1 started, n2 stuck")
					return
				}
				restore.Expect(0)
				next.Expect(0)
				f.expect("n1, n2", "n1 started, n1 back, n2 started")
			})
		})
	}
}

func TestASoakFailsWithASystemJob(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		w.Submit(sim.System("logs"))
		f.check("n1").Expect(0)
		restore := f.boot("n1")
		w.Sleep(2 * time.Minute)
		w.Node("n1").Running()[0].Exit(1)
		restore.Expect(1, "keeps its turn")
		f.check("n2", "-timeout=30m").Expect(1, "Waiting for a turn")
		f.expect("n1", "n1 started, n1 failed, n2 failed")
	})
}

func TestASlowOrFailingNotifyChangesNoOutcome(t *testing.T) {
	for _, takes := range []time.Duration{0, time.Hour} {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			f := newDueFleet(w)
			w.Hook("tell", func(call *sim.Call) {
				call.Takes = takes
				call.Code = 7
			})
			f.check("n1", "-timeout=5s").Expect(0, "The -notify command")
			f.boot("n1").Expect(0, "The -notify command")
			f.expect("n1", "")
		})
	}
}

func TestAbortUndoesAKilledReboot(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(2), func(w *sim.World, n int) {
		f := newDueFleet(w)
		w.SubmitOn("n1", sim.Service("web", 1))
		p := f.check("n1")
		p.AfterWrite(n, p.Kill)
		p.Wait()
		w.StartOn("n1", "node-reboot", "-abort").Expect(0)
		w.Settle()
		expectInService(w, "n1")
		expectServing(w, "web", 1)
		f.check("n2", "-timeout=10m").Expect(0)
	})
}

func TestAbortFinishesARollbackThatWasKilled(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		w.SubmitOn("n1", sim.Service("web", 1))
		old := w.Running("web")[0]
		old.StopTime = 2 * time.Minute
		p := f.check("n1")
		w.Until("the replacement", func() bool { return len(w.Instances("web")) > 1 })
		p.Terminate()
		w.Sleep(30 * time.Second)
		p.Kill()
		w.StartOn("n1", "node-reboot", "-abort").Expect(0, "in service again")
		expectInService(w, "n1")
		f.check("n2", "-timeout=10m").Expect(0)
	})
}

func TestAFreezeHoldsAHostThatWasWaitingForAnotherServer(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		f := newDueFleet(w)
		w.Run("node-drain-wait", "s2").Expect(0)
		waiting := f.check("s3")
		w.Sleep(time.Minute)
		w.Run("freeze").Expect(0)
		w.Run("node-restore", "s2").Expect(0)
		if strings.Contains(waiting.Expect(0, "frozen").Output(), "Error") {
			w.Error("obeying a freeze is told as an error")
		}
		f.expect("", "")
		expectInService(w, "s3")
	})
}

func TestARollbackKeepsTheTurnOfAHostThatCameBackUnhealthy(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		w.Submit(sim.System("logs"))
		f.check("n1").Expect(0)
		w.Behave(crashesAtOnce)
		f.boot("n1").Expect(1, "keeps its turn")
		w.Hook("reboot", func(call *sim.Call) { call.Code = 1 })
		f.check("n1").Expect(1, "rolled back")
		f.check("n2", "-timeout=10m").Expect(1, "Waiting for a turn")
	})
}

func TestAHostThatCannotTellWhetherItIsDueIsStuck(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		f := newDueFleet(w)
		stuck := func(code int) bool {
			w.Hook("due", func(call *sim.Call) { call.Code = code })
			f.check("n1").Wait()
			return strings.Contains(w.Run("status", "-format=prometheus").Expect(0).Output(), `reason="reboot-unknown"} 1`)
		}
		expectSame(w, "stuck while its command is missing", stuck(127), true)
		expectSame(w, "stuck once that is mended", stuck(1), false)
	})
}

func TestACheckForARebootEndsAFreezeThatHasRunOut(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		f := newDueFleet(w)
		w.Hook("due", func(call *sim.Call) { call.Code = 1 })
		w.Run("freeze", "-for=1h").Expect(0)
		w.Sleep(2 * time.Hour)
		f.check("n1").Expect(0)
		expectNothingStored(w)
	})
}

func TestAbortLeavesOtherDrains(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.StartOn("n1", "node-drain-wait", "-self", "-max-concurrent=1").Expect(0)
		w.StartOn("n1", "node-reboot", "-abort").Expect(0)
		expectEmpty(w, "n1")
	})
}

func TestARebootLeavesNoRecord(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		f := newDueFleet(w)
		w.Run("freeze").Expect(0)
		f.check("n1").Expect(0)
		f.check("n2").Expect(0)
		w.Run("freeze", "-end").Expect(0)
		f.check("n1").Expect(0)
		f.boot("n1").Expect(0)
		// Somebody reboots the other by hand.
		f.boot("n2").Expect(0)
		if left := w.Variables(); len(left) > 0 {
			w.Errorf("left behind: %v", left)
		}
	})
}
