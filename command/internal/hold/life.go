package hold

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Abandoned reports whether a hold's process is known to have ended without calling the
// node safe. Only its own machine can tell at once that one was killed.
func Abandoned(ctx context.Context, hold model.Hold) bool {
	if hold.Stage != model.HoldWorking {
		return hold.Stage == model.HoldLeft
	}
	machine := host.Of(ctx)
	rebooted := hold.BootID != "" && hold.BootID != machine.BootID() && hold.Holder.Host == machine.Self("").Host
	return rebooted || machine.Exited(hold.Holder)
}

// beats reports whether a hold lasts only while its process gives signs of life. The others
// are for a boot or a run to end.
func beats(hold model.Hold) bool {
	return hold.Purpose == model.ByHand && hold.Stage == model.HoldWorking
}

// Beat gives signs of life until stop is called, or the hold is settled. If this process is
// paused and taken for dead, it finds its hold gone, and fails.
func (o *Own) Beat(ctx context.Context) (stop func()) {
	if !o.Remembers() || !beats(o.hold) {
		return func() {}
	}
	client := o.client
	own := o.hold
	id := o.state.Node.ID
	return lease.GiveSigns(ctx, func(ctx context.Context) {
		// A beat that fails is made up for by the next.
		last, _ := ledger.Nodes.Read(ctx, client, id)
		_, _ = ledger.Nodes.Change(ctx, client, last, func(record *model.NodeRecord) (ledger.Outcome, error) {
			if record.Absence == nil {
				return ledger.Leave, nil
			}
			holds := record.Absence.Holds
			i := slices.IndexFunc(holds, own.Same)
			if i < 0 || !beats(holds[i]) {
				return ledger.Leave, nil
			}
			holds[i].Beat++
			return ledger.Store, nil
		})
	})
}

// LifeOf says what is known of the process of a hold that is at work.
func LifeOf(ctx context.Context, signs lease.Signs, hold model.Hold) lease.Life {
	switch {
	case Abandoned(ctx, hold):
		return lease.Gone
	case beats(hold):
		return signs.Life(ctx, hold.Holder, hold.Beat)
	default:
		return lease.Unheard
	}
}

// AndTheDead gives terms that also release a node's drains by hand that were killed. It
// waits until each has shown whether it lives.
func (t Terms) AndTheDead(ctx context.Context, s wait.Session, id string) (Terms, error) {
	signs := lease.WatchSigns(s.Client)
	var dead []model.Hold
	s.Monitor = s.Monitor.Aside()
	err := s.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		state, err := Read(ctx, s.Client, id)
		v := verdict.Passed()
		dead = nil
		for _, hold := range judge.Filter(state.Standing.Holds(), beats) {
			switch life := LifeOf(ctx, signs, hold); {
			case t.Picks(hold) || life == lease.Alive:
			case life == lease.Gone:
				dead = append(dead, hold)
			default:
				message := fmt.Sprintf("Waiting for a sign of life from %s, which holds the node too", hold.Holder)
				v.Add(judge.Waiting(verdict.CodeNotOurs, verdict.Subject{NodeID: id}, message).Polled())
			}
		}
		return v, err
	}).Err()
	picks := t.Picks
	t.Picks = func(hold model.Hold) bool { return picks(hold) || slices.Contains(dead, hold) }
	return t, err
}

// EndShutdown is for a run whose hook has stopped and started a node's agent. It releases the
// hold that the host took as it stopped, which its boot unit may not have come to yet. One
// whose drain is still at work is waited for.
func EndShutdown(ctx context.Context, s wait.Session, id string) error {
	ofShutdown := func(hold model.Hold) bool { return hold.Purpose == model.ForShutdown }
	state, err := Read(ctx, s.Client, id)
	if err != nil || state.Standing.Find(model.ForShutdown) == nil || state.Standing.Find(model.ForRun) == nil {
		return err
	}
	err = s.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		state, err := Read(ctx, s.Client, id)
		v := verdict.Passed()
		for _, hold := range judge.Filter(state.Standing.Holds(), ofShutdown) {
			if hold.Stage == model.HoldWorking {
				message := fmt.Sprintf("Waiting for %s, which is shutting the node down, or for its boot unit", hold.Holder)
				v.Add(judge.Waiting(verdict.CodeNotOurs, verdict.Subject{NodeID: id}, message).Polled())
			}
		}
		return v, err
	}).Err()
	if err == nil {
		_, err = Release(ctx, s, id, Terms{Picks: ofShutdown})
	}
	return err
}
