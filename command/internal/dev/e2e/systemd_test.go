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

// hostPolicy is the one that the manual gives to a host.
const hostPolicy = "host"

func TestShippedSystemd(t *testing.T) {
	if !inPrivateNetwork(t) {
		return
	}
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{{Name: "other"}}})
	other := w.Clients[0]
	token, err := w.NewToken(w.policy(hostPolicy))
	w.must(err)
	guide := w.guide("systemd.md")

	m := newMachines(w, "host")[0]
	node := m.agent
	m.write(w, "usr/lib/systemd/system/docker.service", "[Service]\nExecStart=sleep infinity\n")
	m.write(w, "usr/lib/systemd/system/tunnel.service",
		"[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n")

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
	moved := w.latch("moved")
	db := prestart(migrating(testcluster.ServiceJob("db", 1)), except("host", moved.wait()))
	logs := testcluster.SystemJob("logs")
	old := w.place(db, node)[0]
	w.place(logs)

	w.step("switching it on", func(w *world) {
		if stop := m.show(w, "nomad", "ExecStop"); stop != "" {
			w.t.Fatalf("the installation alone set ExecStop=%s", stop)
		}
		m.run(w, guide("Give it a token"))
		if mode := m.run(w, "stat -c %a:%U /etc/nomad-ext/nomad-ext.env"); mode != "600:root" {
			w.t.Fatalf("the settings are %s", mode)
		}
		settings(w, "")
		start(w, guide("Switch it on"))
		m.run(w, guide("Check it"))
		if conflicts := m.show(w, "nomad.slice", "Conflicts"); conflicts != "" {
			w.t.Fatalf("the containers' slice would stop with %s", conflicts)
		}

		m.write(w, "etc/systemd/system/nomad.service.d/typo.conf", "[Service]\nNotifyAcess=exec\n")
		m.start(w, guide("Check it")).exits(1).says("NotifyAcess")
		m.run(w, "rm /etc/systemd/system/nomad.service.d/typo.conf")
	})

	w.step("a restart does not drain", func(w *world) {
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

	w.step("a stop waits for the data, beyond the unit's timeout", func(w *world) {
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

	w.step("a start returns the node to service", func(w *world) {
		start(w, "systemctl start nomad")
		w.wantInService(node, true)
		w.wantRunningOn(logs, node)
	})

	w.step("the drop-in leaves a roll's node to the roll", func(w *world) {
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

	w.step("the manual's roll restarts the agent", func(w *world) {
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

	w.step("a stop ends when there is no capacity", func(w *world) {
		stranded := migrating(testcluster.ServiceJob("stranded", 1))
		kept := w.place(stranded, node)[0]
		w.setEligible(other, false)
		settings(w, "-placement-grace=1s")
		m.run(w, "systemctl stop nomad")
		wantStopped(w)
		if stop := m.show(w, "nomad", "ExecStop"); !strings.Contains(stop, "status=2") {
			w.t.Fatalf("the drain should have exited 2: %s", stop)
		}
		start(w, "systemctl start nomad")
		w.wantInService(node, true)
		w.wantSame("the allocation that had nowhere to go", w.wantHealthy(stranded, 1)[0].ID, kept.ID)
		w.setEligible(other, true)
	})

	w.step("a rejected token prevents neither a stop nor a start", func(w *world) {
		m.run(w, "echo NOMAD_TOKEN=00000000-0000-0000-0000-000000000000 >>/etc/nomad-ext/nomad-ext.env; systemctl stop nomad")
		wantStopped(w)
		m.run(w, "systemctl start nomad")
		w.await("the restore to fail", func() bool { return m.show(w, "nomad-ext-restore", "SubState") == "auto-restart" })
		m.run(w, "systemctl is-active nomad")
	})

	w.step("nor does a bad line in the settings", func(w *world) {
		settings(w, "-no-such-flag -m=kept")
		m.run(w, `sed -i '1i NOMAD_EXT_TYPO="a' /etc/nomad-ext/nomad-ext.env; systemctl stop nomad`)
		w.wantSame("the drain's message", w.node(node).LastDrain.Meta["message"], "kept")
		m.start(w, "cat "+m.work+"/nomad.log").says("Line 1: ", "no-such-flag")
		start(w, "systemctl start nomad")
		w.wantInService(node, true)
		m.start(w, "nomad-ext node-restore -self -settings=/etc/nomad-ext/nomad-ext.env").exits(1).says("Line 1: ")
	})

	w.step("switching it off, for the complete unit", func(w *world) {
		settings(w, "")
		m.run(w, guide("Switch it off"))
		if stop := m.show(w, "nomad", "ExecStop"); stop != "" {
			w.t.Fatalf("ExecStop is still %s", stop)
		}
		w.wantInService(node, true)
		m.run(w, "systemctl stop nomad")
		w.wantInService(node, true)
		start(w, guide("Without HashiCorp's package"))
		m.run(w, guide("Check it"))
	})

	w.step("a node that an operator took out stays out", func(w *world) {
		w.setEligible(node, false)
		start(w, "systemctl restart nomad")
		w.wantInService(node, false)
		w.setEligible(node, true)
	})

	w.step("so does one that an operator drained, until the host has booted", func(w *world) {
		m.run(w, "nomad-ext node-drain-wait -self -guard=false -until=stopped -settings=/etc/nomad-ext/nomad-ext.env")
		for _, restart := range []string{"systemctl restart nomad", "systemctl stop nomad; systemctl start nomad"} {
			start(w, restart)
			w.wantInService(node, false)
		}
		w.run(0, "node-restore", "host")
	})

	w.step("a reboot drains once, while other services are still up", func(w *world) {
		gate := w.latch("gate")
		m.write(w, "bin/gate", "#!/bin/sh\ntest -e "+gate.path+"\n")
		settings(w, "-gate=gate")
		m.run(w, "chmod +x /usr/local/bin/gate; systemctl start docker; systemctl enable --now tunnel")
		reboot := m.start(w, "systemctl start --job-mode=replace-irreversibly reboot.target")
		w.await("the gate", func() bool { return strings.Contains(m.show(w, "nomad-ext-shutdown", "StatusText"), "Gate 1") })
		m.run(w, "systemctl is-active docker; systemctl is-active tunnel")
		gate.open()
		reboot.exits(0)
		wantStopped(w)
		w.wantEmpty(node)
		m.start(w, "systemctl is-active docker tunnel").exits(3)
		if !strings.Contains(m.read("nomad.log"), "already run ahead of this stop") {
			w.t.Fatal("the agent's stop command drained again")
		}
	})
}
