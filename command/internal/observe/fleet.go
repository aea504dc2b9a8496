package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// fleetLog is the bookkeeping of the evidence on where system jobs belong.
type fleetLog struct {
	// denied is set once the token has been refused the list of nodes.
	denied bool
	// epoch is the view's when the costly answers were last forgotten, at forgotAt.
	epoch    int
	forgotAt time.Time
}

// answersLast is how long the scheduler's answers and what nodes serve are kept.
const answersLast = 30 * time.Second

func (o *Observer) forgetFleet(context.Context) error {
	fleet := &o.evidence.Fleet
	fleet.Listed = false
	fleet.Nodes = nil
	if o.fleet.epoch != o.View.Epoch() || time.Since(o.fleet.forgotAt) > answersLast {
		o.fleet.epoch = o.View.Epoch()
		o.fleet.forgotAt = time.Now()
		fleet.Serving = map[string]bool{}
		fleet.Plans = map[string]judge.GroupPlan{}
	}
	return nil
}

func (o *Observer) addFleet(ctx context.Context, _ []judge.WantFleet) error {
	fleet := &o.evidence.Fleet
	if !o.fleet.denied {
		nodes, err := o.View.WatchFleet(ctx, false)
		o.fleet.denied = cluster.Is(err, cluster.Denied)
		if err != nil && !o.fleet.denied {
			return err
		}
		fleet.Nodes = byName(nodes)
	}
	fleet.Listed = true
	fleet.Denied = o.fleet.denied
	return nil
}

func byName(nodes []*model.Node) []*model.Node {
	return slices.SortedFunc(slices.Values(nodes), func(a, b *model.Node) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
}

func (o *Observer) addFullNodes(ctx context.Context, wants []judge.WantFullNode) error {
	nodes := make([]*model.Node, len(wants))
	err := cluster.Each(ctx, wants, func(ctx context.Context, i int, want judge.WantFullNode) (err error) {
		nodes[i], err = o.client.Node(ctx, want.Stub.ID)
		return err
	})
	for _, node := range nodes {
		if node != nil {
			o.evidence.Fleet.Full[node.ID] = node
		}
	}
	return err
}

func (o *Observer) addServing(ctx context.Context, wants []judge.WantServing) error {
	ids := make([]string, len(wants))
	for i, want := range wants {
		ids[i] = want.NodeID
	}
	serving, err := o.client.ServingNodes(ctx, ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		o.evidence.Fleet.Serving[id] = serving[id]
	}
	return nil
}

// addGroupPlans takes any refusal as the answer: a plan needs more rights than a wait,
// and passes every admission check that a registration does.
func (o *Observer) addGroupPlans(ctx context.Context, wants []judge.WantGroupPlan) error {
	for _, want := range wants {
		ids := make([]string, len(want.Nodes))
		for i, node := range want.Nodes {
			ids[i] = node.ID
		}
		failure, err := o.client.PlanSystemGroup(ctx, want.Job.Key(), want.Group, ids)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		plan := judge.GroupPlan{Failure: failure}
		if err != nil {
			plan = judge.GroupPlan{Refused: err.Error()}
		}
		o.evidence.Fleet.Plans[want.Key()] = plan
	}
	return nil
}
