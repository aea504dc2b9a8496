package hold

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// A drain by hand that is at work says so every beatEvery. Whoever sees no word of it for
// silentAfter, on their own clock, takes it for dead. If it was only paused, it finds its
// hold gone, and fails.
const (
	beatEvery   = 15 * time.Second
	silentAfter = 3 * beatEvery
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

// Beat gives signs of life until ctx ends, or the hold is settled.
func (o *Own) Beat(ctx context.Context) {
	if !o.Remembers() || !beats(o.hold) {
		return
	}
	client := o.client
	own := o.hold
	last := o.state.stored
	crash.Go(func() {
		for cluster.Sleep(ctx, beatEvery) == nil {
			// A beat that fails is made up for by the next.
			last, _ = ledger.Nodes.Read(ctx, client, last.Name)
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
		}
	})
}

// Pulses watches holds for signs of life. It holds when each beat was first seen.
type Pulses map[pulse]time.Time

type pulse struct {
	holder model.Holder
	beat   uint64
}

// Dead reports whether a hold was at work, and its process has ended or stayed silent.
func (p Pulses) Dead(ctx context.Context, hold model.Hold) bool {
	if hold.Stage != model.HoldWorking {
		return false
	}
	key := pulse{hold.Holder, hold.Beat}
	if p[key].IsZero() {
		p[key] = time.Now()
	}
	return Abandoned(ctx, hold) || (beats(hold) && time.Since(p[key]) > silentAfter)
}

// AndTheDead gives terms that also release a node's drains by hand that were killed. It
// waits until each has shown whether it lives.
func (t Terms) AndTheDead(ctx context.Context, s wait.Session, id string) (Terms, error) {
	pulses := Pulses{}
	firstBeats := map[model.Holder]uint64{}
	var dead []model.Hold
	s.Monitor = s.Monitor.Aside()
	err := s.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		state, err := Read(ctx, s.Client, id)
		v := verdict.Passed()
		dead = nil
		for _, hold := range judge.Filter(state.Standing.Holds(), beats) {
			if _, known := firstBeats[hold.Holder]; !known {
				firstBeats[hold.Holder] = hold.Beat
			}
			switch {
			case t.Picks(hold) || hold.Beat != firstBeats[hold.Holder]:
			case pulses.Dead(ctx, hold):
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
