package hold

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Own is a hold that this process has taken. It is for one goroutine.
type Own struct {
	client *cluster.Client
	hold   model.Hold
	state  State
}

// State gives the node as it was when the hold was taken, and its record as last written.
func (o *Own) State() State { return o.state }

// Remembers reports whether the hold is in the ledger.
func (o *Own) Remembers() bool { return o.state.Fault == nil }

// Terms allow the release of this hold, and of no other.
func (o *Own) Terms() Terms {
	if o.Remembers() {
		return Terms{Picks: o.hold.Same}
	}
	// A drain's metadata does not tell one holder from another.
	return Terms{Picks: func(hold model.Hold) bool { return hold.Purpose == o.hold.Purpose }}
}

// close makes the node ineligible, and records from which index it is.
func (o *Own) close(ctx context.Context) error {
	if err := o.client.Write().SetEligible(ctx, o.state.Node, false); err != nil {
		return err
	}
	node, err := o.client.Node(ctx, o.state.Node.ID)
	switch {
	case err != nil:
		return err
	case node == nil:
		return gone(o.state.Node.ID)
	case node.Eligible():
		return o.released()
	}
	o.state.Node = node
	opened := *o.state.Record.Absence
	return o.change(ctx, func(record *model.NodeRecord) error {
		if record.Absence == nil || record.Absence.ID != opened.ID {
			// A restore found the node still in service, and took the hold for a dead one.
			record.Absence = &opened
		}
		record.Absence.Holds = withHold(ctx, record.Absence.Holds, o.hold)
		record.Absence.Closed = cmp.Or(record.Absence.Closed, node.ModifyIndex)
		record.Absence.Left = cmp.Or(record.Absence.Left, owner.Left(node, nil))
		return nil
	})
}

func (o *Own) released() error {
	return verdict.Because(verdict.CodeDrainCanceled, verdict.Subject{NodeID: o.state.Node.ID},
		fmt.Sprintf("Node %q was returned to service by somebody else; do not stop it", o.state.Node.Name))
}

// Update changes the node's record, and fails if the hold has been released. A change
// that changes nothing makes no request. It must be safe to repeat.
func (o *Own) Update(ctx context.Context, change func(*model.NodeRecord)) error {
	return o.change(ctx, func(record *model.NodeRecord) error {
		if record.Absence == nil || !slices.ContainsFunc(record.Absence.Holds, o.hold.Same) {
			return o.released()
		}
		change(record)
		return nil
	})
}

func (o *Own) change(ctx context.Context, change func(*model.NodeRecord) error) error {
	if !o.Remembers() {
		return change(&o.state.Record)
	}
	stored, err := ledger.Nodes.Change(ctx, o.client, o.state.stored, func(record *model.NodeRecord) (ledger.Outcome, error) {
		before, _ := json.Marshal(record)
		if err := change(record); err != nil {
			return ledger.Leave, err
		}
		if after, _ := json.Marshal(record); bytes.Equal(before, after) {
			return ledger.Leave, nil
		}
		return ledger.Store, nil
	})
	if err == nil {
		o.state.stored = stored
		o.state.Record = stored.Value
		o.state.Standing.Absence = stored.Value.Absence
	}
	return err
}

// Settle records how this process ends, together with a last change to the record. Of
// the holds that have called the node safe for the same reason, only the latest is kept.
func (o *Own) Settle(ctx context.Context, stage model.HoldStage, change func(*model.NodeRecord)) error {
	return o.Update(ctx, func(record *model.NodeRecord) {
		change(record)
		absence := record.Absence
		absence.Holds = slices.DeleteFunc(absence.Holds, func(hold model.Hold) bool {
			alike := hold.Purpose == o.hold.Purpose && hold.Purpose != model.ForRun && hold.BootID == o.hold.BootID
			return alike && !hold.Same(o.hold) && (hold.Stage == stage || hold.Stage == model.HoldLeft)
		})
		absence.Holds[slices.IndexFunc(absence.Holds, o.hold.Same)].Stage = stage
	})
}

// Marks reports whether a node's last drain says what the record does, or is not ours
// to overwrite. Whoever can read only the drain goes by it.
func (o *Own) Marks(node *model.Node) bool {
	if node.LastDrain == nil || node.LastDrain.Meta[model.KeyVersion] == "" || !o.Remembers() {
		return true
	}
	mark := node.Mark()
	return mark != nil && *mark == owner.MarkOf(o.state.Record.Absence)
}

// Drain sends a drain with our mark for a node as last read, or updates the one under way.
func (o *Own) Drain(ctx context.Context, node *model.Node, drain cluster.DrainRequest) error {
	err := o.Update(ctx, func(record *model.NodeRecord) {
		// Counting one twice, after a lost answer, does no harm.
		record.Absence.Sends++
		record.Absence.IgnoreSystem = drain.IgnoreSystem
	})
	if err != nil {
		return err
	}
	drain.Meta = owner.MarkOf(o.state.Record.Absence).Over(drain.Meta)
	return o.client.Write().Drain(ctx, node, drain)
}

// Repeat sends the drain under way on a node again, with a deadline. It stays whose it is.
func (o *Own) Repeat(ctx context.Context, node *model.Node, deadline time.Duration) error {
	drain := cluster.DrainRequest{Deadline: deadline, SparePlugins: node.DrainStrategy.IgnoreSystemJobs}
	if node.LastDrain != nil {
		drain.Meta = node.LastDrain.Meta
	}
	if drain.Meta[model.KeyVersion] == "" {
		return o.client.Write().Drain(ctx, node, drain)
	}
	drain.IgnoreSystem = drain.SparePlugins && o.state.Record.Absence.IgnoreSystem
	return o.Drain(ctx, node, drain)
}

// Forget goes on without the ledger, which has become unusable.
func (o *Own) Forget(fault error) { o.state.Fault = fault }
