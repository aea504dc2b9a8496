package monitor

import (
	"encoding/json"
	"math"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestJSONKeepsTabsAndDefusesTheRest(t *testing.T) {
	p := monitored(t, Options{JSON: true},
		"id\t12 \\n \x1b\u009b\u202eend", func(*Monitor) verdict.Verdict { return verdict.Passed() })
	var got noteResults
	if err := json.Unmarshal([]byte(p.stdout), &got); err != nil || got.Note != "id\t12 \\n \u202eend" {
		t.Errorf("got %q, %v", got.Note, err)
	}
	if strings.Contains(p.stdout, "\u202e") {
		t.Errorf("the override is not escaped in %q", p.stdout)
	}
}

type unwritable struct {
	noteResults
	Number float64
}

func TestResultsThatCannotBeWrittenAreAFailure(t *testing.T) {
	var stdout, stderr strings.Builder
	streams := NewStreams(&stdout, &stderr)
	m := New(streams.Ui(), streams, Options{JSON: true})
	code := m.Close(t.Context(), "test", verdict.Passed(), unwritable{Number: math.NaN()})
	var got struct {
		ExitCode int
		Reasons  []struct{ Code verdict.Code }
	}
	err := json.Unmarshal([]byte(stdout.String()), &got)
	if err != nil || code != 1 || got.ExitCode != 1 || len(got.Reasons) != 1 || got.Reasons[0].Code != verdict.CodeInternal {
		t.Errorf("got exit code %d, %v and %s", code, err, stdout.String())
	}
}
