package cluster

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// watchWait bounds how long a swallowed connection, a frozen leader or a
	// deletion, which wakes no query, goes unnoticed. It also bounds how long
	// the agent keeps the slot of a query that we abandon by exiting.
	watchWait = 10 * time.Second
	// watchSlack is how much later than its wait an answer may come.
	watchSlack = 6 * time.Second
	// longWait stays below the minute after which many proxies drop a silent request.
	longWait = 45 * time.Second
	// pollEvery is the pace for conditions that no blocking query reports.
	pollEvery = 500 * time.Millisecond
	// A watch rests after a large answer, to keep to this many bytes a second.
	paceBytes = 100_000
	smallSize = 32_000
	// largeSize is where that rest becomes as long as the time between sweeps.
	largeSize = paceBytes * int64(sweepEvery/time.Second)
	// These bound the rest of a watch that fails or returns nothing new.
	firstRest = 25 * time.Millisecond
	maxRest   = 2 * time.Second
)

// View is a cache of reads that keeps itself current: a few blocking queries
// cover what the wait turns on, and a sweep covers the rest. "Done" needs every
// part done, so the last open one is always watched.
//
// Its reads all begin with Watch. A View is for one goroutine.
type View struct {
	client   *Client
	entries  map[string]cached
	round    int
	watches  int
	arrivals chan func() bool
	sweeps   sweeper
	// patience is how long a blocking query waits.
	patience time.Duration
	// wakeAt, unless it is zero, ends the next wait.
	wakeAt time.Time
	// scanTook is how long the last list of many jobs' allocations took.
	scanTook time.Duration
	// epoch counts the calls of Expire.
	epoch int
	// starved is set when a watch found no slot, and must be polled instead.
	starved bool
	// links remembers NextAllocation for servers whose lists lack it.
	links map[string]link
	// jobs holds every job that has been read.
	jobs map[model.JobKey]bool
	// onNodes holds the allocations of crowded nodes, and nil for other nodes.
	onNodes map[string]fullAllocations
}

// NewView starts an empty view.
func (c *Client) NewView() *View {
	return &View{
		client: c, entries: map[string]cached{}, arrivals: make(chan func() bool, maxWatches),
		sweeps: sweeper{next: time.Now().Add(sweepEvery)}, patience: watchWait,
		onNodes: map[string]fullAllocations{}, links: map[string]link{}, jobs: map[model.JobKey]bool{},
	}
}

// BePatient lets blocking queries wait for up to d, for a process that is one of very many
// and in no hurry to learn that Nomad is out of reach. A change still ends them at once.
func (v *View) BePatient(d time.Duration) { v.patience = min(max(d, watchWait), longWait) }

// WakeAt ends the next wait by a time at which evidence will count that does not yet.
func (v *View) WakeAt(t time.Time) { v.wakeAt = earlier(v.wakeAt, t) }

// Expire makes the next round read everything anew.
func (v *View) Expire() {
	v.epoch++
	for _, e := range v.entries {
		if s := e.bookkeeping(); !s.settled {
			s.fresh = false
		}
	}
}

// Epoch changes whenever everything must be read anew. What is cached outside
// the view follows it.
func (v *View) Epoch() int { return v.epoch }

// ExpireAbout makes the next round read anew what concerns a subject.
func (v *View) ExpireAbout(subject verdict.Subject) {
	for _, e := range v.entries {
		if s := e.bookkeeping(); slices.Contains(topics(subject), s.topic) {
			s.fresh = false
		}
	}
}

func topics(s verdict.Subject) []topic {
	if s.JobID == "" {
		return []topic{{node: s.NodeID}}
	}
	return []topic{{job: s.JobKey()}, {alloc: s.AllocID}}
}

// Interest says what a wait turns on.
type Interest struct {
	// Subjects are watched as far as connections allow, the first ones first.
	Subjects []verdict.Subject
	// Poll is set for a change that no blocking query reports.
	Poll bool
	// Until ends the wait, unless it is zero.
	Until time.Time
}

