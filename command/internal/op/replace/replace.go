// Package replace has instances of one job replaced while their nodes stay in service, with
// a drain's care for replacements and disks. It serves a restart and a rebalance.
package replace

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/move"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Options are what the commands that replace instances have in common.
type Options struct {
	Goal        judge.Goal
	Consent     consent.Given
	Holder      model.Holder
	AllowUnsure bool
	// AcceptedDisks holds the prefixes of the allocations whose lost disks are acknowledged.
	AcceptedDisks []cluster.Prefix
}

// Rules are those of the budget.
func (o Options) Rules() budget.Rules { return budget.Rules{Consent: o.Consent} }

// Request is the mover's, for some full allocations.
func (o Options) Request(targets []*model.Allocation, action move.Action) move.Request {
	return move.Request{
		Targets: targets, Goal: budget.MoveGoal{Goal: o.Goal, Rules: o.Rules()},
		Holder: o.Holder, Action: action, AllowUnsure: o.AllowUnsure,
	}
}

// DrainGoal is the goal by which replacements are judged.
func (o Options) DrainGoal() drained.Goal { return drained.Goal{Goal: o.Goal, Consent: o.Consent} }

func (o Options) planGoal() fit.Goal {
	return fit.Goal{Drain: o.DrainGoal(), AllowUnsure: o.AllowUnsure, Guarded: true}
}

// Room plans the replacements of some full allocations on all but some nodes, among which
// are their own.
func (o Options) Room(
	ctx context.Context, client *cluster.Client, leaving []*model.Allocation, closed []*model.Node,
) ([]fit.Group, error) {
	_, lines, err := plan.Run(ctx, client, plan.Request{Goal: o.planGoal(), Nodes: closed, Allocations: leaving, RoomOnly: true})
	if err != nil {
		return nil, err
	}
	for i, line := range lines {
		if line.Status == fit.Pinned {
			// No node is coming back.
			lines[i].Status = fit.DoesNotFit
		}
	}
	return lines, nil
}

// Replacer is a move.Action. It must be closed.
type Replacer struct {
	move.Replacing
	claim    Claim
	observer observe.Replacements
	// losses holds the IDs of the allocations whose lost disks are in their nodes' records.
	losses map[string]bool
	// listed holds, by allocation ID, when a disk was last listed in use.
	listed map[string]time.Time
}

// listingLife is for how long such a listing is not taken again.
const listingLife = time.Minute

// Open takes up some of the moves in a claim's record, and forgets the others.
func Open(ctx context.Context, s wait.Session, claim Claim, o Options, keep func(model.OwedMove) bool) (*Replacer, error) {
	r := &Replacer{
		Replacing: move.Replacing{Session: s}, claim: claim,
		observer: observe.NewReplacements(o.DrainGoal()), losses: map[string]bool{}, listed: map[string]time.Time{},
	}
	for _, owed := range judge.Filter(claim.Record().Moves, keep) {
		a, err := s.Client.Allocation(ctx, owed.ID)
		switch {
		case err != nil:
			return nil, err
		case a == nil:
			r.observer.Owe(owed.Recall(&model.Node{ID: owed.NodeID, Name: owed.NodeName}), owed.Seen)
		case !judge.Staying(a):
			r.observer.Owe(a, owed.Seen)
		}
	}
	return r, nil
}

// Prepare looks at a wave's disks while they are in use, and records the moves.
func (r *Replacer) Prepare(ctx context.Context, wave []*model.Allocation) error {
	for _, a := range wave {
		r.observer.Owe(a, model.Seen{})
	}
	// A listing can outlast the decision on its wave, which is then made anew.
	disks := judge.Filter(wave, func(a *model.Allocation) bool {
		return judge.Migrates(a) && time.Since(r.listed[a.ID]) > listingLife
	})
	if err := r.observer.ListBefore(ctx, r.Session.Client, disks); err != nil {
		return err
	}
	for _, a := range disks {
		r.listed[a.ID] = time.Now()
	}
	return r.remember(ctx, r.unsettled())
}

// Act implements move.Action.
func (r *Replacer) Act(ctx context.Context, wave []*model.Allocation) error {
	if err := r.Prepare(ctx, wave); err != nil {
		return err
	}
	return r.Replacing.Act(ctx, wave)
}

// Follow implements move.Action.
func (r *Replacer) Follow(ctx context.Context, o *observe.Observer, _ []*model.Allocation) (verdict.Verdict, error) {
	v, err := r.observer.Step(ctx, o)
	return withAcceptance(v), err
}

// Moves says what has become of each allocation so far.
func (r *Replacer) Moves() []drained.Move { return r.observer.Moves }

// Note stores what a confirmed verdict shows. A lost disk goes into the record of its node,
// which a drain must then not call safe.
func (r *Replacer) Note(ctx context.Context, v verdict.Verdict) error {
	for _, loss := range drained.LossesIn(v, r.Moves()) {
		old := r.observer.Owed(loss.AllocID)
		if old == nil || r.losses[old.ID] {
			continue
		}
		if err := storeLoss(ctx, r.Session.Client, old.NodeID, loss); err != nil {
			return err
		}
		r.losses[old.ID] = true
	}
	return r.remember(ctx, r.unsettled())
}

// Close stores the last verdict, even after an interrupt.
func (r *Replacer) Close(ctx context.Context, v verdict.Verdict) verdict.Verdict {
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	drained.MarkFailedMoves(r.Moves(), v)
	err := r.Note(ctx, v)
	if v.Outcome() != verdict.Done && err == nil {
		err = r.remember(ctx, markFailed(r.unsettled(), r.Moves()))
	}
	if err != nil {
		return v.Abort(wait.Cause(ctx, err))
	}
	return v
}

func markFailed(owed []model.OwedMove, moves []drained.Move) []model.OwedMove {
	for i := range owed {
		owed[i].Failed = slices.ContainsFunc(moves, func(m drained.Move) bool {
			return m.OldID == owed[i].ID && m.Status == drained.MoveFailed && m.Disk != storage.DiskWaiting
		})
	}
	return owed
}

// unsettled lists the moves that a later process would have to see out.
func (r *Replacer) unsettled() (moves []model.OwedMove) {
	for _, owed := range r.observer.Seen() {
		if !owed.Seen.Settled && !r.losses[owed.ID] {
			a := r.observer.Owed(owed.ID)
			moves = append(moves, model.OwedMove{Owed: owed, NodeID: a.NodeID, NodeName: a.NodeName})
		}
	}
	return moves
}

func (r *Replacer) remember(ctx context.Context, moves []model.OwedMove) error {
	if reflect.DeepEqual(moves, r.claim.Record().Moves) {
		return nil
	}
	return r.claim.Update(ctx, func(record *model.JobRecord) { record.Moves = moves })
}

// storeLoss adds a loss to a node's record, or updates it there. A node that is gone has none.
func storeLoss(ctx context.Context, client *cluster.Client, nodeID string, loss model.LostDisk) error {
	_, err := hold.Amend(ctx, client, nodeID, func(state hold.State, record *model.NodeRecord) error {
		others := judge.Filter(record.LostDisks, func(known model.LostDisk) bool { return known.AllocID != loss.AllocID })
		record.LostDisks = append(others, loss)
		return state.Refusal()
	})
	if err != nil && wait.Cause(ctx, err).Code == verdict.CodeNodeGone {
		return nil
	}
	return err
}
