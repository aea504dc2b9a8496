package hold

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// mostUnheard bounds the holds of one purpose whose processes are not known to have ended.
const mostUnheard = 8

// Request asks for a hold. It adds to the absence in force, if there is one.
type Request struct {
	Hold model.Hold
	// Allocations are the node's, and tell which system jobs ran.
	Allocations []*model.Allocation
	Pinned      []model.JobKey
	// Owed, if set, gives what must be seen, from what the record says of that.
	Owed func(recorded []model.Owed) []model.Owed
	// Before is the absence of the node that the host was until it was reinstalled. What
	// worked there must work here.
	Before *model.Absence
	// Vouched says that a record of an earlier release shows that we took the node out of
	// service, if nothing else does.
	Vouched bool
	// Forgetful goes on without the ledger if that cannot be used. The node is then left
	// as it is until a drain is sent.
	Forgetful bool
}

// Take records a hold, and then makes the node ineligible. With an error it gives the
// hold too, if that may have been recorded.
func Take(ctx context.Context, client *cluster.Client, id string, request Request) (*Own, error) {
	request.Hold.Stage = model.HoldWorking
	absenceID := rand.Text()[:12]
	var joined model.NodeRecord
	state, err := Amend(ctx, client, id, func(state State, record *model.NodeRecord) error {
		if refusal := state.Refusal(); refusal != nil && !request.Forgetful {
			return refusal
		}
		join(ctx, state, record, request, client.Now())
		if state.Fault == nil {
			record.Absence.ID = cmp.Or(record.Absence.ID, absenceID)
		}
		joined = *record
		return nil
	})
	own := &Own{client: client, hold: request.Hold, state: state}
	switch {
	case cluster.Is(err, cluster.Denied) && joined.Absence != nil && request.Forgetful:
		// The token may read our records, and not write them.
		own.state.Fault = err
		own.state.Record = joined
		own.state.Record.Absence.ID = ""
		return own, nil
	case cluster.Is(err, cluster.Denied) && joined.Absence != nil:
		return nil, Denial()
	case err != nil && joined.Absence == nil:
		return nil, err
	case err != nil || state.Fault != nil || state.Record.Absence.Closed > 0:
		return own, err
	}
	return own, own.close(ctx)
}

// join adds a request to a record.
func join(ctx context.Context, state State, record *model.NodeRecord, request Request, now time.Time) {
	node := state.Node
	record.Owed = state.Owed()
	if request.Owed != nil {
		record.Owed = request.Owed(record.Owed)
	}
	if state.Standing.Absence == nil {
		record.Absence = open(state, request, now)
	} else {
		// Our drain will overwrite what shows a stranger.
		record.Absence.WasEligible = state.Standing.Returns()
	}
	absence := record.Absence
	if !node.Eligible() && absence.Closed == 0 {
		absence.Closed = node.ModifyIndex
		absence.Left = owner.Left(node, nil)
	}
	absence.Holds = withHold(ctx, absence.Holds, request.Hold)
	absence.Pinned = model.DistinctJobs(absence.Pinned, request.Pinned)
	absence.Drivers = slices.Clone(absence.Drivers)
	absence.SystemJobs = slices.Clone(absence.SystemJobs)
	if before := request.Before; before != nil {
		absence.WasEligible = absence.WasEligible && before.WasEligible
		absence.Drivers = slices.Compact(slices.Sorted(slices.Values(slices.Concat(absence.Drivers, before.Drivers))))
		absence.SystemJobs = model.DistinctJobs(absence.SystemJobs, before.SystemJobs)
		absence.Pinned = model.DistinctJobs(absence.Pinned, before.Pinned)
	}
	owner.NoteWorking(absence, node, request.Allocations)
}

// open begins an absence.
func open(state State, request Request, now time.Time) *model.Absence {
	node := state.Node
	vouched := request.Vouched && state.Record.Absence == nil && !state.Drained()
	absence := &model.Absence{
		WasEligible: node.Eligible() || vouched, Since: now.UTC().Truncate(time.Second), Opened: node.ModifyIndex,
		LastDrain: node.DrainID(), Drained: state.Drained(),
	}
	if last := state.Record.Absence; last != nil && last.Returning() && request.Hold.Purpose == model.ForRun {
		// A run takes a node again that failed after its return. What worked before its
		// hook must still work again.
		absence.Drivers = last.Drivers
		absence.SystemJobs = last.SystemJobs
		absence.Pinned = last.Pinned
	}
	return absence
}

// withHold adds a hold to others. It takes the place of those that were left for the same
// purpose by a process that failed or died, so that undoing it undoes those too.
func withHold(ctx context.Context, holds []model.Hold, own model.Hold) []model.Hold {
	var kept []model.Hold
	unheard := 0
	for _, hold := range slices.Backward(holds) {
		alike := own.Purpose != model.ForRun && (hold.Purpose == own.Purpose || hold.Purpose == model.ForUnknown)
		if alike && hold.Stage == model.HoldWorking {
			unheard++
		}
		switch {
		case hold.Same(own):
			own.HookOpen = own.HookOpen || hold.HookOpen
			own.Message = cmp.Or(own.Message, hold.Message)
		case alike && (Abandoned(ctx, hold) || (hold.Stage == model.HoldWorking && unheard > mostUnheard)):
			own.Message = cmp.Or(own.Message, hold.Message)
		default:
			kept = append(kept, hold)
		}
	}
	slices.Reverse(kept)
	return append(kept, own)
}
