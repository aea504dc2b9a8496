package observe

import (
	"context"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
)

// silenceLimit is how long clients are asked in turn while none answers. Each that
// is cut off costs a whole deadline.
const silenceLimit = 10 * time.Second

// checkRun is one pass over the clients of some allocations.
type checkRun struct {
	lock sync.Mutex
	// failed holds the report for each node that did not answer, by ID.
	failed     map[string]judge.CheckReport
	lastAnswer time.Time
}

// excuse gives the report for an allocation whose node is not worth asking.
func (r *checkRun) excuse(nodeID string) (judge.CheckReport, bool) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if len(r.failed) > 0 && time.Since(r.lastAnswer) > silenceLimit {
		return judge.CheckReport{Unread: "No client has answered for " + silenceLimit.String(), Retry: true}, true
	}
	report, failed := r.failed[nodeID]
	return report, failed
}

func (r *checkRun) note(nodeID string, report judge.CheckReport, err error) {
	r.lock.Lock()
	defer r.lock.Unlock()
	if cluster.Is(err, cluster.Passing) {
		r.failed[nodeID] = report
	} else {
		r.lastAnswer = time.Now()
	}
}

func (o *Observer) readNomadChecks(ctx context.Context, wants []judge.WantVitals) ([]judge.CheckReport, error) {
	reports := make([]judge.CheckReport, len(wants))
	run := &checkRun{failed: map[string]judge.CheckReport{}, lastAnswer: time.Now()}
	err := cluster.Each(ctx, wants, func(ctx context.Context, i int, want judge.WantVitals) error {
		a := want.Allocation
		if report, excused := run.excuse(a.NodeID); excused {
			reports[i] = report
			return nil
		}
		checks, err := o.client.AllocationChecks(ctx, a.ID)
		reports[i].Checks = checks
		if err != nil {
			reports[i].Unread = err.Error()
			reports[i].Retry = cluster.Is(err, cluster.Passing, cluster.NotFound)
		}
		run.note(a.NodeID, reports[i], err)
		return ctx.Err()
	})
	return reports, err
}
