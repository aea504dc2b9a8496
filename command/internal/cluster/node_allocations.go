package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// NodeAllocations reads the full allocations on a node that the token can see.
// On a node with many finished ones, it leaves out the batch runs from which
// nothing follows: see isHistory.
func (c *Client) NodeAllocations(ctx context.Context, id string) ([]*model.Allocation, error) {
	crowded, err := c.isCrowded(ctx, id)
	if err != nil {
		return nil, err
	}
	if !crowded {
		return nodeAllocationsQuery(id).get(ctx, c)
	}
	node, err := c.Node(ctx, id)
	if err != nil || node == nil {
		return nil, err
	}
	open, err := openEvaluationsQuery().get(ctx, c)
	if err != nil {
		return nil, err
	}
	stubs, err := sparingQuery(id).get(ctx, c)
	if err != nil {
		return nil, err
	}
	return fullAllocations{}.fill(ctx, c, node, stubs, open)
}

// VisibleAllocations is NodeAllocations, and reports whether the answer proves
// that some were left out: its index is that of the newest, seen or not. Only
// Nomad's own list for the node has that index, so even a crowded node's is read,
// unless BlindSpot has settled the matter from the token's rules.
func (c *Client) VisibleAllocations(
	ctx context.Context, nodeID string,
) (allocations []*model.Allocation, hidden bool, err error) {
	if c.sightKnown.Load() {
		crowded, err := c.isCrowded(ctx, nodeID)
		if err != nil {
			return nil, false, err
		}
		if crowded {
			allocations, err = c.NodeAllocations(ctx, nodeID)
			return allocations, false, err
		}
	}
	a, err := nodeAllocationsQuery(nodeID).read(ctx, c)
	newest := func(alloc *model.Allocation) bool { return alloc.ModifyIndex >= a.index }
	return a.value, len(a.value) > 0 && !slices.ContainsFunc(a.value, newest), err
}

// sparingQuery lists the stubs of a node's allocations, less the batch runs that
// succeeded. With them come the batch replacements, anywhere, that have not ended.
func sparingQuery(nodeID string) query[[]*stub] {
	filter := fmt.Sprintf(`NodeID == %q and (ClientStatus != "complete" or DesiredStatus != "run" or Job.Type not matches "batch")`+
		` or PreviousAllocation != "" and ClientStatus matches "pending|running" and Job.Type == "batch"`, nodeID)
	return stubsQuery(nodeAllocationsQuery(nodeID).call, withParams("/v1/allocations", "namespace", AllNamespaces, "filter", filter))
}

// openEvaluationsQuery lists the evaluations that may yet place something. It is
// read before the allocations, so that none is seen finished without what it placed.
func openEvaluationsQuery() query[[]*model.Evaluation] {
	filter := fmt.Sprintf("Status == %q or Status == %q", model.EvalPending, model.EvalBlocked)
	return evaluationsQuery(call{what: "list open evaluations", needs: "read-job"},
		withParams("/v1/evaluations", "namespace", AllNamespaces, "filter", filter))
}

// isHistory reports whether an allocation is a batch run from which nothing
// follows: it ended by itself, and its job has no replacement under way
// or to come. FollowupEvalID cannot tell, being left empty on an ineligible node.
func isHistory(a *model.Allocation, outOfService bool, replacing map[model.JobKey]bool) bool {
	concernsDrain := outOfService && (a.DesiredTransition.Migrate || leftLooseEnds(a))
	return isRun(a.JobType) && a.Stopped() && !concernsDrain && !replacing[a.JobKey()]
}

// leftLooseEnds reports whether a drain may have to answer for a run, however long
// ago it ended. One that lost its place can be replaced with no link, which leaves it
// unchanged and its disk behind. A task that its driver lost may still be running.
func leftLooseEnds(a *model.Allocation) bool {
	for _, task := range a.TaskStates {
		if task.OutOfSight() {
			return true
		}
	}
	moved := a.DesiredTransition.Migrate && !a.DesiredTransition.MigrateDisablePlacement
	displaced := moved || a.DesiredStatus == model.DesiredEvict || a.StoppedToReschedule()
	return a.JobType == model.Batch && (a.WasLost() || (displaced && a.NextAllocation == ""))
}

