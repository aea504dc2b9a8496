//go:build shipping && linux

package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// windowSetting is a window that is open now, and closes after a while.
func windowSetting(closesIn time.Duration) string {
	return fmt.Sprintf("TZ=UTC NOMAD_EXT_REBOOT_WINDOW=%q", openWindow(closesIn))
}

func TestShippedSystemdReboots(t *testing.T) {
	if !inPrivateNetwork(t) {
		return
	}
	w := newWorldWith(t, testcluster.Config{})
	if !w.AtLeast("1.4") {
		t.Skip("turns need variables")
	}
	const unit = "nomad-ext-reboot"
	hosts := newMachines(w, "h1", "h2", "h3")
	web := apart(testcluster.ServiceJob("web", 2), distinctHosts())
	logs := testcluster.SystemJob("logs")
	w.place(web)
	w.place(logs)
	check := w.neverDown(web)

	guide := w.guide("reboots.md")
	chat := &listener{}
	webhook := httptest.NewServer(chat)
	defer webhook.Close()

	for _, m := range hosts {
		m.run(w, "systemd-analyze verify --recursive-errors=no nomad-ext-reboot.timer "+unit+".service "+unit+"-abort.service")
		m.write(w, "etc/tell-chat", guide("Hear of it"))
		m.start(w, "systemctl is-enabled nomad-ext-reboot.timer").exits(1).says("disabled")
		m.settings(w, windowSetting(time.Hour), "NOMAD_EXT_NOTIFY=sh /etc/tell-chat", "WEBHOOK_URL="+webhook.URL)
		m.run(w, "systemctl start "+unit)
		w.wantSame("a check with no reboot due", m.awaitEnd(w, unit), "success")
		// The timer fires once, at once, so that the test decides on every later run.
		m.write(w, "etc/systemd/system/nomad-ext-reboot.timer.d/once.conf",
			"[Timer]\nOnCalendar=\nOnActiveSec=1\nRandomizedDelaySec=0\nAccuracySec=1ms\n")
		m.run(w, "touch /run/reboot-required")
	}
	w.wantAllInService()
	for _, m := range hosts {
		m.run(w, guide("Switch it on"))
	}

	waiting := slices.Clone(hosts)
	nextDown := func() *machine {
		down := -1
		w.await("a host to go down", func() bool {
			down = slices.IndexFunc(waiting, func(m *machine) bool { return m.isDown(w) })
			return down >= 0
		})
		m := waiting[down]
		waiting = slices.Delete(waiting, down, down+1)
		w.wantEmpty(m.agent)
		w.wantHealthy(web, 2)
		for _, other := range hosts {
			w.wantInService(other.agent, other != m)
		}
		m.powerOff()
		return m
	}
	first := nextDown()
	first.boot(w)
	w.wantSame("the restore at boot", first.awaitEnd(w, "nomad-ext-restore"), "success")
	w.wantRunningOn(logs, first.agent)

	lost := nextDown()
	last := waiting[0]
	w.await("the last host to name the one that is missing", func() bool {
		return strings.Contains(last.show(w, unit, "StatusText"), lost.agent.Name)
	})
	for _, text := range []string{
		fmt.Sprintf("node-reboot: %q has started", first.agent.Name), fmt.Sprintf("node-restore: %q is back", first.agent.Name),
	} {
		w.wantSame("whether the chat heard "+text, slices.Contains(chat.heard(), text), true)
	}
	w.with("DIR=" + w.Dir).shellScript(guide("Alerts") + "cat nomad-ext.prom").exits(0).says(`node="` + lost.agent.Name)

	// attempt runs the last host's service again, and checks that it stays up and in service.
	attempt := func(status string, settings ...string) {
		t.Helper()
		last.settings(w, settings...)
		last.run(w, "systemctl restart "+unit)
		last.awaitEnd(w, unit)
		w.wantSame("the exit code", last.show(w, unit, "ExecMainStatus"), status)
		w.wantSame("whether it went down", last.isDown(w), false)
		w.wantInService(last.agent, true)
	}
	attempt("1", windowSetting(5*time.Second))
	if w.node(last.agent).LastDrain != nil {
		t.Fatal("the last host was drained without a turn")
	}

	// With the turn freed, the service has no third host to move to.
	w.run(0, "node-restore", "-release-turn", lost.agent.Name)
	attempt("2", windowSetting(time.Hour))
	check()

	w.deregister(web, true)
	last.settings(w, windowSetting(time.Hour), "NOMAD_EXT_REBOOT_OPTIONS=-gate=false")
	last.run(w, "systemctl start "+unit)
	w.await("the gate", func() bool { return strings.Contains(last.show(w, unit, "StatusText"), "Gate 1") })
	last.run(w, "systemctl kill --kill-who=main --signal=KILL "+unit)
	w.await("the killed drain to be undone", func() bool { return w.node(last.agent).SchedulingEligibility == "eligible" })
	w.wantSame("the return after a kill", last.awaitEnd(w, unit+"-abort"), "success")

	last.settings(w, windowSetting(time.Hour), `NOMAD_EXT_REBOOT_IF='test -e "/run/no such file"'`)
	last.run(w, "systemctl start "+unit)
	w.wantSame("a check whose command says no", last.awaitEnd(w, unit), "success")
	w.wantInService(last.agent, true)

	last.settings(w)
	last.run(w, guide("With unattended upgrades"))
	last.start(w, "nomad-ext node-reboot -json -exec=false -settings=/etc/nomad-ext/nomad-ext.env -if=false").
		exits(0).says("T02:00:00")
	w.wantSame("apt's setting", last.run(w, "cat /etc/apt/apt.conf.d/*"), `Unattended-Upgrade::Automatic-Reboot "false";`)

	last.run(w, "systemctl disable --now nomad-ext-reboot.timer")
	last.start(w, "systemctl is-active nomad-ext-reboot.timer").exits(3)

	// With the drop-in, a host drains once more on its way down, and must keep its turn through that.
	last.settings(w, windowSetting(time.Hour))
	last.run(w,
		"cp -r /usr/share/nomad-ext/systemd/nomad.service.d /etc/systemd/system/; systemctl daemon-reload; systemctl start "+unit)
	w.await("the last host to go down", func() bool { return last.isDown(w) })
	last.powerOff()
	second := w.start("node-drain-wait", "-max-concurrent=1", first.agent.Name).says("Waiting for a turn", last.agent.Name)
	last.boot(w)
	second.exits(0)
	w.wantInService(last.agent, true)
}

// listener collects what is posted to it: a chat's text, or an event in a few words.
type listener struct {
	mu    sync.Mutex
	posts []string
}

func (l *listener) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var post struct {
		Text, Event string
		Target      struct{ Name string }
	}
	_ = json.NewDecoder(r.Body).Decode(&post)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.posts = append(l.posts, cmp.Or(post.Text, post.Target.Name+" "+post.Event))
}

func (l *listener) heard() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.posts)
}
