package roll

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Load is what a drain of one node would move.
type Load struct {
	Node *model.Node
	// Gone is set if the node has been removed. Node then has only its ID and name.
	Gone bool
	// Allocations are those that are meant to run or have yet to stop, in full.
	Allocations []*model.Allocation
	Groups      map[verdict.Subject]Share
	// Pinned lists the pinned jobs that run on the node.
	Pinned []model.JobKey
}

// Share is a group's allocations on one node.
type Share struct {
	Count int
	// Limit is how many of the group may be moving at once.
	Limit int
}

// LoadOf sums up a node's full allocations. A job that surges can do so for only
// one node at a time, which a share of the whole job with no room expresses.
func LoadOf(node *model.Node, allocations []*model.Allocation, options drain.Options) Load {
	load := Load{Node: node, Groups: map[verdict.Subject]Share{}}
	for _, a := range allocations {
		if a.NodeID != node.ID || (!a.Live() && a.Stopped()) {
			continue
		}
		load.Allocations = append(load.Allocations, a)
		if !a.Live() || a.JobType != model.Service {
			continue
		}
		key := verdict.AboutGroup(a.JobKey(), a.TaskGroup)
		limit := a.Group().Migrate.MaxParallel
		if options.Consent.Of(a).Surge {
			key.TaskGroup = ""
			limit = 0
		}
		load.Groups[key] = Share{Count: load.Groups[key].Count + 1, Limit: limit}
		if options.Consent.Of(a).Pinned {
			load.Pinned = append(load.Pinned, a.JobKey())
		}
	}
	load.Pinned = model.DistinctJobs(load.Pinned)
	return load
}

// moves counts the allocations that need a new home.
func (l Load) moves() (total int) {
	for _, share := range l.Groups {
		total += share.Count
	}
	return total
}

// down reports whether the servers do not hear from the node.
func (l Load) down() bool { return l.Gone || l.Node.Unreachable() }

// weigh reads what is on each node.
func (r *Roll) weigh(ctx context.Context, nodes []*model.Node) ([]Load, error) {
	var read atomic.Int64
	defer r.session.Monitor.Doing(func() string { return fmt.Sprintf("Reading the nodes: %d of %d", read.Load(), len(nodes)) })()
	loads := make([]Load, len(nodes))
	var jobs jobPool
	err := cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) error {
		allocations, err := access.Allocations(ctx, r.session, node, r.options.Drain.AllowPartialView)
		loads[i] = LoadOf(node, allocations, r.options.Drain)
		jobs.share(loads[i].Allocations)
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
		edition := jobEdition{a.JobKey(), a.Job.JobModifyIndex}
		a.Job = cmp.Or(p.jobs[edition], a.Job)
		p.jobs[edition] = a.Job
	}
}

// loadsOf weighs the recorded nodes, in their order.
func (r *Roll) loadsOf(ctx context.Context, records []Record) ([]Load, error) {
	nodes, err := r.readNodes(ctx, records)
	if err != nil {
		return nil, err
	}
	present, err := r.weigh(ctx, slices.DeleteFunc(slices.Clone(nodes), func(n *model.Node) bool { return n == nil }))
	if err != nil {
		return nil, err
	}
	loads := make([]Load, len(records))
	for i, record := range records {
		if nodes[i] == nil {
			loads[i] = Load{Node: &model.Node{ID: record.ID, Name: record.Name}, Gone: true}
			continue
		}
		loads[i] = present[0]
		present = present[1:]
	}
	return loads, nil
}

// readNodes gives each record's node in full, or nil for one that is gone.
func (r *Roll) readNodes(ctx context.Context, records []Record) ([]*model.Node, error) {
	nodes := make([]*model.Node, len(records))
	err := cluster.Each(ctx, records, func(ctx context.Context, i int, record Record) (err error) {
		nodes[i], err = r.session.Client.Node(ctx, record.ID)
		return err
	})
	return nodes, err
}

func nodesOf(loads []Load) []*model.Node {
	nodes := make([]*model.Node, len(loads))
	for i, load := range loads {
		nodes[i] = load.Node
	}
	return nodes
}

func idsOfLoads(loads []Load) []string {
	ids := make([]string, len(loads))
	for i, load := range loads {
		ids[i] = load.Node.ID
	}
	return ids
}

func allocationsOf(loads []Load) (allocations []*model.Allocation) {
	for _, load := range loads {
		allocations = append(allocations, load.Allocations...)
	}
	return allocations
}
