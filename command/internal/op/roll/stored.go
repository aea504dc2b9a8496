package roll

import (
	"context"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
)

// Stored is a run as Nomad's variables have it.
type Stored struct {
	RunID string
	Nodes []StoredNode
}

// StoredNode is how far one node of a stored run has come.
type StoredNode struct {
	ID, Name string
	Phase    Phase
	// Failure says how it failed, and is empty if it has not.
	Failure string `json:",omitempty"`
}

// Over reports whether the run has nothing left to do for the node.
func (n StoredNode) Over() bool { return Record{Phase: n.Phase}.over() }

// StoredIDs lists the names of the stored runs that the token may list.
func StoredIDs(ctx context.Context, client *cluster.Client) ([]string, error) {
	variables, err := client.Variables(ctx, runsPath)
	var ids []string
	for _, variable := range variables {
		if id, first := strings.CutSuffix(strings.TrimPrefix(variable.Path, runsPath), "/0"); first {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// ReadStored reads a run's progress. It has no nodes if there is none.
func ReadStored(ctx context.Context, client *cluster.Client, id string) (Stored, error) {
	p := &progress{client: client, id: id}
	_, err := p.load(ctx)
	stored := Stored{RunID: id, Nodes: []StoredNode{}}
	for _, record := range p.all() {
		stored.Nodes = append(stored.Nodes, StoredNode{ID: record.ID, Name: record.Name, Phase: record.Phase, Failure: record.failure()})
	}
	return stored, err
}
