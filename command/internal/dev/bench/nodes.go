package main

import (
	"fmt"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/standin"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const oldClass = "old"

func (b *bench) standIns() *standin.Fleet {
	fleet := must(standin.New(b.ctx, b.Cluster))
	b.cleanups = append(b.cleanups, fleet.Close)
	return fleet
}

// addNodes registers the nodes with the numbers from first up to end.
func addNodes(fleet *standin.Fleet, class string, first, end int) {
	for i := first; i < end; i++ {
		must(fleet.Add(fmt.Sprintf("%s-%04d", class, i), class))
	}
}

// populate runs two allocations a node: one wide job, and jobs of ten.
func (b *bench) populate(fleet *standin.Fleet, nodes int) {
	must(b.Run(lightJob("wide", nodes)))
	for i := range nodes / 10 {
		must(b.Run(lightJob(fmt.Sprint("job-", i), 10)))
	}
	check(fleet.Quiet(b.ctx))
}

// plan measures the plan of half a cluster, in which the scheduler has everything to place,
// as it grows tenfold. Then it measures that of the whole.
func (b *bench) plan() {
	fleet := b.standIns()
	var costs []cost
	var empty []string
	setEligible := func(eligible bool) {
		for _, id := range empty {
			must(b.API.Nodes().ToggleEligibility(id, eligible, nil))
		}
	}
	for _, nodes := range b.sizes(100, 1000) {
		addNodes(fleet, oldClass, len(empty), nodes)
		setEligible(false)
		b.populate(fleet, nodes)
		setEligible(true)
		for i := len(empty); i < nodes; i++ {
			empty = append(empty, must(fleet.Add(fmt.Sprintf("new-%04d", i), "new")))
		}
		fmt.Printf("%d nodes, with %d allocations in %d groups, beside as many empty ones\n", nodes, 2*nodes, 1+nodes/10)
		costs = append(costs, b.cost(0, "node-drain-plan", "-class="+oldClass))
	}
	b.target("  the leader's processor time", costs[1].serverCPU, 4*b.scaleBy, "s")
	b.growth(costs[0], costs[1])

	fmt.Println("All of them, with room nowhere")
	all := b.cost(2, "node-drain-plan", "-all")
	b.target("  the leader's processor time", all.serverCPU, 5*b.scaleBy, "s")
}

// retire measures the preview of replacing half a cluster.
func (b *bench) retire() {
	nodes := b.sizes(500)[0]
	fleet := b.standIns()
	addNodes(fleet, oldClass, 0, nodes)
	b.populate(fleet, nodes)
	preview := func(exit int) {
		c := b.cost(exit, "node-roll", "-retire", "-dry-run", "-exec=true", "-class="+oldClass)
		b.target("  requests", float64(c.requests)/float64(nodes), 3, "a node")
	}
	fmt.Printf("%d nodes, with %d allocations and nowhere to put them\n", nodes, 2*nodes)
	preview(2)
	addNodes(fleet, "new", 0, nodes)
	fmt.Printf("The same beside %d empty nodes\n", nodes)
	preview(0)
}

// nodes measures the commands that read a whole cluster, as it grows tenfold.
func (b *bench) nodes() {
	fleet := b.standIns()
	b.spreadWork()
	var small []cost
	have := 0
	for round, nodes := range b.sizes(500, 5000) {
		if round > 0 {
			_, _, err := b.API.Jobs().Deregister("agent", true, nil)
			check(err)
		}
		addNodes(fleet, oldClass, have, nodes)
		for i := have / 50; i < nodes/50; i++ {
			must(b.Run(lightJob(fmt.Sprint("job-", i), 50)))
		}
		have = nodes
		// Registered now, since each new node would have it evaluated for all nodes.
		agent := testcluster.SystemJob("agent")
		agent.TaskGroups[0].Update.MaxParallel = new(0)
		must(b.Run(agent))
		check(fleet.Quiet(b.ctx))
		fmt.Printf("%d nodes, each with a system job and one more allocation\n", nodes)
		for i, command := range [][]string{
			{"node-roll", "-dry-run", "-exec=true", "-wait-restart=none", "-all"},
			{"status"},
			{"node-wait", "-all", fmt.Sprint("-count=", nodes), "-timeout=120s"},
		} {
			c := b.cost(0, command...)
			if round == 0 {
				small = append(small, c)
				continue
			}
			b.growth(small[i], c)
		}
	}
}

// spreadWork gives every node some. Packed, the allocations would leave most nothing to plan.
func (b *bench) spreadWork() {
	_, _, err := b.API.Operator().SchedulerSetConfiguration(&api.SchedulerConfiguration{
		SchedulerAlgorithm: api.SchedulerAlgorithmSpread,
	}, nil)
	check(err)
}

// growth compares two runs, of which the second had ten times the work.
func (b *bench) growth(small, large cost) {
	b.target("    growth of its requests", float64(large.requests)/float64(small.requests), 12, "times")
	b.target("    of its time", large.seconds/small.seconds, 12, "times")
	b.target("    of its processor time", large.cpu/small.cpu, 12, "times")
	b.target("    of its memory", large.memoryMB/small.memoryMB, 12, "times")
}
