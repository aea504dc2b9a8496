package fleet_test

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestWhichNodeAReinstalledHostHasBecome(t *testing.T) {
	target := model.Target{ID: "old", Name: "web", Address: "10.0.0.1", Index: 100}
	node := func(id, name, address string, created uint64) *model.Node {
		return &model.Node{ID: id, Name: name, Address: address, CreateIndex: created, Status: model.NodeReady}
	}
	old := node("old", "web", "10.0.0.1", 5)
	for name, test := range map[string]struct {
		stubs []*model.Node
		found bool
	}{
		"same name and address":               {[]*model.Node{old, node("new", "web", "10.0.0.1", 101)}, true},
		"a new address, and no namesake":      {[]*model.Node{node("new", "web", "10.0.0.2", 101)}, true},
		"a new address beside the old node":   {[]*model.Node{old, node("new", "web", "10.0.0.2", 101)}, false},
		"a namesake from before the hook":     {[]*model.Node{node("new", "web", "10.0.0.1", 99)}, false},
		"another host that took its address":  {[]*model.Node{node("new", "db", "10.0.0.1", 101)}, false},
		"the old node, which registered anew": {[]*model.Node{node("old", "web", "10.0.0.1", 101)}, false},
	} {
		if got := fleet.Reinstalled(target, test.stubs); (got != nil) != test.found {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}
