package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestServerRollResumesAfterAKillInEachPhase(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Servers: 3, RaftMultiplier: steadyLeader})
	if !w.AtLeast("1.4") {
		t.Skip("a run needs variables")
	}
	r := w.obeyRestarts(w.Binary)
	leader, followers := w.roles()
	w.promoteLateServers()
	w = w.with("NOMAD_ADDR=" + w.Server(leader).Addr)
	// The test itself talks to the first server.
	target := followers[1]
	line := []string{"server-roll", "-yes", "-run-id=r", target}
	killIn := func(phase string, flags ...string) {
		p := w.start(append(line, flags...)...)
		err := testcluster.WaitFor(w.ctx(), "the phase "+phase, func() (bool, error) {
			stored, _, err := w.API.Variables().Read("nomad-ext/roll/runs/r/0", nil)
			begun := phase != "executing" || strings.Contains(p.text(), "The -exec command is running")
			return err == nil && begun && strings.Contains(stored.Items["record"], `"Phase":"`+phase+`"`), nil
		})
		if err != nil {
			p.fail(err.Error())
		}
		p.signal(syscall.SIGKILL)
		<-p.ended
	}

	killIn("executing", "-exec=sleep 600")
	// It watches for a late stop, which keeps it there.
	killIn("yielding", "-exec=sleep 600")
	killIn("restarting", "-exec=true")
	w.wantSame("the stops", len(r.seen()), 0)

	r.setStayDown(true)
	killIn("rejoining", r.flag())
	w.restart(w.Server(target))
	killIn("verifying", r.flag(), "-verify=false")
	killIn("soaking", r.flag(), "-verify=true", "-soak=1h")
	w.run(0, append(line, r.flag(), "-verify=true", "-soak=1s")...)
	w.wantSame("the stops", r.seen(), []string{target + " 2"})
	w.wantSame("the voters at the exit", len(w.Voters()), 3)
}