// Wait blocks until something that the last round read may have changed.
func (v *View) Wait(ctx context.Context, interest Interest) error {
	wanted, scan := v.watchList(interest.Subjects)
	v.round++
	defer scan.expireIfDue()
	until := earlier(earlier(interest.Until, scan.due), v.wakeAt)
	v.wakeAt = time.Time{}
	if interest.Poll {
		until = earlier(until, time.Now().Add(pollEvery))
	}
	for {
		now := time.Now()
		if !now.Before(v.sweeps.next) {
			return v.sweep(ctx)
		}
		if !until.IsZero() && !now.Before(until) {
			return nil
		}
		timer := time.NewTimer(time.Until(earlier(earlier(until, v.sweeps.next), v.startWatches(ctx, wanted))))
		select {
		case <-ctx.Done():
			timer.Stop()
			return ctx.Err()
		case <-timer.C:
			if v.starved {
				v.starved = false
				return nil
			}
		case store := <-v.arrivals:
			timer.Stop()
			if v.collect(store) {
				return nil
			}
		}
	}
}

// collect stores one answer and any others that are ready.
func (v *View) collect(store func() bool) (changed bool) {
	for {
		v.watches--
		changed = store() || changed
		select {
		case store = <-v.arrivals:
		default:
			return changed
		}
	}
}

// startWatches fills the free slots, and gives the time when a resting entry is
// due. Watches are never cancelled, because the agent would keep their slots.
func (v *View) startWatches(ctx context.Context, wanted []*state) (due time.Time) {
	for _, s := range wanted {
		switch {
		case s.watching || v.watches == maxWatches:
		case time.Now().Before(s.rest):
			due = earlier(due, s.rest)
		case v.client.slots.TryAcquire(1):
			s.watching = true
			v.watches++
			block := s.watch()
			crash.Go(func() {
				store := block(ctx)
				v.client.slots.Release(1)
				v.arrivals <- store
			})
		default:
			// Other views, or ones that have ended, hold the client's slots.
			s.fresh = false
			due = earlier(due, time.Now().Add(pollEvery))
			v.starved = true
		}
	}
	return due
}

// watchList picks the entries to watch or to scan, and forgets those that fell out of use.
func (v *View) watchList(subjects []verdict.Subject) ([]*state, scan) {
	order := map[topic]int{}
	for _, subject := range subjects {
		for _, about := range topics(subject) {
			if _, seen := order[about]; !seen {
				order[about] = len(order)
			}
		}
	}
	var urgent, idle []*state
	for _, path := range slices.Sorted(maps.Keys(v.entries)) {
		s := v.entries[path].bookkeeping()
		_, open := order[s.topic]
		switch {
		case s.round != v.round && !s.watching:
			delete(v.entries, path)
		case s.round != v.round:
			s.fresh = false
		case s.rank == unwatched || s.dormant():
		case open || s.rank == rankNode:
			urgent = append(urgent, s)
		default:
			idle = append(idle, s)
		}
	}
	if len(urgent)+len(idle) <= maxWatches {
		return append(urgent, idle...), scan{}
	}
	if next := v.nextScan(urgent); len(next.lists) > 0 {
		return slices.DeleteFunc(urgent, func(s *state) bool { return s.topic.job != model.JobKey{} }), next
	}
	slices.SortStableFunc(urgent, func(a, b *state) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(order[a.topic], order[b.topic]))
	})
	first := slices.IndexFunc(urgent, func(s *state) bool { return s.rank != rankNode })
	if first >= 0 && len(subjects) > bulkAbove && len(v.jobs) > bulkAbove && v.isStill() {
		// So much is open that most is left to the sweep anyway. The wait cannot
		// end before the first of it does, which wakes the rest.
		about := urgent[first].topic
		urgent = slices.DeleteFunc(urgent, func(s *state) bool { return s.rank != rankNode && s.topic != about })
	}
	return urgent[:min(len(urgent), maxWatches)], scan{}
}

// earlier is the earlier of two times, of which zero is none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
