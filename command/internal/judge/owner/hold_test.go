package owner

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestStanding(t *testing.T) {
	written := time.Date(2026, 5, 1, 10, 0, 0, 0, time.UTC)
	roll := model.Holder{Command: model.CommandRoll, RunID: "may"}
	cordon := &model.Hold{Holder: roll, WasEligible: true, Index: 10, CordonBy: written.Add(time.Minute)}
	stored := func(hold *model.Hold) string { return model.NodeRecord{Revision: 1, Hold: hold}.Encode() }
	event := func(message string, index uint64, after time.Duration) model.NodeEvent {
		return model.NodeEvent{Message: message, CreateIndex: index, Timestamp: written.Add(after)}
	}
	out := event(EventIneligible, 11, 0)
	drain := []model.NodeEvent{out, event(EventDrainSet, 12, 0), event(EventDrainComplete, 13, 0)}
	format1 := map[string]string{"nomad-ext.version": "1", "nomad-ext.was-eligible": "true", "nomad-ext.ignore-system": "false"}
	for name, c := range map[string]struct {
		record string
		drain  map[string]string
		events []model.NodeEvent
		// holder is the command that holds the node, if any.
		holder string
	}{
		"no drain yet":                          {stored(cordon), nil, []model.NodeEvent{out}, model.CommandRoll},
		"died first, and an operator cordoned":  {stored(cordon), nil, []model.NodeEvent{event(EventIneligible, 11, time.Hour)}, ""},
		"returned, and taken out again at once": {stored(cordon), nil, []model.NodeEvent{out, event(EventEligible, 12, 0), event(EventIneligible, 13, 0)}, ""},
		"drained by somebody else":              {stored(cordon), map[string]string{"message": "disk"}, drain, ""},
		"drained by the first release's unit":   {stored(cordon), format1, drain, model.CommandRoll},
		"the first release's drain alone":       {"", format1, drain, model.CommandDrain},
		"a stale record under a later drain":    {stored(cordon), format1, append([]model.NodeEvent{event(EventEligible, 11, 0)}, drain[1:]...), model.CommandDrain},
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

func TestOwnership(t *testing.T) {
	ours := model.DrainMark{WasEligible: true}.Meta()
	resent := model.DrainMark{WasEligible: true, Resent: 1}.Meta()
	const set, updated, complete, noise = EventDrainSet, EventDrainUpdated, EventDrainComplete, "Node heartbeat missed"
	for name, c := range map[string]struct {
		meta     map[string]string
		status   model.DrainStatus
		events   []string
		wantOurs bool
	}{
		"finished":                     {ours, model.DrainComplete, []string{set, complete, noise}, true},
		"under way":                    {ours, "draining", []string{set}, true},
		"under way, its start too old": {ours, "draining", []string{noise}, true},
		"only its end is left":         {ours, model.DrainComplete, []string{complete, noise}, true},
		"no event is left":             {ours, model.DrainComplete, []string{noise}, false},
		"earlier changes do not count": {ours, model.DrainComplete, []string{EventIneligible, EventEligible, set, complete}, true},
		"taken out again":              {ours, model.DrainComplete, []string{set, complete, EventEligible, EventIneligible}, false},
		"sent again by us":             {resent, model.DrainComplete, []string{set, updated, complete}, true},
		"taken over":                   {ours, model.DrainComplete, []string{set, updated, complete}, false},
		"sent again, then taken over":  {resent, model.DrainComplete, []string{set, updated, updated, complete}, false},
		"cancelled":                    {ours, model.DrainCanceled, []string{set}, false},
		"an operator's":                {map[string]string{"message": "disk"}, model.DrainComplete, []string{set, complete}, false},
		"from a newer release":         {map[string]string{"nomad-ext.version": "3"}, model.DrainComplete, []string{set, complete}, false},
	} {
		node := &model.Node{SchedulingEligibility: model.Ineligible, Drain: c.status == "draining", LastDrain: &model.LastDrain{Status: c.status, Meta: c.meta}}
		for _, message := range c.events {
			node.Events = append(node.Events, model.NodeEvent{Message: message})
		}
		if mark, why := OwnDrain(node); (mark != nil) != c.wantOurs || (why == "") != c.wantOurs {
			t.Errorf("%s: got %+v, %q", name, mark, why)
		}
	}
	if mark, _ := OwnDrain(&model.Node{}); mark != nil {
		t.Error("a node that was never drained counts as ours")
	}
}
