//go:build shipping && linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestShippedSystemd(t *testing.T) {
	if !inPrivateNetwork(t) {
		return
	}
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{{Name: "other"}}})
	other := w.Clients[0]
	token, err := w.NewToken(w.policy("node-drain-wait, with every feature"))
	w.must(err)
	guide := w.guide("systemd.md")

	m := newMachines(w, "host")[0]
	node := m.agent
	m.write(w, "usr/lib/systemd/system/docker.service", "[Service]\nExecStart=sleep infinity\n")

	settings := func(w *world, options string) {
		m.settings(w, "NOMAD_TOKEN="+token.SecretID, fmt.Sprintf("NOMAD_EXT_DRAIN_OPTIONS=%q", options))
	}
	start := func(w *world, command string) {
		w.t.Helper()
		m.run(w, command)
		if result := m.awaitEnd(w, "nomad-ext-restore"); result != "success" {
			w.t.Fatalf("the restore's result is %s", result)
		}
	}
	wantStopped := func(w *world) {
		w.t.Helper()
		if pid := m.show(w, "nomad", "MainPID"); pid != "0" {
			w.t.Fatalf("the agent still runs as %s", pid)
		}
	}
	// step ends the test at a failure, since each step builds on the last.
	step := func(name string, test func(*world)) {
		w.sub(name, test)
		if t.Failed() {
			t.FailNow()
		}
	}
	moved := w.latch("moved")
	db := prestart(migrating(testcluster.ServiceJob("db", 1)), except("host", moved.wait()))
	logs := testcluster.SystemJob("logs")
	old := w.place(db, node)[0]
	w.place(logs)

	step("switching it on", func(w *world) {
		if stop := m.show(w, "nomad", "ExecStop"); stop != "" {
			w.t.Fatalf("the installation alone set ExecStop=%s", stop)
		}
		m.run(w, guide("Give it a token"))
		if mode := m.run(w, "stat -c %a:%U /etc/nomad-ext/nomad-ext.env"); mode != "600:root" {
			w.t.Fatalf("the settings are %s", mode)
		}
		settings(w, "")
		m.run(w, guide("Switch it on"))
		m.run(w, guide("Check it"))

		m.write(w, "etc/systemd/system/nomad.service.d/typo.conf", "[Service]\nNotifyAcess=exec\n")
		m.start(w, guide("Check it")).exits(1).says("NotifyAcess")
		m.run(w, "rm /etc/systemd/system/nomad.service.d/typo.conf")
	})

	step("a restart does not drain", func(w *world) {
		before := m.show(w, "nomad", "MainPID")
		start(w, "systemctl restart nomad")
		if w.node(node).LastDrain != nil || w.wantHealthy(db, 1)[0].ID != old.ID || m.show(w, "nomad", "MainPID") == before {
			w.t.Fatal("the agent alone should have been restarted")
		}
		if environment := m.run(w,
			"cat /proc/"+m.show(w, "nomad", "MainPID")+"/environ"); strings.Contains(environment, token.SecretID) {
			w.t.Fatal("the agent was given the token")
		}
	})

	step("a stop waits for the data, beyond the unit's timeout", func(w *world) {
		const size, timeout = 50 << 20, 5 * time.Second
		w.must(os.WriteFile(filepath.Join(node.AllocDir(old.ID), "alloc/data/blob"), make([]byte, size), 0o644))
		m.write(w, "etc/systemd/system/nomad.service.d/short.conf", fmt.Sprintf("[Service]\nTimeoutStopSec=%s\n", timeout))
		stop := m.start(w, "systemctl daemon-reload; systemctl stop nomad")
		w.await("the status line", func() bool { return strings.Contains(m.run(w, guide("Watch a drain")), "db.g[0]") })
		stop.keepsWaiting(timeout + time.Second)
		if arguments := m.run(w,
			"cat /proc/"+m.show(w, "nomad", "ControlPID")+"/cmdline"); strings.Contains(arguments, token.SecretID) {
			w.t.Fatal("the token is on the command line")
		}
		moved.open()
		stop.exits(0)
		wantStopped(w)
		w.wantEmpty(node)
		info, err := os.Stat(filepath.Join(other.AllocDir(w.wantHealthy(db, 1)[0].ID), "alloc/data/blob"))
		if err != nil || info.Size() != size {
			w.t.Fatalf("the disk did not arrive whole: %v, %v", info, err)
		}
		m.run(w, "rm /etc/systemd/system/nomad.service.d/short.conf; systemctl daemon-reload")
	})

	step("a start returns the node to service", func(w *world) {
		start(w, "systemctl start nomad")
		w.wantInService(node, true)
		w.wantRunningOn(logs, node)
	})

	step("the drop-in leaves a roll's node to the roll", func(w *world) {
		h := w.newHook()
		args := []string{"node-roll", "-json", "-yes", "-wait-restart=agent", h.flag(), "host"}
		if w.AtLeast("1.4") {
			args = append(args, "-run-id=patch")
		}
		roll := w.start(args...)
		h.next(roll)
		m.run(w, "systemctl stop nomad")
		start(w, "systemctl start nomad")
		w.wantInService(node, false)
		h.end(0)
		roll.exits(0)
		w.wantInService(node, true)
		w.wantRunningOn(logs, node)
	})

	step("the manual's roll restarts the agent", func(w *world) {
		agent := m.show(w, "nomad", "MainPID")
		ssh := fmt.Sprintf(`exec nsenter --target %s --mount --pid --cgroup --uts --ipc sh -ec "$2"`, m.pid)
		w.stub("ssh", ssh)
		w.shellScript(guide("Together with a roll"), "host").exits(0)
		if m.show(w, "nomad", "MainPID") == agent {
			w.t.Fatal("the agent was not restarted")
		}
		w.wantInService(node, true)
		w.wantRunningOn(logs, node)
	})

	step("a stop ends when there is no capacity", func(w *world) {
		w.place(migrating(testcluster.ServiceJob("stranded", 1)), node)
		w.setEligible(other, false)
		settings(w, "-placement-grace=1s")
		m.run(w, "systemctl stop nomad")
		wantStopped(w)
		if stop := m.show(w, "nomad", "ExecStop"); !strings.Contains(stop, "status=2") {
			w.t.Fatalf("the drain should have exited 2: %s", stop)
		}
		start(w, "systemctl start nomad")
		w.wantInService(node, true)
		w.setEligible(other, true)
	})

	step("a rejected token prevents neither a stop nor a start", func(w *world) {
		m.run(w, "echo NOMAD_TOKEN=00000000-0000-0000-0000-000000000000 >>/etc/nomad-ext/nomad-ext.env; systemctl stop nomad")
		wantStopped(w)
		m.run(w, "systemctl start nomad")
		w.await("the restore to fail", func() bool { return m.show(w, "nomad-ext-restore", "ActiveState") == "failed" })
		m.run(w, "systemctl is-active nomad")
	})

	step("switching it off, for the complete unit", func(w *world) {
		settings(w, "")
		m.run(w, guide("Switch it off"))
		if stop := m.show(w, "nomad", "ExecStop"); stop != "" {
			w.t.Fatalf("ExecStop is still %s", stop)
		}
		m.run(w, "systemctl stop nomad")
		w.wantInService(node, true)
		start(w, guide("Without HashiCorp's package"))
		m.run(w, guide("Check it"))
	})

	step("a node that an operator took out stays out", func(w *world) {
		w.setEligible(node, false)
		start(w, "systemctl restart nomad")
		w.wantInService(node, false)
		w.setEligible(node, true)
	})

	step("a reboot drains while Docker is still up", func(w *world) {
		gate := w.latch("gate")
		m.write(w, "bin/gate", "#!/bin/sh\ntest -e "+gate.path+"\n")
		settings(w, "-gate=gate")
		m.run(w, "chmod +x /usr/local/bin/gate; systemctl start docker")
		reboot := m.start(w, "systemctl start --job-mode=replace-irreversibly reboot.target")
		w.await("the gate", func() bool { return strings.Contains(m.show(w, "nomad", "StatusText"), "Gate 1") })
		m.run(w, "systemctl is-active docker")
		gate.open()
		reboot.exits(0)
		wantStopped(w)
		w.wantEmpty(node)
		m.start(w, "systemctl is-active docker").exits(3)
	})
}
