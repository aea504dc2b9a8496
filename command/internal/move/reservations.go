package move

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// releaseLimit is how long a process tries to give a reservation back.
const releaseLimit = 3 * time.Second

// reservation is what a process notes of the wave that it is about to start.
type reservation struct {
	Allocations []string
	// NeedsRoom is set if they are to be replaced.
	NeedsRoom bool `json:",omitempty"`
}

// waves is the lease that keeps two processes from taking the same spare instance, or the
// same room. It has a place for every wave. Each process counts as away what those ahead
// of it have reserved, and plans only once their replacements are placed. A place stands
// until every read shows what was done under it.
var waves = lease.Lease[reservation]{
	Kind: ledger.Kind[lease.Places[reservation]]{Prefix: ledger.Root + "leases/", Format: 1},
	Name: "waves", Renewal: 3 * time.Second,
	Lost: verdict.Because(verdict.CodeMoveClaimed, verdict.Subject{}, "The reservation of a wave has lapsed"),
}

// reservations is one run's view of that lease.
type reservations struct {
	session wait.Session
	request Request
	watcher *lease.Watcher[reservation]
	// ahead holds the places of others that the last look had to respect.
	ahead []lease.Seen[reservation]
	// wave is what has been reserved and not yet started. held outlasts it.
	wave []*model.Allocation
	held *lease.Held[reservation]
	// released holds the sessions of our earlier places, which a view may still show.
	released map[string]bool
	// broken is set once a host that goes down regardless has found the lease unusable.
	broken bool
}

func newReservations(s wait.Session, request Request) *reservations {
	return &reservations{session: s, request: request, watcher: waves.Watch(s.Client), released: map[string]bool{}}
}

// look names, by allocation ID, the process ahead of us that has reserved it.
func (r *reservations) look(ctx context.Context, o *observe.Observer) (map[string]string, error) {
	r.ahead = nil
	if r.broken {
		return nil, nil
	}
	places, err := r.watcher.Look(ctx, o)
	reserved := map[string]string{}
	for _, place := range places {
		if r.held != nil && place.Session == r.held.Place().Session {
			break
		}
		if r.released[place.Session] {
			continue
		}
		r.ahead = append(r.ahead, place)
		for _, id := range place.Note.Allocations {
			reserved[id] = place.Holder.String()
		}
	}
	return reserved, r.excuse(ctx, err)
}

// excuse lets a host that goes down regardless do without a lease that cannot be used.
func (r *reservations) excuse(ctx context.Context, err error) error {
	if !r.request.Goal.Regardless || (!ledger.Unreadable(err) && !ledger.Unavailable(err)) {
		return err
	}
	r.broken = true
	r.session.Monitor.Warn(wait.Cause(ctx, err))
	return nil
}

// rivalParts explains the wait for the waves ahead that need room too, if there is one.
func (r *reservations) rivalParts() []verdict.Part {
	i := slices.IndexFunc(r.ahead, func(place lease.Seen[reservation]) bool { return place.Note.NeedsRoom })
	if i < 0 || r.request.Plan == nil {
		return nil
	}
	message := fmt.Sprintf("Waiting for %s to place its moves", r.ahead[i].Holder)
	return []verdict.Part{judge.Waiting(verdict.CodeMoveClaimed, verdict.Subject{}, message).Polled().DependentIf(true)}
}

// reserve takes a place for a wave, behind all others.
func (r *reservations) reserve(ctx context.Context, wave []*model.Allocation) error {
	r.wave = wave
	if r.broken {
		return nil
	}
	note := reservation{NeedsRoom: r.request.Plan != nil}
	for _, a := range wave {
		note.Allocations = append(note.Allocations, a.ID)
	}
	var err error
	r.held, err = waves.Enter(ctx, r.watcher, model.Place[reservation]{Holder: r.request.Holder, Note: note})
	return r.excuse(ctx, err)
}

// within gives the part of a wave that is reserved.
func (r *reservations) within(wave []*model.Allocation) []*model.Allocation {
	return among(wave, r.wave)
}

// guard gives the context in which to act on the wave.
func (r *reservations) guard(ctx context.Context) context.Context {
	if r.held == nil {
		return ctx
	}
	return r.held.Guard(ctx)
}

// spend notes that the wave has started, so that nothing more starts under its place.
func (r *reservations) spend() { r.wave = nil }

// abandon leaves our place to lapse.
func (r *reservations) abandon() {
	if r.held != nil {
		r.held.Abandon()
	}
	r.held = nil
	r.wave = nil
}

// release gives our place back. If that fails, it lapses.
func (r *reservations) release(ctx context.Context) {
	if r.held != nil {
		ctx, cancel := wait.Tidy(ctx, releaseLimit)
		defer cancel()
		r.released[r.held.Place().Session] = true
		_ = r.watcher.Release(ctx, r.held)
	}
	r.held = nil
	r.wave = nil
}
