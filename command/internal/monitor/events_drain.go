package monitor

import (
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

var (
	SystemJobsStay     = notice("This drain leaves system jobs running")
	DrainingLeftovers  = detail("Starting a drain for the allocations that the last one left")
	StuckUntilDeadline = notice("That lasts until the drain's deadline; without -monitor, this command would finish it")
	ResendingDrain     = detail("Sending the drain again, with its remaining deadline and its metadata")
)

func Planning(nodes []*model.Node) Event {
	if len(nodes) == 1 {
		return heading("Planning the drain of node %q", nodes[0].Name)
	}
	return heading("Planning the drain of %d nodes together", len(nodes))
}

func Draining(node *model.Node, start bool, allocations, disks int) Event {
	verb := "Checking drained node"
	if start {
		verb = "Draining node"
	} else if node.Draining() {
		verb = "Attaching to the drain of node"
	}
	work := verdict.Plural(allocations, "allocation")
	if disks > 0 {
		work += ", " + verdict.Plural(disks, "migrating disk")
	}
	return heading("%s %q (%s): %s", verb, node.Name, id(node.ID), work)
}

func StaysIneligible(node *model.Node) Event {
	return notice(`Node %q (%s) stays ineligible, with no drain under way; run this again to go on, `+
		`or "nomad-ext node-restore" to undo it`, node.Name, id(node.ID))
}

func DrainStays(node *model.Node) Event {
	return notice(`The drain of node %q (%s) stays in force; run this again to go on waiting, `+
		`or "nomad-ext node-restore" to undo it`, node.Name, id(node.ID))
}

func ForcingDrain(node *model.Node) Event {
	return heading("Forcing the drain under way on node %q (%s), as -force asks", node.Name, id(node.ID))
}

func DeadlineMoved(node *model.Node, left time.Duration) Event {
	return heading("Bringing the deadline of node %q (%s) forward, to %s from now", node.Name, id(node.ID), left)
}

func GateEnded(name string, code int, output []string) Event {
	if code == 0 {
		return detail("%s has passed", name).with(output...)
	}
	return detail("%s exited with code %d", name, code).with(output...)
}

// NotSafeToStop is the last word of a drain that was rolled back.
func NotSafeToStop(node *model.Node) Event {
	return notice("Node %q (%s) is back in service; do not stop it", node.Name, id(node.ID))
}
