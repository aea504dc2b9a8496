// Package hold is what we store in Nomad: who holds a node, the leases of surges
// and rolls, and turns. It alone takes nodes out of service and returns them.
package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// State is a node, and who keeps it out of service.
type State struct {
	// Node is nil if there is none.
	Node     *model.Node
	Standing owner.Standing
	// inMeta is set if the node's dynamic metadata has a copy of the record.
	inMeta bool
}

// Read reads a node and its record.
func Read(ctx context.Context, client *cluster.Client, id string) (State, error) {
	node, meta, err := observe.Record(ctx, client, id)
	if err != nil || node == nil {
		return State{}, err
	}
	return State{Node: node, Standing: owner.StandingOf(node, meta), inMeta: meta[model.RecordKey] != ""}, nil
}

// readToWrite is Read for a node that must exist, and whose record will be replaced.
func readToWrite(ctx context.Context, client *cluster.Client, id string) (State, error) {
	state, err := Read(ctx, client, id)
	subject := verdict.Subject{NodeID: id}
	switch {
	case err != nil:
		return state, err
	case state.Node == nil:
		return state, verdict.Because(verdict.CodeNodeGone, subject, fmt.Sprintf("Node %q was removed from the cluster", model.Short(id)))
	case state.Standing.Unreadable != nil:
		return state, verdict.Because(verdict.CodeRecordUnreadable, subject,
			fmt.Sprintf("Node %q is left alone: its %s", state.Node.Name, state.Standing.Unreadable),
			fmt.Sprintf("Upgrade nomad-ext, or remove the record: nomad node meta apply -node-id=%s -unset=%s", id, model.RecordKey))
	}
	return state, nil
}

// next gives the record that follows the state's, with a copy of the given hold.
func (s State) next(hold *model.Hold) model.NodeRecord {
	record := model.NodeRecord{Revision: s.Standing.Record.Revision + 1, LostDisks: slices.Clone(s.Standing.Record.LostDisks)}
	if hold != nil {
		record.Hold = new(*hold)
	}
	if s.Standing.Hold != nil && hold != nil {
		// It is in force now, so only later events can end it.
		record.Hold.Index = s.Node.ModifyIndex
		record.Hold.CordonBy = time.Time{}
	}
	return record
}

func store(ctx context.Context, client *cluster.Client, node *model.Node, record model.NodeRecord) error {
	return client.Write().SetNodeMeta(ctx, node, model.RecordKey, new(record.Encode()))
}

// serverLag bounds the wait for an agent to pass its metadata on, which takes
// about five seconds.
const serverLag = 15 * time.Second

// Update changes a node's record, and returns once the servers have it, so that it
// outlives the machine. The record's Hold is nil unless one is in force. If the
// record has nowhere to go, Update warns.
func Update(ctx context.Context, s wait.Session, id string, change func(*model.NodeRecord)) error {
	state, err := readToWrite(ctx, s.Client, id)
	if err != nil {
		return err
	}
	record := state.next(state.Standing.Hold)
	change(&record)
	if state.Standing.Hold == nil {
		record.Hold = state.Standing.Record.Hold
	}
	err = store(ctx, s.Client, state.Node, record)
	if errors.Is(err, cluster.ErrNoNodeMeta) {
		return storeInDrain(ctx, s, state, record)
	}
	if err != nil {
		return err
	}
	// A drain stores a loss between two of its rounds, and must not tell all anew.
	s.Monitor = s.Monitor.Aside()
	v := s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		node, err := o.View.WatchNode(ctx, id)
		if err != nil || node == nil || owner.StandingOf(node, node.Meta).Record.Revision >= record.Revision {
			return verdict.Passed(), err
		}
		part := verdict.Part{Reason: verdict.Because(verdict.CodeHoldUnrecorded, verdict.Subject{NodeID: id}, fmt.Sprintf("Saving our record of node %q, which takes Nomad some seconds", node.Name))}
		late := fmt.Sprintf("The record of node %q is stored only by its agent so far", node.Name)
		return verdict.Verdict{Parts: []verdict.Part{part.Lapses(serverLag, verdict.Done, verdict.CodeHoldUnrecorded, late)}}, nil
	})
	return v.Err()
}

// storeInDrain sends our finished drain again for the sake of its metadata. One
// that is under way is left alone, since that would restart its deadline.
func storeInDrain(ctx context.Context, s wait.Session, state State, record model.NodeRecord) error {
	node := state.Node
	mark, _ := owner.OwnDrain(node)
	if mark == nil || node.Eligible() || node.Draining() {
		warnUnrecorded(s, node)
		return nil
	}
	return sendDrain(ctx, s.Client, node, record, cluster.DrainRequest{Deadline: -time.Second, IgnoreSystem: mark.IgnoreSystem, SparePlugins: true, Meta: node.LastDrain.Meta})
}

func warnUnrecorded(s wait.Session, node *model.Node) {
	s.Monitor.Warn(verdict.Because(verdict.CodeHoldUnrecorded, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf("The record of node %q cannot be stored, so a later run will not know of this one: %s", node.Name, cluster.ErrNoNodeMeta)))
}
