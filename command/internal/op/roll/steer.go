package roll

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// steer keeps a batch's replacements off the nodes that are still to do, by
// making those ineligible. Where that leaves no room it opens the last of them
// again, twice as many each time, and it gives the plan for how it left things.
func (r *Roll) steer(ctx context.Context, batch []Load, later []Record) (forecast, error) {
	moves := slices.ContainsFunc(batch, func(l Load) bool { return len(l.Groups) > 0 })
	if r.options.Retire || (r.steering && moves) {
		if err := r.cordon(ctx, later); err != nil {
			return forecast{}, err
		}
	}
	for opened := 0; ; {
		f := r.plan(ctx, batch, nil)
		if r.options.Retire || f.roomy() || opened == len(later) || ctx.Err() != nil {
			return f, ctx.Err()
		}
		opened = min(max(1, 2*opened), len(later))
		if f.err != nil {
			opened = len(later)
			r.steering = false
			r.session.Monitor.Warn(verdict.Because(verdict.CodeSteeringOff, verdict.Subject{},
				"Replacements are not steered onto finished nodes, since that is safe only with a plan", f.err.Error()))
		}
		if err := r.release(ctx, later[len(later)-opened:]); err != nil {
			return f, err
		}
	}
}

// giveUpSteering opens every node that is still to do, for a placement that is
// blocked although its plan fitted.
func (r *Roll) giveUpSteering(ctx context.Context) error {
	held := slices.DeleteFunc(r.pending(), func(record Record) bool { return !record.Cordoned })
	if r.options.Retire || len(held) == 0 {
		return nil
	}
	r.session.Monitor.Detail("Opening the nodes that are still to do, to make room")
	return r.release(ctx, held)
}

func (r *Roll) nodesByID(ctx context.Context) (map[string]*model.Node, error) {
	nodes, err := r.session.Client.Nodes(ctx)
	byID := make(map[string]*model.Node, len(nodes))
	for _, node := range nodes {
		byID[node.ID] = node
	}
	return byID, err
}

// cordon makes nodes ineligible, having first recorded that it was us.
func (r *Roll) cordon(ctx context.Context, records []Record) error {
	if len(records) == 0 {
		return nil
	}
	nodes, err := r.nodesByID(ctx)
	if err != nil {
		return err
	}
	ids := slices.DeleteFunc(idsOf(records), func(id string) bool { return nodes[id] == nil || !nodes[id].Eligible() })
	if len(ids) == 0 {
		return nil
	}
	if err := r.progress.update(ctx, func(record *Record) { record.Cordoned = true }, ids...); err != nil {
		return err
	}
	return cluster.Each(ctx, ids, func(ctx context.Context, _ int, id string) error {
		return r.take(ctx, r.progress.record(id))
	})
}

// take takes a node's hold for this run.
func (r *Roll) take(ctx context.Context, record Record) error {
	request := hold.Request{Holder: r.holder(), Message: r.options.Drain.Meta["message"], Cordoned: record.Cordoned}
	_, err := hold.Take(ctx, r.session, record.ID, request)
	return err
}

// release returns the untouched nodes that we hold to service, unless somebody
// has drained them meanwhile.
func (r *Roll) release(ctx context.Context, records []Record) error {
	wanted := setOf(idsOf(records))
	ids := idsOf(r.progress.where(func(record Record) bool { return record.Cordoned && wanted[record.ID] }))
	if len(ids) == 0 {
		return nil
	}
	// An empty update proves that the claim is still ours.
	if err := r.progress.update(ctx, nil); err != nil {
		return err
	}
	err := cluster.Each(ctx, ids, func(ctx context.Context, _ int, id string) error {
		_, err := hold.Release(ctx, r.session, id, r.terms(r.progress.record(id)))
		return err
	})
	if err != nil {
		return err
	}
	return r.progress.update(ctx, func(record *Record) { record.Cordoned = false }, ids...)
}
