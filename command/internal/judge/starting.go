package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Starting is the part for an allocation whose main tasks are not up. It names what
// keeps them down, where that is more than time: Nomad puts no limit on either cause.
func (j *Judgement) Starting(job *JobView, a *model.Allocation, how Following) verdict.Part {
	part := j.mounting(j.Pending(a), job, a)
	name := j.Names.Allocation(a)
	for _, task := range a.TaskNames() {
		if crashed(a, task) {
			part.Message = fmt.Sprintf("%s is restarting task %q, which ended with %s", name, task, ResultOf(a, task).Ending())
			return part
		}
	}
	if before := job.Awaited(a); before != nil && before.ID != how.Origin {
		part.Message = name + " " + j.WaitsFor(before)
		part.Quiet = true
	}
	return part
}

// Awaited gives the allocation whose end keeps a new one from starting, or nil. A client
// starts nothing until the allocation that it replaces has ended.
func (j *JobView) Awaited(a *model.Allocation) *model.Allocation {
	if a.CopyOver() {
		return nil
	}
	before := j.Lineage().Previous[a.ID]
	if before == nil || j.Lineage().Unlinked[a.ID] {
		return nil
	}
	if before.ClientStatus != model.ClientRunning && before.ClientStatus != model.ClientPending {
		return nil
	}
	return before
}

// WaitsFor words that, to follow a name.
func (j *Judgement) WaitsFor(before *model.Allocation) string {
	return fmt.Sprintf("waits for %q on %q to stop", j.Names.ID(before.ID), before.NodeName)
}
