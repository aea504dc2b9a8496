// Package balance judges how a group's instances lie among nodes, and which single moves
// would make that better. It knows nothing of load.
package balance

import (
	"cmp"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// bunchedCost outweighs any spread: a weight is at most 100, as is a share.
	bunchedCost = 1 << 50
	// otherValues is Nomad's target for all values that no other names.
	otherValues = "*"
)

// Layout is where one group's instances are.
type Layout struct {
	Job   *model.Job
	Group *model.TaskGroup
	// Hosts has the node of each instance, in full.
	Hosts []*model.Node
}

// Matters reports whether a group could be wrong, by the nodes that its instances are on.
func Matters(job *model.Job, group *model.TaskGroup, nodeIDs []string) bool {
	bunched := len(nodeIDs) > 1 && len(slices.Compact(slices.Sorted(slices.Values(nodeIDs)))) == 1
	return bunched || (len(nodeIDs) > 0 && len(job.Spreads)+len(group.Spreads) > 0)
}

// Bunched reports whether the group has several instances, all on one node.
func (l Layout) Bunched() bool {
	return len(l.Hosts) > 1 && !slices.ContainsFunc(l.Hosts, func(node *model.Node) bool { return node.ID != l.Hosts[0].ID })
}

// Wrongness is a whole number, never below 0, that depends on the layout alone. Every move
// lowers it, so moves end, and none undoes another.
func (l Layout) Wrongness() (wrongness int64) {
	if l.Bunched() {
		wrongness = bunchedCost
	}
	for _, t := range l.tallies() {
		for bucket, count := range t.counts {
			wrongness += t.cost(bucket, count)
		}
	}
	return wrongness
}

// bucket holds the nodes that one spread does not tell apart.
type bucket struct {
	value string
	unset bool
}

// tally counts a group's instances by the buckets of one spread.
type tally struct {
	spread model.Spread
	shares map[string]int64
	total  int64
	counts map[bucket]int64
	// buckets holds those that have been looked up, by node ID.
	buckets map[string]bucket
}

func (l Layout) tallies() (tallies []tally) {
	for _, spread := range slices.Concat(l.Job.Spreads, l.Group.Spreads) {
		t := tally{spread, sharesOf(spread), int64(len(l.Hosts)), map[bucket]int64{}, map[string]bucket{}}
		for _, node := range l.Hosts {
			t.counts[t.bucketOf(node)]++
		}
		tallies = append(tallies, t)
	}
	return tallies
}

func (t tally) bucketOf(node *model.Node) bucket {
	if _, known := t.buckets[node.ID]; !known {
		value, set := fleet.Property(node, t.spread.Attribute)
		if _, targeted := t.shares[value]; t.shares != nil && !targeted {
			value = otherValues
		}
		t.buckets[node.ID] = bucket{value, !set}
	}
	return t.buckets[node.ID]
}

// cost is what some instances in one bucket add to the wrongness, in hundredths times the
// weight. With targets it counts those above the share, and without them their pairs.
func (t tally) cost(b bucket, count int64) int64 {
	weight := int64(max(t.spread.Weight, 1))
	switch {
	case b.unset:
		// Nomad puts such a node last.
		return weight * 100 * count * t.total
	case t.shares == nil:
		return weight * 100 * count * (count - 1) / 2
	default:
		return weight * max(100*count-t.shares[b.value]*t.total, 0)
	}
}

// change is what moving one instance adds to the cost.
func (t tally) change(from, to *model.Node) int64 {
	left := t.bucketOf(from)
	joined := t.bucketOf(to)
	if left == joined {
		return 0
	}
	before := t.cost(left, t.counts[left]) + t.cost(joined, t.counts[joined])
	return t.cost(left, t.counts[left]-1) + t.cost(joined, t.counts[joined]+1) - before
}

// sharesOf gives a spread's targets in percent, or nil. Other values share what is left.
func sharesOf(spread model.Spread) map[string]int64 {
	if len(spread.SpreadTarget) == 0 {
		return nil
	}
	shares := map[string]int64{otherValues: 100}
	for _, target := range spread.SpreadTarget {
		if target.Value != otherValues {
			shares[target.Value] = int64(target.Percent)
			shares[otherValues] -= int64(target.Percent)
		}
	}
	return shares
}

// After gives the layout with one instance moved.
func (l Layout) After(fromID string, to *model.Node) Layout {
	l.Hosts = slices.Clone(l.Hosts)
	l.Hosts[slices.IndexFunc(l.Hosts, func(node *model.Node) bool { return node.ID == fromID })] = to
	return l
}

// Move is a way to lower a group's wrongness: stop an instance on From while the nodes in
// Closed take no work, so that it can only go to one in Open.
type Move struct {
	From         *model.Node
	Open, Closed []*model.Node
	// change is the most that it adds to the wrongness, and is below 0.
	change int64
}

// Moves lists the ways to lower the wrongness, the best first. A later one may have room
// where an earlier one has none. nodes are all that could be thought of, in full.
func (l Layout) Moves(nodes []*model.Node) (moves []Move) {
	held := map[string]int{}
	var sources []*model.Node
	for _, node := range l.Hosts {
		held[node.ID]++
		if held[node.ID] == 1 {
			sources = append(sources, node)
		}
	}
	suitable := judge.Filter(nodes, func(node *model.Node) bool {
		suits, _ := fleet.Suits(l.Job, l.Group, node)
		return suits && node.Eligible() && node.Status == model.NodeReady
	})
	apart := fleet.KeepsApart(l.Job.Constraints, l.Group.Constraints)
	tallies := l.tallies()
	for _, from := range sources {
		possible := judge.Filter(suitable, func(to *model.Node) bool { return !apart || held[to.ID] == 0 || to.ID == from.ID })
		changes := make([]int64, len(possible))
		for i, to := range possible {
			changes[i] = bunching(len(l.Hosts), held, from, to)
			for _, t := range tallies {
				changes[i] += t.change(from, to)
			}
		}
		moves = append(moves, movesFrom(from, possible, changes)...)
	}
	// Of two that are as good, the one from the fuller node leaves less to a crash.
	slices.SortStableFunc(moves, func(a, b Move) int {
		return cmp.Or(cmp.Compare(a.change, b.change), held[b.From.ID]-held[a.From.ID])
	})
	return moves
}

// bunching is what a move adds to the wrongness by parting a group, or by bringing all of it
// together. held counts its instances by node ID.
func bunching(total int, held map[string]int, from, to *model.Node) int64 {
	switch {
	case total < 2 || from.ID == to.ID:
		return 0
	case held[from.ID] == total:
		return -bunchedCost
	case held[to.ID] == total-1:
		return bunchedCost
	default:
		return 0
	}
}

// movesFrom gives a move for each gain that can be had. changes has that of each node.
func movesFrom(from *model.Node, nodes []*model.Node, changes []int64) (moves []Move) {
	for _, change := range slices.Compact(slices.Sorted(slices.Values(changes))) {
		if change >= 0 {
			break
		}
		move := Move{From: from, change: change}
		for i, to := range nodes {
			if changes[i] <= change {
				move.Open = append(move.Open, to)
			} else {
				move.Closed = append(move.Closed, to)
			}
		}
		moves = append(moves, move)
	}
	return moves
}
