package restart

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestASystemJobIsNotEvaluatedWhileAnOlderVersionServes(t *testing.T) {
	job := &model.Job{ID: "ingress", Type: model.System, Version: 2, TaskGroups: []*model.TaskGroup{group}}
	fallen := []*model.Allocation{{ID: "a", TaskGroup: "g", JobVersion: 2, ClientStatus: model.ClientFailed}}
	for serving, want := range map[uint64]verdict.State{1: verdict.Failed, 2: verdict.Done} {
		live := []*model.Allocation{{ID: "b", TaskGroup: "g", JobVersion: serving}}
		if got := BeyondRestart(judge.JobDetail{Job: job}, fallen, live, verdict.Names{}).Outcome(); got != want {
			t.Errorf("beside version %d: %s, want %s", serving, got, want)
		}
	}
}
