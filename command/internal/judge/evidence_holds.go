package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Holds is the evidence on which nodes nomad-ext keeps out of service.
type Holds struct {
	// OwnNode is the node that the judgement is about, if any. Its hold explains nothing.
	OwnNode string
	// AsOf is when Nodes was read, and zero if it has not been.
	AsOf time.Time
	// Nodes may leave some out, if there are many.
	Nodes []HeldNode
}

// HeldNode is a node with a hold in force.
type HeldNode struct {
	ID, Name string
	Holder   model.Holder
}

// WantHolds asks for Holds.
type WantHolds struct{}

// Key is the same for all.
func (WantHolds) Key() string { return "" }

// Advice says what to do about a lack of room, to follow a semicolon. Nodes that we
// hold ourselves come before new ones.
func (h Holds) Advice(otherwise string, except ...string) string {
	others := Filter(h.Nodes, func(n HeldNode) bool { return n.ID != h.OwnNode && !slices.Contains(except, n.ID) })
	if len(others) == 0 {
		return otherwise
	}
	first := others[0]
	if i := slices.IndexFunc(others, func(n HeldNode) bool { return n.Holder.RunID != "" }); i >= 0 {
		first = others[i]
	}
	nodes := fmt.Sprintf("node %q", first.Name)
	if len(others) > 1 {
		nodes += " and others"
	}
	return fmt.Sprintf(`%s keeps %s out of service, see "nomad-ext status"`, first.Holder, nodes)
}

// holds gives the evidence on holds, and asks for it if it is missing.
func (j *Judgement) holds() Holds {
	if j.Evidence.Holds.AsOf.IsZero() {
		j.Want(WantHolds{})
	}
	return j.Evidence.Holds
}
