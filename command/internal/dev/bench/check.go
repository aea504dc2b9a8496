package main

import (
	"fmt"

	"github.com/hashicorp/nomad/api"
)

// variedJob has one of many sizes, and every fifth keeps its instances apart.
func variedJob(i, count int) *api.Job {
	job := lightJob(fmt.Sprint("job-", i), count)
	group := job.TaskGroups[0]
	group.Tasks[0].Resources = &api.Resources{CPU: new(50 + 37*i%950), MemoryMB: new(64 + 101*i%4000)}
	if i%5 == 0 {
		group.Constrain(api.NewConstraint("", api.ConstraintDistinctHosts, "true"))
	}
	return job
}

// check measures the check of a cluster, as it grows tenfold.
func (b *bench) check() {
	const nodesForAJob, instances = 5, 15
	fleet := b.standIns()
	b.spreadWork()
	var costs []cost
	have := 0
	for _, nodes := range b.sizes(100, 1000) {
		addNodes(fleet, oldClass, have, nodes)
		for i := have / nodesForAJob; i < nodes/nodesForAJob; i++ {
			must(b.Run(variedJob(i, instances)))
		}
		have = nodes
		check(fleet.Quiet(b.ctx))
		fmt.Printf("%d nodes, with %d jobs of %d instances\n", nodes, nodes/nodesForAJob, instances)
		costs = append(costs, b.cost(0, "check"))
	}
	b.target("  the leader's processor time", costs[1].serverCPU, 10*b.scaleBy, "s")
	b.growth(costs[0], costs[1])

	must(b.Run(variedJob(5*have, have)))
	check(fleet.Quiet(b.ctx))
	fmt.Println("The same beside a job with an instance on every node, so that none can leave")
	b.cost(2, "check")
}
