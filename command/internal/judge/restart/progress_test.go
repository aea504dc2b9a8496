package restart

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

var group = &model.TaskGroup{
	Name: "g", Count: 1,
	Migrate: model.MigrateStrategy{HealthCheck: "task_states", MinHealthyTime: time.Second, HealthyDeadline: time.Minute},
	Tasks: []*model.Task{
		{Name: "init", Lifecycle: &model.Lifecycle{Hook: "prestart"}},
		{Name: "main"},
		{Name: "proxy", Lifecycle: &model.Lifecycle{Hook: "prestart", Sidecar: true}},
		{Name: "save", Lifecycle: &model.Lifecycle{Hook: "poststop"}},
	},
}

func TestWhichTasksMustStartAgain(t *testing.T) {
	for _, c := range []struct {
		scope model.RestartScope
		want  []string
	}{
		{model.RestartScope{}, []string{"main", "proxy"}},
		{model.RestartScope{AllTasks: true}, []string{"init", "main", "proxy"}},
		{model.RestartScope{Tasks: []string{"other", "proxy"}}, []string{"proxy"}},
	} {
		if got := Tasks(c.scope, group); !slices.Equal(got, c.want) {
			t.Errorf("%+v: %v, want %v", c.scope, got, c.want)
		}
	}
}

// run is a task's state after some events, each of which is a second later.
func run(kinds ...model.EventType) (state model.TaskState) {
	for i, kind := range kinds {
		at := time.Unix(int64(i+1), 0)
		state.Events = append(state.Events, model.TaskEvent{Type: kind, Time: at.UnixNano(), ExitCode: 1})
		switch kind {
		case model.EventStarted:
			state.State = model.TaskRunning
			state.StartedAt = at
		case model.EventRestarting:
			state.State = model.TaskPending
			state.Restarts++
		}
	}
	return state
}

func TestARestartIsProvedForEachTask(t *testing.T) {
	first := []model.EventType{model.EventStarted}
	asked := []model.EventType{model.EventRestartSignaled, model.EventTerminated, model.EventRestarting, model.EventStarted}
	crash := asked[1:]
	waiting := slices.Concat(first, crash[:2])
	for name, c := range map[string]struct {
		before, main, proxy []model.EventType
		waited              time.Duration
		want                verdict.Code
	}{
		"both are back":            {main: asked, proxy: asked},
		"the servers lag":          {want: verdict.CodeAllocPending},
		"one never restarts":       {main: asked, waited: 2 * time.Minute, want: verdict.CodeAllocStuck},
		"a crash follows":          {main: slices.Concat(asked, crash), proxy: asked, want: verdict.CodeTaskFailed},
		"a template restarts it":   {main: slices.Concat(asked, asked), proxy: asked},
		"it was waiting to start":  {before: waiting, main: first, proxy: asked},
		"and crashes as it had to": {before: waiting, main: slices.Concat(first, crash), proxy: asked, want: verdict.CodeTaskFailed},
	} {
		if c.before == nil {
			c.before = first
		}
		job := &model.Job{ID: "web", Type: model.Service, TaskGroups: []*model.TaskGroup{group}}
		a := &model.Allocation{
			ID: "a", JobID: "web", JobType: model.Service, TaskGroup: "g", Job: job,
			DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning,
			TaskStates: map[string]model.TaskState{"main": run(c.before...), "proxy": run(first...)},
		}
		sent := map[string]model.SentRestart{"a": {Before: Before(model.RestartScope{}, a)}}
		a.TaskStates = map[string]model.TaskState{
			"main": run(slices.Concat(c.before, c.main)...), "proxy": run(slices.Concat(first, c.proxy)...),
		}
		state := &judge.JobState{
			Key: job.Key(), Allocations: []*model.Allocation{a}, Specs: map[uint64]*model.Job{0: job}, Detail: &judge.JobDetail{Job: job},
			DeploymentOf: map[judge.Revision]string{judge.RevisionOf(a): ""},
		}
		evidence := &judge.Evidence{Jobs: judge.Jobs{job.Key(): state}, Vitals: map[string]judge.Vitals{"a": {Up: time.Minute}}}
		snapshot := Snapshot{Job: job.Key(), Restart: model.Restart{Sent: sent}, Waited: map[string]time.Duration{"a": c.waited}}

		progress := Follow(evidence, snapshot, drained.Goal{Goal: judgetest.StandardGoal(judge.UntilHealthy)})
		var got verdict.Code
		for _, reason := range progress.Verdict.Reasons() {
			got = reason.Code
		}
		if got != c.want || (len(progress.Healthy) == 1) != (c.want == "") {
			t.Errorf("%s: %q with %v healthy, want %q", name, got, progress.Healthy, c.want)
		}
	}
}