// fullAllocations holds, by ID, what has been read of a crowded node's allocations.
type fullAllocations map[string]*model.Allocation

// fill turns the answer to a sparingQuery into full allocations. It reads only
// those that have changed. One that it has given once stays, though it be history.
func (known fullAllocations) fill(
	ctx context.Context, c *Client, node *model.Node, stubs []*stub, open []*model.Evaluation,
) ([]*model.Allocation, error) {
	replacing := map[model.JobKey]bool{}
	for _, s := range stubs {
		if !s.Ended() {
			replacing[s.JobKey()] = true
		}
	}
	for _, eval := range open {
		replacing[eval.JobKey()] = true
	}

	listed := map[string]bool{}
	// lent holds the job versions that come with a newer allocation.
	lent := map[jobVersion]bool{}
	var unread []string
	var borrowers []*model.Allocation
	newestFirst := func(a, b *stub) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) }
	for _, s := range slices.SortedFunc(slices.Values(stubs), newestFirst) {
		listed[s.ID] = true
		old := known[s.ID]
		version := jobVersionOf(&s.Allocation)
		switch {
		case s.NodeID != node.ID:
		case old != nil && old.ModifyIndex >= s.ModifyIndex:
			lent[version] = true
		case old == nil && isHistory(&s.Allocation, !node.Eligible(), replacing):
		case old == nil && s.lacksOnlyItsJob() && lent[version]:
			borrowers = append(borrowers, new(s.Allocation))
		default:
			lent[version] = true
			unread = append(unread, s.ID)
		}
	}
	for id, a := range known {
		// It has succeeded or been deleted, which only a read by itself can tell.
		if !listed[id] && !a.Stopped() {
			unread = append(unread, id)
		}
	}
	if err := known.read(ctx, c, unread); err != nil {
		return nil, err
	}

	if err := known.read(ctx, c, known.lend(borrowers)); err != nil {
		return nil, err
	}
	return slices.SortedFunc(maps.Values(known), func(a, b *model.Allocation) int { return cmp.Compare(a.ID, b.ID) }), nil
}

// lacksOnlyItsJob reports whether a stub says all else that matters. Whether a failed
// service is rescheduled turns on its deployment, which no stub names.
func (s *stub) lacksOnlyItsJob() bool {
	return s.Stopped() && s.Next != nil && (s.JobType != model.Service || !s.FailedInPlace())
}

// jobVersion names a version of a job, or of any purged job of the same name.
type jobVersion struct {
	job    model.JobKey
	number uint64
}

func jobVersionOf(a *model.Allocation) jobVersion { return jobVersion{a.JobKey(), a.JobVersion} }

// lend takes stubs in with the job of another allocation, and gives the IDs of those
// for which it has none. Before 1.8 a purged job's allocations stay, and its namesake
// counts its versions from 0 again. So a job goes only to an allocation that was made
// between that job and the lender.
func (known fullAllocations) lend(borrowers []*model.Allocation) (left []string) {
	lenders := map[jobVersion]*model.Allocation{}
	for _, a := range known {
		newest := lenders[jobVersionOf(a)]
		if newest == nil || a.CreateIndex > newest.CreateIndex {
			lenders[jobVersionOf(a)] = a
		}
	}
	for _, a := range borrowers {
		lender := lenders[jobVersionOf(a)]
		if lender != nil && lender.Job.CreateIndex <= a.CreateIndex && a.CreateIndex <= lender.CreateIndex {
			a.Job = lender.Job
		}
		if a.Group() == nil {
			left = append(left, a.ID)
		} else {
			known[a.ID] = a
		}
	}
	return left
}

func (known fullAllocations) read(ctx context.Context, c *Client, ids []string) error {
	found := make([]*model.Allocation, len(ids))
	err := Each(ctx, ids, func(ctx context.Context, i int, id string) (err error) {
		found[i], err = c.Allocation(ctx, id)
		return err
	})
	if err != nil {
		return err
	}
	for i, id := range ids {
		if found[i] == nil {
			delete(known, id)
		} else {
			known[id] = found[i]
		}
	}
	return nil
}
