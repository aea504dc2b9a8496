package hold

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Terms say which holds to release.
type Terms struct {
	Picks func(model.Hold) bool
	// Force releases them all, and returns the node to service whoever took it out.
	Force bool
	// Proves says that the caller goes on to watch the node, and then calls End.
	Proves bool
	// Brief is for a node that was never emptied. What has its replacement already, or was
	// stopped by its job, need not have ended.
	Brief bool
	// Keep is End's, if Release itself ends the absence.
	Keep Keep
}

// Keep picks, of the moves that did not end well, those that the node's next drain answers
// for too. Nil forgets them all.
type Keep func(model.Owed) bool

// KeepAll forgets no such move.
func KeepAll(model.Owed) bool { return true }

// OfRun gives the terms on which a run lets go of a node.
func OfRun(runID string) Terms {
	return Terms{Picks: model.Hold{Purpose: model.ForRun, Holder: model.Holder{RunID: runID}}.Same}
}

// releases reports whether the terms end a hold. A node whose hook did not finish may be
// half patched, and gets no work without consent.
func (t Terms) releases(hold model.Hold) bool { return t.Force || (t.Picks(hold) && !hold.HookOpen) }

// Obstacle says why a node would stay out of service after a release, or is nil.
func (t Terms) Obstacle(state State, names verdict.Names) *verdict.Reason {
	node := state.Node
	if node == nil || node.Eligible() || t.Force {
		return nil
	}
	stays := func(why string, details ...string) *verdict.Reason {
		message := fmt.Sprintf("Node %s stays out of service: %s", names.Node(node), why)
		return new(verdict.Because(verdict.CodeNotOurs, verdict.Subject{NodeID: node.ID}, message, details...))
	}
	const seeStatus = `"nomad-ext status" shows how that stands`
	for _, hold := range state.Standing.Holds() {
		switch {
		case t.releases(hold):
		case hold.HookOpen && t.Picks(hold) && state.Fault == nil:
			return stays(fmt.Sprintf("the hook of %s did not finish there", hold.Holder), seeStatus)
		default:
			return stays(fmt.Sprintf("%s holds it", hold.Holder), seeStatus)
		}
	}
	if state.Standing.Returns() {
		return nil
	}
	if refusal := state.Refusal(); refusal != nil && state.Standing.Absence == nil && !cluster.Is(refusal, cluster.Unsupported) {
		cause, _ := errors.AsType[verdict.Reason](refusal)
		return stays(state.Standing.Stranger+", as far as can be told", append([]string{cause.Message}, cause.Details...)...)
	}
	return stays(state.Standing.Stranger)
}

// Released is what Release found and did.
type Released struct {
	// Node is as it was before, and nil if there is none.
	Node *model.Node
	// Obstacle is set if the node stays out of service, and Held if that is for another
	// holder's sake.
	Obstacle *verdict.Reason
	Held     bool
	// DrainGoesOn is set if the node is left with a drain of somebody else's under way.
	DrainGoesOn bool
	// Changed is set if this call has made the node eligible.
	Changed bool
}

// Release ends holds. With the last, it ends our drain, and makes the node eligible if it
// was before and nobody else has taken it out since.
func Release(ctx context.Context, s wait.Session, id string, terms Terms) (Released, error) {
	var result Released
	state, err := Amend(ctx, s.Client, id, func(state State, record *model.NodeRecord) error {
		result = Released{Node: state.Node, Obstacle: terms.Obstacle(state, s.Monitor.Names())}
		if state.Standing.Absence != nil {
			record.Absence.Holds = slices.DeleteFunc(slices.Clone(record.Absence.Holds), terms.releases)
			record.Absence.WasEligible = terms.Force || state.Standing.Returns()
			result.Held = !record.Absence.Returning()
		}
		return nil
	})
	switch {
	case state.Node == nil && err != nil && wait.Cause(ctx, err).Code == verdict.CodeNodeGone:
		return Released{}, nil
	case err != nil || result.Held:
		return result, err
	}

	result.DrainGoesOn = state.Node.Draining() && !terms.Force && !state.ownsDrain()
	if err := cancelDrain(ctx, s.Client, state, terms.Force); err != nil {
		return result, err
	}
	if result.Obstacle == nil && !state.Node.Eligible() {
		if err := reopen(ctx, s, terms, &result); err != nil || result.Held {
			return result, err
		}
	}
	if terms.Proves && result.Obstacle == nil {
		return result, nil
	}
	return result, End(ctx, s.Client, id, terms.Keep)
}

