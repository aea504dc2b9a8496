package restart

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/restart"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
)

// readFallen gives the instances that have failed, and that the job still wants. A system
// job wants none on a node that would not be given another.
func (r *restarter) readFallen(ctx context.Context, job *model.Job) ([]*model.Allocation, error) {
	allocations, err := r.session.Client.JobAllocations(ctx, r.key)
	fallen := restart.Fallen(job, r.options.Scope, allocations)
	if err != nil || job.Type != model.System {
		return fallen, err
	}
	hosts, err := replace.Hosts(ctx, r.session.Client, fallen)
	return judge.Filter(fallen, func(a *model.Allocation) bool {
		node := hosts[a.NodeID]
		if node == nil || !node.Eligible() || node.Status != model.NodeReady {
			return false
		}
		suits, _ := fleet.Suits(job, job.Group(a.TaskGroup), node)
		return suits
	}), err
}

// noteVacancies treats a system job's failed instances like those that we have stopped, so
// that they are replaced, and healthy, before any other goes.
func (r *restarter) noteVacancies() {
	for _, a := range r.fallen {
		if r.jobType == model.System && a.CreateIndex <= r.seen.Restart.Index {
			r.seen.Restart.Sent[a.ID] = model.SentRestart{NodeID: a.NodeID, Group: a.TaskGroup}
		}
	}
}
