package rollout_test

import (
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAnEvaluationThatPlacedNothing(t *testing.T) {
	const complete = model.EvalComplete
	stop := func(index uint64) model.Evaluation {
		return model.Evaluation{TriggeredBy: model.TriggerDeregister, Status: complete, CreateIndex: index, SnapshotIndex: index}
	}
	for name, c := range map[string]struct {
		jobType       model.JobType
		target, other model.Evaluation
		want          verdict.State
	}{
		"and was stopped later": {model.Service, model.Evaluation{Status: complete, SnapshotIndex: 20}, stop(21), verdict.Done},
		"after a stop":          {model.Service, model.Evaluation{Status: complete, SnapshotIndex: 22}, stop(21), verdict.Failed},
		"closed by a purge":     {model.Service, model.Evaluation{Status: complete, ModifyIndex: 21}, stop(21), verdict.Failed},
		"cancelled for a stop":  {model.Service, model.Evaluation{Status: model.EvalCanceled}, stop(21), verdict.Failed},
		"and put a reschedule off": {
			model.Service, model.Evaluation{Status: complete},
			model.Evaluation{Status: model.EvalPending, PreviousEval: "target", WaitUntil: time.Unix(1, 0)}, verdict.Waiting,
		},
		"cancelled for a node's, and its system job runs nowhere": {
			model.System, model.Evaluation{Status: model.EvalCanceled, TriggeredBy: model.TriggerRegister},
			model.Evaluation{Status: complete, TriggeredBy: "node-update", CreateIndex: 21, SnapshotIndex: 21}, verdict.Unplaced,
		},
	} {
		state, _ := FinishedJob(c.jobType)
		state.Allocations = nil
		c.target.ID = "target"
		c.target.CreateIndex = 20
		c.other.ID = "other"
		state.Detail.Evaluations = []*model.Evaluation{&c.target, &c.other}
		for _, eval := range state.Detail.Evaluations {
			eval.Namespace = state.Key.Namespace
			eval.JobID = state.Key.ID
			eval.Type = c.jobType
		}
		evidence := &judge.Evidence{Jobs: judge.Jobs{state.Key: state}, Fleet: judge.Fleet{Listed: true}}
		v, _ := rollout.Evaluations(evidence, rollout.EvaluationSnapshot{
			Targets:     []*model.Evaluation{&c.target},
			Evaluations: map[model.JobKey][]*model.Evaluation{state.Key: state.Detail.Evaluations},
		}, judge.Goal{Until: judge.UntilPlaced})
		if got := AfterGrace(v).State(false); got != c.want {
			t.Errorf("%s: %s, want %s: %+v", name, got, c.want, v.Reasons())
		}
	}
}
