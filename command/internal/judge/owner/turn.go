package owner

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// TurnIsOver reports whether a turn has ended without anybody giving it up: its
// node was purged, or is in service with nobody at work on it. That covers a
// process that died before it drained, and somebody else's return of the node. A
// node that a restore has returned keeps its turn until it is seen to be healthy.
func TurnIsOver(turn model.Turn, node *model.Node, working bool) bool {
	return node == nil || (node.Eligible() && !working && !turn.Returning)
}

// DescribeTurn says what a turn waits for, and the way out if that may never come.
func DescribeTurn(turn model.Turn, node *model.Node, working bool) string {
	wayOut := fmt.Sprintf(`"nomad-ext node-restore -release-turn %s" frees its turn`, node.Name)
	switch {
	case working:
		return fmt.Sprintf("node %q is in the hands of %s", node.Name, turn.Holder)
	case node.Unreachable():
		return fmt.Sprintf("node %q is %s and has not come back (%s)", node.Name, node.Status, wayOut)
	case turn.Returning && node.Eligible():
		return fmt.Sprintf("node %q is back but was not seen to be healthy (%s)", node.Name, wayOut)
	default:
		return fmt.Sprintf("node %q has not been restored yet (%s)", node.Name, wayOut)
	}
}
