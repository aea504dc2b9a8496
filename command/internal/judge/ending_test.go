package judge_test

import (
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestAFailureThatNoEvaluationFollowsUp(t *testing.T) {
	deadCanary := func(h *History) {
		h.Fail(h.Start(CanaryOn(h, "canary", "n1")))
		h.State.Detail.Deployments = []*model.Deployment{
			{ID: "d", Status: "running", TaskGroups: map[string]model.DeploymentGroup{"g": {DesiredCanaries: 1}}},
		}
	}
	const deadEnd = "waiting>failed alloc-failed"
	following := FirstAllocation(judge.UntilHealthy, "", true)
	TellStories(t, []Story{
		{"a canary that was healthy, followed", model.Service, 1, deadCanary, following, deadEnd,
			"nomad deployment fail -namespace=default d"},
		{"a canary that was healthy, in its job", model.Service, 1, deadCanary,
			JobUntil("j", judge.UntilCanaries), deadEnd, "neither replace nor promote"},
		{"a canary that was healthy, in its deployment", model.Service, 1, deadCanary,
			JobUntil("j", judge.UntilHealthy), deadEnd + " deployment-active", "neither replace nor promote"},
		{"a canary that was healthy, before a drain", model.Service, 1, func(h *History) {
			deadCanary(h)
			h.Drain("n1")
		}, DrainUntil(judge.UntilHealthy), "done>done", ""},
		{"one that was healthy in a paused deployment", model.Service, 1, func(h *History) {
			h.Fail(h.Run("old", 0, "n1"))
			h.State.Detail.Deployments = []*model.Deployment{{ID: "d", Status: model.DeploymentPaused}}
		}, following, "waiting>waiting reschedule-pending", `until deployment "d" ends`},
		{"one whose replacement was collected", model.Service, 1, func(h *History) {
			second := h.Reschedule(h.Fail(h.Run("old", 0, "n1")), "second", "n2")
			h.Start(h.Reschedule(h.Fail(second), "third", "n3"))
			h.Collect(second)
		}, following, "waiting>failed alloc-gone", "garbage-collected"},
	})
}
