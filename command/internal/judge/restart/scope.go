// Package restart judges the restart of a job: what it covers, what refuses it, and
// whether each instance has come back.
package restart

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Covers reports whether a restart takes in a group.
func Covers(scope model.RestartScope, group *model.TaskGroup) bool {
	named := len(scope.Groups) == 0 || slices.Contains(scope.Groups, group.Name)
	return named && len(Tasks(scope, group)) > 0
}

// Tasks names those of a group's tasks that must be seen to start again.
func Tasks(scope model.RestartScope, group *model.TaskGroup) (names []string) {
	for _, task := range group.Tasks {
		wanted := task.Main() || task.Sidecar() || (scope.AllTasks && !task.RunsLast())
		if len(scope.Tasks) > 0 {
			wanted = slices.Contains(scope.Tasks, task.Name)
		}
		if wanted {
			names = append(names, task.Name)
		}
	}
	return names
}

// Refusal says why a job cannot be restarted as asked, or is nil. deployment is its
// active one, if any.
func Refusal(job *model.Job, deployment *model.Deployment, scope model.RestartScope, names verdict.Names) error {
	subject := verdict.AboutGroup(job.Key(), "")
	switch {
	case job.Type.Finite():
		return verdict.Because(verdict.CodeUnsupported, subject,
			fmt.Sprintf("Job %q is batch work, which a restart would run again from its start", job.Key()))
	case job.Stop:
		return verdict.Because(verdict.CodeJobStopped, subject, fmt.Sprintf("Job %q is stopped", job.Key()))
	case deployment != nil:
		subject.DeploymentID = deployment.ID
		return verdict.Because(verdict.CodeDeploymentActive, subject,
			fmt.Sprintf("Job %q has deployment %q %s, which replaces instances too",
				job.Key(), names.ID(deployment.ID), deployment.Status),
			"To wait for it, run: nomad-ext job-wait "+judge.ShellWord(job.Key().String()))
	default:
		return unknownName(job, scope)
	}
}

// unknownName refuses a group or task that is not there to restart.
func unknownName(job *model.Job, scope model.RestartScope) error {
	var groups, tasks, running []string
	for _, group := range job.TaskGroups {
		groups = append(groups, group.Name)
		if len(scope.Groups) == 0 || slices.Contains(scope.Groups, group.Name) {
			tasks = append(tasks, Tasks(model.RestartScope{AllTasks: true}, group)...)
			running = append(running, Tasks(model.RestartScope{}, group)...)
		}
	}
	subject := verdict.AboutGroup(job.Key(), "")
	missing := func(kind, name string, known []string) error {
		return verdict.Because(verdict.CodeNotFound, subject, fmt.Sprintf("Job %q has no %s %.60q to restart; it has: %s",
			job.Key(), kind, name, strings.Join(slices.Compact(slices.Sorted(slices.Values(known))), ", ")))
	}
	for _, name := range scope.Groups {
		if !slices.Contains(groups, name) {
			return missing("group", name, groups)
		}
	}
	for _, name := range scope.Tasks {
		if !slices.Contains(tasks, name) {
			return missing("task", name, running)
		}
		if !slices.Contains(running, name) {
			return verdict.Because(verdict.CodeUsage, subject,
				fmt.Sprintf("Task %q runs once and ends, and Nomad runs it again only with -all-tasks", name))
		}
	}
	return nil
}

// Blind refuses the groups of some full allocations whose health could not be known after
// a restart in place.
func Blind(evidence *judge.Evidence, allocations []*model.Allocation, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	refused := map[verdict.Subject]bool{}
	for _, a := range allocations {
		if why := j.BlindInPlace(a); why != "" && !refused[judge.GroupOf(a)] {
			refused[judge.GroupOf(a)] = true
			j.Add(judge.Failed(verdict.CodeChecksUnread, judge.GroupOf(a),
				judge.GroupName(a.JobKey(), a.TaskGroup)+" could not be seen to be healthy after a restart in place", why,
				"With -reschedule, Nomad judges each replacement"))
		}
	}
	j.Found.Warnings = nil
	return j.Found
}
