package sim_test

import (
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
)

func TestAReinstalledHostIsFollowed(t *testing.T) {
	for _, away := range []time.Duration{5 * time.Second, 5 * time.Minute} {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			w.Submit(sim.Service("web", 2), sim.System("logs"))
			web := w.FewestServing("web")
			script(w, func(call *sim.Call) {
				call.Code = 255
				call.Node.Reinstall(away)
			})
			p := w.Run(rebootAll("-json")...)
			p.Expect(0, `"ID": "`+w.Node("n1").ID, `"ID": "`+w.Node("n2").ID)
			wantOut(w)
			if status := w.Run("status").Output(); *web < 1 || strings.Contains(status, "node-roll") {
				w.Errorf("web was down to %d, and status is:\n%s", *web, status)
			}
		})
	}
}

func TestAReinstalledHostMustHaveItsDriversBack(t *testing.T) {
	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
		ran := script(w, func(call *sim.Call) {
			call.Node.DriverMissing = true
			call.Node.Reinstall(time.Minute)
		})
		w.Run(rebootAll()...).Expect(1, "has not come back")
		wantList(w, *ran, "n1")
		wantOut(w, "n1")
	})
}

func TestAReinstalledHostMustHaveItsServerBack(t *testing.T) {
	sim.Run(t, hosts(3), func(w *sim.World) {
		script(w, func(call *sim.Call) {
			w.Server(call.Node.Name).Broken = true
			call.Node.Reinstall(10 * time.Minute)
		})
		line := []string{"node-roll", "-yes", "-exec=patch", "-wait-restart=host", "-run-id=r", "s2"}
		w.Run(line...).Expect(1, `Server "s2"`)
		w.Server("s2").Broken = false
		w.Server("s2").Start()
		w.Run("node-roll", "-yes", "-exec=patch", "-run-id=r").Expect(0)
		wantOut(w)
	})
}

func TestAResumeDrainsWhatAHostHasBecome(t *testing.T) {
	for _, collected := range []bool{false, true} {
		sim.Run(t, sim.Nodes(2), func(w *sim.World) {
			var first *sim.Process
			script(w, func(call *sim.Call) {
				call.Takes = time.Hour
				call.Node.Reinstall(time.Minute)
				w.After(time.Second, first.Kill)
			})
			first = w.Start(rebootAll("-run-id=r")...)
			first.Expect(sim.Killed)
			w.Sleep(10 * time.Minute)
			w.SubmitOn("n1", sim.Service("web", 1))
			if collected {
				w.Must(w.API.System().GarbageCollect())
			}
			ran := patch(w, time.Minute)
			resume := []string{"node-roll", "-yes", "-exec=patch", "-run-id=r"}
			w.Run(append(resume, "-dry-run")...).Expect(0)
			w.Run(resume...).Expect(0)
			wantList(w, *ran, "n1", "n2")
			wantOut(w)
		})
	}
}

func TestARetiringHookSparesTheHostThatTookItsNodesPlace(t *testing.T) {
	sim.Run(t, sim.Nodes(2), func(w *sim.World) {
		var first *sim.Process
		ran := script(w, func(call *sim.Call) {
			call.Takes = time.Hour
			call.Node.Reinstall(time.Minute)
			w.After(time.Second, first.Kill)
		})
		first = w.Start("node-roll", "-yes", "-retire", "-exec=patch", "-run-id=r", "n1")
		first.Expect(sim.Killed)
		w.Sleep(10 * time.Minute)
		w.Run("node-roll", "-yes", "-retire", "-exec=patch", "-run-id=r").Expect(0)
		wantList(w, *ran, "n1")
		wantOut(w)
	})
}

func TestARollKilledAfterAWriteStillFollowsItsHost(t *testing.T) {
	sim.EachWrite(t, sim.Nodes(1), func(w *sim.World, n int) {
		script(w, func(call *sim.Call) { call.Node.Reinstall(time.Minute) })
		first := w.Start(rebootAll("-run-id=r")...)
		first.AfterWrite(n, first.Kill)
		first.Wait()
		w.Sleep(5 * time.Minute)
		w.Run(rebootAll("-run-id=r")...).Expect(0)
		wantOut(w)
	})
}
