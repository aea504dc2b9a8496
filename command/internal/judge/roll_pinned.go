package judge

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// PinnedWhole judges whether every instance of some services is healthy now, so that
// one of them can be spared. Those on the excused node, if any, are taken as healthy.
func PinnedWhole(evidence *Evidence, keys []model.JobKey, excused string, goal Goal) verdict.Verdict {
	j := newJudgement(evidence, goal)
	j.add(done(verdict.Subject{}, ""))
	for _, key := range keys {
		job := evidence.Jobs.view(key)
		detail := job.state.Detail
		if detail.Job == nil || detail.Job.Type != model.Service {
			continue
		}
		before := len(j.found.Parts)
		for _, group := range detail.Job.TaskGroups {
			j.pinnedGroup(job, group.Name, excused)
		}
		if len(j.found.Parts) > before {
			j.add(waiting(verdict.CodePinnedUnhealthy, verdict.AboutGroup(key, ""),
				fmt.Sprintf("Waiting for pinned job %q to have every instance healthy", key)).DependentIf(true))
		}
	}
	return j.found
}

func (j *judgement) pinnedGroup(job *jobView, group, excused string) {
	key := job.state.Key
	detail := job.state.Detail
	wanted := detail.Job.Wants(group)
	members := job.where(func(a *model.Allocation) bool {
		return a.TaskGroup == group && a.Live() && !a.DeploymentStatus.Canary
	})
	if wanted == 0 {
		return
	}
	for _, a := range members {
		if a.NodeID == excused {
			continue
		}
		if part := j.healthNow(a); part.State != verdict.Done {
			j.add(part)
		}
	}
	if len(members) >= wanted {
		return
	}
	if eval, metric := detail.blocked(group); eval != nil {
		j.add(j.blocked(key, group, metric))
		return
	}
	short := fmt.Sprintf("%s has %d of its %d instances", groupName(key, group), len(members), wanted)
	j.add(waiting(verdict.CodePinnedUnhealthy, verdict.AboutGroup(key, group), short).
		Lapses(defaultHealthyDeadline, verdict.Failed, verdict.CodePinnedUnhealthy, short))
}
