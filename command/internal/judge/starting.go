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
	// A client starts nothing until the allocation that it replaces has ended.
	before := job.Lineage().Previous[a.ID]
	if before == nil || before.ID == how.Origin || job.Lineage().Unlinked[a.ID] || a.CopyOver() {
		return part
	}
	if before.ClientStatus == model.ClientRunning || before.ClientStatus == model.ClientPending {
		part.Message = fmt.Sprintf("%s waits for %q on %q to stop", name, j.Names.ID(before.ID), before.NodeName)
		part.Quiet = true
	}
	return part
}
