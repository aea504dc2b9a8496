package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/standin"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// withoutTurns checks the refusal on Nomad 1.3, and reports whether this is it.
func (w *world) withoutTurns(node string) bool {
	if !w.AtLeast("1.4") {
		w.run(1, "node-drain-wait", "-json", "-max-concurrent=1", node).reason("unsupported")
	}
	return !w.AtLeast("1.4")
}

// atMostOut samples the nodes until the result is called, which checks that no more
// than limit were ever ineligible.
func (w *world) atMostOut(limit int) (check func()) {
	stop := sample(func() error {
		nodes, _, err := w.API.Nodes().List(nil)
		out := slices.DeleteFunc(nodes, func(n *api.NodeListStub) bool { return n.SchedulingEligibility == "eligible" })
		if len(out) > limit {
			return fmt.Errorf("%d nodes are out of service", len(out))
		}
		return err
	})
	return func() {
		w.t.Helper()
		if samples, failures := stop(); samples < 10 || len(failures) > 0 {
			w.t.Fatalf("%d samples: %v", samples, failures)
		}
	}
}

func TestTwentyRaceForTwoTurns(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{HeartbeatGrace: time.Hour})
	fleet, err := standin.New(w.ctx(), w.Cluster)
	w.must(err)
	defer fleet.Close()
	ids := make([]string, 20)
	for i := range ids {
		ids[i], err = fleet.Add(fmt.Sprint("host", i), "")
		w.must(err)
	}
	if w.withoutTurns("host0") {
		return
	}
	proxied, proxy := w.behindProxy(w.Servers[0])
	proxy.SetIntercept(func(answer http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/v1/client/metadata" {
			http.Error(answer, "no agent", http.StatusBadRequest)
			return true
		}
		return standin.AnswerStats(answer, r)
	})

	// Every host takes its turn once. A step is killed at a random moment, and then
	// run again.
	type host struct {
		steps   [][]string
		process *process
		killAt  time.Time
	}
	random := rand.New(rand.NewPCG(1, 0))
	hosts := make([]*host, len(ids))
	for i, id := range ids {
		hosts[i] = &host{steps: [][]string{{"node-drain-wait", "-max-concurrent=2", id}, {"node-restore", id}}}
	}
	check := w.atMostOut(2)
	kills := 0
	for len(hosts) > 0 {
		for _, h := range hosts {
			switch {
			case h.process == nil:
				h.process = proxied.start(h.steps[0]...)
				h.killAt = time.Now().Add(time.Hour)
				if random.IntN(2) == 0 {
					h.killAt = time.Now().Add(time.Duration(random.ExpFloat64() * float64(300*time.Millisecond)))
				}
			case h.process.running() && time.Now().After(h.killAt):
				_ = h.process.cmd.Process.Kill()
			case h.process.running():
			case !h.process.cmd.ProcessState.Exited() && time.Now().After(h.killAt):
				kills++
				h.process = nil
			default:
				h.process.exits(0)
				h.process = nil
				h.steps = h.steps[1:]
			}
		}
		hosts = slices.DeleteFunc(hosts, func(h *host) bool { return len(h.steps) == 0 })
		time.Sleep(10 * time.Millisecond)
	}
	check()
	if status := w.status(); kills < 5 || len(status.Nodes)+len(status.Turns) > 0 {
		t.Errorf("after %d kills: %+v", kills, status)
	}
}

func TestFourHostsRebootAtOnce(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 4)})
	if w.withoutTurns("n1") {
		return
	}
	web := apart(testcluster.ServiceJob("web", 2), distinctHosts())
	db := script(migrating(testcluster.ServiceJob("db", 1)), "echo run >>$NOMAD_ALLOC_DIR/data/log; exec sleep 3600")
	w.place(web)
	w.place(db)
	checks := []func(){w.neverDown(web), w.atMostOut(1)}
	hosts := w.as(w.policy("host"))
	drains := map[*testcluster.Agent]*process{}
	for _, agent := range w.Clients {
		drains[agent] = hosts.drainJSON(agent.Name, "-max-concurrent=1", "-preflight=strict")
	}
	for len(drains) > 0 {
		for agent, drain := range drains {
			if drain.running() {
				continue
			}
			drain.exits(0)
			w.wantEmpty(agent)
			w.restart(agent)
			hosts.run(0, "node-restore", "-if-ours", agent.Name).says("given up its turn")
			delete(drains, agent)
		}
		time.Sleep(20 * time.Millisecond)
	}
	for _, check := range checks {
		check()
	}
	w.wantHealthy(web, 2)
	last := w.wantHealthy(db, 1)[0]
	home := w.Clients[slices.IndexFunc(w.Clients, func(a *testcluster.Agent) bool { return a.NodeID == last.NodeID })]
	log, err := os.ReadFile(filepath.Join(home.AllocDir(last.ID), "alloc/data/log"))
	w.must(err)
	w.wantSame("runs in the database's log", strings.Count(string(log), "run"), len(w.allocations(db)))
}

