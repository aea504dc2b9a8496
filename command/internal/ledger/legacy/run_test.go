package legacy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func storedRun(t *testing.T, name string) map[string]string {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".json")
	var variable cluster.Variable
	if err := errors.Join(err, json.Unmarshal(text, &variable)); err != nil {
		t.Fatal(err)
	}
	return variable.Items
}

func TestTheRunsOfBothReleasesAreReadWhole(t *testing.T) {
	const failed = `n2 executing "failed" "hook-failed" held; n3 pending "" ""; n1 pending "" ""`
	for name, want := range map[string]string{
		"30006b2/var-run-failed":     `exec 1, verify 0, []; ` + failed,
		"30006b2/var-run-restarting": `exec 0, verify 0, [agent]; n1 restarting "done" "" held, up 543`,
		"61d151b/var-run-failed":     `exec 1, verify 1, [none]; ` + failed,
		"61d151b/var-run-restarting": `exec 1, verify 0, [host]; n1 restarting "done" "timeout" held, up 584`,
		"61d151b/var-run-stopped":    `exec 1, verify 0, [none]; n2 done "done" ""; n1 pending "" ""`,
	} {
		run, err := Run(storedRun(t, name))
		if err := errors.Join(err, FinishRun(t.Context(), nil, "", &run)); err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprintf("exec %d, verify %d, %v", run.Commands["exec"].Count, run.Commands["verify"].Count,
			run.Choices["wait-restart"])
		for _, target := range run.Targets {
			got += fmt.Sprintf("; %s %s %q %q", target.Name, target.Phase, target.Hook, target.Failure)
			if target.Cordoned {
				got += " held"
			}
			if target.Before != (model.Baseline{}) {
				got += fmt.Sprint(", up ", target.Before.Uptime)
			}
		}
		if got != want || run.Closed || len(run.Selection) != 64 {
			t.Errorf("%s:\n got %s\nwant %s\n%+v", name, got, want, run)
		}
	}
}

func TestAHookThatAnEarlierReleaseWasRunningCountsAsCutOff(t *testing.T) {
	items := storedRun(t, "61d151b/var-run-failed")
	items["nodes"] = `[{"ID": "a", "Phase": "executing"}]`
	if run, err := Run(items); err != nil || run.Targets[0].Hook != model.HookCutOff {
		t.Errorf("got %+v, %v", run, err)
	}
}

func TestADamagedRunIsRefused(t *testing.T) {
	for _, item := range []string{"pages", "nodes", "hooks"} {
		items := storedRun(t, "61d151b/var-run-failed")
		items[item] = "{}x"
		if _, err := Run(items); !errors.Is(err, ErrRunDamaged) {
			t.Errorf("%s: got %v", item, err)
		}
	}
}
