package roll

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// ownHold is this run's hold on a node.
func (r *Roll) ownHold() model.Hold {
	return model.Hold{Purpose: model.ForRun, Holder: r.holder(), Message: r.options.Drain.Meta["message"]}
}

// eligibleAmong gives the IDs of those nodes that take work.
func (r *Roll) eligibleAmong(ctx context.Context, records []Record) ([]string, error) {
	var nodes []*model.Node
	var err error
	if len(records) == 1 {
		nodes, err = r.readNodes(ctx, records)
	} else {
		nodes, err = r.session.Client.Nodes(ctx)
	}
	eligible := map[string]bool{}
	for _, node := range nodes {
		if node != nil {
			eligible[node.ID] = node.Eligible()
		}
	}
	return slices.DeleteFunc(idsOf(records), func(id string) bool { return !eligible[id] }), err
}

// cordon makes nodes ineligible, having first recorded that it was us. It reports
// whether any was eligible.
func (r *Roll) cordon(ctx context.Context, records ...Record) (changed bool, err error) {
	if len(records) == 0 {
		return false, nil
	}
	ids, err := r.eligibleAmong(ctx, records)
	if err != nil || len(ids) == 0 {
		return false, err
	}
	if err := r.progress.update(ctx, func(record *Record) { record.Cordoned = true }, ids...); err != nil {
		return false, err
	}
	return true, cluster.Each(ctx, ids, func(ctx context.Context, _ int, id string) error { return r.take(ctx, id) })
}

// take takes a node's hold for this run.
func (r *Roll) take(ctx context.Context, id string) error {
	_, err := hold.Take(ctx, r.session.Client, id, hold.Request{Hold: r.ownHold(), Vouched: r.progress.record(id).Cordoned})
	return err
}

// release returns the untouched nodes that we hold to service, unless somebody
// has drained them meanwhile.
func (r *Roll) release(ctx context.Context, records []Record) error {
	ids := slices.DeleteFunc(idsOf(records), func(id string) bool { return !r.progress.record(id).Cordoned })
	if len(ids) == 0 {
		return nil
	}
	if err := r.progress.save(ctx); err != nil {
		return err
	}
	err := cluster.Each(ctx, ids, func(ctx context.Context, _ int, id string) error {
		_, err := hold.Release(ctx, r.session, id, hold.OfRun(r.progress.id))
		return err
	})
	if err != nil {
		return err
	}
	return r.progress.update(ctx, func(record *Record) { record.Cordoned = false }, ids...)
}

func (r *Roll) releasePending(ctx context.Context) error {
	return r.release(ctx, r.progress.where(Record.pending))
}
