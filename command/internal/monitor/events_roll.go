package monitor

import (
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

var NodeStaysOut = detail("It is ineligible by somebody else's decision, and stays so")

func NodeUndone(name, phase string) Event {
	return detail("Node %q is back in service; it was %s", name, phase)
}

func NodesStayClosed(cause verdict.Reason) Event {
	return notice("The nodes that are still to do could not be opened: %s", cause.Message)
}

func Reinstalled(node *model.Node) Event {
	return detail("The host has come back as a new node %q (%s), and the roll goes on with that", node.Name, id(node.ID))
}
