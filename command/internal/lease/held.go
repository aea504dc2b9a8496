package lease

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Held is a place that this process has. It must be left or released.
type Held[N any] struct {
	// Adopted is set if the place was there before, and was taken over.
	Adopted bool

	lease  Lease[N]
	client *cluster.Client
	stop   func()
	// lost ends once the place is found to have gone.
	lost context.Context
	lose context.CancelCauseFunc

	// writing is a lock that a context can give up waiting for.
	writing *semaphore.Weighted
	record  ledger.Record[Places[N]]

	mu    sync.Mutex
	place model.Place[N]
	// proved is when the last write that found the place ours was sent.
	proved time.Time
	// given is set once the place has been left or released.
	given bool
}

func (l Lease[N]) hold(
	ctx context.Context, client *cluster.Client, record ledger.Record[Places[N]], place model.Place[N], sent time.Time,
) *Held[N] {
	h := &Held[N]{lease: l, client: client, record: record, place: place, proved: sent, writing: semaphore.NewWeighted(1)}
	h.lost, h.lose = context.WithCancelCause(context.Background())
	// After any other failure the next beat tries again, and Guard keeps changes back.
	h.stop = startHeartbeat(ctx, func() time.Duration { return l.Renewal }, func(ctx context.Context) { _ = h.Change(ctx, nil) })
	return h
}

// Place gives the place as it was last written.
func (h *Held[N]) Place() model.Place[N] {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.place
}

// Guard gives a context in which nothing is written unless the place is surely ours.
// That holds for a tidy-up too, which outlasts the context.
func (h *Held[N]) Guard(ctx context.Context) context.Context { return cluster.Fenced(ctx, h.Prove) }

// Bind is Guard, with a context that also ends once the place is lost.
func (h *Held[N]) Bind(ctx context.Context) context.Context {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(h.lost, crash.Guard(func() { cancel(context.Cause(h.lost)) }))
	return h.Guard(ctx)
}

// Prove fails unless the place is ours for a while yet. It asks Nomad only if a
// heartbeat is overdue, as after a pause.
func (h *Held[N]) Prove(ctx context.Context) error {
	h.mu.Lock()
	// The monotonic clock stands still while a machine sleeps.
	age := max(time.Since(h.proved), time.Since(h.proved.Round(0)))
	given := h.given
	h.mu.Unlock()
	if h.lost.Err() == nil && (given || age < h.lease.Renewal*3/2) {
		return nil
	}
	return h.Change(ctx, nil)
}

// Change proves that the place is still ours, and stores a change to it, which may be
// nil. The change must be safe to repeat.
func (h *Held[N]) Change(ctx context.Context, change func(*model.Place[N])) error {
	return h.write(ctx, func(places Places[N], i int) Places[N] {
		place := &places[i]
		place.Beat++
		// Another process of the same owner may have come and gone.
		place.Session = cmp.Or(place.Session, h.Place().Session)
		if change != nil {
			change(place)
		}
		return places
	})
}

// Leave ends this process's part. A place that is kept stays its owner's.
func (h *Held[N]) Leave(ctx context.Context) error {
	return h.giveUp(ctx, func(places Places[N], i int) Places[N] {
		switch {
		case places[i].Session != h.Place().Session:
		case places[i].Kept:
			places[i].Session = ""
		default:
			return slices.Delete(places, i, i+1)
		}
		return places
	})
}

// Release gives the place back.
func (h *Held[N]) Release(ctx context.Context) error {
	return h.giveUp(ctx, func(places Places[N], i int) Places[N] { return slices.Delete(places, i, i+1) })
}

// Abandon stops the heartbeat and writes nothing, so that the place lapses.
func (h *Held[N]) Abandon() { h.stop() }

func (h *Held[N]) giveUp(ctx context.Context, change func(Places[N], int) Places[N]) error {
	h.stop()
	h.mu.Lock()
	given := h.given
	h.given = true
	h.mu.Unlock()
	if given {
		return nil
	}
	if err := h.write(cluster.Unfenced(ctx), change); !errors.Is(err, errGone) && h.lost.Err() == nil {
		return err
	}
	return nil
}

// errGone says that a lease no longer has our place.
var errGone = errors.New("the place has gone")

// write changes the lease, given where our place is in it.
func (h *Held[N]) write(ctx context.Context, change func(Places[N], int) Places[N]) error {
	if err := h.writing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer h.writing.Release(1)
	if h.lost.Err() != nil {
		return context.Cause(h.lost)
	}

	sent := time.Now()
	record, err := h.lease.Kind.Change(cluster.Unfenced(ctx), h.client, h.record, func(places *Places[N]) (ledger.Outcome, error) {
		i := h.find(*places)
		if i < 0 {
			return ledger.Leave, errGone
		}
		*places = change(*places, i)
		return outcomeFor(*places), nil
	})
	h.mu.Lock()
	given := h.given
	h.mu.Unlock()
	if !given && (errors.Is(err, errGone) || ledger.Unreadable(err)) {
		h.lose(h.lease.Lost)
		return h.lease.Lost
	}
	if err == nil {
		h.note(record, sent)
	}
	return err
}

// note takes in a write that found the place ours.
func (h *Held[N]) note(record ledger.Record[Places[N]], sent time.Time) {
	h.record = record
	i := h.find(record.Value)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.proved = sent
	if i >= 0 {
		session := h.place.Session
		h.place = record.Value[i]
		h.place.Session = session
	}
}

func (h *Held[N]) find(places Places[N]) int {
	own := h.Place()
	return slices.IndexFunc(places, func(place model.Place[N]) bool {
		return place.Session == own.Session || (h.lease.Shared && place.Owner == own.Owner)
	})
}
