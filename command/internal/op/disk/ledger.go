package disk

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Ledger is one drain's account of the lost disks whose only copy may lie on its
// node. They are kept in the node's record, since a later drain does not owe the
// allocations that they belonged to.
type Ledger struct {
	// ReadOnly keeps it from writing the record.
	ReadOnly bool
	// Flags are those of the drain that the command to go on with must repeat.
	Flags []string

	session     wait.Session
	node        *model.Node
	allocations []*model.Allocation
	// accepted holds the IDs that this run was given.
	accepted []string
	// losses is how things stand, and stored what the record says.
	losses, stored []model.LostDisk
}

// OpenLedger reads the losses that a node's record remembers, and drops those whose
// directories are gone. It writes nothing. accepted holds whole allocation IDs.
func OpenLedger(
	ctx context.Context, s wait.Session, node *model.Node, allocations []*model.Allocation, accepted []string,
) (*Ledger, error) {
	state, err := hold.Read(ctx, s.Client, node.ID)
	if err != nil {
		return nil, err
	}
	l := &Ledger{session: s, node: node, allocations: allocations, accepted: accepted, stored: state.Standing.Record.LostDisks}
	for _, loss := range l.stored {
		gone, err := l.gone(ctx, loss)
		if err != nil {
			return nil, err
		}
		if !gone {
			l.note(loss)
		}
	}
	return l, nil
}

// note adds a loss, unless it is known.
func (l *Ledger) note(loss model.LostDisk) {
	if !l.has(loss.AllocID) {
		loss.Accepted = loss.Accepted || slices.Contains(l.accepted, loss.AllocID)
		l.losses = append(l.losses, loss)
	}
}

func (l *Ledger) has(allocID string) bool {
	return slices.ContainsFunc(l.losses, func(loss model.LostDisk) bool { return loss.AllocID == allocID })
}

// gone reports whether a loss may be forgotten. Only a client that answers shows that
// it has deleted a directory. An acceptance is kept for as long as a drain could judge
// the allocation again.
func (l *Ledger) gone(ctx context.Context, loss model.LostDisk) (bool, error) {
	client := l.session.Client
	a, err := client.Allocation(ctx, loss.AllocID)
	switch {
	case cluster.Is(err, cluster.Denied):
		return false, nil
	case err != nil:
		return false, err
	case a != nil && (loss.Accepted || slices.Contains(l.accepted, loss.AllocID)):
		return false, nil
	case a != nil:
		listing, err := client.ListDisk(ctx, a, a.Group(), false)
		return err == nil && listing.Fault == model.ListingGone, err
	}
	// A client deletes what the servers have forgotten, once it hears of that.
	stats, err := client.HostStats(ctx, l.node.ID)
	return stats != nil, err
}

// Review is for the start of a new drain. It looks for losses that nobody was there to
// see, and tells of all that are not accepted. They refuse a drain that is strict; any
// other goes ahead, since its host may be going down regardless, and fails in Close.
func (l *Ledger) Review(ctx context.Context, strict bool) verdict.Verdict {
	for _, a := range l.allocations {
		if err := l.review(ctx, a); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	v := l.remembered(l.losses)
	if strict && v.Outcome() != verdict.Done {
		return v.Abort(verdict.Because(verdict.CodePreflightRefused, verdict.Subject{},
			"Nothing was drained: -preflight=strict leaves a node with a lost disk alone"))
	}
	l.session.Monitor.Fail(v)
	return verdict.Passed()
}

// review checks the copy of a disk that an earlier drain moved.
func (l *Ledger) review(ctx context.Context, old *model.Allocation) error {
	if !old.Stopped() || !old.DesiredTransition.Migrate || old.NextAllocation == "" ||
		!judge.Migrates(old) || l.has(old.ID) || l.node.Unreachable() {
		return nil
	}
	client := l.session.Client
	next, err := client.Allocation(ctx, old.NextAllocation)
	if err != nil || next == nil || next.NodeID == old.NodeID || !next.CopyOver() || !judge.Migrates(next) {
		return err
	}
	evidence := &judge.DiskEvidence{Receiver: next}
	evidence.Stopped, err = client.ListDisk(ctx, old, old.Group(), false)
	if err != nil || !evidence.Stopped.Usable() {
		return err
	}
	evidence.Arrived, err = client.ListDisk(ctx, next, old.Group(), true)
	if err != nil {
		return err
	}
	if loss, lost := drained.LossOf(old, evidence); lost {
		l.note(loss)
	}
	return nil
}

// Excuse makes a step pass over the losses that are accepted.
func (l *Ledger) Excuse(step observe.Step) observe.Step {
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := step(ctx, o)
		return drained.WithFlags(drained.ExcuseLosses(v, l.Accepts), l.node.ID, l.Flags), err
	}
}

