package judge

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestAFailureThatNoEvaluationFollowsUp(t *testing.T) {
	deadCanary := func(h *history) {
		h.fail(h.start(canaryOn(h, "canary", "n1")))
		h.state.Detail.Deployments = []*model.Deployment{{ID: "d", Status: "running", TaskGroups: map[string]model.DeploymentGroup{"g": {DesiredCanaries: 1}}}}
	}
	const deadEnd = "waiting>failed alloc-failed"
	following := firstAllocation(UntilHealthy, "", true)
	tellStories(t, []story{
		{"a canary that was healthy, followed", model.Service, 1, deadCanary, following, deadEnd, "nomad deployment fail -namespace=default d"},
		{"a canary that was healthy, in its job", model.Service, 1, deadCanary, jobUntil("j", UntilCanaries), deadEnd, "neither replace nor promote"},
		{"a canary that was healthy, in its deployment", model.Service, 1, deadCanary, jobUntil("j", UntilHealthy), deadEnd + " deployment-active", "neither replace nor promote"},
		{"a canary that was healthy, before a drain", model.Service, 1, func(h *history) {
			deadCanary(h)
			h.drain("n1")
		}, drainUntil(UntilHealthy), "done>done", ""},
		{"one that was healthy in a paused deployment", model.Service, 1, func(h *history) {
			h.fail(h.run("old", 0, "n1"))
			h.state.Detail.Deployments = []*model.Deployment{{ID: "d", Status: model.DeploymentPaused}}
		}, following, "waiting>waiting reschedule-pending", `until deployment "d" ends`},
		{"one whose replacement was collected", model.Service, 1, func(h *history) {
			second := h.reschedule(h.fail(h.run("old", 0, "n1")), "second", "n2")
			h.start(h.reschedule(h.fail(second), "third", "n3"))
			h.collect(second)
		}, following, "waiting>failed alloc-gone", "garbage-collected"},
	})
}
