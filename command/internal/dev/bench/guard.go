package main

import (
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"
)

// guard measures the drain of jobs of one instance, as they grow tenfold. Stand-in clients
// start them at once, so what is measured is our work and the server's.
func (b *bench) guard() {
	fleet := b.standIns()
	var costs []cost
	for _, jobs := range b.sizes(40, 400) {
		class := fmt.Sprint("for-", jobs)
		node := must(fleet.Add(class, class))
		for i := range jobs {
			job := lightJob(fmt.Sprintf("service-%d-%04d", jobs, i), 1)
			must(b.Run(job.Constrain(api.NewConstraint("${node.class}", "=", class))))
		}
		check(fleet.Quiet(b.ctx))
		addNodes(fleet, class, 0, 3)

		fmt.Printf("%d jobs of one instance\n", jobs)
		stop := fleet.Live(200 * time.Millisecond)
		drain := b.cost(0, "node-drain-wait", node)
		check(stop())
		b.target("  connections at most", float64(drain.connections), 12, "")
		costs = append(costs, drain)
	}
	b.growth(costs[0], costs[1])
}
