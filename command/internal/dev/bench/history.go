package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// history measures the drain and the restore of one service on a node that
// holds many finished runs of a large job.
func (b *bench) history() {
	fleet := b.standIns()
	node := must(fleet.Add("a", ""))
	other := must(fleet.Add("b", ""))
	must(b.Run(largeJob("work")))
	dispatched := 0
	for _, runs := range b.sizes(300, 3000) {
		must(b.API.Nodes().ToggleEligibility(other, false, nil))
		must(b.Run(lightJob(fmt.Sprint("web-", runs), 1)))
		for ; dispatched < runs; dispatched++ {
			_, _, err := b.API.Jobs().Dispatch("work", nil, nil, "", nil)
			check(err)
			// The scheduler's work grows with what is pending on the node.
			if dispatched%100 == 99 {
				check(fleet.Quiet(b.ctx))
			}
		}
		check(fleet.Quiet(b.ctx))
		must(b.API.Nodes().ToggleEligibility(other, true, nil))

		fmt.Printf("One service beside %d finished runs\n", runs)
		stop := fleet.Live(500 * time.Millisecond)
		before := b.serverMB("VmHWM:")
		drain := b.cost(0, "node-drain-wait", "-timeout=60s", node)
		restore := b.cost(0, "node-restore", "-timeout=60s", node)
		check(stop())
		b.target("  received by either", max(drain.receivedMB, restore.receivedMB), 15, "MB")
		b.target("  peak memory", max(drain.memoryMB, restore.memoryMB), 50, "MB")
		figure("  growth of the server's peak memory", b.serverMB("VmHWM:")-before, "MB")
	}
}

// largeJob is a parameterized job of 98 kB, which compresses badly.
func largeJob(id string) *api.Job {
	var text strings.Builder
	for i := range 3500 {
		fmt.Fprintf(&text, "key_%d = %x\n", i, rand.Uint64())
	}
	job := testcluster.BatchJob(id, "true")
	job.ParameterizedJob = &api.ParameterizedJobConfig{Payload: "optional"}
	job.TaskGroups[0].Tasks[0].Templates = []*api.Template{{EmbeddedTmpl: new(text.String()), DestPath: new("local/settings")}}
	return job
}
