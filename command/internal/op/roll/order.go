package roll

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Load is what a drain of one node would move.
type Load struct {
	Node   *model.Node
	Groups map[verdict.Subject]Share
}

// Share is a group's allocations on one node.
type Share struct {
	Count int
	// Limit is how many of the group may be moving at once.
	Limit int
}

// LoadOf sums up a node's full allocations. A job that surges can do so for only
// one node at a time, which a share of the whole job with no room expresses.
func LoadOf(node *model.Node, allocations []*model.Allocation, surges func(model.JobKey) bool) Load {
	load := Load{Node: node, Groups: map[verdict.Subject]Share{}}
	for _, a := range allocations {
		if a.NodeID != node.ID || !a.Live() || a.JobType != model.Service {
			continue
		}
		key := verdict.AboutGroup(a.JobKey(), a.TaskGroup)
		limit := a.Group().Migrate.MaxParallel
		if surges(a.JobKey()) {
			key.TaskGroup = ""
			limit = 0
		}
		load.Groups[key] = Share{Count: load.Groups[key].Count + 1, Limit: limit}
	}
	return load
}

func (l Load) allocations() (total int) {
	for _, share := range l.Groups {
		total += share.Count
	}
	return total
}

// Order puts the nodes with the least to move first. What leaves the first ones
// may have to land on a node that is yet to be done, and move again; once they
// are back, they take everybody else's. A node that stays ineligible takes
// nothing, so it goes last.
func Order(loads []Load) []Load {
	type ranked struct {
		Load
		closed, size int
	}
	ranks := make([]ranked, len(loads))
	for i, load := range loads {
		ranks[i] = (ranked{Load: load, size: load.allocations()})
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
func NextBatch(ordered []Load, size int) (batch, rest []Load) {
	moving := map[verdict.Subject]int{}
	window := min(len(ordered), size*lookahead)
	for _, load := range ordered[:window] {
		fits := len(batch) < size
		for key, share := range load.Groups {
			fits = fits && (moving[key] == 0 || moving[key]+share.Count <= share.Limit)
		}
		if !fits {
			rest = append(rest, load)
			continue
		}
		batch = append(batch, load)
		for key, share := range load.Groups {
			moving[key] += share.Count
		}
	}
	return batch, append(rest, ordered[window:]...)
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
