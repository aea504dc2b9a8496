package cluster

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// crowdedAbove is how many needless copies of jobs make a node crowded.
	crowdedAbove = 24
	// fewCounts is how many nodes are counted one by one. Each count makes the
	// server scan every allocation, so after these the cluster is counted whole.
	fewCounts = 3
	// countLasts is how long a count is trusted. An old one costs time, not truth.
	countLasts = 5 * time.Minute
	countPage  = 10_000
)

// crowding knows which nodes hold so many finished allocations that Nomad's own
// list for the node, which repeats the whole job in each, must be avoided.
type crowding struct {
	// turn is held across requests, so it is no mutex.
	turn    *semaphore.Weighted
	began   time.Time
	crowded map[string]bool
	// whole is set once every node has been counted.
	whole bool
}

// finishedStub is what a count needs of an allocation.
type finishedStub struct {
	NodeID     string
	Namespace  string
	JobID      string
	JobType    model.JobType
	JobVersion uint64
}

func (c *Client) isCrowded(ctx context.Context, nodeID string) (bool, error) {
	known := &c.crowding
	if err := known.turn.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer known.turn.Release(1)
	if time.Since(known.began) > countLasts {
		known.began = time.Now()
		known.crowded = map[string]bool{}
		known.whole = false
	}
	crowded, counted := known.crowded[nodeID]
	if counted || known.whole {
		return crowded, nil
	}

	filter := `ClientStatus == "complete" or ClientStatus == "failed"`
	whole := len(known.crowded) >= fewCounts
	if !whole {
		filter = fmt.Sprintf("NodeID == %q and (%s)", nodeID, filter)
	}
	copies, err := c.countCopies(ctx, filter)
	// A token that can read no job is refused, and gets an empty list for the node.
	if err != nil && !Is(err, Denied, Refused, NotFound) {
		return false, err
	}
	known.whole = whole
	known.crowded[nodeID] = false
	for id, count := range copies {
		known.crowded[id] = count > crowdedAbove
	}
	return known.crowded[nodeID], nil
}

// countCopies gives, by node, the copies of jobs that a sparing read would not
// fetch: all for batch runs, and all but one for each version of another job.
func (c *Client) countCopies(ctx context.Context, filter string) (map[string]int, error) {
	copies := map[string]int{}
	seen := map[finishedStub]bool{}
	for next := ""; ; {
		page := query[[]finishedStub]{
			call: call{what: "list finished allocations", needs: "read-job"}, table: allocationsTable,
			path: withParams("/v1/allocations", "namespace", AllNamespaces, "filter", filter,
				"task_states", "false", "per_page", strconv.Itoa(countPage), "next_token", next),
		}
		a, err := page.read(ctx, c)
		if err != nil {
			return nil, err
		}
		for _, s := range a.value {
			if isRun(s.JobType) || seen[s] {
				copies[s.NodeID]++
			} else {
				seen[s] = true
			}
		}
		if a.next == "" || a.next == next {
			return copies, nil
		}
		next = a.next
	}
}

func isRun(kind model.JobType) bool { return kind == model.Batch || kind == model.Sysbatch }
