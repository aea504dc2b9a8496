package judgetest

import (
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	byFailure = "alloc-failure"
	ByQueue   = "queued-allocs"
)

// During plays something on n1 in the course of its drain.
func During(play func(*History, *model.Allocation)) func(*History) {
	return func(h *History) {
		old := h.Run("old", 0, "n1")
		h.Drain("n1")
		play(h, old)
	}
}

func AwaitsReschedule(h *History, old *model.Allocation) {
	h.Fail(old)
	h.Delay(byFailure)
}

func CanaryOn(h *History, id, node string) *model.Allocation {
	canary := h.Place(id, 0, node)
	canary.DeploymentStatus.Canary = true
	return canary
}

// WithSibling drains n1, which runs one of two instances.
func WithSibling(play func(h *History, old, sibling *model.Allocation)) func(*History) {
	return func(h *History) {
		old := h.Run("old", 0, "n1")
		sibling := h.Run("sibling", 1, "n2")
		h.Drain("n1")
		play(h, old, sibling)
	}
}

// FinishedJob is a one-allocation job that has reached its goal.
func FinishedJob(jobType model.JobType) (*judge.JobState, *model.Allocation) {
	job := &model.Job{ID: "j", Namespace: "default", Type: jobType, Version: 1, CreateIndex: 10,
		TaskGroups: []*model.TaskGroup{{Name: "g", Count: 1, Tasks: []*model.Task{{Name: "main"}}}}}
	task := model.TaskState{State: model.TaskRunning, StartedAt: time.Unix(1, 0)}
	a := &model.Allocation{
		ID: "a", Name: "j.g[0]", Namespace: "default", JobID: "j",
		JobType: jobType, JobVersion: 1, TaskGroup: "g", NodeID: "n", CreateIndex: 11,
		DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning, DeploymentStatus: model.Health{Healthy: new(true)},
	}
	if jobType.Finite() {
		a.ClientStatus = model.ClientComplete
		task.State = model.TaskDead
		task.Events = []model.TaskEvent{{Type: model.EventTerminated, Time: 2}}
	}
	a.TaskStates = map[string]model.TaskState{"main": task}
	return &judge.JobState{
		Key: job.Key(), Allocations: []*model.Allocation{a}, Specs: map[uint64]*model.Job{0: job, 1: job},
		Detail: &judge.JobDetail{Job: job, Evaluations: []*model.Evaluation{{ID: "e", Status: model.EvalComplete}}},
	}, a
}
