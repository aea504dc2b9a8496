package monitor

import (
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

var NoMoreMoves = notice("No more moves start; seeing out those under way")

func Moving(a *model.Allocation) Event { return detail("Moving allocation %q (%s)", id(a.ID), a.Name) }

func MovingAgain(a *model.Allocation) Event {
	return heading("Moving bad replacement %q (%s) again", id(a.ID), a.Name)
}

func RaisingCount(job model.JobKey, group string, from, to int) Event {
	return heading("Raising group %q of job %q from %d to %d", group, job, from, to)
}

func StillRaised(job model.JobKey) Event {
	return detail("Job %q still has the raised count of an earlier run", job)
}

func PuttingBack(job model.JobKey) Event { return heading("Putting back the count of job %q", job) }
