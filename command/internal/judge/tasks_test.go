package judge_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// lifeOf gives a task's state from its events, a word each, the first at a time.
func lifeOf(start int64, words string) model.TaskState {
	state := model.TaskState{State: model.TaskPending}
	for i, word := range strings.Fields(words) {
		event := map[string]model.TaskEvent{
			"setup": {Type: model.EventSetup}, "start": {Type: model.EventStarted}, "kill": {Type: model.EventKilling},
			"exit":  {Type: model.EventTerminated},
			"crash": {Type: model.EventTerminated, ExitCode: 3}, "restart": {Type: model.EventRestarting},
			"leader": {Type: "Leader Task Dead"}, "main": {Type: "Main Tasks Dead"}, "dead": {Type: model.EventKilled},
			"rpc": {
				Type: model.EventTerminated, ExitCode: -1, Details: model.EventDetails{ExitMessage: "executor: error waiting on process"},
			},
			"eof": {Type: model.EventTerminated, Details: model.EventDetails{ExitMessage: "unexpected EOF"}},
		}[word]
		event.Time = start + int64(i)
		state.Events = append(state.Events, event)
		switch word {
		case "start":
			state.State = model.TaskRunning
			state.StartedAt = time.Unix(1, 0)
		case "restart":
			state.State = model.TaskPending
			state.Failed = false
		case "exit", "crash", "eof", "rpc", "dead":
			state.State = model.TaskDead
			state.Failed = word == "crash"
		}
	}
	return state
}

// mix gives an allocation and its group from lines of "kind: events". A kind is a
// lifecycle hook or "main", with "+sidecar" and "+leader" as needed.
func mix(jobType model.JobType, status model.ClientStatus, tasks ...string) (*model.Allocation, *model.TaskGroup) {
	a := &model.Allocation{
		ID: "a", JobType: jobType, DesiredStatus: model.DesiredRun, ClientStatus: status, TaskStates: map[string]model.TaskState{},
	}
	group := &model.TaskGroup{}
	for i, line := range tasks {
		kind, events, _ := strings.Cut(line, ":")
		traits := strings.Split(kind, "+")
		task := &model.Task{Name: kind, Leader: slices.Contains(traits, "leader")}
		if traits[0] != "main" {
			task.Lifecycle = &model.Lifecycle{Hook: traits[0], Sidecar: slices.Contains(traits, "sidecar")}
		}
		group.Tasks = append(group.Tasks, task)
		a.TaskStates[kind] = lifeOf(int64(100*(i+1)), events)
	}
	return a, group
}

func TestWhichMixesAreComplete(t *testing.T) {
	for want, mixes := range map[bool][][]string{
		true: {
			{"main: start exit"},
			{"main: start exit kill"},
			{"main: start crash restart start exit"},
			{"prestart: start exit", "main: start exit", "poststart: start exit", "poststop: start exit"},
			{"prestart+sidecar: start main kill exit", "main: start exit"},
			{"prestart+sidecar+leader: start main kill exit", "main: start exit"},
			{"main+leader: start exit", "main: start leader kill exit"},
			{"main+leader: start exit", "main: setup leader kill dead", "poststart: leader kill dead"},
			{"main: start leader kill exit", "poststart+leader: start exit"},
		},
		false: {
			{"main: start kill exit"},
			{"main: start kill exit kill"},
			{"main: setup kill start exit"},
			{"main: start exit restart kill dead"},
			{"main: start eof"},
			{"prestart+sidecar+leader: start kill exit", "main: start leader kill exit"},
			{"main+leader: start kill exit", "main: start leader kill exit"},
			{"main+leader: start kill exit", "main: start exit"},
			{"prestart+leader: start exit", "main: leader kill dead"},
			{"prestart+sidecar: start main kill exit", "main: start kill exit"},
			{"main: start exit", "poststart: start kill exit"},
			{"main: start exit", "poststop: start kill exit"},
			{"main: start exit", "poststop: dead"},
			{"main+leader: start exit", "poststop: start kill exit"},
		},
	} {
		for _, tasks := range mixes {
			if got := judge.Succeeded(mix(model.Batch, model.ClientComplete, tasks...)); got != want {
				t.Errorf("%q: complete is %t", tasks, got)
			}
		}
	}
}

func TestWhichMixesRun(t *testing.T) {
	for want, mixes := range map[bool][][]string{
		true: {
			{"prestart: start exit", "main: start", "poststart: start", "poststop:"},
			{"main: start", "poststop+sidecar:"},
			{"main: start kill exit restart start"},
		},
		false: {
			{"prestart: start", "main:"},
			{"main: start", "poststart+sidecar: setup"},
			{"prestart+sidecar: start crash restart", "main: start"},
			{"main: start leader kill", "poststart+leader: start exit"},
			{"main+leader: start exit", "main: start"},
			{"main: start exit", "poststop: start"},
		},
	} {
		for _, tasks := range mixes {
			for _, jobType := range []model.JobType{model.Service, model.Batch} {
				if got := judge.TasksUp(mix(jobType, model.ClientRunning, tasks...)); got != want {
					t.Errorf("%s %q: running is %t", jobType, tasks, got)
				}
			}
		}
	}
}

func TestHowMixesStop(t *testing.T) {
	const killed = "main: start kill exit"
	for _, c := range []struct {
		status model.ClientStatus
		tasks  []string
		purged bool
		want   string
		says   string
	}{
		{model.ClientComplete, []string{killed, "poststop: setup start exit"}, false, "done>done", ""},
		{model.ClientFailed, []string{killed, "poststop: setup start crash"}, false,
			"done>done !task-failed", `task "poststop" failed`},
		{model.ClientRunning, []string{killed, "poststop: setup start"}, false,
			"waiting>waiting alloc-stopping", `waits for task "poststop"`},
		{model.ClientFailed, []string{"main: setup start crash", "poststop: setup"}, false,
			"waiting>waiting alloc-stopping", `waits for task "poststop"`},
		{model.ClientFailed, []string{"main: setup start crash", "poststop:"}, false, "waiting>done !stop-unseen", ""},
		{model.ClientComplete, []string{"main: start kill eof"}, false, "done>done !task-may-run", "unexpected EOF"},
		{model.ClientComplete, []string{"main: start kill rpc dead"}, false, "done>done", ""},
		{model.ClientComplete, []string{"main: start rpc kill dead"}, false, "done>done !task-may-run", "error waiting on process"},
		{model.ClientRunning, []string{"main: start"}, true, "waiting>done !stop-unseen", ""},
		{model.ClientRunning, []string{"main: start", "poststop:"}, true, "failed>failed stop-unbounded", `poststop task "poststop"`},
	} {
		a, group := mix(model.Service, c.status, c.tasks...)
		a.DesiredStatus = model.DesiredStop
		j := judge.NewJudgement(&judge.Evidence{}, judge.Goal{})
		var part verdict.Part
		if c.purged {
			part = j.Unseen(a, group, nil, "was purged")
		} else {
			part = j.Stopping(a)
		}
		j.Add(part)
		if Summary(j.Found) != c.want || !Tells(j.Found, c.says) {
			t.Errorf("%q: got %q, want %q\n%+v", c.tasks, Summary(j.Found), c.want, j.Found)
		}
	}
}
