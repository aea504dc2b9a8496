package fleet_test

import (
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestWhichInstancesAreMisplaced(t *testing.T) {
	for name, c := range map[string]struct {
		datacenter string
		constraint model.Constraint
		// warned is how many of two instances on one node are named, and reads whether that takes the full node.
		warned int
		reads  bool
		says   string
	}{
		"all is well": {"east", model.Constraint{LTarget: "${meta.rack}", Operand: "=", RTarget: "r1"}, 0, true, ""},
		"the node has changed": {"east",
			model.Constraint{LTarget: "${meta.rack}", Operand: "=", RTarget: "r2"}, 2, true, "${meta.rack} = r2"},
		"another datacenter":    {"west", model.Constraint{Operand: "distinct_hosts", RTarget: "false"}, 2, false, "datacenters"},
		"they share a host":     {"east", model.Constraint{Operand: "distinct_hosts"}, 1, false, "distinct_hosts"},
		"a rule of Nomad's own": {"east", model.Constraint{LTarget: "${attr.consul.version}", Operand: "is_set"}, 0, false, ""},
	} {
		stub := &model.Node{ID: "n1", Datacenter: "east"}
		full := &model.Node{ID: "n1", Attributes: map[string]string{}, Meta: map[string]string{"rack": "r1"}}
		job := &model.Job{
			Datacenters: []string{c.datacenter},
			TaskGroups:  []*model.TaskGroup{{Name: "g", Constraints: []model.Constraint{c.constraint}}},
		}
		instances := []*model.Allocation{{ID: "a", NodeID: "n1", TaskGroup: "g"}, {ID: "b", NodeID: "n1", TaskGroup: "g"}}
		evidence := &judge.Evidence{Hosts: map[string]*model.Node{"n1": stub}}
		first := judge.NewJudgement(evidence, judge.Goal{})
		fleet.WarnMisplaced(first, job, instances)
		evidence.Fleet.Full = map[string]*model.Node{"n1": full}
		second := judge.NewJudgement(evidence, judge.Goal{})
		fleet.WarnMisplaced(second, job, instances)
		got := second.Found.Warnings
		if len(got) != c.warned || (len(first.Found.Wants) > 0) != c.reads ||
			(c.warned > 0 && !strings.Contains(got[0].Message, c.says)) {
			t.Errorf("%s: %v, wanting %v", name, got, first.Found.Wants)
		}
	}
}