// Accepts reports whether the loss of an allocation's disk has been acknowledged.
func (l *Ledger) Accepts(allocID string) bool {
	return slices.Contains(l.accepted, allocID) ||
		slices.ContainsFunc(l.losses, func(loss model.LostDisk) bool { return loss.AllocID == allocID && loss.Accepted })
}

// Remember stores the losses that a confirmed verdict shows. It makes no request if
// there is nothing new, so it may be called in every round. A record that cannot be
// written is a warning, and is tried again in Close.
func (l *Ledger) Remember(ctx context.Context, v verdict.Verdict, moves []drained.Move) {
	known := len(l.losses)
	for _, loss := range drained.LossesIn(v, moves) {
		l.note(loss)
	}
	if len(l.losses) > known {
		l.store(ctx)
	}
}

// Close stores what has changed, even if ctx has ended, and adds to a drain's verdict
// the losses that it does not show. It comes before any rollback.
func (l *Ledger) Close(ctx context.Context, v verdict.Verdict, moves []drained.Move) verdict.Verdict {
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	shown := drained.LossesIn(v, moves)
	for _, loss := range shown {
		l.note(loss)
	}
	l.session.Monitor.Fail(v)
	l.store(ctx)
	earlier := slices.DeleteFunc(slices.Clone(l.losses), func(loss model.LostDisk) bool {
		return slices.ContainsFunc(shown, func(other model.LostDisk) bool { return other.AllocID == loss.AllocID })
	})
	if len(earlier) == 0 {
		return v
	}
	return v.Join(l.remembered(earlier))
}

func (l *Ledger) remembered(losses []model.LostDisk) verdict.Verdict {
	return drained.WithFlags(drained.RememberedLosses(l.node, losses, l.session.Monitor.Names()), l.node.ID, l.Flags)
}

func (l *Ledger) store(ctx context.Context) {
	if l.ReadOnly || slices.Equal(l.losses, l.stored) {
		return
	}
	err := hold.Update(ctx, l.session, l.node.ID, func(record *model.NodeRecord) {
		record.LostDisks = merge(record.LostDisks, l.stored, l.losses)
	})
	var state hold.State
	if err == nil {
		// Without node metadata, the record has nowhere to go until the drain is over.
		state, err = hold.Read(ctx, l.session.Client, l.node.ID)
	}
	if err == nil && slices.Equal(state.Standing.Record.LostDisks, l.losses) {
		l.stored = slices.Clone(l.losses)
	}
	if err != nil && ctx.Err() == nil {
		l.session.Monitor.Warn(verdict.Because(verdict.CodeHoldUnrecorded, verdict.Subject{NodeID: l.node.ID},
			fmt.Sprintf("The lost disks of node %q cannot be recorded, so a later run may not know of them: %s", l.node.Name, err)))
	}
}

// merge applies our changes, from before to after, to a list that another process
// may have changed too.
func merge(current, before, after []model.LostDisk) []model.LostDisk {
	merged := slices.Clone(after)
	for _, loss := range current {
		same := func(other model.LostDisk) bool { return other.AllocID == loss.AllocID }
		if i := slices.IndexFunc(merged, same); i >= 0 {
			merged[i].Accepted = merged[i].Accepted || loss.Accepted
		} else if !slices.ContainsFunc(before, same) {
			merged = append(merged, loss)
		}
	}
	return merged
}
