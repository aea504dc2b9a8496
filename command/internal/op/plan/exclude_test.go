package plan

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestPatternsAdmitExactlyTheAllowedNodes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, shape := range []string{"%08x-0000-4000-8000-000000000000", "aaaaaaaa-0000-4000-8000-0000%08x"} {
		for _, size := range [][2]int{{0, 20}, {1, 20}, {3, 1000}, {1000, 20}, {1000, 1000}} {
			ids := make([]string, size[0]+size[1])
			for i := range ids {
				ids[i] = fmt.Sprintf(shape, random.Uint32())
			}
			constraints := allowOnly(ids[:size[0]], ids[size[0]:])
			var patterns []*regexp.Regexp
			length := 0
			for _, c := range constraints {
				patterns = append(patterns, regexp.MustCompile(c.RTarget))
				length += len(c.RTarget)
			}
			if len(constraints) > 16 || length > 300+6*size[0] {
				t.Errorf("%v: %d constraints of %d bytes", size, len(constraints), length)
			}
			for i, id := range ids {
				refused := slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return !p.MatchString(id) })
				if refused != (i >= size[0]) {
					t.Fatalf("%v: node %d, %s, is refused: %t", size, i, id, refused)
				}
			}
		}
	}
}

func TestNodesCountTowardsAPlansSize(t *testing.T) {
	job := &api.Job{TaskGroups: []*api.TaskGroup{api.NewTaskGroup("g", 799)}}
	for e, want := range map[*exclusion]int{
		{}:                           0,
		{ruledOut: 1000}:             125,
		{ruledOut: 1000, left: 1000}: 1123,
		{ruledOut: 1000, left: 2}:    100_000,
	} {
		if got := e.size(job); got != want {
			t.Errorf("%+v: got %d, want %d", *e, got, want)
		}
	}
}

func TestANodeThatTakesNoWorkIsNotRuledOut(t *testing.T) {
	nodes := make([]*model.Node, fewNodes+3)
	for i := range nodes {
		nodes[i] = &model.Node{ID: fmt.Sprintf("%08x", i), Status: model.NodeReady, SchedulingEligibility: "eligible"}
	}
	cordoned := nodes[0]
	cordoned.SchedulingEligibility = model.Ineligible
	server := scripted.New(t)
	server.Set("/v1/nodes", nodes)
	client, err := cluster.New(cluster.Config{Address: "nomad.invalid", Dial: server.Dial})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()

	e, err := exclude(t.Context(), client, nodes[2:])
	if err != nil || e.ruledOut != fewNodes+1 || e.left != 1 {
		t.Fatalf("got %+v, %v", e, err)
	}
	for _, c := range e.constraints {
		if !regexp.MustCompile(c.RTarget).MatchString(cordoned.ID) {
			t.Errorf("%s rules the ineligible node out", c.RTarget)
		}
	}
}
