package cluster

import (
	"errors"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestANameMeansOneMachine(t *testing.T) {
	const cloudName = "11111111-2222-3333-4444-555555555555"
	node := func(start, name string, status model.NodeStatus) *model.Node {
		return &model.Node{ID: start + "0000-0000-0000-0000-000000000000", Name: name, Status: status}
	}
	nodes := []*model.Node{
		node("0001", "db-1.example.com", model.NodeReady),
		node("0002", "DB2.example.com", model.NodeReady),
		node("0003", "db3", model.NodeReady),
		node("db10", "web-1", model.NodeReady),
		node("db20", "web-2", model.NodeReady),
		node("db30", "web-3", model.NodeReady),
		node("a000", "reinstalled", model.NodeDown),
		node("a001", "reinstalled", model.NodeDisconnected),
		node("b000", "twins", model.NodeReady),
		node("b001", "twins", model.NodeDisconnected),
		node("c000", "dead", model.NodeDown),
		node("c001", "dead", model.NodeDown),
		node("e000", cloudName, model.NodeReady),
		node("f000", "00030000-0000-0000-0000-000000000000", model.NodeReady),
	}
	for text, want := range map[string]string{
		"db-1": "not found", "db2": "not found", "db-1.example.com": "0001", "db2.example.com": "0002",
		"db3": "0003", "db1": "db10", "db20": "db20", "web": "not found",
		"reinstalled": "a001", "REINSTALLED": "a001", "twins": "ambiguous", "dead": "ambiguous",
		// Being down settles a name, never a prefix.
		"a00": "ambiguous", "a000": "a000",
		cloudName: "e000", "00030000-0000-0000-0000-000000000000": "0003",
	} {
		got := "not found"
		picked, err := PickNode(nodes, text)
		if _, ambiguous := errors.AsType[*Ambiguous](err); ambiguous {
			got = "ambiguous"
		} else if err == nil {
			got = picked.ID[:4]
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
