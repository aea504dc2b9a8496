package roll

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }

// dryRun previews a run of empty nodes with these records, and gives its exit code and
// all that it printed, with single spaces. Any request fails the preview.
func dryRun(t *testing.T, options Options, records ...Record) (code int, said string) {
	t.Helper()
	client, err := cluster.New(cluster.Config{Address: "http://nomad.invalid", Dial: scripted.New(t).Dial})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	var out, warnings strings.Builder
	streams := monitor.NewStreams(&out, &warnings)
	mon := monitor.New(streams.Ui(), streams, monitor.Options{})
	options.DryRun = true
	options.Drain.Preflight = fit.PreflightStrict
	options.MaxFailures = max(options.MaxFailures, 1)
	r := New(wait.Session{Client: client, Monitor: mon}, options)
	var loads []Load
	for _, record := range records {
		record.Name = record.ID
		r.progress.add(record)
		node := &model.Node{ID: record.ID, Name: record.ID, SchedulingEligibility: model.Eligible}
		if record.Cordoned {
			node.SchedulingEligibility = model.Ineligible
		}
		loads = append(loads, Load{Node: node})
	}
	v, err := r.preview(t.Context(), loads)
	if err != nil {
		t.Fatal(err)
	}
	code = mon.Close(t.Context(), "node-roll", v, noResults{})
	return code, strings.Join(strings.Fields(out.String()+warnings.String()), " ")
}

func untouched(count int) (records []Record) {
	for i := range count {
		records = append(records, Record{ID: fmt.Sprint("n", i), Phase: Pending})
	}
	return records
}

func TestWhatADryRunPredicts(t *testing.T) {
	after := func(first Record) []Record {
		first.ID = "x"
		return append([]Record{first}, untouched(1)...)
	}
	hookFailed := after(Record{Phase: Executing, Cordoned: true, HookFailed: true})
	for name, c := range map[string]struct {
		options     Options
		records     []Record
		code        int
		says, omits string
	}{
		"all that can be planned": {Options{}, untouched(maxPreviewed), 0, "100 n99 n99 0 in service fits", "Warning"},
		"more than that":          {Options{}, untouched(maxPreviewed + 2), 0, `leaves out the last 2 nodes, from "n100" on`, "Error"},
		"a large retirement":      {Options{Retire: true}, untouched(500), 0, "500 n499 n499 0 purged fits", "leaves out"},
		"the cost of retiring":    {Options{Retire: true}, untouched(3), 0, "-retire makes all 3 nodes ineligible", "Error"},
		"the cost of steering":    {Options{Steer: true}, untouched(3), 0, "-steer makes up to 2 nodes ineligible", "Error"},
		"a limit within a batch":  {Options{Limit: 3, BatchSize: BatchSize{N: 2}}, untouched(5), 0, "2 n2 n2 0 in service fits", "n3"},
		"a failed hook":           {Options{}, hookFailed, 1, "ineligible fails: its hook failed 2 n0 n0 0 in service not reached", "fits"},
		"going on without it":     {Options{MaxFailures: 2}, hookFailed, 1, "2 n0 n0 0 in service fits", "not reached"},
		"a mended node":           {Options{Limit: 1}, after(Record{Phase: Executing, HookFailed: true}), 0, "fixed by hand 2 n0", "Error"},
		"a failed soak": {
			Options{}, after(Record{Phase: Soaking, Cordoned: true, Failure: verdict.CodeSoakFailed}), 0, "last time it failed while soaking", "Error",
		},
	} {
		code, said := dryRun(t, c.options, c.records...)
		if code != c.code || !strings.Contains(said, c.says) || strings.Contains(said, c.omits) {
			t.Errorf("%s: exit %d, want %d with %q and without %q:\n%s", name, code, c.code, c.says, c.omits, said[max(0, len(said)-600):])
		}
	}
}
