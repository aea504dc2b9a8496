package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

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

func TestThreeHostsRebootAtOnce(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 3)})
	w.needsLedger()
	web := apart(w.doorJob("web", 2, ":"), distinctHosts())
	db := script(migrating(testcluster.ServiceJob("db", 1)), "echo run >>$NOMAD_ALLOC_DIR/data/log; exec sleep 3600")
	w.place(web)
	w.place(db)
	fewest := w.watchDoors(web)
	check := w.atMostOut(1)
	hosts := w.as(w.policy("host"))
	drains := map[*testcluster.Agent]*process{}
	for _, agent := range w.Clients {
		drains[agent] = hosts.drainJSON(agent.Name, "-max-concurrent=1")
	}
	for len(drains) > 0 {
		for agent, drain := range drains {
			if drain.running() {
				continue
			}
			drain.exits(0)
			w.wantEmpty(agent)
			w.restart(agent)
			hosts.with("NOMAD_ADDR="+agent.Addr).run(0, "node-restore", "-self", "-if-ours").says("given up its turn")
			delete(drains, agent)
		}
		time.Sleep(20 * time.Millisecond)
	}
	check()
	w.wantSame("fewest answering", fewest(), 1)
	w.wantHealthy(web, 2)
	last := w.wantHealthy(db, 1)[0]
	home := w.Clients[slices.IndexFunc(w.Clients, func(a *testcluster.Agent) bool { return a.NodeID == last.NodeID })]
	log, err := os.ReadFile(filepath.Join(home.AllocDir(last.ID), "alloc/data/log"))
	w.must(err)
	w.wantSame("runs in the database's log", strings.Count(string(log), "run"), len(w.allocations(db)))
}
