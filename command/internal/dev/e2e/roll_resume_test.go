package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestRollResumesEachWayOfFailing(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 3)})
	if w.withoutVariables() {
		return
	}
	w.as(releasedRollPolicy).run(1, "node-roll", "-json", "-yes", "-all").says("nomad-ext/*").reason("permission-denied")
	w = w.as(w.policy("roll"))
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	roll := func(w *world, id string, flags ...string) *process {
		return w.start(append([]string{"node-roll", noRestart, "-json", "-yes", "-all", "-run-id=" + id}, flags...)...)
	}

	w.sub("flags that would do nothing are refused", func(w *world) {
		for _, flags := range []string{
			"-stop -exec=true", "-stop n1", "-stop -abort", "-all -exec=true", "-abort -skip=n1", "-all -retry-failed", "-all -limit=0",
			"-all -retire -verify=true", "-all -retire -soak=1m", "-all -restart-grace=1m", "-all -guard -force",
		} {
			w.run(1, append([]string{"node-roll", "-json", "-yes"}, strings.Fields(flags)...)...).reason("usage")
		}
		roll(w, "typo", "-skip=n9").exits(1).reason("not-found")
		w.run(1, "node-roll", "-json", "-stop", "-run-id=typo").reason("not-found")
	})

	w.scene("a hook that fails is retried, or its node skipped", func(w *world) {
		const locked = "-exec=echo apt is locked; exit 100"
		quiet := w.run(1, "node-roll", noRestart, "-quiet", "-yes", "-all", "-run-id=apt", locked)
		loud := w.run(1, "node-roll", noRestart, "-yes", "-run-id=apt", "-retry-failed", locked)
		for _, p := range []*process{quiet, loud} {
			if strings.Count(p.text(), "apt is locked") != 1 || strings.Count(p.text(), "exited with code 100") != 1 {
				p.fail("the error and the hook's own should each be told once")
			}
		}
		w.run(1, "node-roll", "-json", "-yes", "-run-id=apt").reason("resume-weakened")
		roll(w, "apt", locked, "-dry-run").exits(1).says("not reached").reason("hook-failed")
		roll(w, "apt", locked, "-dry-run", "-retry-failed").exits(0).says("runs its hook again")
		w.wantOnlyOut(n1)
		page, _, err := w.API.Variables().Read("nomad-ext/roll/runs/apt/0", nil)
		w.must(err)
		if strings.Contains(fmt.Sprint(page.Items), "locked") {
			w.t.Fatalf("the command is stored: %v", page.Items)
		}

		h := w.newHook()
		p := roll(w, "apt", h.flag(), "-retry-failed")
		h.next(p)
		h.end(0)
		h.serve(p, 1, idle).exits(1).warning("hook-changed")
		h.serve(roll(w, "apt", h.flag(), "-skip=n2"), 0, idle).exits(0).warning("node-skipped")
		h.wantCalls("n1", "n2", "n3")
		w.run(0, "node-roll", "-abort", "-run-id=apt")
		w.wantOnlyOut(n2)
	})

	w.scene("an ssh that never connected", func(w *world) {
		for _, limit := range []string{"-restart-grace=1s", "-node-timeout=9s"} {
			p := roll(w, "ssh", "-exec=exit 255", "-wait-restart=agent", "-retry-failed", limit)
			p.exits(1).failedIn("executing")
			w.wantOnlyOut(n1)
		}
		roll(w, "ssh", "-exec=true").exits(1).reason("resume-weakened")
		roll(w, "ssh", "-exec=true", "-wait-restart=agent").exits(1).reason("hook-failed")
		h := w.newHook()
		h.serve(roll(w, "ssh", h.flag(), "-wait-restart=agent", "-retry-failed", "-skip=n2", "-skip=n3"), 255, w.restart).exits(0)
		h.wantCalls("n1")
		w.wantAllInService()
	})

	w.scene("a drain without room", func(w *world) {
		w.place(testcluster.ServiceJob("web", 1), n1)
		w.setEligible(n2, false)
		w.setEligible(w.Clients[2], false)
		args := []string{"node-roll", "-json", "-yes", "-run-id=full", "-guard=false", "-preflight=off", "-placement-grace=1s", "n1"}
		// A token that cannot guard is refused, and does not fall back to Nomad's drain.
		w.as(strings.ReplaceAll(w.policy("roll"), `, "alloc-lifecycle"`, "")).
			run(1, "node-roll", "-json", "-yes", "n1").says("alloc-lifecycle").reason("permission-denied")
		w.wantInService(n1, true)
		w.run(2, args...)
		w.run(2, append(args, "-dry-run")...).reason("placement-blocked")
		w.setEligible(n2, true)
		w.run(0, args...)
		w.wantInService(n1, true)
	})

	w.scene("a node that was returned to service starts over", func(w *world) {
		h := w.newHook()
		args := []string{"node-roll", noRestart, "-json", "-yes", "-run-id=back", "-placement-grace=1s", h.flag(), "n1"}
		p := w.start(args...)
		h.next(p)
		p.signal(syscall.SIGTERM)
		p.exits(1)
		w.run(0, "node-restore", "-force", "n1")
		web := testcluster.ServiceJob("web", 1)
		before := w.place(web, n1)

		w.setEligible(n2, false)
		w.setEligible(w.Clients[2], false)
		w.run(2, append(args, "-dry-run")...)
		w.run(2, args...)
		w.wantSame("the instance after a refusal", w.wantHealthy(web, 1)[0].ID, before[0].ID)

		w.setEligible(n2, true)
		h.serve(w.start(append(args, "-gate=true")...), 0, idle).exits(0).says("Gate 1")
	})

	w.scene("a retry that is cut off leaves its node broken", func(w *world) {
		roll(w, "broken", "-exec=false").exits(1).failedIn("executing")
		p := roll(w, "broken", "-exec=false", "-retry-failed", "-gate=false").says("Gate 1")
		p.signal(syscall.SIGTERM)
		p.exits(1)
		w.run(0, "status").says("Its roll must be resumed")
		w.run(0, "node-roll", "-abort", "-run-id=broken").says("stays out of service")
		w.run(0, "status", "n1").says("then run node-restore").omits("broken  ")
		w.wantOnlyOut(n1)
	})

	w.scene("a stop from elsewhere", func(w *world) {
		h := w.newHook()
		p := roll(w, "stop", h.flag())
		h.next(p)
		stop := w.start("node-roll", "-stop")
		p.says("Finishing the nodes in hand")
		stop.keepsWaiting(300 * time.Millisecond)
		h.end(0)
		p.exits(1).reason("roll-stopped")
		stop.exits(0).says("2 nodes left")
		w.wantAllInService()
		w.run(0, "node-roll", "-stop", "-run-id=stop")

		p = roll(w, "stop", h.flag())
		h.next(p)
		p.signal(syscall.SIGKILL)
		<-p.ended
		w.run(1, "node-roll", "-json", "-stop").reason("roll-dead")
		h.serve(roll(w, "stop", h.flag()), 0, idle).exits(0)
		h.wantCalls("n1", "n2", "n2", "n3")
	})

	w.scene("a killed roll takes its hook with it", func(w *world) {
		// The hook's child holds a lock for as long as it lives.
		lock := w.latch("lock").path
		p := roll(w, "orphan", "-exec=flock "+lock+" sh -c 'echo patching; sleep 600'; true").says("exec | patching")
		p.signal(syscall.SIGKILL)
		<-p.ended
		roll(w, "orphan", "-exec=flock -w 30 "+lock+" true", "-skip=n2", "-skip=n3").exits(0)
		w.wantAllInService()
	})

	w.scene("a Ctrl-C between two batches", func(w *world) {
		through, proxy := w.behindProxy(w.Servers[0])
		h := w.newHook()
		p := roll(through, "between", h.flag())
		h.next(p)
		var once sync.Once
		reached := make(chan struct{})
		resume := make(chan struct{})
		proxy.SetIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
			if strings.Contains(r.URL.Path, n2.NodeID) {
				once.Do(func() { close(reached) })
				<-resume
			}
			return false
		})
		h.end(0)
		<-reached
		p.signal(os.Interrupt)
		p.says("Finishing")
		close(resume)
		p.exits(1).reason("interrupted")
		h.wantCalls("n1")
		w.wantAllInService()
	})

	w.scene("a roll that the first release left", func(w *world) {
		// It was killed in the hook of n2, having steered around n3.
		w.sendDrain(n2, &api.DrainOptions{DrainSpec: &api.DrainSpec{Deadline: time.Hour}, Meta: map[string]string{
			"nomad-ext.version": "1", "nomad-ext.was-eligible": "true", "nomad-ext.ignore-system": "false",
		}})
		w.setEligible(w.Clients[2], false)
		_, _, err := w.API.Variables().Create(&api.Variable{Path: "nomad-ext/roll/runs/old/0", Items: api.VariableItems{
			"version": "1", "pages": "1", "selection": "abc", "retire": "false",
			"nodes": fmt.Sprintf(`[{"ID":%q,"Name":"n1","Phase":"done","Baseline":{},"Seconds":{"draining":1,"executing":0}},`+
				`{"ID":%q,"Name":"n2","Phase":"executing","Held":true,"Baseline":{}},`+
				`{"ID":%q,"Name":"n3","Phase":"pending","Held":true,"Baseline":{}}]`,
				n1.NodeID, n2.NodeID, w.Clients[2].NodeID),
		}}, nil)
		w.must(err)
		w.run(1, "node-roll", "-json", "-yes", "-run-id=old").reason("resume-weakened")
		h := w.newHook()
		h.serve(w.start("node-roll", noRestart, "-yes", "-run-id=old", h.flag()), 0, w.wantOnlyOut).exits(0)
		h.wantCalls("n2", "n3")
		w.wantAllInService()
	})
}
