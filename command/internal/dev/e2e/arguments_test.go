package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// sharedDigit finds a first digit that two IDs have. Any 17 have one.
func sharedDigit(ids []string) (digit string, matches []string) {
	groups := map[string][]string{}
	for _, id := range ids {
		groups[id[:1]] = append(groups[id[:1]], id)
		if len(groups[id[:1]]) > len(groups[digit]) {
			digit = id[:1]
		}
	}
	return digit, groups[digit]
}

func TestIDsAndNames(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{Name: "db1"}, {Name: "DB1"}}})
	db := w.Clients[0]
	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "team"}, nil)
	w.must(err)
	work := testcluster.BatchJob("work", "true")
	work.Namespace = new("team")
	eval := w.submit(work)
	alloc := w.nthAllocation(work, 1).ID
	spellings := func(id string) []string {
		return []string{id, id[:7], id[:8], id[:9], id[:12], strings.ToUpper(id[:8]), " " + id + "\r", strings.ReplaceAll(id, "-", "")}
	}
	commands := map[string][]string{eval: {"eval-monitor", "-json"}, alloc: {"alloc-wait", "-json", "-until=complete"}}

	w.sub("evaluations and allocations", func(w *world) {
		for id, command := range commands {
			with := func(args ...string) []string { return slices.Concat(command, args) }
			for _, spelling := range spellings(id) {
				w.run(0, with(spelling)...).says(id)
			}
			w.pipe(0, "\ufeff"+id+"\r\n\r\n"+id[:8], with("-")...).says(id)
			w.pipe(1, "", with("-")...).reason("usage")
			for _, spelling := range []string{id, id[:8]} {
				w.run(0, with(spelling, "-namespace", "team")...)
				w.with("NOMAD_NAMESPACE=default").run(1, with(spelling)...).reason("not-found")
			}
			w.run(1, with(id, db.NodeID)...).reason("not-found")
		}
	})

	w.sub("nodes", func(w *world) {
		for _, spelling := range append(spellings(db.NodeID), "db1", " db1\r") {
			w.drainJSON(spelling, "-monitor").exits(1).says(db.NodeID).reason("no-drain")
		}
		w.pipe(1, "DB1\n", "node-drain-wait", "-json", "-monitor", "-").says(w.Clients[1].NodeID)
		w.drainJSON("Db1").exits(1).says(db.NodeID, w.Clients[1].NodeID).reason("ambiguous")
		for _, missing := range []string{"db1x", ".*", "`", "../jobs", eval} {
			w.drainJSON(missing).exits(1).reason("not-found")
		}
		w.drainJSON("-self").exits(1)
		for _, client := range w.Clients {
			w.wantInService(client, true)
		}
	})

	w.sub("node commands cover every namespace", func(w *world) {
		w.needsLedger()
		web := testcluster.ServiceJob("web", 1)
		web.Namespace = new("team")
		w.place(web, db)
		w.with("NOMAD_NAMESPACE=default").run(0, "node-drain-wait", "db1").says("web@team")
		w.wantHealthy(web, 1)
	})

	w.sub("ambiguous prefixes", func(w *world) {
		// With the agents gone, allocations stay pending and cost nothing.
		for _, client := range w.Clients {
			w.must(client.Kill())
		}
		many := testcluster.ServiceJob("many", 17)
		w.submit(many)
		w.nthAllocation(many, 17)
		ids := map[string][]string{}
		for _, a := range w.allocations(many) {
			eval, _, err := w.API.Jobs().ForceEvaluate(*many.ID, nil)
			w.must(err)
			ids["alloc-wait"] = append(ids["alloc-wait"], a.ID)
			ids["eval-monitor"] = append(ids["eval-monitor"], eval)
		}
		for command, ids := range ids {
			digit, matches := sharedDigit(ids)
			w.run(1, command, "-json", digit).says(matches...).reason("ambiguous")
		}
		w.allocWait("-stuck-after=1s", ids["alloc-wait"][0]).exits(1).says("last event: none yet")
	})
}

