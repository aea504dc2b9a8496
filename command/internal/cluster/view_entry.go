package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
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
	table   table
	// asOf is an index that the table had reached when the entry was read.
	asOf uint64
	// large is set for an answer that is not worth getting unchanged.
	large bool
	fresh bool
	// settled exempts the entry from Expire: its value can only be stale in a
	// way that keeps a wait open.
	settled bool
	readAt  time.Time
	// changedAt is when it was last found to have changed.
	changedAt time.Time
	round     int
	watching  bool
	// rest is when the next watch may start.
	rest time.Time
	// misses gives the rests after watches that come back early with nothing new.
	// It is nil after one that did not.
	misses *backoff.ExponentialBackOff
	// watch prepares one blocking query.
	watch func() blocking
}

// blocking runs a blocking query, and gives the function that stores its answer.
type blocking func(context.Context) func() (changed bool)

type entry[T any] struct {
	state state
	query query[T]
	value T
}

type cached interface{ bookkeeping() *state }

func (e *entry[T]) bookkeeping() *state { return &e.state }

// entryFor finds or makes a query's entry, and notes that it is in use.
func entryFor[T any](v *View, q query[T], about topic, rank rank, tag uint64) *entry[T] {
	e, ok := v.entries[q.path].(*entry[T])
	if !ok {
		e = &entry[T]{query: q, state: state{topic: about, rank: rank, table: q.table}}
		e.state.watch = func() blocking {
			next := e.query
			// Index 0 means "do not block", and an empty table has just that index.
			options := api.QueryOptions{WaitIndex: max(e.state.index, 1), WaitTime: v.patience}
			return func(ctx context.Context) func() bool { return e.block(ctx, v.client, next, options) }
		}
		v.entries[q.path] = e
	}
	// A watch reports a change by itself, but a settled entry must not rely on one.
	if e.state.tag != tag && (!e.state.watching || rank == rankNode) {
		e.state.fresh = false
	}
	e.state.tag = tag
	e.state.round = v.round
	return e
}

func (e *entry[T]) store(a answer[T]) (changed bool) {
	version := e.query.version(a.value)
	changed = version != e.state.version
	if changed && !e.state.readAt.IsZero() {
		e.state.changedAt = time.Now()
	}
	e.value = a.value
	if a.bytes > 0 {
		e.query.small = a.bytes <= plainSize
	}
	e.state.version = version
	e.state.index = a.index
	e.state.fresh = true
	e.state.asOf = a.asOf
	e.state.large = a.bytes > largeSize
	e.state.readAt = time.Now()
	if a.bytes > smallSize {
		e.state.rest = e.state.readAt.Add(min(time.Duration(a.bytes)*time.Second/paceBytes, watchWait))
	}
	return changed
}

// refresh reads the entries that are not fresh.
func refresh[T any](ctx context.Context, v *View, entries ...*entry[T]) error {
	stale := slices.DeleteFunc(slices.Clone(entries), func(e *entry[T]) bool { return e.state.fresh })
	if len(stale) == 0 {
		return nil
	}
	return Each(ctx, stale, func(ctx context.Context, _ int, e *entry[T]) error {
		a, err := e.query.read(ctx, v.client)
		if err == nil {
			e.store(a)
		}
		return err
	})
}

// block runs in its own goroutine, and leaves the entry alone until the view's
// goroutine calls what it returns. It never retries: after any trouble the
// entry is read again in the ordinary way, which does.
func (e *entry[T]) block(ctx context.Context, c *Client, q query[T], options api.QueryOptions) func() bool {
	start := time.Now()
	var a answer[T]
	// Nomad adds up to a sixteenth to the wait.
	err := whileProgressing(ctx, options.WaitTime+options.WaitTime/16+watchSlack, func(ctx context.Context) (err error) {
		a, err = q.once(ctx, c, options)
		return err
	})
	took := time.Since(start)
	if errors.Is(err, context.DeadlineExceeded) {
		c.outage.lost(start)
		c.transport.CloseIdleConnections()
	}
	return func() bool {
		e.state.watching = false
		overtaken := e.state.readAt.After(start) && a.index <= e.state.index
		switch {
		case err == nil && overtaken:
			return false
		case err == nil && e.store(a):
			e.state.misses = nil
			return true
		case err == nil && took >= options.WaitTime:
			e.state.misses = nil
			return false
		}
		e.state.miss()
		// A query that a purge wakes returns the deleted object once more.
		e.state.fresh = err == nil && (max(a.index, 1) == options.WaitIndex || took < pollEvery/5)
		return !e.state.fresh
	}
}

// dormant entries are left to the sweep, since a watch that times out sends the
// whole answer again. The allocations of a closed node are watched by job too.
func (s *state) dormant() bool { return s.large && s.settled }

// miss makes a watch rest, for longer each time, so that a proxy which defeats
// blocking queries cannot make it spin. The first miss in a row costs nothing.
func (s *state) miss() {
	if s.misses == nil {
		s.misses = &backoff.ExponentialBackOff{InitialInterval: firstRest, Multiplier: 2, MaxInterval: maxRest}
		return
	}
	if rest := time.Now().Add(s.misses.NextBackOff()); rest.After(s.rest) {
		s.rest = rest
	}
}
