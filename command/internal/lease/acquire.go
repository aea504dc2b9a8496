package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Request asks for a place.
type Request[N any] struct {
	// Place is the one to take. A place that its owner has already is taken over
	// instead, with its note.
	Place model.Place[N]
	// Limit is how many places there are.
	Limit int
	// Gate, if set, is something else that must be done for a new place to be taken. It
	// is judged again afterwards, so that of two processes that each write and then look
	// for the other, at least one sees the other.
	Gate observe.Step
	// MayBeServed, if set, is a cheap test of whether another process may have got the
	// owner its place while this one was in the queue.
	MayBeServed func(context.Context, *observe.Observer) (bool, error)
}

// applicant is a process that wants a place.
type applicant[N any] struct {
	lease   Lease[N]
	session wait.Session
	request Request[N]
	watcher *Watcher[N]
	// own is the place that the last look found to take over, if any.
	own *model.Place[N]
	// owned is set if the owner has a place, and so need not queue.
	owned bool
	// others says what each other place was waiting for.
	others []string
}

// Acquire waits for a place. The result is nil unless the verdict is done.
func (l Lease[N]) Acquire(ctx context.Context, s wait.Session, request Request[N]) (*Held[N], verdict.Verdict) {
	request.Place.Session = newSession()
	s.Monitor = s.Monitor.Aside()
	a := &applicant[N]{lease: l, session: s, request: request, watcher: l.Watch(s.Client)}
	v, err := s.Once(ctx, a.look)
	if err != nil {
		return nil, wait.Failed(ctx, err)
	}
	queued, err := a.mustQueue(ctx, v)
	if err != nil {
		return nil, wait.Failed(ctx, err)
	}
	if queued {
		ticket, err := l.join(ctx, s.Client, request.Place)
		if err != nil {
			return nil, wait.Failed(ctx, err)
		}
		defer ticket.leave(ctx)
		if v := ticket.awaitFront(ctx, s, l.Waiting, a.others, a.served); v.Outcome() != verdict.Done {
			return nil, v
		}
	}

	for ready := !queued && v.Outcome() == verdict.Done; ; ready = false {
		if !ready {
			if v := s.Until(ctx, a.look); v.Outcome() != verdict.Done {
				return nil, v
			}
		}
		held, err := a.take(ctx)
		if err != nil {
			return nil, wait.Failed(ctx, err)
		}
		if held != nil {
			return held, verdict.Passed()
		}
	}
}

func newSession() string { return rand.Text()[:12] }

// mustQueue reports whether there is no place for us now, or others have asked first.
func (a *applicant[N]) mustQueue(ctx context.Context, now verdict.Verdict) (bool, error) {
	if a.lease.Queue == "" || a.owned {
		return false, nil
	}
	if now.Outcome() != verdict.Done {
		return true, nil
	}
	waiting, err := a.lease.tickets().List(ctx, a.session.Client, "")
	return len(waiting) > 0, err
}

// look judges whether there is a place to take.
func (a *applicant[N]) look(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
	places, err := a.watcher.Look(ctx, o)
	if err != nil {
		return verdict.Verdict{}, err
	}
	a.own = nil
	a.owned = false
	a.others = nil
	inherited := false
	for _, place := range places {
		owned := place.Owner != "" && place.Owner == a.request.Place.Owner
		a.owned = a.owned || owned
		if place.State == Orphaned || (owned && (a.lease.Shared || place.Life == Gone)) {
			a.own = &place.Place
			return verdict.Passed(), nil
		}
		inherited = inherited || place.Inherited
		a.others = append(a.others, place.Why)
	}

	// An earlier release could not read a record that had a place of ours beside its own.
	if len(places) >= a.request.Limit || inherited || a.owned {
		reason := a.lease.Waiting
		reason.Message += ": " + strings.Join(a.others, "; ")
		return Pending(reason), nil
	}
	if a.request.Gate != nil {
		return a.request.Gate(ctx, o)
	}
	return verdict.Passed(), nil
}

