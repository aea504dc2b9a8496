package judge_test

import (
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestASlowStartNamesItsCause(t *testing.T) {
	const starting = "waiting>waiting alloc-pending"
	TellStories(t, []Story{
		{"the old one has yet to stop", model.Service, 1, func(h *History) {
			old := h.Run("old", 0, "n1")
			old.DesiredStatus = model.DesiredStop
			h.Link(old, "new", "n2")
		}, FirstAllocation(judge.UntilRunning, "main", true), starting, `waits for "old" on "n1" to stop`},
		{"an image that cannot be pulled", model.Service, 1, func(h *History) {
			a := h.Place("a", 0, "n1")
			h.Event(a, model.TaskPending, model.TaskEvent{Type: model.EventDriverFailure, DisplayMessage: "Failed to pull"})
			task := a.TaskStates["main"]
			task.Restarts = 1
			a.TaskStates["main"] = task
		}, FirstAllocation(judge.UntilRunning, "main", false), starting,
			`restarting task "main", which ended with Driver Failure: Failed to pull`},
	})
}
