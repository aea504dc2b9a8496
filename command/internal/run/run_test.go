package run

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

var phases = []model.Phase{
	model.PhaseDraining, model.PhaseExecuting, model.PhaseRestarting, model.PhaseRestoring, model.PhaseSoaking,
}

func describe(t model.Target) string {
	return strings.Join(strings.Fields(fmt.Sprint(t.Phase, " ", t.Hook, " unsound=", t.Unsound())), " ")
}

func TestWhereATargetResumes(t *testing.T) {
	for _, test := range []struct {
		phase model.Phase
		hook  model.HookState
		retry bool
		want  string
	}{
		{model.PhasePending, model.HookNotBegun, false, "draining unsound=false"},
		{model.PhaseExecuting, model.HookNotBegun, false, "draining unsound=false"},
		{model.PhaseExecuting, model.HookRunning, false, "draining cut-off unsound=true"},
		{model.PhaseExecuting, model.HookFailed, false, "executing failed unsound=true"},
		{model.PhaseExecuting, model.HookFailed, true, "draining unsound=true"},
		{model.PhaseRestarting, model.HookCutOff, false, "restarting cut-off unsound=true"},
		{model.PhaseRestarting, model.HookDone, false, "restarting done unsound=false"},
		{model.PhaseSoaking, model.HookDone, false, "restoring done unsound=false"},
		{model.PhaseVerifying, model.HookDone, false, "restoring done unsound=false"},
		{model.PhaseDone, model.HookDone, true, "draining unsound=true"},
	} {
		target := model.Target{Phase: test.phase, Hook: test.hook}
		rewind(&target, phases, test.retry)
		if got := describe(target); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}

func TestWhatAFailureLeaves(t *testing.T) {
	timeout := verdict.Reason{Code: verdict.CodeTimeout}
	unanswered := verdict.Of(verdict.Waiting, verdict.Reason{Code: verdict.CodeHookCutOff}).Abort(timeout)
	for _, test := range []struct {
		phase model.Phase
		hook  model.HookState
		v     verdict.Verdict
		want  string
	}{
		{model.PhaseDraining, model.HookNotBegun, verdict.Of(verdict.Failed, timeout), "draining unsound=false"},
		{model.PhaseRestarting, model.HookCutOff, unanswered, "executing failed unsound=true"},
		{model.PhaseRestarting, model.HookDone, verdict.Of(verdict.Failed, timeout), "restarting done unsound=true"},
		{model.PhaseRestoring, model.HookNotBegun, verdict.Of(verdict.Failed, timeout), "restoring unsound=true"},
	} {
		target := model.Target{Phase: test.phase, Hook: test.hook}
		fail(&target, test.v)
		if got := describe(target); got != test.want || target.Failure == "" {
			t.Errorf("%s: got %s, with failure %q", test.want, got, target.Failure)
		}
	}
}

func TestATargetThatFailedIsUnsoundUntilItIsDone(t *testing.T) {
	target := model.Target{Phase: model.PhaseRestoring, Hook: model.HookDone, Suspect: true, Failure: "timeout"}
	for _, want := range []string{"soaking done unsound=true", "done done unsound=false"} {
		pass(&target, after(phases, target.Phase))
		if got := describe(target); got != want || target.Failure != "" {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

// A resume of a run that release 61d151b began must recognise its hook.
func TestDigestsAreThoseOfTheLastRelease(t *testing.T) {
	line := Line{Commands: map[string][]string{hookFlag: {"true"}}}
	if got := line.digests("reboot")[hookFlag].Digest; got != "a7f18ccb1ac2678cc3425a8e1045b6f819268db9a1dcd721d1973ed87c31fa05" {
		t.Error(got)
	}
}

func TestBatchSize(t *testing.T) {
	for text, want := range map[string]int{"3": 3, " 25% ": 10, "1%": 1, "100%": 40, "0": 0, "101%": 0, "-1": 0, "a": 0, "%": 0} {
		size, err := ParseBatchSize(text)
		if (err != nil) != (want == 0) || (err == nil && size.Of(40) != want) {
			t.Errorf("%q: got %d, %v", text, size.Of(40), err)
		}
	}
}

func TestRunIDs(t *testing.T) {
	for id, valid := range map[string]bool{"may_1-a": true, "": false, "a/b": false, "a b": false, strings.Repeat("a", 65): false} {
		if (CheckID(id) == nil) != valid {
			t.Errorf("%q: got %v", id, CheckID(id))
		}
	}
}
