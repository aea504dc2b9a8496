package fit

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAdmitPassesOnlyWhatItsPreflightAllows(t *testing.T) {
	unplaced := verdict.Of(verdict.Unplaced, verdict.Because(verdict.CodeDoesNotFit, verdict.Subject{JobID: "web"}, "no room"))
	fault := verdict.Because(verdict.CodeDenied, verdict.Subject{}, "denied")
	for name, c := range map[string]struct {
		forecast     Forecast
		auto, strict verdict.State
	}{
		"fits":             {Forecast{Verdict: verdict.Passed()}, verdict.Done, verdict.Done},
		"no plan":          {Forecast{Fault: &fault}, verdict.Done, verdict.Failed},
		"nothing was seen": {Forecast{}, verdict.Done, verdict.Failed},
		"no room":          {Forecast{Verdict: unplaced, Fits: []Group{{Status: DoesNotFit}}}, verdict.Done, verdict.Unplaced},
		"a stranded disk": {Forecast{Verdict: unplaced, Fits: []Group{{Status: DoesNotFit, MigratingDisk: true, KeepsData: true}}},
			verdict.Unplaced, verdict.Unplaced},
	} {
		for preflight, want := range map[Preflight]verdict.State{
			PreflightOff: verdict.Done, PreflightAuto: c.auto, PreflightStrict: c.strict,
		} {
			if got := Admit(c.forecast, preflight).Outcome(); got != want {
				t.Errorf("%s under %s: %s, want %s", name, preflight, got, want)
			}
		}
	}
}
