package cluster

import (
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// While many jobs change, a blocking query for each would take a request for every change,
// and leave most jobs unwatched. One list of them all is read at a pace instead.
const (
	// busyAbove jobs must have changed within busyFor. Clients report once a second.
	busyAbove = 4
	busyFor   = 1500 * time.Millisecond
	// The pause between two scans is at least scanPause, and scanRest times what the last took.
	scanPause = 150 * time.Millisecond
	scanRest  = 4
)

// scan is the lists of allocations to read together, and when.
type scan struct {
	lists []*state
	due   time.Time
}

func (s *state) listsAllocations() bool {
	return s.rank == rankAllocations && s.topic.job != model.JobKey{}
}

// nextScan plans a scan of the open entries, or none if watches will do.
func (v *View) nextScan(open []*state) scan {
	changed := 0
	for _, e := range v.entries {
		if s := e.bookkeeping(); s.listsAllocations() && time.Since(s.changedAt) < busyFor {
			changed++
		}
	}
	var next scan
	for _, s := range open {
		if s.listsAllocations() {
			next.lists = append(next.lists, s)
			next.due = earlier(next.due, s.readAt.Add(max(scanPause, scanRest*v.scanTook)))
		}
	}
	if changed <= busyAbove || len(next.lists) <= bulkAbove {
		return scan{}
	}
	return next
}

func (s scan) expireIfDue() {
	if time.Now().Before(s.due) {
		return
	}
	for _, list := range s.lists {
		list.fresh = false
	}
}
