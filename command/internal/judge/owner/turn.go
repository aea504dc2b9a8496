package owner

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// TurnIsOver reports whether a turn has ended without anybody giving it up: its node is
// in service with nobody at work on it. That covers a process that died before it
// drained, and somebody else's return of the node. A node that Nomad has collected, or
// that has registered anew, was given up by nobody. node is nil if there is none.
func TurnIsOver(turn model.Place[model.Turn], node *model.Node, working bool) bool {
	if node == nil || working || turn.Note.Returning {
		return false
	}
	return node.Eligible() && (turn.Inherited || node.CreateIndex <= turn.Note.Index)
}

// Succeeds reports whether a node is a turn's host, reinstalled. The turn's own node
// must be known not to answer.
func Succeeds(node *model.Node, turn model.Place[model.Turn]) bool {
	return node.ID != turn.Owner && node.Name == turn.Name && node.CreateIndex > turn.Note.Index
}

// DescribeTurn says what a turn waits for, and the way out if that may never come. That
// names the node by its ID, which a reinstalled host does not share.
func DescribeTurn(turn model.Place[model.Turn], node *model.Node, working bool) string {
	wayOut := fmt.Sprintf(`"nomad-ext node-restore -release-turn %s" frees its turn`, model.Short(turn.Owner))
	switch {
	case working:
		return fmt.Sprintf("node %q is in the hands of %s", turn.Name, turn.Holder)
	case node == nil:
		return fmt.Sprintf("node %q never came back, and Nomad has forgotten it (%s)", turn.Name, wayOut)
	case node.Unreachable():
		return fmt.Sprintf("node %q is %s and has not come back (%s)", turn.Name, node.Status, wayOut)
	case node.Eligible():
		return fmt.Sprintf("node %q is back but was not seen to be healthy (%s)", turn.Name, wayOut)
	default:
		return fmt.Sprintf("node %q has not been restored yet (%s)", turn.Name, wayOut)
	}
}
