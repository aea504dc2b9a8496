package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestPlanSelectsNodesAndNamesRisks(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{
		{Class: "big", Meta: map[string]string{"rack": "a", "os": "new"}, GCMaxAllocs: 2}, {Meta: map[string]string{"rack": "a"}},
	}})
	n1 := w.Clients[0]
	w.sub("selectors", func(w *world) {
		for want, flags := range map[string][]string{
			"[{n1} {n2}]":  {"-all"},
			"[{n1}]":       {"-class=big", "-datacenter=dc1"},
			"[{n1}] ":      {"-node-meta", "rack=a", "-node-meta", "os=new"},
			"[{n1} {n2}] ": {"-pool=default"},
			"[{n2}]":       {"N2", w.Clients[1].NodeID[:7]},
		} {
			p := w.run(0, append([]string{"node-drain-plan", "-json"}, flags...)...)
			if got := fmt.Sprint(decode[planOutput](p).Nodes); got != want && got+" " != want {
				p.fail("selected " + got)
			}
		}
		w.run(1, "node-drain-plan", "-json", "-class=none").reason("not-found")
		w.run(1, "node-drain-plan", "-json", "-class=").reason("usage")
		w.run(1, "node-drain-plan", "-json", "-all", "n1").reason("usage")
		w.run(1, "node-drain-plan", "-json").reason("usage")
	})
	w.sub("risks", func(w *world) {
		w.needsLedger()
		db := w.place(migrating(testcluster.ServiceJob("db", 1)), n1)[0]
		w.must(os.WriteFile(filepath.Join(n1.AllocDir(db.ID), "alloc/data/blob"), make([]byte, 3<<20), 0o644))
		cache := tuned(testcluster.ServiceJob("cache", 1), func(_ *api.Job, g *api.TaskGroup) {
			g.EphemeralDisk.Sticky = new(true)
			g.Tasks[0].KillTimeout = new(25 * time.Second)
			g.Update.Canary = new(1)
		})
		w.place(cache, n1)
		w.place(testcluster.BatchJob("report", "exec sleep 3600"), n1)
		w.submit(revise(cache, "1"))
		w.run(0, "job-wait", "-until=canaries", "cache")

		own := w.with("NOMAD_ADDR=" + n1.Addr)
		own.plainDrain("-self").exits(1).says("gc_max_allocs is 2").reason("preflight-refused")
		w.drainJSON("n1").exits(2).says("gc_max_allocs is 2", "-disposable=cache").reason("preflight-refused")
		w.wantInService(n1, true)
		p := own.run(2, "node-drain-plan", "-json", "-self", "-deadline=20s", "-disposable=cache").
			says("300 MB reserved, at least 3.0 MB used")
		for code, job := range map[string]string{
			"disk-migrates": "db", "disk-left-behind": "cache", "slow-shutdown": "cache",
			"awaiting-promotion": "cache", "batch-at-risk": "report", "disk-at-risk": "",
		} {
			if p.warning(code).JobID != job {
				p.fail("the wrong job for " + code)
			}
		}
		w.run(2, "node-drain-plan", "-json", "-no-deadline", "n1").omits("batch-at-risk").omits("slow-shutdown")
		w.run(2, "node-drain-plan", "-json", "-surge=db", "n1").reason("surge-refused")
		w.run(2, "node-drain-plan", "-all").says("does not fit", "No eligible node")
	})
}

