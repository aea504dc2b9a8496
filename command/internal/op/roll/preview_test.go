package roll

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }

func TestADryRunWarnsOfTheNodesThatItDidNotPlan(t *testing.T) {
	for nodes, want := range map[int]string{maxPreviewed: "", maxPreviewed + 2: `leaves out the last 2 nodes, from "n100" on`} {
		server := scripted.New(t)
		client, err := cluster.New(cluster.Config{Address: "http://nomad.invalid", Dial: server.Dial})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(client.Close)
		var loads []Load
		for i := range nodes {
			id := fmt.Sprint("n", i)
			server.Set("/v1/node/"+id+"/allocations", []model.Allocation{})
			loads = append(loads, Load{Node: &model.Node{ID: id, Name: id, SchedulingEligibility: "eligible"}})
		}
		var out, warnings strings.Builder
		streams := monitor.NewStreams(&out, &warnings)
		mon := monitor.New(streams.Ui(), streams, monitor.Options{})
		r := New(wait.Session{Client: client, Monitor: mon}, Options{DryRun: true, Drain: drain.Options{Preflight: judge.PreflightStrict}})
		v, err := r.preview(t.Context(), loads)
		code := mon.Close(t.Context(), "node-roll", v, noResults{})
		if got := warnings.String(); err != nil || code != 0 || !strings.Contains(got, want) || (want == "" && got != "") {
			t.Errorf("%d nodes: exit %d, %v, warnings %q, want %q", nodes, code, err, got, want)
		}
	}
}
