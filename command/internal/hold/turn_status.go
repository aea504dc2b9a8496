package hold

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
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

// ReadTurnGroups reads every group's turns and queue, for display. It leaves out
// what has ended or gone silent, which the next waiter would remove, and a variable
// whose error skip accepts.
func ReadTurnGroups(ctx context.Context, client *cluster.Client, skip func(error) bool) ([]TurnGroup, error) {
	groups := map[string]*TurnGroup{}
	group := func(name string) *TurnGroup {
		if groups[name] == nil {
			groups[name] = &TurnGroup{Name: name, Turns: []TurnStatus{}, Queue: []Waiter{}}
		}
		return groups[name]
	}
	names, err := TurnGroups(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		turns, err := readTurnStatuses(ctx, client, name)
		if err != nil && !skip(err) {
			return nil, err
		}
		if len(turns) > 0 {
			group(name).Turns = turns
		}
	}

	tickets, err := listQueue(ctx, client, queuesPath)
	if err != nil {
		return nil, err
	}
	waiters := make([]*Waiter, len(tickets))
	err = cluster.Each(ctx, tickets, func(ctx context.Context, i int, listed *cluster.Variable) error {
		variable, err := client.Variable(ctx, listed.Path)
		if err != nil || variable == nil {
			return err
		}
		waiter, err := waiterOf(variable)
		if err == nil && heardLately(client, variable, waiter.Holder) {
			waiters[i] = &waiter
		}
		if err != nil && skip(err) {
			return nil
		}
		return err
	})
	for i, waiter := range waiters {
		if waiter != nil {
			own := group(path.Base(path.Dir(tickets[i].Path)))
			own.Queue = append(own.Queue, *waiter)
		}
	}
	sorted := []TurnGroup{}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		sorted = append(sorted, *groups[name])
	}
	return sorted, err
}

func heardLately(client *cluster.Client, variable *cluster.Variable, holder model.Holder) bool {
	return !host.Exited(holder) && client.Now().Sub(time.Unix(0, variable.ModifyTime)) < turnLapse
}

func readTurnStatuses(ctx context.Context, client *cluster.Client, group string) ([]TurnStatus, error) {
	variable, err := client.Variable(ctx, turnsPath+group)
	if err != nil {
		return nil, err
	}
	list, err := turnListOf(group, variable)
	var statuses []TurnStatus
	for _, turn := range list.turns {
		node, err := client.Node(ctx, turn.NodeID)
		if err != nil {
			return nil, err
		}
		working := turn.Session != "" && heardLately(client, variable, turn.Holder)
		if !owner.TurnIsOver(turn, node, working) {
			statuses = append(statuses, TurnStatus{NodeID: node.ID, NodeName: node.Name, Since: turn.Since, Note: owner.DescribeTurn(turn, node, working)})
		}
	}
	return statuses, err
}

// CheckTurnsReadable fails if the token may not read turns.
func CheckTurnsReadable(ctx context.Context, client *cluster.Client) error {
	_, err := readTurns(ctx, client, DefaultTurnGroup)
	return err
}