func TestPlanSeesMoreThanRoom(t *testing.T) {
	w := newWorldWith(t,
		testcluster.Config{Clients: []testcluster.Client{{HostVolumes: []string{"pg", "only"}}, {HostVolumes: []string{"pg"}}}})
	w.needsLedger()
	n1 := w.Clients[0]
	w.scene("a version that failed", func(w *world) {
		web := testcluster.ServiceJob("web", 2)
		w.place(web, n1)
		web.TaskGroups[0].Update.MaxParallel = new(1)
		web.TaskGroups[0].Update.HealthCheck = new("manual")
		w.submit(newVersion(web))
		w.nthAllocation(web, 3)
		w.failDeployment(web)
		w.run(2, "node-drain-plan", "-json", "n1").says("version 0", "version 1").warning("failed-version")
		w.run(2, "node-drain-wait", "-json", "n1").reason("preflight-refused")
		w.wantInService(n1, true)
	})
	w.scene("one namespace's rules do not switch the plan off", func(w *world) {
		if !w.AtLeast("1.9") {
			w.t.Skip("this Nomad has no rules for networks")
		}
		_, err := w.API.Namespaces().Register(&api.Namespace{
			Name: "apps", Capabilities: &api.NamespaceCapabilities{DisabledNetworkModes: []string{"host"}},
		}, nil)
		w.must(err)
		worker := tuned(testcluster.ServiceJob("worker", 1), func(j *api.Job, _ *api.TaskGroup) { j.Namespace = new("apps") })
		db := withPort(migrating(testcluster.ServiceJob("db", 1)))
		db.TaskGroups[0].Networks[0].Mode = "host"
		w.placeTogether(n1, worker, db)
		w.run(0, "node-drain-plan", "n1")
		w.run(2, "node-drain-plan", "-json", "-all").reason("does-not-fit")

		w.setEligible(w.Clients[1], false)
		w.drainJSON("n1").exits(2).reason("preflight-refused")
		w.wantInService(n1, true)
		w.wantLiveOn(db, n1, 1)
	})
	w.scene("a volume that only this node has", func(w *world) {
		w.place(withVolume(testcluster.ServiceJob("db", 1), "only", false))
		w.run(2, "node-drain-wait", "n1").says(`tied to its node by host volume "only"`, "-pinned=db").omits("add capacity")
		w.run(0, "node-drain-plan", "-json", "-pinned=d*", "n1").says("waits for its node").warning("downtime")
		w.run(1, "node-drain-plan", "-json", "-pinned=bd", "n1").reason("not-found")
		w.place(migrating(testcluster.ServiceJob("disk", 1)), n1)
		w.run(1, "node-drain-plan", "-json", "-pinned=d*", "n1").reason("pinned-disk")
	})
	w.scene("a volume that stays behind", func(w *world) {
		w.place(withVolume(testcluster.ServiceJob("db", 1), "pg", false), n1)
		w.run(0, "node-drain-plan", "-json", "n1").says(`host volume "pg" stays on node "n1"`).omits("-surge")
		w.drainJSON("n1").exits(0).warning("volume-left-behind")
	})
}

func TestPreflight(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{{}, {MemoryMB: 500}}})
	w.needsLedger()
	n1 := w.Clients[0]
	w.place(sized("web", 1, 600), n1)
	unchanged := func(w *world, code int, args ...string) *process {
		w.t.Helper()
		through, proxy := w.behindProxy(w.Servers[0])
		p := through.run(code, append(args, "-json", "n1")...)
		if proxy.Stats().Writes > 0 {
			p.fail("it wrote to the cluster")
		}
		return p
	}
	reader := w.as(w.policy("plain drain"))
	unchanged(w.as(w.policy("node-drain-plan")), 2, "node-drain-plan").reason("does-not-fit")
	unchanged(reader, 1, "node-drain-plan").says("submit-job").reason("permission-denied")
	unchanged(w.as(`node { policy = "read" }`), 1, "node-drain-plan").reason("partial-view")
	unchanged(reader, 1, "node-drain-wait", "-guard=false", "-preflight=strict").says("-preflight=auto").reason("preflight-refused")
	unchanged(w, 2, "node-drain-wait").says("-regardless").reason("does-not-fit")

	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "scratch"}, nil)
	w.must(err)
	scratch := w.as(w.policy("plain drain") + `namespace "scratch" { capabilities = ["read-job", "submit-job"] }`)
	unchanged(scratch, 2, "node-drain-plan").reason("does-not-fit")

	db := migrating(sized("db", 1, 600))
	w.place(db, n1)
	unchanged(w, 2, "node-drain-wait", "-guard=false").says("a migrating disk has nowhere to go").reason("preflight-refused")
	w.wantInService(n1, true)

	w.reset([]*api.Job{db})
	w.plainDrain("n1", "-placement-grace=1ms", "-rollback").exits(2).warning("does-not-fit")
	w.await("the service to return", func() bool { return len(w.live(sized("web", 1, 0))) == 1 })
	reader.run(2, "node-drain-wait", "-json", "-placement-grace=1ms", "-force", "n1").warning("preflight-skipped")
	w.wantInService(n1, false)
}
