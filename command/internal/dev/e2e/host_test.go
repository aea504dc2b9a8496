//go:build unix

package e2e

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type hostDocument struct{ Skipped, AgentStopped bool }

// datagrams listens on a socket, and collects one line for each message.
func (w *world) datagrams(name string) (string, *output) {
	path := filepath.Join(w.Dir, name)
	socket, err := net.ListenPacket("unixgram", path)
	w.must(err)
	w.t.Cleanup(func() { _ = socket.Close() })
	received := &output{}
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			n, _, err := socket.ReadFrom(buffer)
			if err != nil {
				return
			}
			fmt.Fprintln(received, strings.TrimSpace(string(buffer[:n])))
		}
	}()
	return path, received
}

func (w *world) awaitMatch(received *output, pattern string) {
	w.t.Helper()
	w.await("a message like "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(received.String()) })
}

func pidFlag(p *process) string { return "-pid=" + strconv.Itoa(p.cmd.Process.Pid) }

func TestDrainOnTheHost(t *testing.T) {
	// A name that a shell would expand shows whether it was spliced into a gate.
	const name = "n $(echo spliced)"
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{Name: name}}})
	node := w.Clients[0]
	w = w.with("NOMAD_ADDR=" + node.Addr)
	sub := func(name string, test func(*world)) {
		w.sub(name, func(w *world) {
			w.setEligible(node, true)
			test(w)
		})
	}
	drain := func(w *world, flags ...string) *process {
		return w.start(append([]string{"node-drain-wait", "-self", "-json"}, flags...)...)
	}
	// standIn takes the agent's place. It tells of signals, and ends with its latch.
	standIn := func(w *world, end latch) *process {
		return w.command("sh", "-c",
			"trap 'echo got TERM' TERM; trap 'echo got INT' INT; echo ready; "+end.wait()).start().says("ready")
	}

	sub("bad pid or signal", func(w *world) {
		for _, flag := range []string{"-pid=0", "-pid=1", "-pid=-1", "-pid=nomad", "-pid=4294967298", "-signal=0", "-signal=STOP"} {
			// With -monitor and no drain, even a value that got through would signal nothing.
			drain(w, "-monitor", flag).exits(1).reason("usage")
		}
		drain(w, "-pid=nomad").exits(1).reason("usage")
		// An unset variable must not turn into a gate that always passes.
		drain(w, "-gate=").exits(1).reason("usage")
		w.wantInService(node, true)
	})
	sub("no process", func(w *world) {
		for _, flag := range []string{"-pid=", "-pid=2147483647"} {
			if p := drain(w, flag).exits(0); decode[hostDocument](p).AgentStopped {
				p.fail("there was no agent to stop")
			}
			w.wantEmpty(node)
		}
	})
	sub("waits for the process", func(w *world) {
		end := w.latch("end")
		agent := standIn(w, end)
		drain(w, pidFlag(agent), "-timeout=1s", "-gate=false").exits(1).reason("timeout")
		first := drain(w, pidFlag(agent), "-signal=INT")
		agent.says("got INT").omits("got TERM")
		first.says("has yet to exit").signal(syscall.SIGTERM)
		first.exits(1).reason("agent-running")

		second := drain(w, pidFlag(agent))
		agent.says("got TERM")
		second.keepsWaiting(300 * time.Millisecond)
		end.open()
		if !decode[hostDocument](second.exits(0)).AgentStopped {
			second.fail("AgentStopped is not set")
		}
	})
	if os.Geteuid() == 0 {
		sub("another user's process is refused before the drain", func(w *world) {
			p := w.command(binary, "node-drain-wait", "-self", "-json", pidFlag(standIn(w, w.latch("never"))))
			const nobody = 65534
			p.cmd.Dir = "/"
			p.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			p.start().exits(1).reason("signal-failed")
			w.wantInService(node, true)
		})
	}
	sub("the process ends during the drain", func(w *world) {
		end := w.latch("early")
		agent := standIn(w, end)
		p := drain(w, pidFlag(agent), "-gate="+w.latch("after").wait()).says("Gate 1")
		end.open()
		agent.exits(0)
		w.latch("after").open()
		p.exits(0)
	})

	sub("gates", func(w *world) {
		busy := w.latch("busy")
		batch := testcluster.BatchJob("busy", busy.wait())
		w.place(batch)
		state := filepath.Join(w.Dir, "state")
		runs := filepath.Join(w.Dir, "runs")
		set := func(text string) {
			w.must(os.WriteFile(state+".new", []byte(text), 0o644))
			w.must(os.Rename(state+".new", state))
		}
		count := func() int {
			data, _ := os.ReadFile(runs)
			return len(data)
		}
		set("7 connections")
		p := drain(w, fmt.Sprintf(`-gate=echo >>%s; s=$(cat %s); echo "$s" >&2; [ "$s" = idle ]`, runs, state),
			`-gate=echo "<$NOMAD_EXT_NODE_ID|$NOMAD_EXT_NODE_NAME|$NOMAD_EXT_NODE_ADDR>"`)
		p.says("busy.g[0]").keepsWaiting(300 * time.Millisecond)
		if count() > 0 {
			p.fail("a gate ran before Nomad's conditions held")
		}
		busy.open()
		w.await("three runs", func() bool { return count() >= 3 })
		p.omits("Gate 2")
		if strings.Count(p.text(), "7 connections") != 1 || strings.Count(p.text(), "has not passed") != 1 {
			p.fail("what did not change should be shown once")
		}
		set("idle")
		p.exits(0).says("<" + node.NodeID + "|" + name + "|127.0.0.1>")
	})
	sub("a gate that hangs is ended with its children", func(w *world) {
		pipe := filepath.Join(w.Dir, "held")
		w.must(syscall.Mkfifo(pipe, 0o600))
		reader := w.command("cat", pipe).start()
		p := drain(w, "-gate=(echo open; exec sleep 600) >"+pipe+" & wait")
		reader.says("open")
		p.signal(syscall.SIGTERM)
		p.exits(1).reason("gate-pending")
		reader.exits(0)
	})
	sub("the node returns to service during a gate", func(w *world) {
		pass := w.latch("pass")
		p := drain(w, "-gate="+pass.wait()).says("Gate 1")
		w.setEligible(node, true)
		pass.open()
		p.exits(1).reason("drain-canceled")
	})

	sub("notifies systemd", func(w *world) {
		socket, received := w.datagrams("notify")
		pass := w.latch("notified")
		p := drain(w.with("NOTIFY_SOCKET="+socket), "-gate="+pass.wait())
		w.awaitMatch(received, `STATUS=.*Gate 1.*\nEXTEND_TIMEOUT_USEC=30000000\n`)
		pass.open()
		p.exits(0)
		w.awaitMatch(received, `STATUS=\n$`)
	})
	sub("drains if it cannot tell a restart from a stop", func(w *world) {
		p := drain(w.with("PATH="+w.Dir), "-skip-on-restart").exits(0)
		p.warning("restart-unknown")
		if decode[hostDocument](p).Skipped {
			p.fail("Skipped is set")
		}
		w.wantEmpty(node)
	})
	sub("syslog", func(w *world) {
		socket, received := w.datagrams("syslog")
		logged := w.with("NOMAD_EXT_SYSLOG_SOCKET=" + socket)
		drain(logged, "-syslog", "-gate=echo passed", "-pid=2147483647").exits(0)
		logged.run(1, "alloc-wait", "-syslog", "ffffffff")
		// The facility "daemon" is 24, to which the severity is added.
		for _, pattern := range []string{
			`<30>.* nomad-ext\[\d+\]: .*passed`, `<29>.*is safe to stop`, `<28>.*already exited`, `<27>.*ffffffff`,
		} {
			w.awaitMatch(received, pattern)
		}
		drain(w.with("NOMAD_EXT_SYSLOG_SOCKET="+socket+".absent"), "-syslog").exits(0).warning("syslog-unavailable")
	})

	sub("inside an allocation", func(w *world) {
		result := filepath.Join(w.Dir, "inside")
		job := testcluster.BatchJob("inside",
			fmt.Sprintf("%s node-drain-wait -address=%s -self -json >%s; [ $? = 1 ]", binary, node.Addr, result))
		w.place(job)
		w.await("the task to end", func() bool { return len(w.live(job)) == 0 })
		if a := w.allocations(job)[0]; a.ClientStatus != "complete" ||
			w.command("cat", result).start().exits(0).reason("inside-allocation").AllocID != a.ID {
			w.t.Fatalf("allocation %s is %s", a.ID, a.ClientStatus)
		}
		w.wantInService(node, true)
	})

	sub("stops the real agent", func(w *world) {
		drain(w, "-pid="+strconv.Itoa(node.PID())).exits(0)
		if conn, err := net.Dial("tcp", strings.TrimPrefix(node.Addr, "http://")); err == nil {
			_ = conn.Close()
			w.t.Fatal("the agent still listens")
		}
		w.wantEmpty(node)
	})
}
