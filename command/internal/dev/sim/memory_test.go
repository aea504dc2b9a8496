package sim_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// What a failed drain must not forget.

func TestAFailureOnACordonedNodeIsRemembered(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		w.SetEligible("n1", false)
		sickElsewhere(w, "web")
		w.Run("node-drain-wait", "n1").Expect(1)
		w.Sleep(2 * time.Hour)
		w.Collect()
		if code := w.Run("node-drain-wait", "n1").Wait(); code == 0 {
			w.Errorf("the rerun gave 0 with %d serving", w.Serving("web"))
		}
	})
}

func TestAFailureOutlastsARestartOfTheAgent(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Database("db"))
		sickElsewhere(w, "db")
		w.Run("node-drain-wait", "n1").Expect(1)
		w.Collect()
		w.Run("node-drain-wait", "n1").Expect(1)
		w.StartOn("n1", "node-restore", "-self", "-if-ours").Expect(0)
		w.Run("node-drain-wait", "n1").Expect(1)
	})
}

func TestAFailureOutlastsTheScalingOfAnotherGroup(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		job := sim.Database("db")
		other := sim.Service("worker", 0).TaskGroups[0]
		other.Name = new("worker")
		w.SubmitOn("n1", job.AddTaskGroup(other))
		w.Behave(func(i *nomad.Instance) { i.Sick = i.Group == "g" })
		w.Run("node-drain-wait", "n1").Expect(1)
		_, _, err := w.API.Jobs().Scale("db", "worker", new(1), "", false, nil, nil)
		w.Must(err)
		w.Sleep(15 * time.Minute)
		w.Run("node-drain-wait", "-timeout=5m", "n1").Expect(1)
	})
}

func TestAFailureOfNomadsOwnDrainIsRemembered(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1))
		sickElsewhere(w, "web")
		w.Run("node-drain-wait", "-guard=false", "-rollback", "n1").Expect(1)
		w.Collect()
		w.Run("node-drain-wait", "-guard=false", "n1").Expect(1)
	})
}

func TestRetiringRemembersACollectedHostVolume(t *testing.T) {
	config := nomad.Config{Nodes: []nomad.NodeConfig{{HostVolumes: []string{"pg"}}, {HostVolumes: []string{"pg"}}}}
	for _, collect := range []bool{false, true} {
		t.Run(fmt.Sprint(collect), func(t *testing.T) {
			sim.Run(t, config, func(w *sim.World) {
				job := sim.Service("db", 1)
				job.TaskGroups[0].Volumes = map[string]*api.VolumeRequest{"v": {Name: "v", Type: "host", Source: "pg"}}
				w.SubmitOn("n1", job)
				w.Run("node-drain-wait", "n1").Expect(0)
				if collect {
					w.Collect()
				}
				w.Hook("destroy", func(call *sim.Call) {
					w.Error("the machine with the only copy was destroyed")
					call.Then = call.Node.PowerOff
				})
				w.Run("node-roll", "-retire", "-yes", "-exec=destroy", "n1")
			})
		})
	}
}

func TestConsentToKillBatchWorkIsRemembered(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) { i.RunFor = 5 * time.Hour })
		w.SetEligible("n2", false)
		w.Register(sim.Batch("report"))
		w.Sleep(5 * time.Second)
		w.SetEligible("n2", true)
		w.Run("node-drain-wait", "-force", "n1").Expect(0)
		w.StartOn("n1", "node-drain-wait", "-self", "-regardless").Expect(0)
	})
}

func TestARollbackTakesOverFromADrainKilledElsewhere(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 2))
		first := w.StartOn("runner-1", "node-drain-wait", "n1")
		first.AfterWrite(3, first.Kill)
		first.Wait()
		w.Sleep(time.Hour)
		sickElsewhere(w, "web")
		w.StartOn("runner-2", "node-drain-wait", "n1").Expect(1)
		expectInService(w, "n1")
		expectServing(w, "web", 2)
	})
}

func TestTheSurgeOfACollectedNodeIsPutBack(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		w.SubmitOn("n1", sim.Service("web", 1).SetMeta("nomad_ext_move", "surge"))
		w.StartOn("n1", "node-drain-wait", "-self", "-regardless")
		w.Until("the surge", func() bool { return w.Count("web") == 2 })
		w.Node("n1").PowerOff()
		w.Sleep(25 * time.Hour)
		w.Collect()
		w.Collect()
		w.Run("status")
		w.Run("node-restore", "-timeout=1m", "n1")
		w.Run("node-restore", "-timeout=1m", "-release-turn", "n1")
		if w.Count("web") != 1 {
			w.Errorf("the count is %d", w.Count("web"))
		}
	})
}

func TestARollbackOutwaitsASlowStop(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		job := sim.Service("web", 2)
		job.TaskGroups[0].ShutdownDelay = new(5 * time.Minute)
		w.SubmitOn("n1", job)
		w.Run("node-drain-wait", "-deadline=1m", "n1").Expect(1)
		w.Sleep(time.Hour)
		expectInService(w, "n1")
	})
}

func TestAnOperatorsDrainIsToldFromTheirLastInTheSameSecond(t *testing.T) {
	sim.Run(t, sim.Nodes(1), func(w *sim.World) {
		drain := func() {
			_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{Deadline: time.Hour}, false, nil)
			w.Must(err)
			w.Until("its end", func() bool { return !w.Node("n1").Draining() })
		}
		w.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
		second := time.Now().Unix()
		drain()
		w.SetEligible("n1", true)
		w.Run("node-drain-wait", "n1").Expect(0)
		drain()
		expectSame(w, "second", time.Now().Unix(), second)
		w.Run("node-restore", "n1").Expect(1, "somebody else")
	})
}

func TestAnAbsenceEndsEvenIfNoEventTells(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		w.Run("node-drain-wait", "n1").Expect(0)
		_, err := w.API.Nodes().UpdateDrain(w.Node("n1").ID, nil, true, nil)
		w.Must(err)
		w.SubmitOn("n1", sim.Service("web", 1))
		sickElsewhere(w, "web")
		_, err = w.API.Nodes().UpdateDrain(w.Node("n1").ID, &api.DrainSpec{Deadline: time.Hour}, false, nil)
		w.Must(err)
		w.Sleep(15 * time.Minute)
		if output := w.Run("status").Output(); strings.Contains(output, "node-drain-wait") {
			w.Error("the first drain still holds the node")
		}
		w.Run("node-drain-wait", "n1").Expect(1)
	})
}
