package monitor

import "github.com/nomad-ext/nomad-ext/command/internal/verdict"

var (
	NodeStaysOut   = detail("It is ineligible by somebody else's decision, and stays so")
	RunInterrupted = notice("Finishing the nodes in hand, then stopping; press Ctrl-C again to stop at once")
)

func RunStarting(run string) Event { return heading("Starting; to resume, add -run-id=%s", run) }

func RunResuming(run string, left, nodes int) Event {
	return heading("Resuming run %q, with %d of %s left", run, left, verdict.Plural(nodes, "node"))
}

func RunUndoing(run string) Event { return heading("Undoing run %q", run) }

func NodeUndone(name, phase string) Event {
	return detail("Node %q is back in service; it was %s", name, phase)
}

func NodeDone(name string) Event { return heading("Node %q is done", name) }

func SkipTooLate(name string) Event {
	return notice("Node %q is done already, so -skip changes nothing for it", name)
}

func LeftForLater(nodes int) Event {
	return detail("-limit leaves %s for later", verdict.Plural(nodes, "node"))
}

func HowToResume(run, failed string) Event {
	return notice("To resume, repeat this command with -run-id=%s; -retry-failed patches %q again, and -skip passes it over",
		run, failed)
}

func NodesStayClosed(cause verdict.Reason) Event {
	return notice("The nodes that are still to do could not be opened: %s", cause.Message)
}

func RunStopping(by string) Event {
	return notice("Finishing the nodes in hand, then stopping, as %s asks", by)
}

func RunUnstoppable(cause verdict.Reason) Event {
	return notice("This run cannot be asked to stop with -stop: %s", cause.Message)
}
