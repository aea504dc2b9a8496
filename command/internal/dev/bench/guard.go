package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/standin"
)

// planLog keeps the plans that pass through a proxy.
type planLog struct {
	mu    sync.Mutex
	plans []loggedPlan
}

type loggedPlan struct {
	path string
	body json.RawMessage
}

func (l *planLog) intercept(w http.ResponseWriter, r *http.Request) bool {
	if strings.HasSuffix(r.URL.Path, "/plan") {
		// The proxy has kept its own copy of the body.
		body, _ := io.ReadAll(r.Body)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.plans = append(l.plans, loggedPlan{r.URL.RequestURI(), body})
	}
	return standin.AnswerStats(w, r)
}

// replay sends the plans again, and gives the leader's processor time for them.
// During a drain, that cannot be told from the rest of its work.
func (b *bench) replay(l *planLog) float64 {
	before := b.serverCPU()
	for _, plan := range l.plans {
		must(b.API.Raw().Write(plan.path, plan.body, &struct{}{}, nil))
	}
	return (b.serverCPU() - before).Seconds()
}

// guard measures a guarded drain of 300 jobs.
func (b *bench) guard() {
	jobs := b.sizes(300)[0]
	fleet := b.standIns()
	node := must(fleet.Add("a", ""))
	for i := range jobs {
		must(b.Run(lightJob(fmt.Sprintf("service-%03d", i), 1)))
	}
	check(fleet.Quiet(b.ctx))
	addNodes(fleet, "new", 0, 3)

	fmt.Printf("%d jobs of one allocation\n", jobs)
	var planned, guarded planLog
	b.costBehind(planned.intercept, 0, "node-drain-plan", node)
	stop := fleet.Live(200 * time.Millisecond)
	drain := b.costBehind(guarded.intercept, 0, "node-drain-wait", "-timeout=10m", node)
	check(stop())
	check(fleet.Quiet(b.ctx))
	b.target("  connections at most", float64(drain.connections), 12, "")
	one := b.replay(&planned)
	all := b.replay(&guarded)
	figure(fmt.Sprintf("  the leader's time for node-drain-plan's %d plans", len(planned.plans)), one, "s")
	figure(fmt.Sprintf("  and for the guarded drain's %d", len(guarded.plans)), all, "s")
	b.target("  as a multiple", all/one, 3, "times")
}
