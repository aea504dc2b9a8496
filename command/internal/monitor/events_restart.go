package monitor

import (
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func WillRestart(job model.JobKey, count int, replace bool) Event {
	if replace {
		return heading("Replacing %s of job %q", verdict.Plural(count, "instance"), job)
	}
	return heading("Restarting %s of job %q in place", verdict.Plural(count, "instance"), job)
}

func Restarting(a *model.Allocation) Event {
	return detail("Restarting allocation %q (%s) on %q", id(a.ID), a.Name, a.NodeName)
}

func Reviving(a *model.Allocation) Event {
	return detail("Allocation %q (%s) on %q has failed, so it is replaced first", id(a.ID), a.Name, a.NodeName)
}

func RestartUnanswered(a *model.Allocation, cause error) Event {
	return notice("The restart of allocation %q (%s) is in doubt, and is asked for again if it does not show", id(a.ID), a.Name).
		with(cause.Error())
}

func Rebalancing(group verdict.Subject, from string) Event {
	return heading("Moving an instance of group %q of job %q off %q", group.TaskGroup, group.JobID, from)
}

func SeeingOut(job model.JobKey) Event { return heading("Seeing out an earlier move of job %q", job) }

func SteeringLapsed(nodes int) Event {
	return notice("A rebalance ended while it had closed %s; releasing its holds", verdict.Plural(nodes, "node"))
}
