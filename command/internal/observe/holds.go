package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// holdsRead bounds the nodes that are looked at to explain a lack of room.
	holdsRead = 10
	// holdsLast is how long that explanation is kept.
	holdsLast = 30 * time.Second
)

// Holds reads which nodes we keep out of service. A token that may read neither nodes nor
// our records finds none.
func Holds(ctx context.Context, client *cluster.Client) (judge.Holds, error) {
	holds := judge.Holds{AsOf: time.Now()}
	stubs, err := client.IneligibleNodes(ctx)
	if cluster.Is(err, cluster.Denied) {
		return holds, nil
	}
	if err != nil {
		return holds, err
	}
	slices.SortFunc(stubs, func(a, b *model.Node) int { return cmp.Compare(b.ModifyIndex, a.ModifyIndex) })
	found := make([]judge.HeldNode, min(len(stubs), holdsRead))
	err = cluster.Each(ctx, stubs[:len(found)], func(ctx context.Context, i int, stub *model.Node) error {
		record, err := ledger.Nodes.Read(ctx, client, stub.ID)
		if err != nil && !ledger.Unavailable(err) && !ledger.Unreadable(err) {
			return err
		}
		node, err := client.Node(ctx, stub.ID)
		if err != nil || node == nil {
			return err
		}
		standing := owner.StandingOf(node, cmp.Or(record.Value.Absence, owner.OfMark(node)))
		if standing.Returns() && len(standing.Holds()) > 0 {
			found[i] = judge.HeldNode{ID: node.ID, Name: node.Name, Holder: owner.Lasting(standing.Holds()).Holder}
		}
		return nil
	})
	holds.Nodes = slices.DeleteFunc(found, func(n judge.HeldNode) bool { return n.ID == "" })
	slices.SortFunc(holds.Nodes, func(a, b judge.HeldNode) int { return cmp.Compare(a.Name, b.Name) })
	return holds, err
}

func (o *Observer) addHolds(ctx context.Context, _ []judge.WantHolds) error {
	holds, err := Holds(ctx, o.client)
	holds.OwnNode = o.evidence.Holds.OwnNode
	o.evidence.Holds = holds
	return err
}

func (o *Observer) forgetHolds(context.Context) error {
	if time.Since(o.evidence.Holds.AsOf) > holdsLast {
		o.evidence.Holds.AsOf = time.Time{}
	}
	return nil
}
