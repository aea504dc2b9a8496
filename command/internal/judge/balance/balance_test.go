package balance

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// cluster has a node for each letter, which is its rack. "-" is a node in no rack.
func cluster(racks string) (nodes []*model.Node) {
	for i, rack := range racks {
		node := &model.Node{
			ID: fmt.Sprint(i), Datacenter: "dc1", Status: model.NodeReady, SchedulingEligibility: model.Eligible,
			Attributes: map[string]string{}, Meta: map[string]string{},
		}
		if rack != '-' {
			node.Meta["rack"] = string(rack)
		}
		nodes = append(nodes, node)
	}
	return nodes
}

func layoutOf(nodes []*model.Node, counts []int, spreads ...model.Spread) Layout {
	layout := Layout{Job: &model.Job{Datacenters: []string{"*"}}, Group: &model.TaskGroup{Spreads: spreads}}
	for i, count := range counts {
		layout.Hosts = append(layout.Hosts, slices.Repeat([]*model.Node{nodes[i]}, count)...)
	}
	return layout
}

func byRack(targets ...model.SpreadTarget) model.Spread {
	return model.Spread{Attribute: "${meta.rack}", Weight: 50, SpreadTarget: targets}
}

func share(value string, percent int) model.SpreadTarget {
	return model.SpreadTarget{Value: value, Percent: percent}
}

var byNode = model.Spread{Attribute: "${node.unique.id}", Weight: 100}

func TestWhereTheBestMovesLead(t *testing.T) {
	for name, c := range map[string]struct {
		racks   string
		counts  []int
		spreads []model.Spread
		want    string
	}{
		"one instance":                {"ab", []int{1}, nil, "[1 0] in 0"},
		"one node":                    {"a", []int{3}, nil, "[3] in 0"},
		"no spread asks only for two": {"abc", []int{5}, nil, "[4 1 0] in 1"},
		"even by node":                {"aaaa", []int{4}, []model.Spread{byNode}, "[1 1 1 1] in 3"},
		"as even as can be":           {"aaa", []int{2, 2, 1}, []model.Spread{byNode}, "[2 2 1] in 0"},
		"even by rack":                {"aab", []int{2, 2}, []model.Spread{byRack()}, "[1 1 2] in 2"},
		"off a node in no rack":       {"a-b", []int{1, 1}, []model.Spread{byRack()}, "[1 0 1] in 1"},
		"targets":                     {"ab", []int{5, 5}, []model.Spread{byRack(share("a", 70), share("b", 30))}, "[7 3] in 2"},
		"halves of three":             {"ab", []int{1, 2}, []model.Spread{byRack(share("a", 50), share("b", 50))}, "[1 2] in 0"},
		"the rest share what is left": {"abc", []int{0, 2, 2}, []model.Spread{byRack(share("a", 50))}, "[2 1 1] in 2"},
		"apart wins over a target":    {"ab", []int{2}, []model.Spread{byRack(share("a", 100))}, "[1 1] in 1"},
		"and does without if it can":  {"aba", []int{2}, []model.Spread{byRack(share("a", 100))}, "[1 0 1] in 1"},
	} {
		nodes := cluster(c.racks)
		layout := layoutOf(nodes, c.counts, c.spreads...)
		made := 0
		for moves := layout.Moves(nodes); len(moves) > 0; moves = layout.Moves(nodes) {
			layout = layout.After(moves[0].From.ID, moves[0].Open[0])
			made++
		}
		counts := make([]int, len(nodes))
		for _, host := range layout.Hosts {
			counts[slices.Index(nodes, host)]++
		}
		if got := fmt.Sprint(counts, " in ", made); got != c.want {
			t.Errorf("%s: %s, want %s", name, got, c.want)
		}
	}
}

func TestOnlyNodesThatCouldTakeTheReplacementAreClosed(t *testing.T) {
	nodes := cluster("aaaabc")
	nodes[2].SchedulingEligibility = model.Ineligible
	layout := layoutOf(nodes, []int{1, 1}, byRack())
	layout.Group.Constraints = []model.Constraint{
		{Operand: "distinct_hosts"}, {LTarget: "${meta.rack}", Operand: "!=", RTarget: "c"},
	}
	ids := func(nodes []*model.Node) (ids string) {
		for _, node := range nodes {
			ids += node.ID
		}
		return ids
	}
	if move := layout.Moves(nodes)[0]; ids(move.Closed) != "03" || ids(move.Open) != "4" {
		t.Errorf("it closes %s, and leaves %s", ids(move.Closed), ids(move.Open))
	}
}

// The moves are exactly those that lower the number, wherever among the open nodes they end.
func TestEveryMoveLowersTheWrongnessAndNoneIsMissed(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var racks strings.Builder
		counts := make([]int, 1+random.IntN(6))
		for i := range counts {
			racks.WriteByte("aabc-"[random.IntN(5)])
			counts[i] = random.IntN(2) * random.IntN(5)
		}
		percent := random.IntN(101)
		targeted := byRack(share("a", percent), share("b", random.IntN(101-percent)))
		spreads := slices.DeleteFunc([]model.Spread{byNode, byRack(), targeted}, func(model.Spread) bool { return random.IntN(2) == 0 })
		nodes := cluster(racks.String())
		layout := layoutOf(nodes, counts, spreads...)
		moves := layout.Moves(nodes)
		for _, from := range layout.Hosts {
			for _, to := range nodes {
				after := layout.After(from.ID, to).Wrongness()
				offered := slices.ContainsFunc(moves, func(m Move) bool { return m.From == from && slices.Contains(m.Open, to) })
				if offered != (after < layout.Wrongness()) || after < 0 {
					t.Fatalf("seed %d: from %s to %s makes %d of %d, and is offered: %t",
						seed, from.ID, to.ID, after, layout.Wrongness(), offered)
				}
			}
		}
	}
}
