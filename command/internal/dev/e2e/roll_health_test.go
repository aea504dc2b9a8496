package e2e

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// patch is an -exec command that leaves a mark for each node that it has run on.
type patch struct {
	w   *world
	dir string
}

func (w *world) newPatch() patch { return patch{w: w, dir: w.t.TempDir()} }

func (p patch) flag() string { return `-exec=echo "$NOMAD_EXT_NODE_NAME" >>` + p.dir + `/calls` }

// applied is a task's test of whether its node has been patched.
func (p patch) applied() string { return "grep -qsx ${node.unique.name} " + p.dir + "/calls" }

func (p patch) wantCalls(want ...string) {
	p.w.t.Helper()
	(&hook{w: p.w, dir: p.dir}).wantCalls(want...)
}

// wantOnlyOut checks that one node is out of service, and no other.
func (w *world) wantOnlyOut(out *testcluster.Agent) {
	w.t.Helper()
	for _, agent := range w.Clients {
		w.wantInService(agent, agent != out)
	}
}

// failedIn checks that the first node failed in a phase, and that no other was begun.
func (p *process) failedIn(phase string) *process {
	p.w.t.Helper()
	for i, node := range decode[rollOutput](p).Nodes {
		want := "pending waiting"
		if i == 0 {
			want = phase + " failed"
		}
		if node.Phase+" "+node.Outcome != want {
			p.fail(fmt.Sprintf("node %s should be %s", node.Name, want))
		}
	}
	return p
}

func TestRollStopsAtTheFirstNodeThatABadPatchBreaks(t *testing.T) {
	w := newWorld(t, 4)
	if !w.AtLeast("1.4") {
		t.Skip("resuming needs variables")
	}
	n1 := w.Clients[0]
	roll := func(w *world, id string, flags ...string) *process {
		return w.start(append([]string{"node-roll", noRestart, "-json", "-yes", "-all", "-run-id=" + id}, flags...)...)
	}
	const together = "-batch-size=3"

	w.scene("a system job dies within its min_healthy_time", func(w *world) {
		p := w.newPatch()
		mended := w.latch("mended")
		ingress := script(testcluster.SystemJob("ingress"),
			fmt.Sprintf("if %s && [ ! -e %s ]; then sleep 1; exit 1; fi; exec sleep 3600", p.applied(), mended.path))
		ingress.TaskGroups[0].Update.MinHealthyTime = new(3 * time.Second)
		w.place(ingress)
		roll(w, "dies", p.flag()).exits(1).failedIn("restoring").warning("node-withdrawn")
		w.wantOnlyOut(n1)
		w.wantSame("instances left", len(w.live(ingress)), 3)
		w.run(0, "status").says("failed while restoring")

		mended.open()
		roll(w, "dies", p.flag(), together).exits(0)
		w.wantSame("instances in the end", len(w.live(ingress)), 4)
		w.wantAllInService()
	})

	w.scene("its check fails, and later turns red during the soak", func(w *world) {
		door := w.door()
		ingress := door.guards(testcluster.SystemJob("ingress"))
		w.place(ingress)
		ingress.TaskGroups[0].Update.HealthyDeadline = new(5 * time.Second)
		w.place(ingress)
		h := w.newHook()
		h.serve(roll(w, "red", h.flag()),
			0, func(*testcluster.Agent) { door.shut.Store(true) }).exits(1).failedIn("restoring").says("front-door")
		w.wantOnlyOut(n1)

		door.shut.Store(false)
		ingress.TaskGroups[0].Update.HealthyDeadline = new(time.Minute)
		w.submit(ingress)
		w.run(0, "job-wait", "ingress")
		soaking := h.serveUntil(roll(w, "red", h.flag(), "-retry-failed", "-soak=1h"), "(-soak)")
		w.wantAllInService()
		door.shut.Store(true)
		soaking.exits(1).failedIn("soaking").reason("soak-failed")
		w.wantOnlyOut(n1)
		h.wantCalls("n1", "n1")

		// An abort does not put a node that is known to be broken back to work.
		w.run(0, "node-roll", "-abort", "-run-id=red").says("stays out of service")
		w.wantOnlyOut(n1)
	})

	w.scene("it restarts once as the soak begins", func(w *world) {
		stumble := w.latch("crash")
		ingress := script(testcluster.SystemJob("ingress").Constrain(api.NewConstraint("${node.unique.name}", "=", "n1")),
			stumble.wait()+"; rm "+stumble.path+"; exit 1")
		ingress.TaskGroups[0].RestartPolicy = &api.RestartPolicy{Attempts: new(5), Delay: new(time.Second), Mode: new("fail")}
		ingress.TaskGroups[0].Update.MinHealthyTime = new(2 * time.Second)
		w.place(ingress)
		p := roll(w, "restarts", "-soak=1h").says("(-soak)")
		stumble.open()
		p.exits(1).failedIn("soaking").reason("soak-failed")
		w.wantOnlyOut(n1)
	})

	w.scene("a driver does not come back", func(w *world) {
		working, err := os.ReadFile(n1.ConfigPath)
		w.must(err)
		h := w.newHook()
		p := roll(w, "driver", h.flag())
		h.next(p)
		w.must(os.WriteFile(n1.ConfigPath, bytes.Replace(working, []byte(`enable" = "1"`), []byte(`enable" = "0"`), 1), 0o644))
		// Restart waits for the driver, in vain.
		ctx, cancel := context.WithCancel(w.ctx())
		restarted := make(chan error)
		go func() { restarted <- n1.Restart(ctx) }()
		w.await("the driver to be missed", func() bool { return !w.node(n1).Drivers["raw_exec"].Healthy })
		cancel()
		<-restarted
		h.end(0)
		p.says(`driver "raw_exec"`).signal(syscall.SIGTERM)
		p.exits(1)
		roll(w, "driver", "-exec=true", "-node-timeout=1s").exits(1).failedIn("restoring")
		w.wantOnlyOut(n1)

		w.must(os.WriteFile(n1.ConfigPath, working, 0o644))
		w.restart(n1)
		roll(w, "driver", "-exec=true", together).exits(0)
		w.wantAllInService()
	})

	w.scene("the operator's own test fails", func(w *world) {
		p := w.newPatch()
		works := w.latch("works")
		verify := []string{"-verify=true", "-verify=echo probe says no; test -e " + works.path}
		cut := roll(w, "verify", append(verify, p.flag())...).says("Verification 2 exited with code 1")
		cut.signal(syscall.SIGTERM)
		cut.exits(1)
		failing := roll(w, "verify", append(verify, p.flag(), "-node-timeout=8s")...).exits(1).failedIn("verifying")
		if said := failing.reason("verify-pending").Details; !slices.Contains(said, "probe says no") {
			failing.fail("the reason lacks the command's output")
		}
		w.wantOnlyOut(n1)
		w.with("NOMAD_ADDR="+n1.Addr).run(0, "node-restore", "-self", "-if-ours").says(`"verify"`)
		w.wantOnlyOut(n1)

		roll(w, "verify", append(verify, p.flag(), "-timeout=3s")...).exits(1).reason("timeout")
		w.wantOnlyOut(n1)
		roll(w, "verify", p.flag(), verify[0]).exits(1).reason("resume-weakened")
		works.open()
		first := roll(w, "verify", append(verify, p.flag(), "-soak=1s", "-limit=2")...).exits(0).says("2 nodes left")
		if soaked := decode[rollOutput](first).Nodes[1].Seconds["soaking"]; soaked < 1 {
			first.fail("the second node was not watched")
		}
		p.wantCalls("n1", "n2")
		w.wantAllInService()
		roll(w, "verify", append(verify, p.flag())...).exits(0)
		p.wantCalls("n1", "n2", "n3", "n4")
	})
}