// ownsDrain reports whether the drain under way is ours.
func (s State) ownsDrain() bool {
	absence := s.Standing.Absence
	return absence != nil && !s.Standing.Intruded && (absence.WasEligible || s.Node.LastDrain.Meta[model.KeyVersion] != "")
}

// cancelDrain ends our drain, or with force anybody's, and leaves the node ineligible.
func cancelDrain(ctx context.Context, client *cluster.Client, state State, force bool) error {
	node := state.Node
	absence := state.Standing.Absence
	if !node.Draining() {
		return nil
	}
	switch {
	case state.ownsDrain():
		return client.Write().CancelDrain(ctx, node, owner.MarkOf(absence).Over(node.LastDrain.Meta))
	case force:
		return client.Write().CancelDrain(ctx, node, nil)
	default:
		return nil
	}
}

// reopen makes a node eligible, once what is leaving it has stopped.
func reopen(ctx context.Context, s wait.Session, terms Terms, result *Released) error {
	id := result.Node.ID
	names := s.Monitor.Names()
	stopped := observe.NodeAllocations(id, func(node *model.Node, allocations []*model.Allocation) verdict.Verdict {
		if terms.Force {
			allocations = slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return !a.JobType.Finite() })
		}
		if terms.Brief {
			allocations = judge.Filter(allocations, func(a *model.Allocation) bool {
				return a.DesiredTransition.Migrate && a.NextAllocation == ""
			})
		}
		return owner.Stopped(node, allocations, names)
	})
	s.Monitor = s.Monitor.Aside()
	if err := s.Until(ctx, stopped).Err(); err != nil {
		return err
	}

	// Another holder may have come meanwhile.
	state, err := Read(ctx, s.Client, id)
	if err != nil || state.Node == nil || state.Node.Eligible() {
		return err
	}
	unpicked := Terms{Picks: func(model.Hold) bool { return false }, Force: terms.Force}
	if state.Fault != nil {
		unpicked = terms
	}
	result.Obstacle = unpicked.Obstacle(state, names)
	result.Held = result.Obstacle != nil
	if result.Held {
		return nil
	}
	if err := s.Client.Write().SetEligible(ctx, state.Node, true); err != nil {
		return err
	}
	result.Changed = true
	return nil
}

// End closes the absence of a node that nobody holds any more.
func End(ctx context.Context, client *cluster.Client, id string, keep Keep) error {
	state, err := Amend(ctx, client, id, func(state State, record *model.NodeRecord) error {
		var owed []model.Owed
		if keep != nil {
			owed = judge.Filter(unsettled(record.Owed), keep)
		}
		switch {
		case len(state.Standing.Holds()) > 0:
		case state.hinted && state.Standing.Absence != nil:
			// Without the record, its drain's metadata would hold the node again.
			record.Owed = owed
		default:
			*record = ended(*record, owed)
		}
		return nil
	})
	if err != nil {
		return err
	}
	forgetEarlier(ctx, client, state)
	return nil
}

// forgetEarlier removes an earlier release's keys from the metadata of a node that is
// back in service. That makes Nomad evaluate its jobs, which would run batch work again
// if a drain had just stopped it. Keys that stay do no harm.
func forgetEarlier(ctx context.Context, client *cluster.Client, state State) {
	node := state.Node
	stale := node.Meta[legacy.RecordKey] != "" || node.Meta[legacy.MovingKey] != ""
	onlyCopy := state.Fault != nil && len(state.Earlier.LostDisks)+len(state.Earlier.Surged) > 0
	if !stale || !node.Eligible() || onlyCopy || state.Damage != nil {
		return
	}
	allocations, err := client.NodeAllocations(ctx, node.ID)
	if err == nil && owner.Stopped(node, allocations, verdict.Names{}).Outcome() == verdict.Done {
		_ = client.Write().RemoveNodeMeta(ctx, node, legacy.RecordKey, legacy.MovingKey)
	}
}

// Forget ends every hold on a node that will never run again, and leaves it ineligible.
func Forget(ctx context.Context, client *cluster.Client, id string) error {
	state, err := Read(ctx, client, id)
	switch {
	case err != nil || state.Fault != nil:
		return err
	case state.Node == nil:
		return ledger.Nodes.Delete(ctx, client, state.stored)
	}
	_, err = Amend(ctx, client, id, func(_ State, record *model.NodeRecord) error {
		if record.Absence != nil {
			record.Absence.Holds = nil
			record.Absence.WasEligible = false
			record.Owed = nil
		}
		return nil
	})
	return err
}
