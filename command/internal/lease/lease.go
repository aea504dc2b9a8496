// Package lease is the one way in which processes of nomad-ext wait for each other.
//
// A lease has places, which lie in one record of the ledger. A place belongs to a
// process, which shows that it lives by a heartbeat, or is kept for a node or a run
// until somebody gives it back. Each observer times a silence on its own clock.
// Nomad's variable locks are not used, because before 1.7 it grants every request.
package lease

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Places is a lease's record, in the order in which the places were taken.
type Places[N any] = []model.Place[N]

// Lease describes one lease. N is what its holders note in their places.
type Lease[N any] struct {
	Kind ledger.Kind[Places[N]]
	Name string
	// Queue, if set, starts the paths of the tickets that make waiting fair.
	Queue string
	// Renewal is the time between heartbeats.
	Renewal time.Duration
	// Shared lets several processes of one owner have its place at once.
	Shared bool
	// Judge says how a place stands that is kept, or whose process may live. Without
	// it every such place stands.
	Judge func(context.Context, *observe.Observer, model.Place[N], Life) (Standing, error)
	// Waiting is the reason while there is no place. The other holders are added to it.
	Waiting verdict.Reason
	// Lost is why a holder stops once its place has gone.
	Lost verdict.Reason
}

// Standing is how a place counts for those who want one.
type Standing struct {
	State State
	// Why says what a place that stands is waiting for, within a sentence.
	Why string
}

// State is whether a place is taken.
type State uint8

// The states of a place.
const (
	Stands State = iota
	// Over is for a place that has ended without being given back.
	Over
	// Orphaned is for a place that anybody may take over, with its note.
	Orphaned
)

// Seen is a place that has not ended.
type Seen[N any] struct {
	model.Place[N]
	Standing
	Life Life
}

// lapse is how long a holder that renews at a pace may be silent.
func lapse(pace time.Duration) time.Duration { return max(pace*5/2, 15*time.Second) }

// Watcher follows a lease, and times the silence of its holders.
type Watcher[N any] struct {
	lease  Lease[N]
	client *cluster.Client
	pulses map[string]*pulse
	// record is what the last look read.
	record ledger.Record[Places[N]]
	// ended holds the places that it found to have ended.
	ended Places[N]
}

// Watch starts to follow the lease.
func (l Lease[N]) Watch(client *cluster.Client) *Watcher[N] {
	return &Watcher[N]{lease: l, client: client, pulses: map[string]*pulse{}}
}

// Look gives the places that have not ended. No query reports a death, so a wait on
// one must be polled; that makes no request.
func (w *Watcher[N]) Look(ctx context.Context, o *observe.Observer) ([]Seen[N], error) {
	record, err := w.lease.Kind.Watch(ctx, w.client, o.View, w.lease.Name)
	if err != nil {
		return nil, err
	}
	w.record = record
	w.ended = nil
	var places []Seen[N]
	for _, place := range record.Value {
		seen, err := w.see(ctx, o, place)
		if err != nil {
			return nil, err
		}
		if seen.State == Over {
			w.ended = append(w.ended, place)
		} else {
			places = append(places, seen)
		}
	}
	return places, nil
}

func (w *Watcher[N]) see(ctx context.Context, o *observe.Observer, place model.Place[N]) (Seen[N], error) {
	seen := Seen[N]{Place: place, Life: Gone}
	if place.Session != "" {
		if w.pulses[place.Session] == nil {
			w.pulses[place.Session] = &pulse{client: w.client}
		}
		seen.Life = w.pulses[place.Session].take(ctx, place.Holder, uint64(place.Beat), lapse(w.lease.Renewal))
	}
	var err error
	switch {
	case seen.Life == Gone && !place.Kept:
		seen.State = Over
	case w.lease.Judge != nil:
		seen.Standing, err = w.lease.Judge(ctx, o, place, seen.Life)
	default:
		seen.Why = fmt.Sprintf("%s has it", place.Holder)
	}
	return seen, err
}

// Clear removes the places that the last look found to have ended. It fails with
// cluster.Conflict if the lease has changed since.
func (w *Watcher[N]) Clear(ctx context.Context) error {
	if len(w.ended) == 0 {
		return nil
	}
	record := w.record
	record.Value = without(record.Value, w.ended)
	if len(record.Value) == 0 {
		return w.lease.Kind.Delete(ctx, w.client, record)
	}
	_, err := w.lease.Kind.Put(ctx, w.client, record)
	return err
}

// without leaves out the places that have ended, unless they have changed since.
func without[N any](places, ended Places[N]) Places[N] {
	return slices.DeleteFunc(slices.Clone(places), func(place model.Place[N]) bool {
		return slices.ContainsFunc(ended, func(old model.Place[N]) bool {
			return old.Owner == place.Owner && old.Session == place.Session && old.Beat == place.Beat
		})
	})
}

// Read gives the places as they are stored.
func (l Lease[N]) Read(ctx context.Context, client *cluster.Client) (ledger.Record[Places[N]], error) {
	return l.Kind.Read(ctx, client, l.Name)
}

// Amend changes the stored places, whoever has them. The change must be safe to repeat.
func (l Lease[N]) Amend(ctx context.Context, client *cluster.Client, change func(Places[N]) Places[N]) error {
	record, err := l.Read(ctx, client)
	if err != nil {
		return err
	}
	_, err = l.Kind.Change(ctx, client, record, func(places *Places[N]) (ledger.Outcome, error) {
		before := slices.Clone(*places)
		*places = change(*places)
		if reflect.DeepEqual(before, *places) {
			return ledger.Leave, nil
		}
		return outcomeFor(*places), nil
	})
	return err
}

// outcomeFor ends a lease's record with its last place.
func outcomeFor[N any](places Places[N]) ledger.Outcome {
	if len(places) == 0 {
		return ledger.Remove
	}
	return ledger.Store
}

// SeemsLive guesses from one read whether a place has a live process. That compares
// two clocks, so it is only for display.
func (l Lease[N]) SeemsLive(ctx context.Context, client *cluster.Client, place model.Place[N], written time.Time) bool {
	return place.Session != "" && !host.Of(ctx).Exited(place.Holder) && client.Now().Sub(written) < lapse(l.Renewal)
}

// Pending is the verdict of a wait for a holder.
func Pending(reason verdict.Reason) verdict.Verdict {
	return verdict.Verdict{Parts: []verdict.Part{verdict.Part{Reason: reason}.Polled()}}
}

// Release gives back a place that Enter took, and spares the next Enter a read.
func (w *Watcher[N]) Release(ctx context.Context, held *Held[N]) error {
	err := held.giveUp(ctx, func(places Places[N], i int) Places[N] { return without(slices.Delete(places, i, i+1), w.ended) })
	w.record = held.record
	return err
}
