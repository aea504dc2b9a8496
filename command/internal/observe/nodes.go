package observe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// NodeChoice says which nodes a wait covers. They need not have registered yet.
type NodeChoice struct {
	// Names holds names and IDs. If it is empty, the nodes are selected.
	Names []string
	// Selects tests a node's stub, and SelectsFull, if set, then the full node.
	Selects, SelectsFull func(*model.Node) bool
	// Count is how many of the selected nodes must reach the goal; 0 is all.
	Count int
}

// Nodes builds the snapshots of a wait for nodes.
type Nodes struct {
	// Standings sums up the nodes that the last step covered.
	Standings []fleet.NodeStanding

	choice NodeChoice
	goal   judge.Goal
	// seen remembers the nodes that were chosen, by name as given or else by ID.
	seen map[string]*model.Node
}

// NewNodes starts to observe a choice of nodes.
func NewNodes(choice NodeChoice, goal judge.Goal) *Nodes {
	return &Nodes{Standings: []fleet.NodeStanding{}, choice: choice, goal: goal, seen: map[string]*model.Node{}}
}

// Step judges whether enough of the nodes have reached the goal.
func (n *Nodes) Step(ctx context.Context, o *Observer) (verdict.Verdict, error) {
	all, err := o.View.WatchFleet(ctx, true)
	if err != nil {
		return verdict.Verdict{}, err
	}
	var snapshot fleet.NodesSnapshot
	if len(n.choice.Names) > 0 {
		snapshot, err = n.named(all)
	} else {
		snapshot, err = n.selected(ctx, o, all)
	}
	if err != nil {
		return verdict.Verdict{}, err
	}
	if candidates := snapshot.Candidates(); len(candidates) > 0 && !n.goal.Until.Departs() {
		snapshot.Jobs, err = o.systemJobs(ctx, candidates, nil)
		if err != nil {
			return verdict.Verdict{}, err
		}
	}
	return o.Judge(ctx, func(evidence *judge.Evidence) (v verdict.Verdict) {
		v, n.Standings = fleet.NodesReach(evidence, snapshot, n.goal)
		return v
	})
}

// named takes a word for an ID only from eight characters up. A shorter one may
// be the name of a node that is yet to come, and "db1" starts many an ID.
func (n *Nodes) named(all []*model.Node) (fleet.NodesSnapshot, error) {
	var s fleet.NodesSnapshot
	names := map[string][]*model.Node{}
	ids := map[string][]*model.Node{}
	for _, node := range all {
		names[strings.ToLower(node.Name)] = append(names[strings.ToLower(node.Name)], node)
		ids[model.Short(node.ID)] = append(ids[model.Short(node.ID)], node)
	}
	chosen := map[string]*model.Node{}
	for _, name := range n.choice.Names {
		lower := strings.ToLower(name)
		candidates := names[lower]
		if len(candidates) == 0 {
			candidates = ids[model.Short(lower)]
		}
		node, err := pickOrAwait(candidates, name)
		switch {
		case err != nil:
			return s, err
		case node != nil:
			n.seen[name] = node
			chosen[node.ID] = node
		case n.seen[name] != nil:
			s.Vanished = append(s.Vanished, n.seen[name])
		case n.goal.Until == judge.UntilGone:
			if err := refuseAbbreviation(all, name); err != nil {
				return s, err
			}
			s.Unseen = append(s.Unseen, name)
		default:
			s.Unseen = append(s.Unseen, name)
		}
	}
	s.Nodes = byName(slices.Collect(maps.Values(chosen)))
	return s, nil
}

// refuseAbbreviation keeps a word that may stand for a registered node, as a short
// ID or a host name with or without its domain, from passing for one that is gone.
func refuseAbbreviation(all []*model.Node, name string) error {
	prefix, isPrefix := cluster.ParsePrefix(name)
	lower := strings.ToLower(name)
	for _, node := range all {
		own := strings.ToLower(node.Name)
		if (isPrefix && prefix.Matches(node.ID)) || strings.HasPrefix(own, lower+".") || strings.HasPrefix(lower, own+".") {
			return verdict.Because(verdict.CodeUsage, verdict.Subject{NodeID: node.ID},
				fmt.Sprintf("%q may mean node %q (%s), which is still registered", name, node.Name, model.Short(node.ID)),
				"Give a node's whole name, or at least eight characters of its ID")
		}
	}
	return nil
}

// pickOrAwait gives nil for a name that no node has. Dead namesakes are not
// ambiguous: they are all down, and none is the one that is awaited.
func pickOrAwait(candidates []*model.Node, name string) (*model.Node, error) {
	alive := func(node *model.Node) bool { return node.Status != model.NodeDown }
	if len(candidates) > 1 && strings.EqualFold(candidates[0].Name, name) && !slices.ContainsFunc(candidates, alive) {
		return candidates[0], nil
	}
	if len(candidates) == 0 {
		return nil, nil
	}
	node, err := cluster.PickNode(candidates, name)
	if _, ambiguous := errors.AsType[*cluster.Ambiguous](err); ambiguous {
		return nil, err
	}
	return node, nil
}

func (n *Nodes) selected(ctx context.Context, o *Observer, all []*model.Node) (fleet.NodesSnapshot, error) {
	s := fleet.NodesSnapshot{Selected: true, Count: n.choice.Count}
	s.Nodes = slices.DeleteFunc(byName(all), func(node *model.Node) bool { return !n.choice.Selects(node) })
	if n.choice.SelectsFull != nil {
		if err := o.readFullNodes(ctx, s.Nodes); err != nil {
			return s, err
		}
		s.Nodes = slices.DeleteFunc(s.Nodes, func(stub *model.Node) bool {
			full := o.evidence.Fleet.Full[stub.ID]
			return full == nil || !n.choice.SelectsFull(full)
		})
	}
	for _, node := range s.Nodes {
		n.seen[node.ID] = node
	}
	vanished := maps.Clone(n.seen)
	for _, node := range all {
		delete(vanished, node.ID)
	}
	s.Vanished = byName(slices.Collect(maps.Values(vanished)))
	return s, nil
}

// readFullNodes reads in full the nodes that have changed since they last were.
func (o *Observer) readFullNodes(ctx context.Context, stubs []*model.Node) error {
	var wants []judge.WantFullNode
	for _, stub := range stubs {
		if full := o.evidence.Fleet.Full[stub.ID]; full == nil || full.ModifyIndex < stub.ModifyIndex {
			wants = append(wants, judge.WantFullNode{Stub: stub})
		}
	}
	return o.addFullNodes(ctx, wants)
}
