//go:build shipping && linux

package e2e

import (
	"testing"
)

const hostPolicy = "turns"

func TestGuestReboots(t *testing.T) {
	w := newSite(t)
	m := newVMs(w, "vm")[0]
	m.giveToken(w)
	m.run(w, "cp -r /usr/share/nomad-ext/systemd/nomad.service.d /etc/systemd/system/ && systemctl daemon-reload")
	m.goDown(w, "systemctl reboot")
	w.wantInService(m.agent, false)
	m.comeBack(w)
	w.wantInService(m.agent, true)
	m.wantLogged(w, -1, "safe to stop")
}
