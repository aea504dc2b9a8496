package cluster

import (
	"fmt"
	"slices"
	"sync"
	"time"
)

// activityGap is the longest pause between two requests of one piece of work.
const activityGap = 500 * time.Millisecond

// activity follows the requests that a command is held up by, which blocking
// queries are not.
type activity struct {
	mu sync.Mutex
	// open says what each request under way is for, the oldest first.
	open []*string
	// last is what the latest to end was for, and ended is when it did.
	last  string
	ended time.Time
	// finished counts the requests since the last pause.
	finished int
}

func (a *activity) paused() bool { return len(a.open) == 0 && time.Since(a.ended) > activityGap }

func (a *activity) begin(what string) (end func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.paused() {
		a.finished = 0
	}
	a.open = append(a.open, &what)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.open = slices.DeleteFunc(a.open, func(other *string) bool { return other == &what })
		a.last = what
		a.ended = time.Now()
		a.finished++
	}
}

// Activity says what the client is asking of Nomad, or is empty if it is idle.
func (c *Client) Activity() string {
	a := &c.activity
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.paused() {
		return ""
	}
	what := a.last
	if len(a.open) > 0 {
		what = *a.open[0]
	}
	return fmt.Sprintf("Waiting for Nomad to %s (request %d)", what, a.finished+min(len(a.open), 1))
}
