package monitor

import (
	"cmp"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func AwaitingAllocations(count int, until judge.Until) Event {
	return heading("Waiting for %s to be %s", verdict.Plural(count, "allocation"), until)
}

func AwaitingEvaluation(eval *model.Evaluation) Event {
	return heading("Monitoring evaluation %q", id(eval.ID))
}

func AwaitingJob(job *model.Job, until judge.Until) Event {
	goal := "be " + string(until)
	if until == judge.UntilCanaries {
		goal = "have healthy canaries"
	}
	return heading("Waiting for version %d of job %q to %s", job.Version, job.Key(), goal)
}

func NothingToAwait(launchers int) Event {
	return detail("There is nothing to wait for in %s", verdict.Plural(launchers, "periodic or parameterized job"))
}

func CanaryPort(allocID, label, address string) Event {
	return detail("Canary %q has port %q at %s", id(allocID), label, address)
}

func AwaitingNodes(names []string, count int, until judge.Until) Event {
	nodes := "the selected nodes"
	switch {
	case len(names) == 1:
		nodes = fmt.Sprintf("node %q", names[0])
	case len(names) > 1 || count > 0:
		nodes = verdict.Plural(cmp.Or(len(names), count), "node")
	}
	return heading("Waiting for %s to be %s", nodes, until)
}

func LogEmpty(a *model.Allocation, task string) Event {
	return notice("The log of task %q of %q is empty", task, id(a.ID))
}

func LogsOmitted(tasks int) Event {
	return notice(`The output of %s is not shown; use "nomad alloc logs"`, verdict.Plural(tasks, "more failed task"))
}
