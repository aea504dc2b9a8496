package judge

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestASlowStartNamesItsCause(t *testing.T) {
	const starting = "waiting>waiting alloc-pending"
	tellStories(t, []story{
		{"the old one has yet to stop", model.Service, 1, func(h *history) {
			old := h.run("old", 0, "n1")
			old.DesiredStatus = model.DesiredStop
			h.link(old, "new", "n2")
		}, firstAllocation(UntilRunning, "main", true), starting, `waits for "old" on "n1" to stop`},
		{"an image that cannot be pulled", model.Service, 1, func(h *history) {
			a := h.place("a", 0, "n1")
			h.event(a, model.TaskPending, model.TaskEvent{Type: model.EventDriverFailure, DisplayMessage: "Failed to pull"})
			task := a.TaskStates["main"]
			task.Restarts = 1
			a.TaskStates["main"] = task
		}, firstAllocation(UntilRunning, "main", false), starting, `restarting task "main", which ended with Driver Failure: Failed to pull`},
	})
}
