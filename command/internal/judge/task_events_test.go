package judge

import (
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestTheQuotedEventExplains(t *testing.T) {
	a := &model.Allocation{TaskStates: map[string]model.TaskState{
		"main":     {State: model.TaskPending, Events: []model.TaskEvent{{Type: model.EventReceived}, {Type: model.EventSetup}}},
		"poststop": {State: model.TaskPending, Events: []model.TaskEvent{{Type: model.EventReceived}}},
	}}
	state := a.TaskStates["main"]
	for range 3 {
		state.Events = append(state.Events,
			model.TaskEvent{Type: "Driver", DisplayMessage: "Downloading image", Time: 200},
			model.TaskEvent{Type: model.EventDriverFailure, DisplayMessage: "Failed to pull", Time: 201},
			model.TaskEvent{Type: model.EventRestarting, Time: 202})
	}
	a.TaskStates["main"] = state
	if got := lastEvent(a); got != `Driver Failure: Failed to pull (task "main")` {
		t.Errorf("the last event is %q", got)
	}
	if got := strings.Join(taskEvents(a, "main"), "\n"); strings.Count(got, "Failed to pull") != 1 ||
		strings.Contains(got, "Task Setup") {
		t.Errorf("the events are %q", got)
	}
}
