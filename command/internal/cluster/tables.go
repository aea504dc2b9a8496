package cluster

import "sync"

// table is one of the server's tables, named as in the path of a job's list.
// The index of such a list is that of the whole table.
type table string

const (
	allocationsTable table = "allocations"
	evaluationsTable table = "evaluations"
)

// tableIndexes holds the highest index that each table is known to have reached.
type tableIndexes struct {
	mu      sync.Mutex
	reached map[table]uint64
}

// note takes in an answer's index, or 0, and gives the highest so far.
func (t *tableIndexes) note(name table, index uint64) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.reached == nil {
		t.reached = map[table]uint64{}
	}
	t.reached[name] = max(t.reached[name], index)
	return t.reached[name]
}
