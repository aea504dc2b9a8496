package budget

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// PinnedWhole judges whether every instance of some services is healthy now, so that
// one of them can be spared.
func PinnedWhole(evidence *judge.Evidence, keys []model.JobKey, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	for _, key := range keys {
		job := evidence.Jobs.View(key)
		detail := job.State.Detail
		if detail.Job == nil || detail.Job.Type != model.Service {
			continue
		}
		before := len(j.Found.Parts)
		for _, group := range detail.Job.TaskGroups {
			pinnedGroup(j, job, group.Name)
		}
		if len(j.Found.Parts) > before {
			j.Add(judge.Waiting(verdict.CodePinnedUnhealthy, verdict.AboutGroup(key, ""),
				fmt.Sprintf("Waiting for pinned job %q to have every instance healthy", key)).DependentIf(true))
		}
	}
	return j.Found
}

func pinnedGroup(j *judge.Judgement, job *judge.JobView, group string) {
	key := job.State.Key
	detail := job.State.Detail
	wanted := detail.Job.Wants(group)
	members := job.Where(func(a *model.Allocation) bool {
		return a.TaskGroup == group && a.Live() && !a.DeploymentStatus.Canary
	})
	if wanted == 0 {
		return
	}
	for _, a := range members {
		if part := j.HealthNow(a); part.State != verdict.Done {
			j.Add(part)
		}
	}
	if len(members) >= wanted {
		return
	}
	if eval, metric := detail.Blocked(group); eval != nil {
		j.Add(j.Blocked(key, group, metric))
		return
	}
	short := fmt.Sprintf("%s has %d of its %d instances", judge.GroupName(key, group), len(members), wanted)
	var canaries []string
	for _, a := range job.Allocations {
		if a.TaskGroup == group && a.Live() && a.DeploymentStatus.Canary {
			canaries = append(canaries, j.Names.Allocation(a)+" is a canary, which does not count; promote or fail its deployment")
		}
	}
	j.Add(judge.Waiting(verdict.CodePinnedUnhealthy, verdict.AboutGroup(key, group), short, canaries...).
		Lapses(judge.DefaultHealthyDeadline, verdict.Failed, verdict.CodePinnedUnhealthy, short))
}
