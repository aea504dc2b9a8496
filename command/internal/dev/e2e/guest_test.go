//go:build shipping && linux

package e2e

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/guest"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// tunnelUnit is ordered as WireGuard's wg-quick@.service is. Without it, the guest
// cannot reach the cluster.
const tunnelUnit = `[Unit]
After=network-online.target nss-lookup.target
[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=-ip route del unreachable ` + guest.Outside + `
ExecStop=ip route add unreachable ` + guest.Outside + `
[Install]
WantedBy=multi-user.target`

// withDropIn boots a guest, and follows the manual to have it drain at a shutdown.
func withDropIn(w *world) *vm {
	guide := w.blocks("systemd.md")
	m := newVMs(w, "vm")[0]
	m.run(w, guide["Give it a token"])
	m.giveToken(w)
	m.run(w, guide["Switch it on"])
	m.awaitEnd(w, "nomad-ext-restore")
	m.run(w, guide["Check it"])
	return m
}

func TestGuestMovesItsDataThroughATunnel(t *testing.T) {
	w := newSite(t, testcluster.Client{Name: "other"})
	m := withDropIn(w)
	m.write(w, "/etc/systemd/system/tunnel.service", tunnelUnit)
	m.run(w, "systemctl enable --now tunnel")
	db := keeper("db")
	first := w.placeOn(db, m.agent)
	w.awaitLong("the data", func() bool { return w.born(first.ID) == first.ID })

	m.goDown(w, "systemctl reboot")
	w.wantEmpty(m.agent)
	w.wantSame("the data of the replacement", w.born(w.wantHealthy(db, 1)[0].ID), first.ID)
	m.comeBack(w)
	w.wantInService(m.agent, true)
	w.wantSame("the drains at the shutdown", m.wantLogged(w, -1, "is safe to stop"), 1)
}

func TestGuestLosesNothingAndComesBack(t *testing.T) {
	w := newSite(t)
	m := withDropIn(w)
	db := keeper("db")
	first := w.placeOn(db, m.agent)
	w.awaitLong("the data", func() bool { return w.born(first.ID) == first.ID })

	w.step("with no room elsewhere, and the servers away at the boot", func(w *world) {
		m.goDown(w, "systemctl poweroff")
		w.wantInService(m.agent, false)
		w.must(w.Servers[0].Kill())
		w.must(m.PowerOn())
		// A limit that ends the first try stands for an outage of hours.
		m.set(w, `NOMAD_EXT_RESTORE_OPTIONS=-timeout=5s`, "a line that cannot be read")
		m.awaitAgent(w)
		m.run(w, `systemctl restart nomad-ext-restore
			until journalctl -b -t nomad-ext --grep 'Timed out' >/dev/null; do sleep 5; done`)
		m.set(w, `NOMAD_EXT_RESTORE_OPTIONS=`)
		w.must(w.Servers[0].Restart(w.ctx()))
		w.awaitLong("the restore", func() bool {
			node, _, err := w.API.Nodes().Info(m.agent.NodeID, nil)
			return err == nil && node.SchedulingEligibility == "eligible"
		})
		m.run(w, "until pgrep -fx 'sleep 36000'; do sleep 3; done")
		w.wantSame("the allocations", len(w.allocations(db)), 1)
		w.wantSame("the data", w.born(first.ID), first.ID)
		m.awaitEnd(w, "nomad-ext-restore")
		w.deregister(db, true)
	})

	w.step("an operator's drain outlasts the agent's restart, and one from elsewhere a reboot", func(w *world) {
		m.run(w, `export $(grep ^NOMAD_TOKEN /etc/nomad-ext/nomad-ext.env); nomad-ext node-drain-wait -self -m 'new disk'`)
		for _, restart := range []string{"systemctl restart nomad", "systemctl stop nomad; systemctl start nomad"} {
			m.run(w, restart)
			m.comeBack(w)
			w.wantInService(m.agent, false)
		}
		w.run(0, "node-drain-wait", "-m=from elsewhere", m.Name)
		m.goDown(w, "systemctl reboot")
		m.comeBack(w)
		w.wantInService(m.agent, false)
		w.run(0, "status").says("from elsewhere")
	})
}

func newListener(w *world) (*listener, string) {
	socket, err := net.Listen("tcp", guest.Outside+":0")
	w.must(err)
	l := &listener{}
	go func() { _ = http.Serve(socket, l) }()
	w.t.Cleanup(func() { _ = socket.Close() })
	return l, "http://" + socket.Addr().String()
}

