package drain

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// observer builds a drain's snapshots. It remembers only what Nomad forgets:
// allocations that were purged or collected, and what their disks held.
type observer struct {
	nodeID   string
	goal     verdict.DrainGoal
	since    time.Time
	owed     map[string]*model.Allocation
	vanished map[string]bool
	// earlier holds allocations that stopped before the drain, and whose
	// successors may still be fetching their disks. Each is looked at once.
	earlier map[string]*model.Allocation
	checked map[string]bool
	disks   map[string]*verdict.DiskEvidence
	moves   []verdict.Move
}

func newObserver(nodeID string, goal verdict.DrainGoal) *observer {
	return &observer{
		nodeID: nodeID, goal: goal, owed: map[string]*model.Allocation{}, vanished: map[string]bool{},
		earlier: map[string]*model.Allocation{}, checked: map[string]bool{},
		disks: map[string]*verdict.DiskEvidence{}, moves: []verdict.Move{},
	}
}

// absorb takes in a list of the node's allocations.
func (o *observer) absorb(node *model.Node, allocations []*model.Allocation) {
	if o.since.IsZero() {
		o.since = verdict.DrainedSince(node)
	}
	for _, a := range allocations {
		switch {
		case o.owed[a.ID] != nil:
			o.update(a)
		case o.goal.Owes(a, o.since):
			o.owed[a.ID] = a
		case verdict.Migrates(a) && a.NextAllocation != "" && !o.checked[a.ID]:
			o.earlier[a.ID] = a
		}
	}
}

// update takes in a newer state of an owed allocation, which may be a stub.
func (o *observer) update(a *model.Allocation) {
	if known := o.owed[a.ID]; a.ModifyIndex > known.ModifyIndex {
		newer := *a
		if newer.Job == nil {
			newer.Job = known.Job
		}
		o.owed[a.ID] = &newer
	}
}

func (o *observer) step(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
	snapshot, err := o.read(ctx, view)
	if err != nil {
		return verdict.Verdict{}, err
	}
	return view.Judge(ctx, func() (v verdict.Verdict) {
		v, moves := verdict.Drain(snapshot, o.goal)
		if snapshot.Node != nil {
			o.moves = moves
		}
		return v
	}, func(wants verdict.Wants) (supplied bool, err error) {
		if view.WantHosts(wants.Hosts) {
			snapshot.Hosts, err = view.Hosts(ctx)
			return true, err
		}
		return len(wants.Disks) > 0, o.listCopies(ctx, view.Client, wants.Disks)
	})
}

func (o *observer) read(ctx context.Context, view *cluster.View) (verdict.DrainSnapshot, error) {
	snapshot := verdict.DrainSnapshot{NodeID: o.nodeID, Vanished: o.vanished, Disks: o.disks}
	var err error
	if snapshot.Node, err = view.WatchedNode(ctx, o.nodeID); err != nil || snapshot.Node == nil {
		return snapshot, err
	}
	allocations, err := view.AllocationsOn(ctx, snapshot.Node)
	if err != nil {
		return snapshot, err
	}
	o.absorb(snapshot.Node, allocations)
	if snapshot.Jobs, err = o.readJobs(ctx, view); err != nil {
		return snapshot, err
	}
	if err := o.readUnlisted(ctx, view, snapshot.Jobs); err != nil {
		return snapshot, err
	}
	snapshot.Since, snapshot.Owed = o.since, slices.Collect(maps.Values(o.owed))
	snapshot.Hosts, err = view.Hosts(ctx)
	return snapshot, err
}

// readJobs reads the affected jobs' allocations. Those of a system job are left
// out: its list grows with the cluster, and nothing replaces them.
func (o *observer) readJobs(ctx context.Context, view *cluster.View) (verdict.Jobs, error) {
	keys := map[model.JobKey]bool{}
	for _, set := range []map[string]*model.Allocation{o.owed, o.earlier} {
		for _, a := range set {
			if !a.JobType.PerNode() {
				keys[a.JobKey()] = true
				view.Learn(a.Job)
			}
		}
	}
	jobs, err := view.Jobs(ctx, slices.Collect(maps.Keys(keys)))
	if err != nil {
		return nil, err
	}
	for id, a := range o.earlier {
		if verdict.StillCopying(a, jobs[a.JobKey()]) {
			o.owed[id] = a
		}
		o.checked[id] = true
	}
	clear(o.earlier)
	return jobs, nil
}

// readUnlisted brings the owed allocations up to date from their jobs' lists,
// and asks for the rest one by one. Only a 404 says that one has vanished: a
// list also leaves out what the token can no longer read.
func (o *observer) readUnlisted(ctx context.Context, view *cluster.View, jobs verdict.Jobs) error {
	listed := make(map[string]bool, len(o.owed))
	for _, job := range jobs {
		for _, a := range job.Allocations {
			if o.owed[a.ID] != nil {
				listed[a.ID] = true
				o.update(a)
			}
		}
	}
	var ids []string
	for id, a := range o.owed {
		if !listed[id] && !a.Stopped() && !o.vanished[id] {
			ids = append(ids, id)
		}
	}
	allocations, err := view.WatchedAllocations(ctx, ids)
	for id, a := range allocations {
		if o.vanished[id] = a == nil; a != nil {
			o.update(a)
		}
	}
	return err
}

// openEvidence makes a disk's record, so that concurrent listings only read the map.
func (o *observer) openEvidence(id string) {
	if o.disks[id] == nil {
		o.disks[id] = &verdict.DiskEvidence{}
	}
}

// listBefore lists disks that are still in use, in case their client deletes
// them the moment that they stop.
func (o *observer) listBefore(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) error {
	for _, a := range allocations {
		o.openEvidence(a.ID)
	}
	return cluster.Each(ctx, allocations, func(ctx context.Context, _ int, a *model.Allocation) (err error) {
		o.disks[a.ID].Before, err = client.ListDisk(ctx, a, a.Group(), false)
		return err
	})
}

// listCopies takes the listings that a judgement asked for, the new directory
// first, because its task is about to change it.
func (o *observer) listCopies(ctx context.Context, client *cluster.Client, copies []verdict.DiskCopy) error {
	for _, disk := range copies {
		o.openEvidence(disk.Old.ID)
	}
	return cluster.Each(ctx, copies, func(ctx context.Context, _ int, disk verdict.DiskCopy) (err error) {
		evidence, group := o.disks[disk.Old.ID], disk.Old.Group()
		if disk.New != nil && evidence.ArrivalDue(disk.New) {
			evidence.Receiver = disk.New
			if evidence.Arrived, err = client.ListDisk(ctx, disk.New, group, true); err != nil {
				return err
			}
		}
		if evidence.Stopped == nil {
			evidence.Stopped, err = client.ListDisk(ctx, disk.Old, group, false)
		}
		return err
	})
}
