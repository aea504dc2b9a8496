package roll

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Order puts the nodes with the least to move first. What lands on a node that is
// yet to be done moves again, and the later a node's turn, the fewer of those are
// left. A node that stays ineligible takes nothing, so it goes last.
func Order(loads []Load) []Load {
	type ranked struct {
		Load
		closed, size int
	}
	ranks := make([]ranked, len(loads))
	for i, load := range loads {
		ranks[i] = (ranked{Load: load, size: load.moves()})
		if !load.Node.Eligible() {
			ranks[i].closed = 1
		}
	}
	slices.SortFunc(ranks, func(a, b ranked) int {
		return cmp.Or(a.closed-b.closed, a.size-b.size, cmp.Compare(a.Node.Name, b.Node.Name), cmp.Compare(a.Node.ID, b.Node.ID))
	})
	ordered := make([]Load, len(ranks))
	for i, rank := range ranks {
		ordered[i] = rank.Load
	}
	return ordered
}

// lookahead is how many times a batch's size are considered for it.
const lookahead = 4

// NextBatch takes the first node, and as many of the next as can go with it
// without any group having more allocations on them than may move at once.
// Nomad paces a group across nodes too, but not once a deadline has passed.
// At most one node has a pinned job. The rest reuses the memory of ordered.
func NextBatch(ordered []Load, size int) (batch, rest []Load) {
	moving := map[verdict.Subject]int{}
	pinned := false
	var passed []Load
	window := min(len(ordered), size*lookahead)
	for _, load := range ordered[:window] {
		fits := len(batch) < size && (!pinned || len(load.Pinned) == 0)
		for key, share := range load.Groups {
			fits = fits && (moving[key] == 0 || moving[key]+share.Count <= share.Limit)
		}
		if !fits {
			passed = append(passed, load)
			continue
		}
		batch = append(batch, load)
		pinned = pinned || len(load.Pinned) > 0
		for key, share := range load.Groups {
			moving[key] += share.Count
		}
	}
	rest = ordered[len(batch):]
	copy(rest, passed)
	return batch, rest
}

// BatchSize is a number of nodes, or a percentage of all.
type BatchSize struct {
	N       int
	Percent bool
}

// ParseBatchSize accepts 3 or 25%.
func ParseBatchSize(text string) (BatchSize, error) {
	digits, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	n, err := strconv.Atoi(digits)
	if err != nil || n < 1 || n > 1_000_000 || (percent && n > 100) {
		return BatchSize{}, errors.New("give a number of nodes above 0, or a percentage from 1% to 100%")
	}
	return BatchSize{n, percent}, nil
}

// Of is the size for a roll of total nodes, rounded down but at least one.
func (b BatchSize) Of(total int) int {
	if b.Percent {
		return max(1, total*b.N/100)
	}
	return max(1, b.N)
}
