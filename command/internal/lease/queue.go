package lease

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// A waiter rewrites its ticket every firstPace, and more slowly the further back it
	// joined, up to lastPace. So a long queue costs the servers little more than a short one.
	firstPace = 10 * time.Second
	lastPace  = time.Minute
	// waitersAPace is how many waiters share one pace.
	waitersAPace = 20
	// looksAPace is how often between two of its heartbeats a waiter is checked for life.
	looksAPace = 20
	// leaveLimit is how long a process tries to give its ticket up.
	leaveLimit = 2 * time.Second
)

// tickets are a lease's queue: a record for each waiter, in the order in which they
// were made. Each waiter watches only the one before it, so the cost grows with the
// queue and not with its square.
func (l Lease[N]) tickets() ledger.Kind[model.Ticket] {
	return ledger.Kind[model.Ticket]{Prefix: l.Queue, Format: 2, Upgrade: legacy.Ticket}
}

// ticket is this process's place in a queue.
type ticket struct {
	kind   ledger.Kind[model.Ticket]
	client *cluster.Client
	name   string
	stop   func()
	// pace is a time.Duration.
	pace atomic.Int64

	// record is the heartbeat's until that has been stopped.
	record ledger.Record[model.Ticket]
}

// join takes a ticket at the back of the queue.
func (l Lease[N]) join(ctx context.Context, client *cluster.Client, place model.Place[N]) (*ticket, error) {
	t := &ticket{kind: l.tickets(), client: client, name: place.Session}
	t.pace.Store(int64(firstPace))
	t.record = ledger.Record[model.Ticket]{Name: t.name}
	own := model.Ticket{Owner: place.Owner, Name: place.Name, Holder: place.Holder}
	if err := t.renew(ctx, own); err != nil {
		return nil, err
	}
	stored := func() time.Duration { return t.record.Value.Pace }
	// A ticket that cannot be renewed is removed, and comes back at the end of the queue.
	t.stop = startHeartbeat(ctx, stored, func(ctx context.Context) { _ = t.renew(ctx, own) })
	return t, nil
}

func (t *ticket) renew(ctx context.Context, own model.Ticket) error {
	record, err := t.kind.Change(ctx, t.client, t.record, func(stored *model.Ticket) (ledger.Outcome, error) {
		own.Beat = stored.Beat + 1
		own.Pace = time.Duration(t.pace.Load())
		*stored = own
		return ledger.Store, nil
	})
	if err == nil {
		t.record = record
	}
	return err
}

// leave gives the ticket up. If that fails, the next in line removes it.
func (t *ticket) leave(ctx context.Context) {
	t.stop()
	ctx, cancel := wait.Tidy(cluster.Unfenced(ctx), leaveLimit)
	defer cancel()
	_, _ = t.kind.Change(ctx, t.client, t.record, func(*model.Ticket) (ledger.Outcome, error) { return ledger.Remove, nil })
}

// servedTest reports whether a waiter may leave the queue early.
type servedTest func(context.Context, *observe.Observer) (bool, error)

// awaitFront waits until nobody is ahead, and removes those who have died there.
// holders says what those who have the places are waiting for.
func (t *ticket) awaitFront(
	ctx context.Context, s wait.Session, waiting verdict.Reason, holders []string, served servedTest,
) verdict.Verdict {
	for _, why := range holders {
		waiting.Details = append(waiting.Details, "Ahead of the queue, "+why)
	}
	for {
		queue, err := t.kind.List(ctx, t.client, "")
		if err != nil {
			return wait.Failed(ctx, err)
		}
		place := slices.IndexFunc(queue, func(entry ledger.Entry) bool { return entry.Name == t.name })
		t.pace.Store(int64(min(firstPace*time.Duration(1+max(place, 0)/waitersAPace), lastPace)))
		if place == 0 {
			return verdict.Passed()
		}
		if place < 0 {
			// It was taken for dead, and the next heartbeat makes it anew.
			if err := cluster.Sleep(ctx, firstPace/2); err != nil {
				return wait.Failed(ctx, err)
			}
			continue
		}
		reason := waiting
		reason.Message += fmt.Sprintf(", as number %d in the queue", place+1)
		early, v := t.awaitDeparture(ctx, s, queue[place-1].Name, reason, served)
		if early || v.Outcome() != verdict.Done {
			return v
		}
	}
}

// awaitDeparture waits until the ticket before ours is gone, or we are served early.
// A ticket that cannot be read lasts, like any other, for as long as it is rewritten.
func (t *ticket) awaitDeparture(
	ctx context.Context, s wait.Session, name string, waiting verdict.Reason, served servedTest,
) (early bool, v verdict.Verdict) {
	heard := pulse{client: t.client}
	var ahead ledger.Record[model.Ticket]
	v = s.Until(ctx, func(ctx context.Context, o *observe.Observer) (_ verdict.Verdict, err error) {
		o.View.BePatient(time.Duration(t.pace.Load()))
		early, err = served(ctx, o)
		if err != nil || early {
			return verdict.Passed(), err
		}
		ahead, err = t.kind.Watch(ctx, t.client, o.View, name)
		if err != nil && !ledger.Unreadable(err) {
			return verdict.Verdict{}, err
		}
		pace := min(max(ahead.Value.Pace, firstPace), lastPace)
		if !ahead.Exists() || heard.take(ctx, ahead.Value.Holder, ahead.Index, lapse(pace)) == Gone {
			return verdict.Passed(), nil
		}
		reason := waiting
		if ahead.Value.Name != "" {
			reason.Message += fmt.Sprintf(", behind node %q", ahead.Value.Name)
		}
		// No query reports a death.
		o.View.WakeAt(time.Now().Add(pace / looksAPace))
		return verdict.Of(verdict.Waiting, reason), nil
	})
	if early || v.Outcome() != verdict.Done {
		return early, v
	}
	if err := t.kind.Delete(ctx, t.client, ahead); err != nil && !cluster.Is(err, cluster.Conflict) {
		return false, wait.Failed(ctx, err)
	}
	return false, v
}

// Waiters reads the queue, for display. It leaves out those who seem to have died.
func (l Lease[N]) Waiters(ctx context.Context, client *cluster.Client) ([]model.Ticket, error) {
	queue, err := l.tickets().List(ctx, client, "")
	if err != nil {
		return nil, err
	}
	waiters := make([]model.Ticket, len(queue))
	err = cluster.Each(ctx, queue, func(ctx context.Context, i int, entry ledger.Entry) error {
		record, err := l.tickets().Read(ctx, client, entry.Name)
		if ledger.Unreadable(err) {
			return nil
		}
		recent := client.Now().Sub(record.Written) < lapse(max(record.Value.Pace, firstPace))
		if recent && !host.Of(ctx).Exited(record.Value.Holder) {
			waiters[i] = record.Value
		}
		return err
	})
	return slices.DeleteFunc(waiters, func(waiter model.Ticket) bool { return waiter.Owner == "" }), err
}
