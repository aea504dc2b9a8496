package roll

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
)

// load is what a drain of one node would move.
type load struct {
	node *model.Node
	// gone is set if the node has been removed. node then has only its ID and name.
	gone bool
	// allocations are all that are on it, in full, and services those that need a new home.
	allocations, services []*model.Allocation
}

func loadOf(node *model.Node, allocations []*model.Allocation) load {
	return load{node: node, allocations: allocations, services: judge.Filter(allocations, func(a *model.Allocation) bool {
		return a.Live() && a.JobType == model.Service
	})}
}

// down reports whether the servers do not hear from the node.
func (l load) down() bool { return l.gone || l.node.Unreachable() }

// weigh reads what is on each node.
func (w *Work) weigh(ctx context.Context, nodes []*model.Node) ([]load, error) {
	var read atomic.Int64
	defer w.session.Monitor.Doing(func() string { return fmt.Sprintf("Reading the nodes: %d of %d", read.Load(), len(nodes)) })()
	loads := make([]load, len(nodes))
	var jobs jobPool
	err := cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) error {
		allocations, err := access.Allocations(ctx, w.session, node, w.options.Drain.AllowPartialView)
		jobs.share(allocations)
		loads[i] = loadOf(node, allocations)
		read.Add(1)
		return err
	})
	return loads, err
}

// jobPool keeps one copy of each job. Nomad sends one with every allocation.
type jobPool struct {
	mu   sync.Mutex
	jobs map[jobEdition]*model.Job
}

type jobEdition struct {
	key   model.JobKey
	index uint64
}

func (p *jobPool) share(allocations []*model.Allocation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.jobs == nil {
		p.jobs = map[jobEdition]*model.Job{}
	}
	for _, a := range allocations {
		if a.Job != nil {
			edition := jobEdition{a.JobKey(), a.Job.JobModifyIndex}
			a.Job = cmp.Or(p.jobs[edition], a.Job)
			p.jobs[edition] = a.Job
		}
	}
}

// loadsOf reads and weighs some targets, in their order.
func (w *Work) loadsOf(ctx context.Context, targets []model.Target) ([]load, error) {
	nodes := make([]*model.Node, len(targets))
	err := cluster.Each(ctx, targets, func(ctx context.Context, i int, target model.Target) (err error) {
		nodes[i], err = w.session.Client.Node(ctx, target.ID)
		return err
	})
	if err != nil {
		return nil, err
	}
	present, err := w.weigh(ctx, judge.Filter(nodes, func(n *model.Node) bool { return n != nil }))
	if err != nil {
		return nil, err
	}
	loads := make([]load, len(targets))
	for i, target := range targets {
		if nodes[i] == nil {
			loads[i] = load{node: &model.Node{ID: target.ID, Name: target.Name}, gone: true}
			continue
		}
		loads[i] = present[0]
		present = present[1:]
	}
	return loads, nil
}

func nodesOf(loads []load) (nodes []*model.Node) {
	for _, l := range loads {
		nodes = append(nodes, l.node)
	}
	return nodes
}

func allocationsOf(loads []load) (allocations []*model.Allocation) {
	for _, l := range loads {
		allocations = append(allocations, l.allocations...)
	}
	return allocations
}

func targetsOf(r *run.Run, loads []load) (targets []model.Target) {
	for _, l := range loads {
		targets = append(targets, r.Target(l.node.ID))
	}
	return targets
}
