package observe

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Drain builds a drain's snapshots. It remembers what Nomad forgets: allocations that were
// purged or collected, and what their disks held.
type Drain struct {
	Goal drained.Goal
	// Raised holds the groups that have extra instances for this drain.
	Raised map[verdict.Subject]model.SurgeCount
	// WasDown holds the groups whose services served nowhere before it.
	WasDown map[verdict.Subject]bool
	// Undrained is set while allocations are moved before any drain is sent.
	Undrained bool
	// Moves says what has become of each owed allocation so far.
	Moves []drained.Move

	nodeID string
	spell  owner.Spell
	// moving holds the IDs of the allocations that we have set out to move.
	moving map[string]bool
	// accepted holds the IDs of those whose loss an earlier run has accepted.
	accepted map[string]bool
	owed     map[string]*model.Allocation
	vanished map[string]bool
	// earlier holds allocations that stopped before the drain, and that their jobs
	// may show to be owed. checked holds the IDs of those that get only one look.
	earlier map[string]*model.Allocation
	checked map[string]bool
	disks   map[string]*judge.DiskEvidence
}

// NewDrain starts to observe the drain of a node.
func NewDrain(nodeID string, goal drained.Goal) *Drain {
	return &Drain{
		nodeID: nodeID, Goal: goal, owed: map[string]*model.Allocation{}, vanished: map[string]bool{},
		earlier: map[string]*model.Allocation{}, checked: map[string]bool{},
		disks: map[string]*judge.DiskEvidence{}, Moves: []drained.Move{},
		WasDown: map[verdict.Subject]bool{}, moving: map[string]bool{}, accepted: map[string]bool{},
	}
}

// Begin says since when the node is out of service. It comes before Absorb or Step.
func (d *Drain) Begin(spell owner.Spell) { d.spell = spell }

// Recall takes in what a node's record says must be seen. It comes before Absorb or Step.
func (d *Drain) Recall(node *model.Node, recorded []model.Owed) {
	for _, owed := range recorded {
		a := owed.Recall(node)
		// Nothing can undo the end of work that nothing replaces.
		over := owed.Seen.Settled && owed.Seen.Stopped && owed.Type != model.Service && !owed.Disk && !owed.Seen.PoststopFailed
		if over || d.Goal.Ignores(a) {
			continue
		}
		d.owed[a.ID] = a
		if _, judged := d.WasDown[judge.GroupOf(a)]; !judged && owed.Seen.WasDown {
			d.WasDown[judge.GroupOf(a)] = true
		}
		d.accepted[a.ID] = owed.Seen.Accepted
		if owed.Disk {
			d.disks[a.ID] = &judge.DiskEvidence{Seen: owed.Seen}
		}
	}
}

// Moving notes that some allocations are about to be told to leave.
func (d *Drain) Moving(allocations []*model.Allocation) {
	for _, a := range allocations {
		d.moving[a.ID] = true
	}
}

// Stays reports whether an ID is that of an owed allocation that has not been seen told to leave.
func (d *Drain) Stays(id string) bool { return d.owed[id] != nil && judge.Staying(d.owed[id]) }

// Seen gives the owed allocations as the node's record has them.
func (d *Drain) Seen() []model.Owed {
	moves := make(map[string]drained.Move, len(d.Moves))
	for _, move := range d.Moves {
		moves[move.OldID] = move
	}
	var seen []model.Owed
	for _, id := range slices.Sorted(maps.Keys(d.owed)) {
		owed := model.OwedOf(d.owed[id])
		if move, judged := moves[id]; judged {
			owed.Seen = move.Seen(d.owed[id])
		}
		if d.moving[id] && !owed.Seen.Moved {
			owed.Seen.Moved = true
			owed.Seen.Settled = false
		}
		seen = append(seen, owed)
	}
	return seen
}

// Annotate notes in a list for the node's record which services were down, and what this
// drain accepts the loss of.
func (d *Drain) Annotate(list []model.Owed) []model.Owed {
	for i, owed := range list {
		if down, judged := d.WasDown[verdict.AboutGroup(owed.Job, owed.Group)]; judged {
			list[i].Seen.WasDown = down
		}
		list[i].Seen.Accepted = owed.Seen.Accepted || d.Goal.AcceptsLoss(owed.Recall(&model.Node{}))
	}
	return list
}

// Absorb takes in a list of the node's allocations.
func (d *Drain) Absorb(node *model.Node, allocations []*model.Allocation) {
	d.spell = cmp.Or(d.spell, owner.SpellOf(node, nil, nil))
	for _, a := range allocations {
		switch {
		case d.owed[a.ID] != nil:
			update(d.owed, a)
		case d.Goal.Owes(a, d.spell):
			d.owed[a.ID] = a
			delete(d.earlier, a.ID)
		case d.earlier[a.ID] != nil:
			update(d.earlier, a)
		case !d.checked[a.ID] && drained.MayOwe(a, d.spell.Left):
			d.earlier[a.ID] = a
			d.checked[a.ID] = drained.OneLookSuffices(a)
		}
	}
}

