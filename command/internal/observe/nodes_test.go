package observe

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestANameThatIsAwaitedMeansOneMachine(t *testing.T) {
	node := func(id, name string, status model.NodeStatus) *model.Node {
		return &model.Node{ID: id + "-0000-0000-0000-000000000000", Name: name, Status: status}
	}
	fleet := []*model.Node{
		node("db100000", "web", model.NodeReady),
		node("00000001", "twin", model.NodeDown), node("00000002", "twin", model.NodeReady),
		node("00000003", "dead", model.NodeDown), node("00000004", "dead", model.NodeDown),
		node("00000005", "both", model.NodeReady), node("00000006", "both", model.NodeReady),
	}
	for name, want := range map[string]string{
		"web": "db100000", "WEB": "db100000", "db100000": "db100000", fleet[0].ID: "db100000",
		"db1": "unseen", "db100000-1": "unseen", "twin": "00000002", "dead": "00000003", "both": "error",
	} {
		s, err := NewNodes(NodeChoice{Names: []string{name}}, judge.Goal{}).named(fleet)
		got := "error"
		if len(s.Unseen) > 0 {
			got = "unseen"
		} else if err == nil {
			got = model.Short(s.Nodes[0].ID)
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