func TestRollBesideOtherWork(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 4)})
	n1 := w.Clients[0]
	if w.withoutVariables() {
		return
	}
	operator := w.as(w.policy("roll"))
	on := func(job *api.Job, nodes string) *api.Job {
		return job.Constrain(api.NewConstraint("${node.unique.name}", "regexp", nodes))
	}

	w.scene("a pinned quorum keeps two of three", func(w *world) {
		quorum := apart(on(testcluster.ServiceJob("quorum", 3), "n[123]"), distinctHosts())
		w.place(quorum)
		w.run(2, "node-roll", "-all", "-dry-run").says("-pinned=quorum")
		w.run(1, "node-roll", "-json", "-all", "-yes", "-retire", "-pinned=quorum").reason("usage")
		w.run(1, "node-roll", "-json", "-all", "-yes", "-pinned=quorom").reason("not-found")

		fewest := w.watchStrength(quorum)
		h := w.newHook()
		p := w.start("node-roll", noRestart, "-yes", "-all", "-batch-size=4", "-pinned=quo*", h.flag())
		h.serve(p, 0, idle).exits(0)
		w.wantSame("the fewest members", fewest(), 2)
		w.wantSame("the nodes that were patched", len(h.calls()), 4)
		w.wantHealthy(quorum, 3)
		w.wantAllInService()
	})

	w.scene("other jobs deploy in mid-roll", func(w *world) {
		ingress := testcluster.SystemJob("ingress")
		w.place(ingress)
		w.place(testcluster.ServiceJob("web", 1), n1)
		w.place(testcluster.ServiceJob("api", 2), w.Clients[1])
		h := w.newHook()
		p := w.with(operator.env...).start("node-roll", noRestart, "-json", "-yes", h.flag(), "n1", "n2")
		h.next(p)
		w.wantOnlyOut(n1)
		w.run(0, "eval-monitor", w.submit(on(testcluster.ServiceJob("unrelated", 1), "n[12]")))
		w.submit(newVersion(ingress))
		w.run(0, "job-wait", "ingress")
		w.wantSame("nodes with the system job", len(w.live(ingress)), 3)
		h.end(0)
		h.serve(p, 0, idle).exits(0)
		w.run(0, "job-wait", "ingress", "unrelated", "web", "api")
		w.wantSame("nodes with the system job in the end", len(w.live(ingress)), 4)
	})

	for name, disturb := range map[string]func(w *world){
		`job "unrelated" finds no room`:    func(w *world) { w.submit(on(testcluster.ServiceJob("unrelated", 1), "n[12]")) },
		`system job "ingress" has changed`: func(w *world) { w.submit(testcluster.SystemJob("ingress")) },
	} {
		w.scene("steering ends when "+name, func(w *world) {
			w.place(testcluster.ServiceJob("web", 1), n1)
			w.place(testcluster.ServiceJob("api", 2), w.Clients[1])
			h := w.newHook()
			p := w.with(operator.env...).start("node-roll", noRestart, "-yes", "-steer",
				h.flag(), "n1", "n2").says("-steer makes up to 1 node ineligible")
			h.next(p)
			w.wantInService(w.Clients[1], false)
			disturb(w)
			p.says("no longer steers, because " + name)
			w.await("the second node to open", func() bool { return w.node(w.Clients[1]).SchedulingEligibility == "eligible" })
			p.signal(os.Interrupt)
			p.says("Finishing")
			h.end(0)
			p.exits(1)
			w.wantAllInService()
		})
	}
}