// TestMistakesChangeNothing guards "nomad-ext ... && poweroff": whatever does
// not drain must not exit 0.
func TestMistakesChangeNothing(t *testing.T) {
	w := newWorld(t, 1)
	w, proxy := w.behindProxy(w.Servers[0])

	w.sub("usage", func(w *world) {
		for _, line := range []string{
			"node-drain-wait", "node-drain-wait n1 n2", "node-drain-wait -self n1", "node-drain-wait n1 -bogus",
			"node-drain-wait n1 -force -deadline=1m", "node-drain-wait n1 -force -no-deadline", "node-drain-wait n1 -deadline=0",
			"node-drain-wait n1 -deadline=10", "node-drain-wait n1 -deadline",
			"node-drain-wait n1 -timeout=-1s", "node-drain-wait n1 -until=complete",
			"node-drain-wait n1 -meta novalue", "node-drain-wait n1 -meta nomad-ext.version=9", "node-drain-wait n1 -monitor -force",
			"node-drain-wait n1 -monitor -rollback", "node-drain-wait n1 -max-reschedules=-1", "node-drain-wait n1 -quiet -verbose",
			"node-drain-wait n1 -address=", "node-drain-wait n1 -force false",
			"node-drain-wait n1 -v", "node-drain-wait n1 -version",
			"eval-monitor", "eval-monitor web", "eval-monitor abcd -until=stopped",
			"alloc-wait", "alloc-wait abcd -task=", "alloc-wait abcd ../x",
		} {
			args := slices.Insert(strings.Fields(line), 1, "-json")
			w.run(1, args...).reason("usage")
		}
		w.drainJSON("").exits(1).reason("usage")
		w.drainJSON("n1", "-disable").exits(1).says("node-restore").reason("usage")
	})

	w.sub("dispatch", func(w *world) {
		for _, line := range []string{
			"", "bogus", "bogus -h", "help bogus", "-v node-drain-wait n1", "-version node-drain-wait n1", "-h node-drain-wait n1",
			"-address=x node-drain-wait n1", "-address x node-drain-wait n1",
			"-- node-drain-wait n1", "version now", "completion", "completion csh",
		} {
			if p := w.run(1, strings.Fields(line)...); p.stdout.String() != "" || p.stderr.String() == "" {
				p.fail("the complaint belongs on standard error")
			}
		}
		w.run(1, "bogus").says(`"bogus"`)
		for _, line := range []string{"version", "-v", "--version"} {
			w.run(0, line).says("nomad-ext dev")
		}
		for _, line := range []string{"help", "-h", "--help"} {
			w.run(0, line).says("node-drain-wait", "eval-monitor", "alloc-wait")
		}
		for _, line := range []string{"help alloc-wait", "eval-monitor -h", "node-drain-wait n1 --help"} {
			w.run(0, strings.Fields(line)...).says("Examples:", "the token needs", "-help-all").omits("-ca-cert")
		}
		for _, line := range []string{"-help-all", "eval-monitor -help-all", "node-drain-wait n1 --help-all"} {
			w.run(0, strings.Fields(line)...).says("Usage:", "-ca-cert=<file>")
		}
		w.with("COMP_LINE=nomad-ext ver").run(1, "bogus")
	})
	w.wantSame("requests", proxy.Stats().Requests, 0)

	w.sub("traps that must still drain", func(w *world) {
		w.needsLedger()
		w.run(0, "node-drain-wait", "-m", "-h", "n1")
		w.wantSame("message", w.node(w.Clients[0]).LastDrain.Meta["message"], "-h")
		for _, line := range []string{"git checkout ma", "nomad-ext node-drain-wait n", "node-drain-wait n1"} {
			w.setEligible(w.Clients[0], true)
			w.with("COMP_LINE="+line).run(0, "node-drain-wait", "n1", "--timeout", "1m")
			w.wantEmpty(w.Clients[0])
		}
	})
}
