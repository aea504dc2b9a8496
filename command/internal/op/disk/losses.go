package disk

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Losses is one drain's account of the disks whose only copy may lie on its node. They
// outlast the drain in the node's record, since a later one does not owe their allocations.
type Losses struct {
	// Flags are those of the drain that the command to go on with must repeat.
	Flags []string

	session wait.Session
	node    *model.Node
	// accepted holds the IDs that this run was given.
	accepted []string
	losses   []model.LostDisk
	// dropped holds the IDs of the recorded losses that are over.
	dropped []string
}

// OpenLosses takes the losses that a node's record remembers, and drops those whose
// directories are gone. It writes nothing. accepted holds whole allocation IDs.
func OpenLosses(ctx context.Context, s wait.Session, state hold.State, accepted []string) (*Losses, error) {
	l := &Losses{session: s, node: state.Node, accepted: accepted}
	for _, loss := range state.Record.LostDisks {
		owed := slices.ContainsFunc(state.Owed(), func(o model.Owed) bool { return o.ID == loss.AllocID })
		gone, err := l.gone(ctx, loss)
		if err != nil {
			return nil, err
		}
		if gone && !owed {
			l.dropped = append(l.dropped, loss.AllocID)
		} else {
			l.add(loss)
		}
	}
	return l, nil
}

// add adds a loss, and reports whether it is new.
func (l *Losses) add(loss model.LostDisk) bool {
	if l.find(loss.AllocID) >= 0 {
		return false
	}
	loss.Accepted = loss.Accepted || slices.Contains(l.accepted, loss.AllocID)
	l.losses = append(l.losses, loss)
	return true
}

func (l *Losses) find(allocID string) int {
	return slices.IndexFunc(l.losses, func(loss model.LostDisk) bool { return loss.AllocID == allocID })
}

// clear forgets the doubt about a disk that has been verified after all.
func (l *Losses) clear(allocID string) {
	if i := l.find(allocID); i >= 0 && l.losses[i].Unverified {
		l.losses = slices.Delete(l.losses, i, i+1)
		l.dropped = append(l.dropped, allocID)
	}
}

// Any reports whether there is a loss.
func (l *Losses) Any() bool { return len(l.losses) > 0 }

// gone reports whether a loss may be forgotten. Only a client that answers shows that
// it has deleted a directory. An acceptance is kept for as long as a drain could judge
// the allocation again.
func (l *Losses) gone(ctx context.Context, loss model.LostDisk) (bool, error) {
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
		return directoryGone(ctx, client, a)
	}
	// A client deletes what the servers have forgotten, once it hears of that.
	stats, err := client.HostStats(ctx, l.node.ID)
	return stats != nil, err
}

// directoryGone asks twice. A client that has just started answers before it has restored its
// allocations, and until then calls them unknown.
func directoryGone(ctx context.Context, client *cluster.Client, a *model.Allocation) (bool, error) {
	const restoring = 5 * time.Second
	for _, pause := range []time.Duration{0, restoring} {
		if err := cluster.Sleep(ctx, pause); err != nil {
			return false, err
		}
		listing, err := client.ListDisk(ctx, a, a.Group(), false)
		if err != nil || listing.Fault != model.ListingGone {
			return false, err
		}
	}
	return true, nil
}

// Review is for the start of a new drain. It looks among a node's allocations for losses
// that nobody was there to see, and fails for all that are not accepted.
func (l *Losses) Review(ctx context.Context, allocations []*model.Allocation) (verdict.Verdict, error) {
	for _, a := range allocations {
		if err := l.review(ctx, a); err != nil {
			return verdict.Verdict{}, err
		}
	}
	return l.remembered(l.losses), nil
}

// review checks the copy of a disk that an earlier drain moved.
func (l *Losses) review(ctx context.Context, old *model.Allocation) error {
	moved := old.Stopped() && old.DesiredTransition.Migrate && old.NextAllocation != "" && judge.Migrates(old)
	if i := l.find(old.ID); !moved || l.node.Unreachable() || (i >= 0 && !l.losses[i].Unverified) {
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
	switch status, why := storage.CompareDisk(old.Group(), evidence); status {
	case storage.DiskLost:
		l.add(model.LostDisk{AllocID: old.ID, Job: old.JobKey(), Name: old.Name, Why: why})
	case storage.DiskVerified:
		l.clear(old.ID)
	}
	return nil
}

// Excuse makes a step pass over the losses that are accepted.
func (l *Losses) Excuse(step observe.Step) observe.Step {
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := step(ctx, o)
		return drained.WithFlags(drained.ExcuseLosses(v, l.accepts), l.node.ID, l.Flags), err
	}
}

func (l *Losses) accepts(allocID string) bool {
	i := l.find(allocID)
	return slices.Contains(l.accepted, allocID) || (i >= 0 && l.losses[i].Accepted)
}

// Note takes in what a confirmed verdict on some moves shows, and reports whether that is
// a new loss.
func (l *Losses) Note(v verdict.Verdict, moves []drained.Move) (isNew bool) {
	for _, move := range moves {
		if move.Disk == storage.DiskVerified {
			l.clear(move.OldID)
		}
	}
	for _, loss := range drained.LossesIn(v, moves) {
		isNew = l.add(loss) || isNew
	}
	return isNew
}

// Close notes a drain's last verdict, and adds to it the losses that it does not show.
func (l *Losses) Close(v verdict.Verdict, moves []drained.Move) verdict.Verdict {
	l.Note(v, moves)
	shown := drained.LossesIn(v, moves)
	earlier := judge.Filter(l.losses, func(loss model.LostDisk) bool {
		return !slices.ContainsFunc(shown, func(other model.LostDisk) bool { return other.AllocID == loss.AllocID })
	})
	if len(earlier) == 0 {
		return v
	}
	return v.Join(l.remembered(earlier))
}

func (l *Losses) remembered(losses []model.LostDisk) verdict.Verdict {
	return drained.WithFlags(drained.RememberedLosses(l.node, losses, l.session.Monitor.Names()), l.node.ID, l.Flags)
}

// Merge applies our account to a record's, which another process may have changed too.
func (l *Losses) Merge(recorded []model.LostDisk) []model.LostDisk {
	merged := slices.Clone(l.losses)
	for _, loss := range recorded {
		if i := l.find(loss.AllocID); i >= 0 {
			merged[i].Accepted = merged[i].Accepted || loss.Accepted
		} else if !slices.Contains(l.dropped, loss.AllocID) {
			merged = append(merged, loss)
		}
	}
	return merged
}
