package judge

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// finishedJob is a one-allocation job that has reached its goal.
func finishedJob(jobType model.JobType) (*JobState, *model.Allocation) {
	job := &model.Job{ID: "j", Namespace: "default", Type: jobType, Version: 1, CreateIndex: 10,
		TaskGroups: []*model.TaskGroup{{Name: "g", Count: 1, Tasks: []*model.Task{{Name: "main"}}}}}
	task := model.TaskState{State: model.TaskRunning, StartedAt: time.Unix(1, 0)}
	a := &model.Allocation{
		ID: "a", Name: "j.g[0]", Namespace: "default", JobID: "j", JobType: jobType, JobVersion: 1, TaskGroup: "g", NodeID: "n", CreateIndex: 11,
		DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning, DeploymentStatus: model.Health{Healthy: new(true)},
	}
	if jobType.Finite() {
		a.ClientStatus = model.ClientComplete
		task.State = model.TaskDead
		task.Events = []model.TaskEvent{{Type: model.EventTerminated, Time: 2}}
	}
	a.TaskStates = map[string]model.TaskState{"main": task}
	return &JobState{
		Key: job.Key(), Allocations: []*model.Allocation{a}, Specs: map[uint64]*model.Job{0: job, 1: job},
		Detail: &JobDetail{Job: job, Evaluations: []*model.Evaluation{{ID: "e", Status: model.EvalComplete}}},
	}, a
}

func TestAJobIsDoneOnlyOnEvidence(t *testing.T) {
	doubts := map[string]func(*JobState, *model.Allocation){
		"no allocation":          func(s *JobState, _ *model.Allocation) { s.Allocations = nil },
		"no detail":              func(s *JobState, _ *model.Allocation) { s.Detail = nil },
		"purged":                 func(s *JobState, _ *model.Allocation) { s.Detail.Job = nil },
		"a pending evaluation":   func(s *JobState, _ *model.Allocation) { s.Detail.Evaluations[0].Status = model.EvalPending },
		"a namesake's work":      func(_ *JobState, a *model.Allocation) { a.CreateIndex = 5 },
		"an older version's":     func(_ *JobState, a *model.Allocation) { a.JobVersion = 0 },
		"an unknown status":      func(_ *JobState, a *model.Allocation) { a.ClientStatus = "new-in-nomad-3" },
		"no task states":         func(_ *JobState, a *model.Allocation) { a.TaskStates = nil },
		"failed, though healthy": func(_ *JobState, a *model.Allocation) { a.ClientStatus = model.ClientFailed },
		"lost": func(_ *JobState, a *model.Allocation) {
			a.ClientStatus = model.ClientLost
			a.DesiredStatus = model.DesiredStop
		},
	}
	for _, jobType := range []model.JobType{model.Service, model.Batch, model.System, model.Sysbatch} {
		judge := func(change func(*JobState, *model.Allocation)) verdict.State {
			state, a := finishedJob(jobType)
			target := JobTarget{Job: state.Detail.Job, Until: DefaultUntil(jobType)}
			change(state, a)
			return afterGrace(JobOutcomes(&Evidence{Jobs: Jobs{state.Key: state}, Fleet: Fleet{Listed: true, Denied: true}}, JobSnapshot{Targets: []JobTarget{target}}, Goal{})).State(false)
		}
		if got := judge(func(*JobState, *model.Allocation) {}); got != verdict.Done {
			t.Errorf("%s: %v, want done", jobType, got)
		}
		for name, change := range doubts {
			if judge(change) == verdict.Done {
				t.Errorf("%s job with %s is done", jobType, name)
			}
		}
	}
}

func TestAnOOMKillIsNamed(t *testing.T) {
	state, a := finishedJob(model.Batch)
	a.ClientStatus = model.ClientFailed
	a.TaskStates["main"] = model.TaskState{State: model.TaskDead, Failed: true, Events: []model.TaskEvent{
		{Type: model.EventTerminated, ExitCode: 137, Details: model.EventDetails{OOMKilled: "true"}},
	}}
	v := JobOutcomes(&Evidence{Jobs: Jobs{state.Key: state}}, JobSnapshot{Targets: []JobTarget{{state.Detail.Job, UntilComplete}}}, Goal{})
	if reason := v.Reasons()[0]; !Results(v)[0].Tasks[0].OOMKilled || !slices.Contains(reason.Details, `Task "main" ended with an OOM kill (exit code 137)`) {
		t.Fatalf("%+v", reason)
	}
}
