// Package legacy reads what earlier releases left in a cluster, and turns it into
// today's records. Nothing else knows an old format.
package legacy

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Ticket reads format 1 of a waiter's ticket.
func Ticket(items map[string]string) (model.Ticket, error) {
	var waiter struct {
		NodeID, NodeName string
		Holder           model.Holder
	}
	err := json.Unmarshal([]byte(items["waiter"]), &waiter)
	return model.Ticket{Owner: waiter.NodeID, Name: waiter.NodeName, Holder: waiter.Holder}, err
}

// turn is an entry in format 1 of a group's turns.
type turn struct {
	NodeID, NodeName string
	Since            time.Time
	Holder           model.Holder
	Session          string `json:",omitempty"`
	Beat             int    `json:",omitempty"`
	Returning        bool   `json:",omitempty"`
}

// Turns reads format 1 of a group's turns.
func Turns(items map[string]string) ([]model.Place[model.Turn], error) {
	var turns []turn
	if err := json.Unmarshal([]byte(items["turns"]), &turns); err != nil {
		return nil, err
	}
	var places []model.Place[model.Turn]
	for _, t := range turns {
		places = append(places, model.Place[model.Turn]{
			Owner: t.NodeID, Name: t.NodeName, Kept: true, Since: t.Since, Holder: t.Holder, Session: t.Session, Beat: t.Beat,
			Note: model.Turn{Returning: t.Returning}, Inherited: true,
		})
	}
	return places, nil
}

// PreserveTurns gives format 1 of a group's turns for as long as an earlier release took
// one of them, since only that format lets it give the turn back.
func PreserveTurns(places []model.Place[model.Turn]) map[string]string {
	if !slices.ContainsFunc(places, func(place model.Place[model.Turn]) bool { return place.Inherited }) {
		return nil
	}
	var turns []turn
	for _, p := range places {
		turns = append(turns, turn{p.Owner, p.Name, p.Since, p.Holder, p.Session, p.Beat, p.Note.Returning})
	}
	// Strings, numbers and times that were decoded always encode.
	text, _ := json.Marshal(turns)
	return map[string]string{"version": "1", "turns": string(text)}
}

// Claim reads format 1 of a roll's claim.
func Claim(items map[string]string) ([]model.Place[model.Claim], error) {
	place := model.Place[model.Claim]{
		Owner: items["run"], Name: items["run"], Kept: true, Session: items["session"], Inherited: true,
		Holder: model.Holder{Command: model.CommandRoll, RunID: items["run"], Process: items["process"]},
	}
	var err error
	place.Beat, err = strconv.Atoi(items["beat"])
	if err == nil {
		_, err = fmt.Sscanf(items["holder"], "process %d on %s", &place.Holder.PID, &place.Holder.Host)
	}
	return []model.Place[model.Claim]{place}, err
}

// ForgetStop removes a request that a roll stop, if one is left. It named one process,
// and means nothing to any other.
func ForgetStop(ctx context.Context, client *cluster.Client) {
	const path = "nomad-ext/roll/stop"
	if request, _ := client.Variable(ctx, path); request != nil {
		_ = client.Write().DeleteVariable(ctx, path, request.ModifyIndex)
	}
}
