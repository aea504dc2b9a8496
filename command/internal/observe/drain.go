package observe

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Drain builds a drain's snapshots. It remembers only what Nomad forgets:
// allocations that were purged or collected, and what their disks held.
type Drain struct {
	Goal drained.Goal
	// Raised holds the groups that have extra instances for this drain.
	Raised map[verdict.Subject]bool
	// Moves says what has become of each owed allocation so far.
	Moves []drained.Move

	nodeID   string
	since    time.Time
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
	}
}

// Begin says when the node's allocations began to be moved, on the servers' clock,
// if that is before any drain is sent. It comes before the first Absorb or Step.
func (d *Drain) Begin(since time.Time) { d.since = since }

// Absorb takes in a list of the node's allocations.
func (d *Drain) Absorb(node *model.Node, allocations []*model.Allocation) {
	if d.since.IsZero() {
		d.since = owner.DrainedSince(node)
	}
	for _, a := range allocations {
		switch {
		case d.owed[a.ID] != nil:
			update(d.owed, a)
		case d.Goal.Owes(a, d.since):
			d.owed[a.ID] = a
			delete(d.earlier, a.ID)
		case d.earlier[a.ID] != nil:
			update(d.earlier, a)
		case !d.checked[a.ID] && drained.MayOwe(a, node, d.since):
			d.earlier[a.ID] = a
			d.checked[a.ID] = drained.OneLookSuffices(a)
		}
	}
}

// update takes in a newer state, which may be a stub, of an allocation in a set.
func update(set map[string]*model.Allocation, a *model.Allocation) {
	known := set[a.ID]
	if known == nil || a.ModifyIndex <= known.ModifyIndex {
		return
	}
	newer := *a
	if newer.Job == nil {
		newer.Job = known.Job
		newer.DeploymentID = known.DeploymentID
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
	snapshot := drained.Snapshot{NodeID: d.nodeID, Vanished: d.vanished, Raised: d.Raised}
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
	snapshot.Since = d.since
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
