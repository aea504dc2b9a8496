package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestAFailedSysbatchRunCountsAfterItsCollection(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: make([]testcluster.Client, 2)})
	for version, name := range []string{"first", "second"} {
		done := w.latch(name)
		job := testcluster.SysbatchJob("patch", except("n1", "exit 3")+"; "+done.wait())
		w.submit(job)
		w.await("the failed run to be collected", func() bool {
			w.must(w.API.System().GarbageCollect())
			summary, _, err := w.API.Jobs().Summary("patch", nil)
			w.must(err)
			failed := func(a *api.AllocationListStub) bool { return a.ClientStatus == "failed" }
			return summary.Summary["g"].Failed > version && !slices.ContainsFunc(w.allocations(job), failed)
		})
		done.open()
		w.run(1, "job-wait", "patch").says("garbage-collected")
	}
	w.submit(testcluster.SysbatchJob("patch", "true"))
	w.run(0, "job-wait", "patch")
}

func TestSystemJobsThatATokenCannotListAreWaitedFor(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 5)})
	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "infra"}, nil)
	w.must(err)
	w.place(testcluster.SystemJob("logs"))
	started := w.latch("started")
	hidden := prestart(testcluster.SystemJob("mesh"), started.wait())
	hidden.Namespace = new("infra")
	w.submit(hidden)
	w.await("the placements", func() bool { return len(w.allocations(hidden)) == len(w.Clients) })

	reader := w.as(`namespace "*" { capabilities = ["read-job"] }
namespace "default" { policy = "read" }
node { policy = "read" }`)
	waiting := reader.start(strings.Fields("node-wait -until=healthy n1 n2 n3 n4 n5")...).says("mesh")
	started.open()
	waiting.exits(0)
}
