package e2e

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// Nomad takes the path of each of these jobs for a question about the job "shop".
func TestJobsWhoseIDsEndInAWordOfTheAPI(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	var jobs []*api.Job
	w.setEligible(n2, false)
	for _, id := range []string{"shop", "shop/versions", "shop/scale", "shop/deployment", "shop/plan", "shop/periodic/force"} {
		jobs = append(jobs, testcluster.ServiceJob(id, 1))
		w.submit(jobs[len(jobs)-1])
	}
	for _, job := range jobs {
		w.run(0, "job-wait", *job.ID).says(*job.ID)
	}
	w.run(1, "job-wait", "-json", "shop/summary").reason("not-found")
	w.setEligible(n2, true)

	w.run(0, "node-drain-wait", "-surge=shop/versions", "n1")
	w.wantEmpty(n1)
	for _, job := range jobs {
		w.wantHealthy(job, 1)
	}
}
