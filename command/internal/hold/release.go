package hold

import (
	"context"
	"errors"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Terms say whose hold may be released.
type Terms struct {
	// By is who asks. Only a roll itself releases its hold, unless Mend is set.
	By model.Holder
	// Mend is for an operator who returns a roll's node by hand.
	Mend bool
	// Cordoned is as in Request.
	Cordoned bool
	// Force returns the node to service whoever took it out.
	Force bool
}

// Obstacle says why the terms do not allow a node's release, or is nil.
func (t Terms) Obstacle(state State, names verdict.Names) *verdict.Reason {
	node := state.Node
	if node == nil || node.Eligible() || t.Force {
		return nil
	}
	subject := verdict.Subject{NodeID: node.ID}
	hold := state.Standing.Hold
	switch {
	case hold == nil && t.Cordoned && owner.DrainedSince(node).IsZero() && !state.inMeta:
		return nil
	case hold == nil:
		return new(verdict.Because(verdict.CodeNotOurs, subject, fmt.Sprintf("Node %s stays out of service: %s", names.Node(node), state.Standing.Why)))
	case hold.Holder.IsRoll() && !sameRoll(hold.Holder, t.By) && !t.Mend:
		return new(verdict.Because(verdict.CodeNotOurs, subject, fmt.Sprintf("Node %s stays out of service: %s holds it", names.Node(node), hold.Holder),
			`"nomad-ext status" shows how that roll stands`))
	default:
		return nil
	}
}

// Released is what Release found and did.
type Released struct {
	// Node is as it was before, and nil if there is none.
	Node *model.Node
	// Obstacle is set if the node was left alone.
	Obstacle *verdict.Reason
	// Eligible is whether the node takes work now, and Changed whether that is new.
	Eligible, Changed bool
}

// Release ends a node's hold and its drain, and makes it as eligible as it was.
func Release(ctx context.Context, s wait.Session, id string, terms Terms) (Released, error) {
	names := s.Monitor.Names()
	state, err := Read(ctx, s.Client, id)
	if err == nil && state.Node != nil && terms.Obstacle(state, names) == nil && !owner.DrainedSince(state.Node).IsZero() {
		state, err = awaitBatch(ctx, s, state)
	}
	node := state.Node
	result := Released{Node: node, Obstacle: terms.Obstacle(state, names)}
	if err != nil || node == nil || result.Obstacle != nil {
		return result, err
	}
	if node.Eligible() {
		result.Eligible = true
		return result, forget(ctx, s.Client, state)
	}

	hold := state.Standing.Hold
	if hold != nil && hold.Before != nil && sameRoll(hold.Holder, terms.By) && !terms.Force {
		record := state.next(hold)
		record.Hold.Holder = *hold.Before
		record.Hold.Before = nil
		return result, storeIfPossible(ctx, s.Client, node, record)
	}
	eligible := terms.Force || terms.Cordoned || hold.WasEligible
	switch {
	case node.Draining():
		err = s.Client.Write().CancelDrain(ctx, node, eligible)
	case eligible:
		err = s.Client.Write().SetEligible(ctx, node, true)
	case hold.Holder.IsRoll() || state.inMeta:
		// No event will show that this hold has ended.
		record := state.next(hold)
		record.Hold.Released = true
		return result, storeIfPossible(ctx, s.Client, node, record)
	}
	if err != nil {
		return result, err
	}
	result.Eligible = eligible
	result.Changed = eligible
	return result, forget(ctx, s.Client, state)
}

// awaitBatch waits for the batch work that the drain has stopped, and gives the
// state after that. The drain stays in force meanwhile, so that a kill loses nothing.
func awaitBatch(ctx context.Context, s wait.Session, state State) (State, error) {
	waited := false
	step := observe.NodeAllocations(state.Node.ID, func(node *model.Node, allocations []*model.Allocation) verdict.Verdict {
		v := owner.BatchStopped(node, allocations, s.Monitor.Names())
		waited = waited || v.Outcome() != verdict.Done
		return v
	})
	if err := s.Until(ctx, step).Err(); err != nil || !waited {
		return state, err
	}
	return Read(ctx, s.Client, state.Node.ID)
}

// forget removes an ended hold from the node's metadata, unless the record is still
// needed: for a lost disk, or to overrule the drain's copy of one.
func forget(ctx context.Context, client *cluster.Client, state State) error {
	mark := state.Node.Mark()
	needed := len(state.Standing.Record.LostDisks) > 0 || (mark != nil && len(mark.Record.LostDisks) > 0)
	if !state.inMeta || needed || state.Standing.Unreadable != nil {
		return nil //nolint:nilerr // A record that cannot be read is left for the release that wrote it.
	}
	err := client.Write().SetNodeMeta(ctx, state.Node, model.RecordKey, nil)
	if errors.Is(err, cluster.ErrNoNodeMeta) || cluster.Is(err, cluster.Denied) {
		// The node's events show that the hold has ended.
		return nil
	}
	return err
}

func storeIfPossible(ctx context.Context, client *cluster.Client, node *model.Node, record model.NodeRecord) error {
	if err := store(ctx, client, node, record); !errors.Is(err, cluster.ErrNoNodeMeta) {
		return err
	}
	return nil
}
