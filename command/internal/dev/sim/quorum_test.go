package sim_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// hosts describes a cluster whose servers are clients too, with one plain client "n".
func hosts(servers int) nomad.Config {
	config := nomad.Config{Servers: servers, Nodes: []nomad.NodeConfig{{Name: "n"}}}
	for number := 1; number <= servers; number++ {
		config.Nodes = append(config.Nodes, nomad.NodeConfig{Name: fmt.Sprint("s", number)})
	}
	return config
}

func TestADrainCallsNoNeededServerSafe(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		w.Server("s3").Stop()
		w.Run("node-drain-wait", "s2").Expect(1, "cannot be spared", `Server "s3" has not stored`)
		wantOut(w)
		wantRecords(w)
		w.Hook("true", succeed)
		w.StartOn("s2", "node-reboot", "-if=true", "-exec=reboot", "-guard=false").Expect(1, "cannot be spared")
		w.Sleep(time.Minute)
		w.Run("node-drain-plan", "s2").Expect(1, "Forecast")
		w.Run("status").Expect(0, "left", "leads")
		w.Run("node-drain-wait", "n").Expect(0)
		w.Run("node-drain-wait", "-regardless", "s2").Expect(0)

		// The host whose own server is dead costs nothing more.
		w.Run("node-drain-wait", "s3").Expect(0)
	})
}

var forecasts = [][]string{{"node-drain-plan", "s2"}, {"server-roll", "-dry-run"}, rebootAll("-dry-run"), {"check"}}

func TestAServerThatIsALittleLateIsHealthy(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		for _, line := range forecasts {
			w.Server("s3").LastContact = time.Minute
			w.Run(line...).Expect(1, `Server "s3" is not healthy`)
			w.Server("s3").LastContact = time.Second
			w.Run(line...).Expect(0)
		}
		onRestart(w, restartFor(time.Second))
		w.Run(serverRoll...).Expect(0)
		wantEveryServerRestarted(w)
	})
}

func TestAForecastWaitsForANewLeadersFirstReport(t *testing.T) {
	for _, line := range forecasts {
		sim.Run(t, hosts(5), func(w *sim.World) {
			w.Server("s1").Restart(time.Second)
			w.Sleep(3500 * time.Millisecond)
			w.Run(line...).Expect(0)
		})
	}
}

func TestAServerThatDiesDuringADrainFailsIt(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		w.Hook("gate", func(*sim.Call) { w.Server("s3").Stop() })
		w.Run("node-drain-wait", "-gate=gate", "s2").Expect(1, "cannot be spared", "rolled back")
		wantOut(w)
		wantRecords(w)
	})
}

func TestHostsThatAreServersTakeTurns(t *testing.T) {
	for servers, spare := range map[int]int{3: 1, 5: 2} {
		sim.Seeds(t, hosts(servers), func(w *sim.World) {
			keepQuorum(w)
			waiting := map[string]*sim.Process{}
			for _, server := range w.Servers()[1:] {
				w.Sleep(w.Within(20 * time.Millisecond))
				waiting[server.Name] = w.Start("node-drain-wait", server.Name)
			}
			for len(waiting) > 0 {
				w.Sleep(2 * time.Minute)
				safe := slices.DeleteFunc(slices.Sorted(maps.Keys(waiting)), func(name string) bool { return !waiting[name].Ended() })
				if len(safe) != min(spare, len(waiting)) {
					w.Fatalf("%v are safe together", safe)
				}
				for _, name := range safe {
					waiting[name].Expect(0)
					delete(waiting, name)
					w.Node(name).Reboot(time.Minute)
				}
				for _, name := range safe {
					w.Run("node-restore", name).Expect(0)
					if !w.Server(name).Votes() {
						w.Fatalf("%s was restored without its vote", name)
					}
				}
			}
			wantRecords(w)
		})
	}
}

func TestADrainedServersPlaceCanBeFreed(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		w.Run("node-drain-wait", "s1").Expect(0, "Leadership has moved")
		w.Run("node-drain-wait", "s1").Expect(0)
		w.Run("status").Expect(0, "may stop at any time")
		w.Run("node-drain-wait", "-timeout=5m", "s2").Expect(1, "node-restore s1")
		w.Run("node-restore", "-release-turn", "s1").Expect(0)
		w.Run("node-drain-wait", "s2").Expect(0)
		w.SetEligible("s2", true)
		w.Run("node-drain-wait", "s3").Expect(0)
		wantOut(w, "s1", "s3")
	})
}

