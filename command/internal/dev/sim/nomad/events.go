package nomad

import (
	"slices"
	"sort"
	"time"
)

type event struct {
	at  time.Time
	run func()
	// work marks a step of something that is under way. A deadline or a repeat is none.
	work bool
}

// queue holds what is to happen, the earliest first.
type queue []event

func (q *queue) add(e event) {
	i := sort.Search(len(*q), func(i int) bool { return (*q)[i].at.After(e.at) })
	*q = slices.Insert(*q, i, e)
}

// After runs f when d has passed.
func (c *Cluster) After(d time.Duration, f func()) { c.queue.add(event{at: time.Now().Add(d), run: f}) }

// soon is After for a step of work, which takes up to a tenth longer than d. No two
// steps then fall on one instant by more than chance.
func (c *Cluster) soon(d time.Duration, f func()) {
	d += time.Duration(c.random.Int64N(int64(min(d/10, 100*time.Millisecond)) + 1))
	c.queue.add(event{at: time.Now().Add(d), run: f, work: true})
}

// Next is the time of the next event, if there is one.
func (c *Cluster) Next() (time.Time, bool) {
	if len(c.queue) == 0 {
		return time.Time{}, false
	}
	return c.queue[0].at, true
}

// Step runs the next event, which must be due.
func (c *Cluster) Step() {
	next := c.queue[0]
	c.queue = c.queue[1:]
	next.run()
	c.wake()
}

// Settled reports whether nothing is under way. Deadlines, delayed reschedules and
// the lapse of a heartbeat may still be to come.
func (c *Cluster) Settled() bool {
	return !slices.ContainsFunc(c.queue, func(e event) bool { return e.work })
}
