package e2e

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestWhatQueuedWorkMeans(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{MemoryMB: 1000, CPU: 1000}}})
	queue := func(job *api.Job) {
		w.submit(job)
		w.await(*job.ID+" to be queued", func() bool {
			evals, _, err := w.API.Evaluations().List(&api.QueryOptions{Filter: `Status == "blocked" and JobID == "` + *job.ID + `"`})
			w.must(err)
			return len(evals) > 0
		})
	}
	withCPU := func(job *api.Job, mhz int) *api.Job {
		job.TaskGroups[0].Tasks[0].Resources.CPU = &mhz
		return job
	}
	w.place(withCPU(sized("db", 1, 600), 600))

	// None of these could ever have the node.
	queue(sized("huge", 1, 1200))
	queue(withCPU(sized("hungry", 1, 100), 1200))
	queue(sized("picky", 1, 600).Constrain(api.NewConstraint("${meta.gpu}", "=", "yes")))
	w.run(0, "node-drain-plan", "-pinned=db", "n1")

	queue(withCPU(testcluster.BatchJob("crunch", "exec sleep 3600"), 600))
	w.run(2, "node-drain-plan", "-pinned=db", "n1").says(`"crunch" is queued`)

	// Its blocked evaluation still says that the memory was short.
	w.setEligible(w.Clients[0], false)
	w.run(2, "job-wait", "-placement-grace=0", "huge").says("No eligible node").omits("memory")
}

func TestAClientsLimitsAreAskedForAtItsOwnAddress(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{TLS: true, Clients: []testcluster.Client{{GCDiskThreshold: 1}, {}}})
	w.place(migrating(testcluster.ServiceJob("db", 1)), w.Clients[0])
	w.drainJSON("n1", "-allow-unsure").exits(1).says("gc_disk_usage_threshold is 1", "-disposable=db").reason("disk-at-risk")
	w.wantInService(w.Clients[0], true)
}