// update takes in a newer state, which may be a stub, of an allocation in a set.
func update(set map[string]*model.Allocation, a *model.Allocation) {
	known := set[a.ID]
	if known == nil || a.ModifyIndex < known.ModifyIndex || (a.ModifyIndex == known.ModifyIndex && a.Job == nil) {
		return
	}
	newer := *a
	if newer.Job == nil {
		newer.Job = known.Job
		newer.DeploymentID = known.DeploymentID
		newer.AllocModifyIndex = known.AllocModifyIndex
	}
	set[a.ID] = &newer
}

// Owes reports whether the drain must account for an allocation.
func (d *Drain) Owes(a *model.Allocation) bool { return d.owed[a.ID] != nil }

// Step judges whether the node can be switched off.
func (d *Drain) Step(ctx context.Context, o *Observer) (verdict.Verdict, error) {
	snapshot, err := d.read(ctx, o)
	if err != nil {
		return verdict.Verdict{}, err
	}
	o.evidence.Disks = d.disks
	o.evidence.Holds.OwnNode = d.nodeID
	v, err := o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
		v, moves := drained.Node(evidence, snapshot, d.Goal)
		if snapshot.Node != nil {
			d.Moves = moves
		}
		return v
	})
	if err == nil {
		d.settleEarlier()
	}
	return v, err
}

// settleEarlier keeps what was judged to be owed as owed to the end, and forgets
// what has had its one look.
func (d *Drain) settleEarlier() {
	for _, move := range d.Moves {
		if a := d.earlier[move.OldID]; a != nil {
			d.owed[a.ID] = a
		}
	}
	maps.DeleteFunc(d.earlier, func(id string, _ *model.Allocation) bool { return d.owed[id] != nil || d.checked[id] })
}

func (d *Drain) read(ctx context.Context, o *Observer) (drained.Snapshot, error) {
	snapshot := drained.Snapshot{
		NodeID: d.nodeID, Vanished: d.vanished, Raised: d.Raised, WasDown: d.WasDown, Accepted: d.accepted,
		Undrained: d.Undrained,
	}
	var err error
	snapshot.Node, err = o.View.WatchNode(ctx, d.nodeID)
	if err != nil || snapshot.Node == nil {
		return snapshot, err
	}
	allocations, err := o.View.WatchNodeAllocations(ctx, snapshot.Node)
	if err != nil {
		return snapshot, err
	}
	d.Absorb(snapshot.Node, allocations)
	jobs, err := d.readJobs(ctx, o)
	if err != nil {
		return snapshot, err
	}
	if err := d.readUnlisted(ctx, o, jobs); err != nil {
		return snapshot, err
	}
	snapshot.Left = d.spell.Left
	snapshot.Owed = slices.Collect(maps.Values(d.owed))
	snapshot.Earlier = slices.Collect(maps.Values(d.earlier))
	return snapshot, nil
}

// readJobs reads the affected jobs' allocations. Those of a system job are left
// out: its list grows with the cluster, and nothing replaces them.
func (d *Drain) readJobs(ctx context.Context, o *Observer) (judge.Jobs, error) {
	keys := map[model.JobKey]bool{}
	for _, set := range []map[string]*model.Allocation{d.owed, d.earlier} {
		for _, a := range set {
			if !a.JobType.PerNode() {
				keys[a.JobKey()] = true
				o.learn(a.Job)
			}
		}
	}
	return o.Jobs(ctx, slices.Collect(maps.Keys(keys)))
}

// readUnlisted brings the owed allocations up to date from their jobs' lists,
// and asks for the rest one by one. Only a 404 says that one has vanished: a
// list also leaves out what the token can no longer read.
func (d *Drain) readUnlisted(ctx context.Context, o *Observer, jobs judge.Jobs) error {
	listed := make(map[string]bool, len(d.owed))
	for _, job := range jobs {
		for _, a := range job.Allocations {
			if d.owed[a.ID] != nil {
				listed[a.ID] = true
			}
			update(d.owed, a)
			update(d.earlier, a)
		}
	}
	var ids []string
	for id, a := range d.owed {
		if !listed[id] && !a.Stopped() && !d.vanished[id] {
			ids = append(ids, id)
		}
	}
	allocations, err := o.View.WatchAllocations(ctx, ids)
	for id, a := range allocations {
		d.vanished[id] = a == nil
		if a != nil {
			update(d.owed, a)
		}
	}
	return err
}
