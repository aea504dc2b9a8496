package judge

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestStanding(t *testing.T) {
	written := time.Date(2026, 5, 1, 10, 0, 0, 0, time.UTC)
	roll := model.Holder{Command: model.CommandRoll, RunID: "may"}
	cordon := &model.Hold{Holder: roll, WasEligible: true, Index: 10, CordonBy: written.Add(time.Minute)}
	stored := func(hold *model.Hold) string { return model.NodeRecord{Revision: 1, Hold: hold}.Encode() }
	event := func(message string, index uint64, after time.Duration) model.NodeEvent {
		return model.NodeEvent{Message: message, CreateIndex: index, Timestamp: written.Add(after)}
	}
	out := event(eventIneligible, 11, 0)
	drain := []model.NodeEvent{out, event(eventDrainSet, 12, 0), event(eventDrainComplete, 13, 0)}
	format1 := map[string]string{"nomad-ext.version": "1", "nomad-ext.was-eligible": "true", "nomad-ext.ignore-system": "false"}
	for name, c := range map[string]struct {
		record string
		drain  map[string]string
		events []model.NodeEvent
		// holder is the command that holds the node, if any.
		holder string
	}{
		"no drain yet":                          {stored(cordon), nil, []model.NodeEvent{out}, model.CommandRoll},
		"died first, and an operator cordoned":  {stored(cordon), nil, []model.NodeEvent{event(eventIneligible, 11, time.Hour)}, ""},
		"returned, and taken out again at once": {stored(cordon), nil, []model.NodeEvent{out, event(eventEligible, 12, 0), event(eventIneligible, 13, 0)}, ""},
		"drained by somebody else":              {stored(cordon), map[string]string{"message": "disk"}, drain, ""},
		"drained by the first release's unit":   {stored(cordon), format1, drain, model.CommandRoll},
		"the first release's drain alone":       {"", format1, drain, model.CommandDrain},
		"a stale record under a later drain":    {stored(cordon), format1, append([]model.NodeEvent{event(eventEligible, 11, 0)}, drain[1:]...), model.CommandDrain},
		"its events have gone":                  {stored(cordon), nil, slices.Repeat([]model.NodeEvent{event("Mount volume", 20, 0)}, keptEvents), ""},
		"released, and left ineligible":         {stored(&model.Hold{Holder: roll, Index: 13, Released: true}), format1, drain, ""},
		"a record from a newer release":         {`{"Version":3}`, format1, drain, ""},
	} {
		node := &model.Node{SchedulingEligibility: model.Ineligible, Events: c.events}
		if c.drain != nil {
			node.LastDrain = &model.LastDrain{Status: model.DrainComplete, Meta: c.drain}
		}
		meta := map[string]string{model.RecordKey: c.record}
		standing := StandingOf(node, meta)
		holder := ""
		if standing.Hold != nil {
			holder = standing.Hold.Holder.Command
		}
		if holder != c.holder || (standing.Why == "") != (holder != "") {
			t.Errorf("%s: held by %q, want %q (%s)", name, holder, c.holder, standing.Why)
		}
		node.SchedulingEligibility = model.Eligible
		if StandingOf(node, meta).Hold != nil {
			t.Errorf("%s: an eligible node is held", name)
		}
	}
}

func TestOnlyADrainThatFormat1DescribesHasThatFormat(t *testing.T) {
	web := []model.JobKey{{Namespace: "default", ID: "web"}}
	for _, c := range []struct {
		record model.NodeRecord
		format string
	}{
		{model.NodeRecord{Hold: &model.Hold{Holder: model.Holder{Command: model.CommandDrain}, Drivers: []string{"docker"}}}, "1"},
		{model.NodeRecord{Hold: &model.Hold{Holder: model.Holder{Command: model.CommandRoll}}}, "2"},
		{model.NodeRecord{Hold: &model.Hold{Turn: "default"}}, "2"},
		{model.NodeRecord{Hold: &model.Hold{Surged: web}}, "2"},
		{model.NodeRecord{Hold: &model.Hold{}, LostDisks: []model.LostDisk{{AllocID: "a"}}}, "2"},
	} {
		c.record.Revision = 1
		meta := model.DrainMark{Record: c.record}.Meta()
		mark, err := model.ParseDrainMark(meta)
		if err != nil || meta["nomad-ext.version"] != c.format || mark.Record.Encode() != c.record.Encode() {
			t.Errorf("%v, with %v; want format %s", err, meta, c.format)
		}
	}
}

func TestASurgesOwnChangesAreToldFromOthers(t *testing.T) {
	const policy = `{"Attempts":1}`
	job := func(version, count int, reschedule, env string) (job map[string]json.RawMessage) {
		text := fmt.Sprintf(`{"Version":%d,"TaskGroups":[{"Name":"g","Count":%d,"ReschedulePolicy":%s,"Tasks":[{"Env":%s}]}]}`, version, count, reschedule, env)
		if err := json.Unmarshal([]byte(text), &job); err != nil {
			t.Fatal(err)
		}
		return job
	}
	surge := model.Surge{Counts: map[string]model.SurgeCount{"g": {Original: 1, Raised: 2}}}
	for name, c := range map[string]struct {
		current map[string]json.RawMessage
		want    SurgeChanges
	}{
		"raised":                 {job(1, 2, "null", "{}"), SurgeChanges{}},
		"put back":               {job(2, 1, "null", "null"), SurgeChanges{}},
		"our policy":             {job(2, 2, policy, "null"), SurgeChanges{Policy: true}},
		"another count":          {job(1, 3, "null", "null"), SurgeChanges{Foreign: true}},
		"another policy":         {job(2, 2, `{"Attempts":2}`, "null"), SurgeChanges{Foreign: true}},
		"our count, another env": {job(1, 2, "null", `{"A":"b"}`), SurgeChanges{Foreign: true}},
		"no longer kept":         {nil, SurgeChanges{Foreign: true}},
	} {
		if got := CompareSurged(job(0, 1, "null", "null"), c.current, surge, json.RawMessage(policy)); got != c.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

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
		"no room":          {Forecast{Verdict: unplaced, Fits: []Fit{{Status: DoesNotFit}}}, verdict.Done, verdict.Unplaced},
		"a stranded disk":  {Forecast{Verdict: unplaced, Fits: []Fit{{Status: DoesNotFit, MigratingDisk: true}}}, verdict.Unplaced, verdict.Unplaced},
	} {
		for preflight, want := range map[Preflight]verdict.State{PreflightOff: verdict.Done, PreflightAuto: c.auto, PreflightStrict: c.strict} {
			if got := Admit(c.forecast, preflight).Outcome(); got != want {
				t.Errorf("%s under %s: %s, want %s", name, preflight, got, want)
			}
		}
	}
}
