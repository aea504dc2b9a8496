package hold

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// TurnGroup is how one group's turns stand.
type TurnGroup struct {
	Name  string
	Turns []TurnStatus
	// Queue is in the order in which it will be served.
	Queue []Waiter
}

// TurnStatus is a turn that has not ended.
type TurnStatus struct {
	NodeID, NodeName string
	Since            time.Time
	// Note says what the turn waits for.
	Note string
}

// Waiter is a process in a queue.
type Waiter struct {
	NodeID, NodeName string
	Holder           model.Holder
}

// ReadTurnGroups reads every group's turns and queue, for display. It leaves out what has
// ended or gone silent, which the next waiter would remove, and passes to skip what
// cannot be read.
func ReadTurnGroups(ctx context.Context, client *cluster.Client, skip func(error)) ([]TurnGroup, error) {
	withTurns, err := turnGroups(ctx, client, turnsPath)
	if err != nil {
		return nil, err
	}
	withQueues, err := turnGroups(ctx, client, queuesPath)
	if err != nil {
		return nil, err
	}
	groups := []TurnGroup{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(withTurns, withQueues)))) {
		group := TurnGroup{Name: name, Queue: []Waiter{}}
		group.Turns, err = readTurns(ctx, client, turnsOf(name))
		if ledger.Unreadable(err) {
			skip(err)
		} else if err != nil {
			return nil, err
		}
		tickets, err := turnsOf(name).Waiters(ctx, client)
		if err != nil {
			return nil, err
		}
		for _, ticket := range tickets {
			group.Queue = append(group.Queue, Waiter{NodeID: ticket.Owner, NodeName: ticket.Name, Holder: ticket.Holder})
		}
		if len(group.Turns)+len(group.Queue) > 0 {
			groups = append(groups, group)
		}
	}
	return groups, nil
}

func readTurns(ctx context.Context, client *cluster.Client, turns lease.Lease[model.Turn]) ([]TurnStatus, error) {
	record, err := turns.Read(ctx, client)
	statuses := []TurnStatus{}
	for _, turn := range record.Value {
		node, err := client.Node(ctx, turn.Owner)
		if err != nil {
			return statuses, err
		}
		working := turns.SeemsLive(ctx, client, turn, record.Written)
		if !owner.TurnIsOver(turn, node, working) {
			note := owner.DescribeTurn(turn, node, working)
			statuses = append(statuses, TurnStatus{NodeID: turn.Owner, NodeName: turn.Name, Since: turn.Since, Note: note})
		}
	}
	return statuses, err
}
