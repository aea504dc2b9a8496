// Package hold knows who holds a node and why. It alone takes nodes out of service and
// returns them, and it keeps the turns by which hosts wait for each other and for a run.
package hold

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// State is a node, its record, and who keeps it out of service.
type State struct {
	// Node is nil if there is none.
	Node     *model.Node
	Standing owner.Standing
	// Record includes what only a drain's metadata or an earlier release has stored.
	Record model.NodeRecord
	// Fault is why the ledger cannot be used for the node, if it cannot.
	Fault error
	// Earlier is what an earlier release left with the node, and Damage why some of that
	// cannot be read.
	Earlier legacy.Node
	Damage  error

	stored ledger.Record[model.NodeRecord]
	// hinted is set if the node would seem held without its record.
	hinted bool
}

// Read reads a node and its record.
func Read(ctx context.Context, client *cluster.Client, id string) (State, error) {
	// The record comes first. With an older node, a new absence would seem to have ended.
	stored, fault := ledger.Nodes.Read(ctx, client, id)
	if fault != nil && !ledger.Unavailable(fault) && !ledger.Unreadable(fault) {
		return State{}, fault
	}
	node, err := client.Node(ctx, id)
	state := State{Node: node, Record: stored.Value, Fault: fault, stored: stored}
	if err != nil || node == nil {
		return state, err
	}
	state.Standing, err = standingOf(ctx, client, node, stored.Value)
	if err != nil {
		return State{}, err
	}
	if state.Standing.Absence == nil && !node.Eligible() && fault == nil {
		// A hold that was taken between the two reads would pass for somebody else's.
		again, err := ledger.Nodes.Read(ctx, client, id)
		if err != nil {
			return State{}, err
		}
		if again.Index != stored.Index {
			return Read(ctx, client, id)
		}
	}

	meta := node.Meta
	if state.Standing.Absence == nil && !node.Eligible() && node.Mark() == nil {
		// The servers hear of an agent's metadata only after some seconds.
		meta, err = client.NodeMeta(ctx, node)
		if err != nil {
			return state, err
		}
	}
	state.Earlier, state.Damage = legacy.ReadNode(node, meta)
	state.inherit()
	return state, nil
}

func standingOf(ctx context.Context, client *cluster.Client, node *model.Node, record model.NodeRecord) (owner.Standing, error) {
	standing := owner.StandingOf(node, record.Absence)
	if standing.Absence == nil || !owner.Redrained(node, standing.Absence) {
		return standing, nil
	}
	allocations, err := client.NodeAllocations(ctx, node.ID)
	if owner.TookWork(record, allocations) {
		return owner.StandingOf(node, nil), nil
	}
	return standing, err
}

// Glance gives the states of some full nodes that have just been read, by ID, for a caller
// that changes nothing. Of many, it reads only those that have a record or are out of service.
func Glance(ctx context.Context, client *cluster.Client, nodes []*model.Node) (map[string]State, error) {
	recorded, err := Recorded(ctx, client)
	if err != nil && !ledger.Unavailable(err) {
		return nil, err
	}
	slices.Sort(recorded)
	states := make([]State, len(nodes))
	err = cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) (err error) {
		if _, has := slices.BinarySearch(recorded, node.ID); has || !node.Eligible() {
			states[i], err = Read(ctx, client, node.ID)
			return err
		}
		states[i] = State{Node: node, Standing: owner.StandingOf(node, nil)}
		states[i].Earlier, states[i].Damage = legacy.ReadNode(node, node.Meta)
		states[i].inherit()
		return nil
	})
	byID := map[string]State{}
	for i, node := range nodes {
		byID[node.ID] = states[i]
	}
	return byID, err
}

// inherit adds to the record what is stored only with the node.
func (s *State) inherit() {
	s.Record.LostDisks = slices.Clone(s.Record.LostDisks)
	for _, loss := range s.Earlier.LostDisks {
		if !slices.ContainsFunc(s.Record.LostDisks, func(known model.LostDisk) bool { return known.AllocID == loss.AllocID }) {
			s.Record.LostDisks = append(s.Record.LostDisks, loss)
		}
	}

	hint := cmp.Or(owner.OfMark(s.Node), s.Earlier.Absence)
	if mark := s.Node.Mark(); mark != nil && mark.Absence != "" && !mark.WasEligible && s.Fault == nil {
		// Its record has ended with its last hold.
		hint = nil
	}
	standing := owner.StandingOf(s.Node, hint)
	s.hinted = standing.Absence != nil
	if !s.hinted || s.Standing.Absence != nil {
		return
	}
	for i := range hint.Holds {
		if hint.Drained && !s.Node.Draining() {
			// Somebody may be acting on that drain's exit code.
			hint.Holds[i].Stage = model.HoldSafe
		}
	}
	s.Standing = standing
	s.Record.Absence = hint
	s.Record.Owed = nil
}

// Remembered reports whether the ledger can be used for the node.
func (s State) Remembered() bool { return s.Fault == nil }

// Damaged reports whether the node's record is one that no release can read.
func (s State) Damaged() bool { return ledger.Unreadable(s.Fault) && !s.stored.Newer }

// Clear removes the record that the state was read with.
func (s State) Clear(ctx context.Context, client *cluster.Client) error {
	return ledger.Nodes.Delete(ctx, client, s.stored)
}

// Drained reports whether a drain has been sent since the node left service.
func (s State) Drained() bool { return owner.Drained(s.Node, s.Standing.Absence) }