func TestTurnsEnd(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 3)})
	if w.withoutTurns("n1") {
		return
	}
	n1 := w.Clients[0]
	const one = "-max-concurrent=1"
	restoreAll := func(w *world) {
		for _, agent := range w.Clients {
			w.run(0, "node-restore", agent.Name)
		}
		w.wantSame("turns left", len(w.status().Turns), 0)
	}
	w.scene("a token without variables", func(w *world) {
		through, proxy := w.as(w.policy("plain drain")).behindProxy(w.Servers[0])
		through.run(1, "node-drain-wait", "-json", one, "n1").reason("permission-denied")
		through.run(1, "node-drain-wait", "-json", "-turn-group=a", "n1").reason("usage")
		w.wantSame("writes", proxy.Stats().Writes, 0)
	})
	w.scene("in order, and by the way out", func(w *world) {
		w.run(0, "node-drain-wait", one, "n1")
		w.run(0, "node-drain-wait", one, "n1")
		second := w.drainJSON("n2", one).says("-release-turn n1")
		third := w.drainJSON("n3", one).says(`behind node "n2"`)
		w.wantSame("status", w.status().Turns, "[{default [{n1}] [{n2} {n3}]}]")
		w.run(0, "node-restore", "-release-turn", "n1")
		w.wantInService(n1, false)
		second.exits(0)
		third.says("-release-turn n2")
		w.wantInService(w.Clients[2], true)
		w.setEligible(w.Clients[1], true)
		third.exits(0)
		w.run(1, "node-drain-wait", "-json", one, "-timeout=2s", "n2").reason("timeout")
		w.run(0, "node-drain-wait", one, "-turn-group=other", "n2")
		restoreAll(w)
	})
	w.scene("a refusal and a rollback", func(w *world) {
		tied := testcluster.ServiceJob("tied", 1).Constrain(api.NewConstraint("${node.unique.name}", "=", "n1"))
		w.place(tied)
		w.run(2, "node-drain-wait", one, "-preflight=strict", "n1")
		w.wantSame("turns", len(w.status().Turns), 0)
		w.run(2, "node-drain-wait", one, "-rollback", "-placement-grace=0s", "n1")
		w.wantSame("turns", len(w.status().Turns), 0)
	})
	w.scene("a node that comes back broken keeps its turn", func(w *world) {
		_, next := w.returnBroken()
		w.run(0, "node-restore", "-release-turn", "n1")
		next.exits(0)
		w.run(0, "node-restore", "n2")
	})
	w.scene("a roll and a host wait for each other", func(w *world) {
		w.run(0, "node-drain-wait", one, "n1")
		hook := w.newHook()
		roll := w.as(w.policy("roll")).start("node-roll", "-yes", "-run-id=june", noRestart, hook.flag(),
			"n2").says("waits for hosts")
		host := w.drainJSON("n3", one).says(`run "june"`)
		w.wantInService(w.Clients[1], true)
		w.run(0, "node-restore", "n1")
		hook.next(roll)
		// The rolled host's own shutdown must not wait for the roll.
		w.run(0, "node-drain-wait", one, "n2")
		w.wantInService(w.Clients[2], true)
		hook.end(0)
		roll.exits(0)
		host.exits(0)
		restoreAll(w)
	})
}

// returnBroken brings n1 back with a system job that fails while the latch is open,
// so that it keeps the only turn. next is a drain of n2, which waits for that turn.
func (w *world) returnBroken() (broken latch, next *process) {
	const one = "-max-concurrent=1"
	broken = w.latch("broken")
	agent := script(testcluster.SystemJob("agent"), fmt.Sprintf("[ -e %s ] && exit 1; exec sleep 3600", broken.path))
	w.place(agent.Constrain(api.NewConstraint("${node.unique.name}", "=", "n1")))
	w.run(0, "node-drain-wait", one, "n1")
	broken.open()
	w.run(1, "node-restore", "-json", "n1").warning("turn-kept")
	next = w.drainJSON("n2", one).says("not seen to be healthy")
	return broken, next
}
