package sim_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

var serverRoll = []string{"server-roll", "-yes", "-exec=restart"}

// keepQuorum fails the test if the servers are ever without one.
func keepQuorum(w *sim.World) {
	w.Always(func() {
		if !w.Quorate() {
			w.Fatal("quorum is lost")
		}
	})
}

// onRestart makes the hook return at once, and act on its server 3 s later. It gives the
// names of the servers that it has run for.
func onRestart(w *sim.World, act func(*nomad.Server)) *[]string {
	var names []string
	w.Hook("restart", func(call *sim.Call) {
		server := w.Server(call.Env["NOMAD_EXT_SERVER_NAME"])
		names = append(names, server.Name)
		w.After(3*time.Second, func() { act(server) })
	})
	return &names
}

func restartFor(away time.Duration) func(*nomad.Server) {
	return func(s *nomad.Server) { s.Restart(away) }
}

func wantList(w *sim.World, got []string, want ...string) {
	w.Helper()
	if !slices.Equal(got, want) {
		w.Errorf("got %v, want %v", got, want)
	}
}

// wantRecords checks the paths of all that is stored.
func wantRecords(w *sim.World, want ...string) {
	w.Helper()
	variables, _, err := w.API.Variables().List(nil)
	w.Must(err)
	var paths []string
	for _, variable := range variables {
		// The next process to use such a lease removes the place of one that was killed.
		if !strings.HasPrefix(variable.Path, "nomad-ext/leases/") {
			paths = append(paths, variable.Path)
		}
	}
	wantList(w, paths, want...)
}

func wantEveryServerRestarted(w *sim.World) {
	w.Helper()
	for _, server := range w.Servers() {
		if server.Stops == 0 || !server.Votes() {
			w.Errorf("server %s stopped %d times, and votes: %t", server.Name, server.Stops, server.Votes())
		}
	}
}

func TestServerRollHandsOverOnceAndOutlivesItsOwnAgent(t *testing.T) {
	for _, away := range []time.Duration{time.Second, 50 * time.Second, 6 * time.Minute} {
		sim.Run(t, nomad.Config{Servers: 5}, func(w *sim.World) {
			keepQuorum(w)
			ran := onRestart(w, restartFor(away))
			w.Run(append(serverRoll, "-run-id=r")...).Expect(0)
			wantList(w, *ran, "s2", "s3", "s4", "s5", "s1")
			wantEveryServerRestarted(w)
			wantRecords(w, "nomad-ext/roll/runs/r/0")
			if w.Elections != 0 || w.Transfers != 1 {
				w.Errorf("%d elections and %d transfers", w.Elections, w.Transfers)
			}
		})
	}
}

func TestServerRollKilledAfterAWriteIsFinishedByTheSameLine(t *testing.T) {
	sim.EachWrite(t, nomad.Config{Servers: 3}, func(w *sim.World, n int) {
		keepQuorum(w)
		onRestart(w, restartFor(4*time.Second))
		first := w.Start(append(serverRoll, "-run-id=r")...)
		first.AfterWrite(n, first.Kill)
		first.Wait()
		w.Until("an agent to talk to", func() bool { return w.Server("s1").Up() })
		w.Run(append(serverRoll, "-run-id=r")...).Expect(0)
		wantEveryServerRestarted(w)
		w.Sleep(time.Minute)
		wantRecords(w, "nomad-ext/roll/runs/r/0")
		if w.Elections > 0 {
			w.Errorf("%d elections", w.Elections)
		}
	})
}

func TestAnUpgradeByACutOffHookProvesNoLaterRestart(t *testing.T) {
	sim.Run(t, nomad.Config{Servers: 3}, func(w *sim.World) {
		calls := 0
		var first *sim.Process
		w.Hook("restart", func(call *sim.Call) {
			server := w.Server(call.Env["NOMAD_EXT_SERVER_NAME"])
			calls++
			if calls == 1 {
				call.Takes = time.Minute
				w.After(time.Second, first.Kill)
			}
			w.After(time.Duration(calls)*12*time.Second, func() {
				server.Restart(time.Second)
				server.Version = "1.11.4"
			})
		})
		first = w.Start(append(serverRoll, "s2")...)
		first.Expect(sim.Killed)
		w.Sleep(time.Minute)
		w.Run(append(serverRoll, "s2")...).Expect(0)
		expectSame(w, "restarts by the exit", w.Server("s2").Stops, 2)
	})
}

func TestServerRollStopsAtTheFirstServerThatGoesWrong(t *testing.T) {
	for code, act := range map[string]func(*nomad.Server){
		"hook-failed":  func(*nomad.Server) {},
		"vote-pending": (*nomad.Server).Stop,
		"version-fell": func(s *nomad.Server) {
			s.Restart(time.Second)
			s.Version = "1.9.7"
		},
	} {
		sim.Run(t, nomad.Config{Servers: 5}, func(w *sim.World) {
			ran := onRestart(w, act)
			for range 2 {
				w.Run(append(serverRoll, "-json", "-server-timeout=3m")...).Expect(1, `"Code": "`+code, `"Server": "s2"`)
			}
			wantList(w, *ran, "s2")

			ran = onRestart(w, func(s *nomad.Server) {
				s.Restart(time.Second)
				s.Version = "1.11.3"
			})
			w.Run(append(serverRoll, "-retry-failed")...).Expect(0)
			wantList(w, *ran, "s2", "s3", "s4", "s5", "s1")
		})
	}
}

