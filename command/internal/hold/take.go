package hold

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// cordonWithin is how soon after writing a hold its holder makes the node ineligible.
const cordonWithin = 30 * time.Second

// Request asks for a hold. It adds to one that is in force.
type Request struct {
	Holder  model.Holder
	Message string
	Turn    string
	Surged  []model.JobKey
	Pinned  []model.JobKey
	// Allocations are the node's, and tell which system jobs ran.
	Allocations []*model.Allocation
	// Cordoned says that the caller's own record shows that it took the node out of
	// service. That covers a hold which could not be stored.
	Cordoned bool
	// Since, if set, is when the caller began to move allocations under such a hold.
	Since time.Time
	// Drain, if set, is sent, and carries the record. One under way is left as it is.
	Drain *cluster.DrainRequest
}

// Take records a hold, and then takes the node out of service. It gives the hold.
func Take(ctx context.Context, s wait.Session, id string, request Request) (*model.Hold, error) {
	state, err := readToWrite(ctx, s.Client, id)
	if err != nil {
		return nil, err
	}
	node := state.Node
	record := state.next(merge(state, request, s.Client.Now()))
	if request.Drain != nil && node.Draining() {
		return state.Standing.Hold, nil
	}
	if request.Drain != nil {
		return record.Hold, sendDrain(ctx, s.Client, node, record, *request.Drain)
	}

	if node.Eligible() {
		record.Hold.CordonBy = s.Client.Now().Add(cordonWithin)
	}
	err = store(ctx, s.Client, node, record)
	stored := err == nil
	switch {
	case !stored && !errors.Is(err, cluster.ErrNoNodeMeta):
		return nil, err
	case !stored && !request.Cordoned:
		warnUnrecorded(s, node)
	}
	if !node.Eligible() {
		return record.Hold, nil
	}
	if err := s.Client.Write().SetEligible(ctx, node, false); err != nil {
		return record.Hold, err
	}
	if stored && s.Client.Now().After(record.Hold.CordonBy.Add(-cordonWithin/2)) {
		// An outage made it late, and it would pass for somebody else's doing.
		record.Revision++
		record.Hold.CordonBy = s.Client.Now().Add(cordonWithin)
		return record.Hold, store(ctx, s.Client, node, record)
	}
	return record.Hold, nil
}

// merge gives the hold that a request makes of the one in force. A roll keeps its
// node whoever else drains it, as the host's own shutdown does.
func merge(state State, request Request, now time.Time) *model.Hold {
	node := state.Node
	earlier := state.Standing.Hold
	hold := model.Hold{Holder: request.Holder, Since: cmp.Or(request.Since, now).UTC().Truncate(time.Second), WasEligible: node.Eligible(), Index: node.ModifyIndex}
	if earlier != nil {
		hold = *earlier
	} else if last := state.Standing.Last; last != nil && last.Holder.RunID != "" && sameRoll(last.Holder, request.Holder) {
		// A roll takes a node again that failed after its return. What worked before
		// the patch must still work again.
		hold.Drivers = slices.Clone(last.Drivers)
		hold.SystemJobs = last.SystemJobs
		hold.Pinned = last.Pinned
	}
	switch {
	case earlier == nil:
	case !request.Holder.IsRoll() && earlier.Holder.IsRoll():
	case request.Holder.IsRoll() && !sameRoll(earlier.Holder, request.Holder) && !request.Cordoned:
		hold.Before = new(earlier.Holder)
		hold.Holder = request.Holder
	default:
		hold.Holder = request.Holder
	}
	hold.WasEligible = hold.WasEligible || request.Cordoned
	hold.Message = cmp.Or(request.Message, hold.Message)
	hold.Turn = cmp.Or(request.Turn, hold.Turn)
	hold.Surged = judge.DistinctJobs(hold.Surged, request.Surged)
	hold.Pinned = judge.DistinctJobs(hold.Pinned, request.Pinned)
	owner.Working(&hold, node, request.Allocations)
	return &hold
}

func sameRoll(a, b model.Holder) bool { return a.IsRoll() && b.IsRoll() && a.RunID == b.RunID }
