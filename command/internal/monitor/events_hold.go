package monitor

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

var (
	NoTurnNeeded         = detail("The node needs no turn, since a roll has it in hand")
	TurnKeptUntilHealthy = detail("The node gives up its turn only once its system jobs are healthy")
	TurnGivenUp          = detail("The node has given up its turn")
	RebootCutOff         = detail("The -exec command was cut off, as by the reboot itself")
)

func HeldBy(node *model.Node, holder model.Holder) Event {
	return detail("Node %q is held by %s", node.Name, holder)
}

func Returning(node *model.Node) Event {
	return heading("Returning node %q (%s) to service", node.Name, id(node.ID))
}

func EvaluatedAgain(job model.JobKey) Event {
	return detail("Nomad had forgotten job %q, so it is evaluated again", job)
}

func TurnTaken(node *model.Node) Event { return detail("Node %q has its turn", node.Name) }

func StillOwed(node *model.Node, owed model.Owed) Event {
	return notice("The move of %q (%s) had not ended well when an earlier drain was rolled back, so this one answers for it too",
		id(owed.ID), owed.Name).with(fmt.Sprintf(`"nomad-ext node-restore %s" forgets it.`, node.Name))
}
