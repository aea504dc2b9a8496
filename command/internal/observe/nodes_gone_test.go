package observe

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestAnAbbreviatedNodeDoesNotPassForGone(t *testing.T) {
	fleet := []*model.Node{
		{ID: "ec791bf4-0000-0000-0000-000000000000", Name: "web1.example.com"},
		{ID: "d626a64a-0000-0000-0000-000000000000", Name: "web2"},
	}
	for name, refused := range map[string]bool{
		"ec79": true, "WEB1": true, "web2.example.com": true,
		"ec791bf4": false, "web2": false, "web": false, "web3": false, "ec78": false,
	} {
		_, err := NewNodes(NodeChoice{Names: []string{name}}, judge.Goal{Until: judge.UntilGone}).named(fleet)
		if (err != nil) != refused {
			t.Errorf("%q gave %v, want a refusal: %t", name, err, refused)
		}
	}
}