// served reports whether the owner has its place by now. Those ahead in the queue may
// be waiting for that owner, so it must not wait for them.
func (a *applicant[N]) served(ctx context.Context, o *observe.Observer) (bool, error) {
	if a.request.MayBeServed == nil {
		return false, nil
	}
	possible, err := a.request.MayBeServed(ctx, o)
	if err != nil || !possible {
		return false, err
	}
	_, err = a.look(ctx, o)
	return a.owned, err
}

// take writes what the last look allowed. It gives nil if that is out of date.
func (a *applicant[N]) take(ctx context.Context) (*Held[N], error) {
	client := a.session.Client
	place := a.request.Place
	record := a.watcher.record
	record.Value = without(record.Value, a.watcher.ended)
	if a.own != nil {
		record.Value = without(record.Value, Places[N]{*a.own})
		place = takenOver(*a.own, place)
		// Where no earlier format is kept, the place is now this release's.
		place.Inherited = place.Inherited && a.lease.Kind.Preserve != nil
	} else {
		place.Since = client.Now().UTC().Truncate(time.Second)
	}
	record.Value = append(record.Value, place)

	sent := time.Now()
	written, err := a.lease.Kind.Put(ctx, client, record)
	if cluster.Is(err, cluster.Conflict) {
		// Our write may have worked, with its answer lost and another's after it.
		written, err = a.lease.Read(ctx, client)
		if err == nil && !slices.ContainsFunc(written.Value, func(p model.Place[N]) bool { return p.Session == place.Session }) {
			return nil, nil
		}
	}
	if err != nil {
		return nil, err
	}
	held := a.lease.hold(ctx, client, written, place, sent)
	held.Adopted = a.own != nil
	if held.Adopted || a.request.Gate == nil {
		return held, nil
	}
	v, err := a.session.Once(ctx, a.request.Gate)
	if err != nil || v.Outcome() != verdict.Done {
		return nil, cmp.Or(err, held.Release(ctx))
	}
	return held, nil
}

// takenOver gives a place with a new process.
func takenOver[N any](place, by model.Place[N]) model.Place[N] {
	place.Holder = by.Holder
	place.Session = by.Session
	place.Beat++
	return place
}

// Enter takes a place at once, in a lease that has as many as are wanted. last is the
// lease as a watcher has seen it, and what has ended there is removed.
func (l Lease[N]) Enter(ctx context.Context, last *Watcher[N], place model.Place[N]) (*Held[N], error) {
	place.Session = newSession()
	sent := time.Now()
	record := last.record
	record.Name = l.Name
	written, err := l.Kind.Change(ctx, last.client, record, func(places *Places[N]) (ledger.Outcome, error) {
		if slices.ContainsFunc(*places, func(p model.Place[N]) bool { return p.Session == place.Session }) {
			return ledger.Leave, nil
		}
		*places = append(without(*places, last.ended), place)
		return ledger.Store, nil
	})
	if err != nil {
		return nil, err
	}
	return l.hold(ctx, last.client, written, place, sent), nil
}

// Resume takes up the first stored place that passes a test, whoever is at work on it,
// and changes it in the same write. It gives nil if there is none.
func (l Lease[N]) Resume(
	ctx context.Context, client *cluster.Client, holder model.Holder, pick func(*model.Place[N]) bool,
) (*Held[N], error) {
	record, err := l.Read(ctx, client)
	if err != nil {
		return nil, err
	}
	by := model.Place[N]{Holder: holder, Session: newSession()}
	var taken *model.Place[N]
	sent := time.Now()
	record, err = l.Kind.Change(ctx, client, record, func(places *Places[N]) (ledger.Outcome, error) {
		taken = nil
		for i := range *places {
			place := &(*places)[i]
			if pick(place) {
				*place = takenOver(*place, by)
				taken = place
				return ledger.Store, nil
			}
		}
		return ledger.Leave, nil
	})
	if err != nil || taken == nil {
		return nil, err
	}
	held := l.hold(ctx, client, record, *taken, sent)
	held.Adopted = true
	return held, nil
}
