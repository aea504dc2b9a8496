package judge

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAPluginIsUpByItsOwnReport(t *testing.T) {
	a := &model.Allocation{ID: "mounter", NodeID: "node"}
	group := &model.TaskGroup{Tasks: []*model.Task{{CSIPluginConfig: &struct{ ID, Type string }{ID: "p", Type: "monolith"}}}}
	node := WantPlugin{Duty: model.PluginDuty{ID: "p", Role: model.NodePlugin}, NodeID: "node"}
	controller := WantPlugin{Duty: model.PluginDuty{ID: "p", Role: model.ControllerPlugin}, NodeID: "node"}
	own := model.CSIPlugin{AllocID: "mounter", Healthy: true}
	type reports = map[WantPlugin]model.CSIPlugin
	for name, c := range map[string]struct {
		reports reports
		want    verdict.State
	}{
		"both roles":         {reports{node: own, controller: own}, verdict.Done},
		"one role":           {reports{node: own}, verdict.Waiting},
		"its predecessor's":  {reports{node: {AllocID: "old", Healthy: true}, controller: own}, verdict.Waiting},
		"its own, but a bad": {reports{node: {AllocID: "mounter"}, controller: own}, verdict.Waiting},
	} {
		j := NewJudgement(&Evidence{Plugins: PluginEvidence{Reports: c.reports}}, Goal{})
		if got := j.unlessPluginPending(Done(verdict.Subject{}, ""), a, group).State; got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
