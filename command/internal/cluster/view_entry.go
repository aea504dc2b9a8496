package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// rank orders the entries of one subject when watches are scarce.
type rank uint8

const (
	rankNode rank = iota
	rankAllocations
	rankEvaluations
	rankDetail
	// unwatched entries are only swept: a blocking query on a filtered list
	// wakes for every change in the cluster.
	unwatched
)

// topic is what an entry is about. One field is set.
type topic struct {
	job         model.JobKey
	alloc, node string
}

// state is the bookkeeping of one cached read.
type state struct {
	topic topic
	rank  rank
	// tag stands for the other reads that this one must follow.
	tag     uint64
	version uint64
	index   uint64
	fresh   bool
	// settled exempts the entry from Expire: its value can only be stale in a
	// way that keeps a wait open.
	settled  bool
	readAt   time.Time
	round    int
	watching bool
	// rest is when the next watch may start, and misses counts the watches in
	// a row that came back early with nothing new.
	rest   time.Time
	misses int
	// watch runs one blocking query, and gives the function that stores its answer.
	watch func(ctx context.Context, index uint64) func() (changed bool)
}

type entry[T any] struct {
	state
	query query[T]
	value T
}

type cached interface{ bookkeeping() *state }

func (s *state) bookkeeping() *state { return s }

// entryFor finds or makes a query's entry, and notes that it is in use.
func entryFor[T any](v *View, q query[T], about topic, rank rank, tag uint64) *entry[T] {
	e, ok := v.entries[q.path].(*entry[T])
	if !ok {
		e = &entry[T]{query: q, state: state{topic: about, rank: rank}}
		e.watch = func(ctx context.Context, index uint64) func() bool { return e.block(ctx, v.Client, index) }
		v.entries[q.path] = e
	}
	// A watch reports a change by itself, but a settled entry must not rely on one.
	if e.tag != tag && (!e.watching || rank == rankNode) {
		e.fresh = false
	}
	e.tag, e.round = tag, v.round
	return e
}

func (e *entry[T]) store(a answer[T]) (changed bool) {
	version := e.query.version(a.value)
	changed = version != e.version
	e.value, e.version, e.index, e.fresh, e.readAt = a.value, version, a.index, true, time.Now()
	if a.bytes > smallSize {
		e.rest = e.readAt.Add(min(time.Duration(a.bytes)*time.Second/paceBytes, watchWait))
	}
	return changed
}

// refresh reads the entries that are not fresh.
func refresh[T any](ctx context.Context, v *View, entries ...*entry[T]) error {
	stale := slices.DeleteFunc(slices.Clone(entries), func(e *entry[T]) bool { return e.fresh })
	if len(stale) == 0 {
		return nil
	}
	return Each(ctx, stale, func(ctx context.Context, _ int, e *entry[T]) error {
		a, err := e.query.read(ctx, v.Client)
		if err == nil {
			e.store(a)
		}
		return err
	})
}

// block runs in its own goroutine, and leaves the entry alone until the view's
// goroutine calls what it returns. It never retries: after any trouble the
// entry is read again in the ordinary way, which does.
func (e *entry[T]) block(ctx context.Context, c *Client, index uint64) func() bool {
	start := time.Now()
	ctx, cancel := context.WithTimeout(ctx, watchDeadline)
	defer cancel()
	// Index 0 means "do not block", and an empty table has just that index.
	a, err := e.query.once(ctx, c, api.QueryOptions{WaitIndex: max(index, 1), WaitTime: watchWait})
	took := time.Since(start)
	if errors.Is(err, context.DeadlineExceeded) {
		c.outage.lost(start)
		c.transport.CloseIdleConnections()
	}
	return func() bool {
		e.watching = false
		overtaken := e.readAt.After(start) && a.index <= e.index
		switch {
		case err == nil && overtaken:
			return false
		case err == nil && e.store(a):
			e.misses = 0
			return true
		case err == nil && took >= watchWait:
			e.misses = 0
			return false
		}
		if rest := time.Now().Add(min(25*time.Millisecond<<min(e.misses, 8)-25*time.Millisecond, maxRest)); rest.After(e.rest) {
			e.rest = rest
		}
		e.misses++
		// A query that a purge wakes returns the deleted object once more.
		e.fresh = err == nil && (a.index == index || took < pollEvery/5)
		return !e.fresh
	}
}