// inDocker is a keeper in a container.
func inDocker(w *world, vms []*vm, id string) *api.Job {
	for _, m := range vms {
		m.run(w, "systemctl enable --now --no-block containerd docker")
	}
	for _, m := range vms {
		m.run(w, `systemctl start docker; mkdir -p /tmp/image/bin; cd /tmp/image; cp /bin/busybox bin
			for name in sh sleep sync; do ln -s busybox bin/$name; done; tar -c . | docker import - local/busybox:1`)
		w.awaitLong("Docker on "+m.Name, func() bool { return w.node(m.agent).Drivers["docker"].Healthy })
	}
	job := keeper(id)
	task := job.TaskGroups[0].Tasks[0]
	task.Driver = "docker"
	task.Config["image"] = "local/busybox:1"
	task.Config["network_mode"] = "none"
	return job
}

func TestGuestsThatAreBothDueRebootInTurn(t *testing.T) {
	w := newSite(t)
	guide := w.blocks("reboots.md")
	told, url := newListener(w)
	vms := newVMs(w, "vm1", "vm2")
	db := inDocker(w, vms, "db")
	first := w.placeOn(db, vms[0].agent)
	w.awaitLong("the data", func() bool { return w.born(first.ID) == first.ID })

	w.run(0, "freeze", "-m=not yet")
	for _, m := range vms {
		m.giveToken(w)
		m.run(w, guide["Switch it on"])
		m.run(w, guide["With unattended upgrades"])
		// The manual's window is at night, so the guest goes to a zone where it is night, on any day.
		m.set(w, "TZ="+zoneAt3(), "NOMAD_EXT_REBOOT_WINDOW=Mon-Sun 02:00-06:00", "NOMAD_EXT_RESTORE_OPTIONS=-soak=30s",
			fmt.Sprintf(`NOMAD_EXT_NOTIFY='busybox wget -q -O /dev/null --post-data "$(cat)" %s'`, url))
		m.run(w, "touch /run/reboot-required")
	}
	// check does now what the timer does every ten minutes.
	check := func(w *world, m *vm, says string) {
		m.run(w, "systemctl start nomad-ext-reboot")
		m.awaitEnd(w, "nomad-ext-reboot")
		m.wantLogged(w, 0, says)
		w.wantInService(m.agent, true)
	}

	w.step("not while frozen, nor under a shutdown lock", func(w *world) {
		for _, m := range vms {
			m.run(w, `systemd-run --unit=backup systemd-inhibit --what=shutdown --why='the nightly backup' sleep 3600
				until systemd-inhibit --list | grep -q backup; do sleep 2; done`)
		}
		check(w, vms[0], "not yet")
		w.run(0, "freeze", "-end")
		check(w, vms[1], "the nightly backup")
		w.run(0, "status").says("not yet", "the nightly backup")
	})

	w.step("then one after the other, with the data", func(w *world) {
		for _, m := range vms {
			m.run(w, "systemctl stop backup; systemctl start nomad-ext-reboot")
		}
		w.awaitLong("a reboot", func() bool { return vms[0].Downs()+vms[1].Downs() > 0 })
		if vms[0].Downs() == 0 {
			slices.Reverse(vms)
		}
		vms[0].awaitAgent(w)
		w.wantInService(vms[1].agent, true)
		vms[0].awaitEnd(w, "nomad-ext-restore")
		w.awaitLong("the second reboot", func() bool { return vms[1].Downs() > 0 })
		vms[1].comeBack(w)

		w.wantSame("the reboots", []int{vms[0].Downs(), vms[1].Downs()}, "[1 1]")
		w.wantSame("the data", w.born(w.wantHealthy(db, 1)[0].ID), first.ID)
		// One host's word that it is back may cross the other's that it starts.
		w.wantSame("what was told", slices.Sorted(slices.Values(told.heard())), "[vm1 back vm1 started vm2 back vm2 started]")
		if report := w.run(0, "status").text(); strings.Contains(report, "vm") {
			w.t.Fatalf("something is left:\n%s", report)
		}
	})
}

// zoneAt3 is a time zone in which it is between 03:00 and 04:00.
func zoneAt3() string {
	east := (3-time.Now().UTC().Hour()+36)%24 - 12
	return fmt.Sprintf("Etc/GMT%+d", -east)
}
