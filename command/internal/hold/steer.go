package hold

import (
	"cmp"
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// steeringOwner owns the one place, so that any process may take it over from a dead one.
const steeringOwner = "steering"

// steering is the right to hold nodes for one placement. Its note lists their IDs.
var steering = lease.Lease[[]string]{
	Kind: ledger.Kind[lease.Places[[]string]]{Prefix: ledger.Root + "leases/", Format: 1},
	Name: "steering", Renewal: 3 * time.Second,
	Waiting: verdict.Because(verdict.CodeMoveClaimed, verdict.Subject{}, "Waiting for the nodes that are closed to steer a move"),
	Lost:    verdict.Because(verdict.CodeClaimLost, verdict.Subject{}, "The holds that steered a move have lapsed"),
}

// Steer keeps some nodes out of service while place runs. The holds lapse with this
// process: see Lapse.
func Steer(
	ctx context.Context, s wait.Session, holder model.Holder, ids []string, place func(context.Context) error,
) (err error) {
	request := lease.Request[[]string]{
		Place: model.Place[[]string]{Owner: steeringOwner, Kept: true, Holder: holder, Note: ids}, Limit: 1,
	}
	held, v := steering.Acquire(ctx, s, request)
	if held == nil {
		return v.Err()
	}
	ctx = held.Guard(ctx)
	defer func() { err = cmp.Or(err, endSteering(ctx, s, held)) }()
	if held.Adopted {
		s.Monitor.Tell(monitor.SteeringLapsed(len(held.Place().Note)))
		if err := reopenSteered(ctx, s, held.Place().Note); err != nil {
			return err
		}
		if err := held.Change(ctx, func(place *model.Place[[]string]) { place.Note = ids }); err != nil {
			return err
		}
	}
	err = cluster.Each(ctx, ids, func(ctx context.Context, _ int, id string) error {
		_, err := Take(ctx, s.Client, id, Request{Hold: model.Hold{Purpose: model.ForSteering, Holder: holder}})
		return err
	})
	if err != nil {
		return err
	}
	return place(ctx)
}

// endSteering gives the place back, unless a node may still be held: its note must then stay.
func endSteering(ctx context.Context, s wait.Session, held *lease.Held[[]string]) error {
	// However old the caller's decision has grown, the nodes must open.
	ctx, cancel := wait.Tidy(held.Guard(cluster.Unfenced(ctx)), wait.TidyLimit)
	defer cancel()
	if err := reopenSteered(ctx, s, held.Place().Note); err != nil {
		_ = held.Leave(ctx)
		return err
	}
	return held.Release(ctx)
}

func reopenSteered(ctx context.Context, s wait.Session, ids []string) error {
	steered := func(hold model.Hold) bool { return hold.Purpose == model.ForSteering }
	terms := Terms{Picks: steered, Proves: true, Brief: true, Keep: KeepAll}
	return cluster.Each(ctx, ids, func(ctx context.Context, _ int, id string) error {
		released, err := Release(ctx, s, id, terms)
		if err != nil || released.Node == nil || released.Obstacle != nil {
			return err
		}
		return End(ctx, s.Client, id, KeepAll)
	})
}

// Lapse returns once no node is held for steering. It releases the holds of a process that
// has died, which Nomad cannot be told to do. A token that cannot use the lease does without.
func Lapse(ctx context.Context, s wait.Session, command string) error {
	record, err := steering.Read(ctx, s.Client)
	if err == nil && len(record.Value) > 0 {
		err = Steer(ctx, s, host.Of(ctx).Self(command), nil, func(context.Context) error { return nil })
	}
	if ledger.Unavailable(err) || ledger.Unreadable(err) || (err != nil && wait.Cause(ctx, err).Code == verdict.CodeDenied) {
		return nil
	}
	return err
}
