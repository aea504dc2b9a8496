package rollout_test

import (
	"slices"
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAJobIsDoneOnlyOnEvidence(t *testing.T) {
	doubts := map[string]func(*judge.JobState, *model.Allocation){
		"no allocation":          func(s *judge.JobState, _ *model.Allocation) { s.Allocations = nil },
		"no detail":              func(s *judge.JobState, _ *model.Allocation) { s.Detail = nil },
		"purged":                 func(s *judge.JobState, _ *model.Allocation) { s.Detail.Job = nil },
		"a pending evaluation":   func(s *judge.JobState, _ *model.Allocation) { s.Detail.Evaluations[0].Status = model.EvalPending },
		"a namesake's work":      func(_ *judge.JobState, a *model.Allocation) { a.CreateIndex = 5 },
		"an older version's":     func(_ *judge.JobState, a *model.Allocation) { a.JobVersion = 0 },
		"an unknown status":      func(_ *judge.JobState, a *model.Allocation) { a.ClientStatus = "new-in-nomad-3" },
		"no task states":         func(_ *judge.JobState, a *model.Allocation) { a.TaskStates = nil },
		"failed, though healthy": func(_ *judge.JobState, a *model.Allocation) { a.ClientStatus = model.ClientFailed },
		"lost": func(_ *judge.JobState, a *model.Allocation) {
			a.ClientStatus = model.ClientLost
			a.DesiredStatus = model.DesiredStop
		},
	}
	for _, jobType := range []model.JobType{model.Service, model.Batch, model.System, model.Sysbatch} {
		ask := func(change func(*judge.JobState, *model.Allocation)) verdict.State {
			state, a := FinishedJob(jobType)
			target := rollout.JobTarget{Job: state.Detail.Job, Until: rollout.DefaultUntil(jobType)}
			change(state, a)
			return AfterGrace(rollout.Jobs(&judge.Evidence{
				Jobs: judge.Jobs{state.Key: state}, Fleet: judge.Fleet{Listed: true, Denied: true}, Vitals: Answering(a),
			}, rollout.JobSnapshot{Targets: []rollout.JobTarget{target}}, judge.Goal{})).State(false)
		}
		if got := ask(func(*judge.JobState, *model.Allocation) {}); got != verdict.Done {
			t.Errorf("%s: %v, want done", jobType, got)
		}
		for name, change := range doubts {
			if ask(change) == verdict.Done {
				t.Errorf("%s job with %s is done", jobType, name)
			}
		}
	}
}

func TestAnOOMKillIsNamed(t *testing.T) {
	state, a := FinishedJob(model.Batch)
	a.ClientStatus = model.ClientFailed
	a.TaskStates["main"] = model.TaskState{State: model.TaskDead, Failed: true, Events: []model.TaskEvent{
		{Type: model.EventTerminated, ExitCode: 137, Details: model.EventDetails{OOMKilled: "true"}},
	}}
	v := rollout.Jobs(&judge.Evidence{Jobs: judge.Jobs{state.Key: state}},
		rollout.JobSnapshot{Targets: []rollout.JobTarget{{state.Detail.Job, judge.UntilComplete}}}, judge.Goal{})
	if reason := v.Reasons()[0]; !judge.Results(v)[0].Tasks[0].OOMKilled ||
		!slices.Contains(reason.Details, `Task "main" ended with an OOM kill (exit code 137)`) {
		t.Fatalf("%+v", reason)
	}
}