func TestAFailedRerunLeavesADrainedServerItsPlace(t *testing.T) {
	sim.EachWrite(t, hosts(3), func(w *sim.World, n int) {
		w.Run("node-drain-wait", "s2").Expect(0)
		p := w.Start("node-drain-wait", "s2")
		p.AfterWrite(n, p.Terminate)
		p.Wait()
		wantOut(w, "s2")
		w.Run("node-drain-wait", "-timeout=2m", "s3").Expect(1, "until another is back")
	})
}

func TestAServerThatWeSentAwayIsStillExpected(t *testing.T) {
	config := hosts(3)
	config.NoExpect = true
	sim.Run(t, config, func(w *sim.World) {
		w.Run("node-drain-wait", "s3").Expect(0)
		w.Node("s3").PowerOff()
		w.Sleep(2 * time.Minute)
		w.Run("node-drain-plan", "s2").Expect(0, "until another is back")
		w.Run("node-drain-wait", "-timeout=5m", "s2").Expect(1, "until another is back")
		w.Run("server-roll", "-dry-run").Expect(0, "Only 2 of 3 servers are there")
		w.Run("node-restore", "-release-turn", "s3").Expect(0)
		w.Run("node-drain-wait", "s2").Expect(0, "loss of quorum")
	})
}

func TestOneOrTwoServersOnlyWarn(t *testing.T) {
	for servers := 1; servers <= 2; servers++ {
		sim.Run(t, hosts(servers), func(w *sim.World) {
			w.Run("node-drain-wait", "s1").Expect(0, "Warning", "loss of quorum")
			w.Run("node-restore", "s1").Expect(0)
			patch(w, time.Minute)
			w.Run(rebootAll()...).Expect(0, "loss of quorum")
			wantOut(w)
		})
	}
}

func TestAServersHostWaitsOutAPurgedJobOnce(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.StopTime = 8 * time.Second })
		web := sim.Service("web", 1)
		web.TaskGroups[0].Tasks[0].KillTimeout = new(10 * time.Second)
		w.SubmitOn("s2", web)
		p := w.Start("node-drain-wait", "-timeout=1m", "s2")
		w.Until("the move", func() bool { return strings.Contains(p.Output(), "Moving allocation") })
		w.Sleep(time.Second)
		_, _, err := w.API.Jobs().Deregister("web", true, nil)
		w.Must(err)
		p.Expect(0, "allowing 13s")
	})
}

func TestANodeReopenedWhileItsServerHandsOverIsNotSafe(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		p := w.Start("node-drain-wait", "s1")
		w.Until("the handover", func() bool { return w.Transfers == 1 })
		p.PauseFor(time.Second)
		w.SetEligible("s1", true)
		p.Expect(1, "do not stop it")
		// Its place among the servers is free again.
		w.Run("node-drain-wait", "-timeout=1m", "s2").Expect(0)
	})
}

func TestARollOfHostsThatAreServersKeepsQuorum(t *testing.T) {
	for servers, spare := range map[int]int{3: 1, 5: 2} {
		sim.Run(t, hosts(servers), func(w *sim.World) {
			keepQuorum(w)
			most := mostOut(w)
			ran := patch(w, 50*time.Second)
			w.Run(rebootAll("-batch-size=100%", "-run-id=r")...).Expect(0)
			wantEveryServerRestarted(w)
			wantRecords(w, "nomad-ext/roll/runs/r/0")
			if *most != spare+1 || w.Elections > 0 || w.Transfers != 1 {
				w.Errorf("%d were out at once in %v, with %d elections and %d transfers", *most, *ran, w.Elections, w.Transfers)
			}
		})
	}
}

func TestARollOutlastsASlowRebootOfItsOwnAgent(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		patch(w, 7*time.Minute)
		w.Run(rebootAll("-skip=n", "-skip=s2", "-skip=s3")...).Expect(0)
		wantOut(w)
	})
}

func TestARollBesideADeadServerIsRefusedWithNothingStored(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		w.Server("s3").Stop()
		w.Run(rebootAll("-guard=false")...).Expect(1, "cannot be spared")
		wantRecords(w)
		w.Sleep(time.Minute)
		w.Run(rebootAll("-dry-run")...).Expect(1, "Forecast")
	})
}
