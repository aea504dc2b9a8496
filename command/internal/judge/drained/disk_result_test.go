package drained

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestTheCommandAfterALossKeepsTheDrainsFlags(t *testing.T) {
	node := &model.Node{ID: "node", Name: "n1"}
	lost := RememberedLosses(node, []model.LostDisk{{AllocID: "b7e0a0cf-258e"}}, verdict.Names{})
	for want, v := range map[string]verdict.Verdict{
		"  nomad-ext node-drain-wait -guard -surge='web*' -accept-lost-disk=b7e0a0cf node": WithFlags(lost, node.ID,
			[]string{"-guard", "-surge=web*"}),
		"  nomad-ext node-drain-wait -accept-lost-disk=b7e0a0cf node": lost,
	} {
		details := v.Reasons()[0].Details
		if len(details) != 4 || details[3] != want {
			t.Errorf("got %q, want it to end with %q", details, want)
		}
	}
}
