//go:build unix

package e2e

import (
	"net/http"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// openWindow is a window in UTC that has just opened, and closes after a while.
func openWindow(closesIn time.Duration) string {
	now := time.Now().UTC()
	return now.Add(-time.Second).Format(time.TimeOnly) + "-" + now.Add(closesIn).Format(time.TimeOnly)
}

// Nothing here reboots: -exec only ever leaves a file.
func TestReboot(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]
	// The locks of the machine that runs the test are none of its business.
	w = w.with("TZ=UTC", "NOMAD_ADDR="+n1.Addr, "DBUS_SYSTEM_BUS_ADDRESS=unix:path="+w.Dir+"/no-bus")
	asked := w.latch("asked")
	reboot := func(w *world, flags ...string) *process {
		return w.start(append([]string{"node-reboot", "-json", "-if=true", "-exec=touch " + asked.path}, flags...)...)
	}
	decided := func(p *process, want string) {
		p.w.t.Helper()
		p.w.wantSame("the decision", decode[struct{ Decision string }](p).Decision, want)
		_, err := os.Stat(asked.path)
		p.w.wantSame("whether a reboot was asked for", err == nil, want == "rebooting")
	}
	if !w.AtLeast("1.4") {
		reboot(w).exits(1).reason("unsupported")
		w.wantInService(n1, true)
		return
	}

	w.sub("nothing is due", func(w *world) {
		later := time.Now().UTC().AddDate(0, 0, 3).Format("Mon") + " 00:00-24:00"
		decided(reboot(w, "-window="+later).exits(0), "outside-window")
		decided(reboot(w, "-if=false").exits(0), "not-needed")
		reboot(w, "-if=echo no such tool; exit 127").exits(1).says("no such tool").reason("reboot-unknown")
		reboot(w, "-window=soon").exits(1).reason("usage")
		w.run(1, "node-reboot", "-json").says("-exec").reason("usage")
		if w.node(n1).LastDrain != nil {
			w.t.Fatal("the node was drained")
		}
	})
	w.sub("a host reboots once in a window", func(w *world) {
		through, proxy := w.behindProxy(n1)
		proxy.SetRewrite(func(response *http.Response) error { return bootedAt(time.Now(), response) })
		decided(reboot(through, "-window="+openWindow(time.Hour)).exits(0), "already-rebooted")
	})
	w.sub("a freeze holds it until its time is up", func(w *world) {
		w.run(0, "freeze", "-m=incident 42", "-for=1h")
		decided(reboot(w).exits(0).says("incident 42"), "frozen")
		w.run(1, "freeze", "-json", "-for=1s").reason("frozen")
		w.run(0, "freeze", "-end")
		w.run(0, "freeze", "-for=1s")
		w.await("the freeze to end", func() bool {
			p := reboot(w, "-exec=false")
			<-p.ended
			return decode[struct{ Decision string }](p).Decision == "not-rebooted"
		})
		w.run(0, "freeze", "-end").says("was not frozen")
	})
	w.scene("a node that somebody else took out is left alone", func(w *world) {
		w.run(0, "node-drain-wait", "n1")
		decided(reboot(w).exits(0), "left-alone")
		w.wantEmpty(n1)
		w.run(0, "node-restore", "n1")
	})
	w.scene("so is one that is taken out while it waits for its turn", func(w *world) {
		w.run(0, "node-drain-wait", "-max-concurrent=1", "n2")
		waiting := reboot(w).says("Waiting for a turn")
		w.run(0, "node-drain-wait", "n1")
		w.run(0, "node-restore", "n2")
		decided(waiting.exits(0), "left-alone")
		w.wantInService(n1, false)
		w.run(0, "node-drain-wait", "-max-concurrent=1", "n2")
		w.run(0, "node-restore", "n2")
		w.run(0, "node-restore", "n1")
	})
	w.scene("whatever stops a reboot gives back the node and its turn", func(w *world) {
		closing := reboot(w, "-gate=false", "-window="+openWindow(9*time.Second)).exits(1)
		closing.reason("window-closed")
		decided(closing, "not-rebooted")
		w.wantInService(n1, true)

		stopped := reboot(w, "-gate=false").says("Gate 1")
		stopped.signal(syscall.SIGTERM)
		decided(stopped.exits(1), "not-rebooted")
		w.wantInService(n1, true)

		reboot(w, "-exec=echo inhibited; exit 4").exits(1).says("inhibited").reason("hook-failed")
		w.wantInService(n1, true)
		reboot(w, "-exec=kill -s KILL $$").exits(1).says("not shutting down").reason("hook-failed")
		w.wantInService(n1, true)
		w.run(0, "node-drain-wait", "-max-concurrent=1", "n2")
		w.run(0, "node-restore", "n2")
	})
	w.scene("a shutdown that cuts the command off is the reboot", func(w *world) {
		p := reboot(w, "-exec=kill -s TERM $PPID $$").exits(0)
		w.wantSame("the decision", decode[struct{ Decision string }](p).Decision, "rebooting")
		w.wantEmpty(n1)
		w.run(0, "node-restore", "n1")
	})
	w.scene("a killed run is finished by the next", func(w *world) {
		web := testcluster.ServiceJob("web", 1)
		w.place(web, n1)
		killed := reboot(w, "-gate=false").says("Gate 1")
		killed.signal(syscall.SIGKILL)
		<-killed.ended
		decided(reboot(w).exits(0), "rebooting")
		w.wantEmpty(n1)
		w.wantHealthy(web, 1)
	})
}
