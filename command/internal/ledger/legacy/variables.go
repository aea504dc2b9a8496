// Package legacy reads what earlier releases left in a cluster, and turns it into
// today's records. Nothing else knows an old format.
package legacy

import (
	"encoding/json"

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
