package roll

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// weigh reads what is on each node, and refuses what cannot work.
func (r *Roll) weigh(ctx context.Context, nodes []*model.Node) ([]Load, error) {
	loads := make([]Load, len(nodes))
	return loads, cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) error {
		allocations, err := access.Allocations(ctx, r.session, node, r.options.Drain.AllowPartialView)
		loads[i] = LoadOf(node, allocations, r.options.Drain.Surge.Covers)
		if err != nil {
			return err
		}
		return drain.RefuseFromInside(node, allocations, r.options.Drain.DrainGoal())
	})
}

// loadsOf weighs the recorded nodes that still exist, in their order.
func (r *Roll) loadsOf(ctx context.Context, records []Record) ([]Load, error) {
	nodes := make([]*model.Node, len(records))
	err := cluster.Each(ctx, records, func(ctx context.Context, i int, record Record) (err error) {
		nodes[i], err = r.session.Client.Node(ctx, record.ID)
		return err
	})
	if err != nil {
		return nil, err
	}
	return r.weigh(ctx, slices.DeleteFunc(nodes, func(n *model.Node) bool { return n == nil }))
}

func nodesOf(loads []Load) []*model.Node {
	nodes := make([]*model.Node, len(loads))
	for i, load := range loads {
		nodes[i] = load.Node
	}
	return nodes
}

// nextBatch picks the next nodes, makes room for their work, and holds them. It
// gives none, with more set, after skipping or refusing a node.
func (r *Roll) nextBatch(ctx context.Context) (ids []string, more bool, err error) {
	waiting := slices.DeleteFunc(r.pending(), func(record Record) bool {
		_, failed := r.failure(record.ID)
		return failed
	})
	if len(waiting) == 0 {
		return nil, false, nil
	}
	size := r.options.BatchSize.Of(len(r.progress.records))
	window := waiting[:min(len(waiting), size*lookahead)]
	loads, err := r.loadsOf(ctx, window)
	if err != nil {
		return nil, false, err
	}
	first := slices.IndexFunc(loads, func(l Load) bool { return l.Node.ID == window[0].ID })
	if first < 0 || loads[first].Node.Unreachable() {
		return nil, true, r.skip(ctx, window[0])
	}
	batch, _ := NextBatch(slices.DeleteFunc(loads, func(l Load) bool { return l.Node.Unreachable() }), size)

	for {
		ids = idsOfLoads(batch)
		f, err := r.steer(ctx, batch, slices.DeleteFunc(slices.Clone(waiting), func(record Record) bool { return slices.Contains(ids, record.ID) }))
		if err != nil {
			return nil, false, err
		}
		// Nodes that do not fit together may fit in turn.
		if len(batch) > 1 && f.err == nil && f.verdict.Outcome() != verdict.Done {
			batch = batch[:len(batch)/2]
			continue
		}
		if v := r.admit(ctx, f); v.Outcome() != verdict.Done {
			r.fail(ids[0], v)
			r.session.Monitor.Within(batch[0].Node.Name + ": ").Fail(v)
			return nil, true, ctx.Err()
		}
		return ids, true, r.cordon(ctx, r.progress.where(func(record Record) bool { return slices.Contains(ids, record.ID) }))
	}
}

func idsOfLoads(loads []Load) []string {
	ids := make([]string, len(loads))
	for i, load := range loads {
		ids[i] = load.Node.ID
	}
	return ids
}

func (r *Roll) skip(ctx context.Context, record Record) error {
	r.warnSkipped(record, "down or gone")
	if err := r.release(ctx, []Record{record}); err != nil {
		return err
	}
	return r.progress.update(ctx, func(record *Record) { record.Phase = Skipped }, record.ID)
}