func TestServerRollWatchesTheServersThatAreDone(t *testing.T) {
	sim.Run(t, nomad.Config{Servers: 5}, func(w *sim.World) {
		ran := onRestart(w, func(s *nomad.Server) {
			s.Restart(time.Second)
			if s.Name == "s3" {
				w.Server("s2").Stop()
			}
		})
		for range 2 {
			w.Run(serverRoll...).Expect(1, `Server "s2" has`, "failed after it was done")
		}
		wantList(w, *ran, "s2", "s3")
		w.Server("s2").Start()
		w.Run(serverRoll...).Expect(0)
		wantList(w, *ran, "s2", "s3", "s4", "s5", "s1")
	})
}

func TestServerRollRunsItsHookAgainForAServerThatDiedOnceDone(t *testing.T) {
	sim.Run(t, nomad.Config{Servers: 3}, func(w *sim.World) {
		keepQuorum(w)
		ran := onRestart(w, restartFor(time.Second))
		first := w.Start(serverRoll...)
		w.Until("the first hook", func() bool { return len(*ran) > 0 })
		w.Run("freeze").Expect(0)
		w.Sleep(time.Minute)
		w.Server("s2").Stop()
		w.Run("freeze", "-end").Expect(0)
		first.Expect(1, "failed after it was done", "-retry-failed")
		w.Run(append(serverRoll, "-retry-failed")...).Expect(0)
		wantList(w, *ran, "s2", "s2", "s3", "s1")
		wantEveryServerRestarted(w)
	})
}

func TestServerRollIsRefusedBesideADeadServerWithNothingStored(t *testing.T) {
	for _, deadFor := range []time.Duration{0, time.Minute} {
		sim.Run(t, nomad.Config{Servers: 3}, func(w *sim.World) {
			ran := onRestart(w, restartFor(time.Second))
			w.Server("s3").Stop()
			w.Sleep(deadFor)
			w.Run(serverRoll...).Expect(1, "cannot be spared", `Server "s3"`)
			wantList(w, *ran)
			wantRecords(w)
		})
	}
}

func TestServerRollOfOneServerWarnsAndGoesOn(t *testing.T) {
	sim.Run(t, nomad.Config{}, func(w *sim.World) {
		onRestart(w, restartFor(20*time.Second))
		w.Run(serverRoll...).Expect(0, "only 1 server")
		wantEveryServerRestarted(w)
	})
}

func TestServerRollNamesVersionsThatDifferAndACrashDuringTheSoak(t *testing.T) {
	sim.Run(t, nomad.Config{Servers: 3}, func(w *sim.World) {
		onRestart(w, func(s *nomad.Server) {
			s.Restart(time.Second)
			s.Version = "1.11.4"
		})
		w.Run(append(serverRoll, "s2")...).Expect(0, `Server "s2" runs 1.11.4`, `Server "s3" runs 1.11.3`)
		w.After(2*time.Minute, func() { w.Server("s3").Restart(time.Second) })
		w.Run(append(serverRoll, "-soak=5m", "s3")...).Expect(1, "During the soak")
	})
}

func TestAFinishedRunOfOneServerDoesNotStandForAll(t *testing.T) {
	sim.Run(t, nomad.Config{Servers: 3}, func(w *sim.World) {
		ran := onRestart(w, restartFor(time.Second))
		w.Run(append(serverRoll, "-run-id=one", "s2")...).Expect(0)
		w.Run(append(serverRoll, "-run-id=one")...).Expect(1, `did not have server "s3"`)
		for range 2 {
			w.Run(append(serverRoll, "-run-id=all")...).Expect(0)
		}
		wantList(w, *ran, "s2", "s2", "s3", "s1")
	})
}

func TestAHookThatWasCutOffWithItsServerDownRunsAgain(t *testing.T) {
	for _, kills := range []int{1, 2} {
		sim.Run(t, nomad.Config{Servers: 3}, func(w *sim.World) {
			keepQuorum(w)
			var roll *sim.Process
			w.Hook("restart", func(call *sim.Call) {
				w.Server("s2").Stop()
				call.Takes = time.Minute
				call.Then = w.Server("s2").Start
				if kills > 0 {
					kills--
					w.After(time.Second, roll.Kill)
				}
			})
			for kills > 0 {
				roll = w.Start(append(serverRoll, "s2")...)
				roll.Expect(sim.Killed)
			}
			w.Sleep(10 * time.Minute)
			w.Run(append(serverRoll, "-timeout=20m", "s2")...).Expect(0, "its -exec command runs again")
			expectSame(w, "votes", w.Server("s2").Votes(), true)
		})
	}
}

func TestAnotherHookTouchesNoServerWhileTheFirstHasLeftOneDown(t *testing.T) {
	sim.Run(t, nomad.Config{Servers: 5}, func(w *sim.World) {
		onRestart(w, (*nomad.Server).Stop)
		w.Run(serverRoll...).Expect(1)
		w.Hook("better", func(*sim.Call) { w.Error("the hook ran") })
		w.Run("server-roll", "-yes", "-exec=better").Expect(1, `has not finished with server "s2"`)
	})
}

func TestAHookThatCannotReachADeadServerHasRestartedNothing(t *testing.T) {
	sim.Run(t, nomad.Config{Servers: 3}, func(w *sim.World) {
		var first *sim.Process
		w.Hook("restart", func(call *sim.Call) {
			w.Server("s2").Stop()
			call.Takes = time.Minute
			w.After(time.Second, first.Kill)
		})
		first = w.Start(append(serverRoll, "s2")...)
		first.Expect(sim.Killed)
		w.Hook("restart", func(call *sim.Call) {
			call.Code = 255
			w.After(time.Minute, w.Server("s2").Start)
		})
		w.Run(append(serverRoll, "s2")...).Expect(1, "exited with code 255")
	})
}