// Spell says since when the node is out of service.
func (s State) Spell() owner.Spell { return owner.SpellOf(s.Node, s.Standing.Absence, s.Record.Owed) }

// Owed gives what the record says must be seen before the node is safe.
func (s State) Owed() []model.Owed {
	switch {
	case s.Standing.Absence != nil:
		return s.Record.Owed
	case s.Record.Absence == nil || s.Record.Absence.Returning():
		return unsettled(s.Record.Owed)
	default:
		// Somebody has returned the node by hand, and so given its drain up.
		return nil
	}
}

// unsettled keeps the moves of services that have begun and have not ended well.
func unsettled(owed []model.Owed) []model.Owed {
	return slices.DeleteFunc(slices.Clone(owed), func(o model.Owed) bool {
		return !o.Seen.Troubled() && (o.Type != model.Service || !o.Seen.Moved || o.Seen.Settled)
	})
}

// Refusal says why the ledger cannot be used for what needs it, or is nil.
func (s State) Refusal() error {
	if cluster.Is(s.Fault, cluster.Denied) {
		return Denial()
	}
	return cmp.Or(s.Fault, s.Damage)
}

// Denial is the refusal of a token that may not use the ledger.
func Denial() verdict.Reason {
	return verdict.Because(verdict.CodeDenied, verdict.Subject{Namespace: model.DefaultNamespace},
		"The token may not keep our records in Nomad's variables",
		`Add to its policy, under namespace "default":`,
		`  variables { path "`+ledger.Root+`*" { capabilities = ["read", "write", "destroy"] } }`)
}

// store replaces the record that the state was read with, and fails with cluster.Conflict
// if that has changed.
func (s State) store(ctx context.Context, client *cluster.Client, record model.NodeRecord) (State, error) {
	next := s.stored
	next.Value = record
	next.Value.NodeName = s.Node.Name
	var err error
	if record.Empty() {
		err = ledger.Nodes.Delete(ctx, client, next)
		next = ledger.Record[model.NodeRecord]{Name: next.Name}
	} else {
		next, err = ledger.Nodes.Put(ctx, client, next)
	}
	if err != nil {
		return s, err
	}
	s.stored = next
	s.Record = record
	s.Standing = owner.StandingOf(s.Node, record.Absence)
	return s, nil
}

// Amend changes the record of a node, whoever holds it. Like every change, it is applied
// again after a conflict. The record is the caller's to change, but not its slices.
func Amend(ctx context.Context, client *cluster.Client, id string, change func(State, *model.NodeRecord) error) (State, error) {
	for {
		state, err := Read(ctx, client, id)
		if err == nil && state.Node == nil {
			err = gone(id)
		}
		if err != nil {
			return state, err
		}
		record := state.Record
		if record.Absence != nil {
			record.Absence = new(*record.Absence)
		}
		if err := change(state, &record); err != nil {
			return state, err
		}
		if !state.Remembered() {
			// Only this process will know.
			state.Record = record
			state.Standing = owner.StandingOf(state.Node, record.Absence)
			return state, nil
		}
		if reflect.DeepEqual(record, state.stored.Value) {
			return state, nil
		}
		state, err = state.store(ctx, client, record)
		if !cluster.Is(err, cluster.Conflict) {
			return state, err
		}
	}
}

func gone(id string) error {
	return verdict.Because(verdict.CodeNodeGone, verdict.Subject{NodeID: id},
		fmt.Sprintf("Node %q was removed from the cluster", model.Short(id)))
}

// Recorded lists the IDs of the nodes that have a record.
func Recorded(ctx context.Context, client *cluster.Client) ([]string, error) {
	entries, err := ledger.Nodes.List(ctx, client, "")
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.Name
	}
	return ids, err
}

// Sweep removes the records that have outlived what they describe: those of nodes that
// Nomad has forgotten, and the absences that somebody has ended by hand. A turn is no part
// of a record, and stays. What it cannot remove is left for the next sweep.
func Sweep(ctx context.Context, client *cluster.Client, except string) {
	ids, _ := Recorded(ctx, client)
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == except })
	stubs, err := client.NewView().WatchNodes(ctx, ids)
	if err != nil {
		return
	}
	_ = cluster.Each(ctx, ids, func(ctx context.Context, _ int, id string) error {
		if stub := stubs[id]; stub == nil || stub.Eligible() {
			sweep(ctx, client, id)
		}
		return nil
	})
}

func sweep(ctx context.Context, client *cluster.Client, id string) {
	state, err := Read(ctx, client, id)
	last := state.stored.Value.Absence
	switch {
	case err != nil || state.Fault != nil:
	case state.Node == nil:
		_ = ledger.Nodes.Delete(ctx, client, state.stored)
	case last != nil && state.Standing.Absence == nil && (!last.Returning() || !last.WasEligible):
		_, _ = state.store(ctx, client, ended(state.Record, nil))
	}
}

// ended gives a record without its absence, and with only the given allocations owed.
func ended(record model.NodeRecord, owed []model.Owed) model.NodeRecord {
	record.Absence = nil
	record.Owed = owed
	return record
}

// CheckReadable fails if a node's record cannot be read, whether or not there is one. A list of
// records would merely come back empty.
func CheckReadable(ctx context.Context, client *cluster.Client, id string) error {
	_, err := ledger.Nodes.Read(ctx, client, id)
	return err
}

// AnyNode stands for a node where only the right to read counts.
const AnyNode = "any"
