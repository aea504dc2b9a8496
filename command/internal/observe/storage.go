package observe

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Storage builds the snapshots of a draining node's CSI volumes. It remembers
// what Nomad forgets: purged allocations, and all but the last ten node events.
type Storage struct {
	nodeID string
	left   uint64
	// users holds the allocations that have been seen to ask for a volume.
	users map[string]*model.Allocation
	// drained holds the IDs of those that had not ended when the drain began, or only just.
	drained  map[string]bool
	unmounts map[string][]model.NodeEvent
	stages   map[model.VolumeKey]releaseStage
	// recorded holds what the node's record said of each allocation's volumes.
	recorded map[string]map[string]model.VolumeSeen
	clock    nodeClock
	// recalled holds the IDs of the finished runs that recallRuns has read, and
	// recalledFor is the view whose gaps it last filled.
	recalled    map[string]bool
	recalledFor *cluster.View
}

// releaseStage is how far a volume's release has come, and since when.
type releaseStage struct {
	users   int
	claimed bool
	since   time.Time
	// unmounts is how many had been reported by then.
	unmounts int
	// uncontrolled is set if the volume then lacked a controller that it needs.
	uncontrolled bool
}

// NewStorage starts to observe the volumes of a node.
func NewStorage(nodeID string, left uint64) *Storage {
	return &Storage{
		nodeID: nodeID, left: left, users: map[string]*model.Allocation{}, drained: map[string]bool{},
		unmounts: map[string][]model.NodeEvent{}, stages: map[model.VolumeKey]releaseStage{}, recalled: map[string]bool{},
		recorded: map[string]map[string]model.VolumeSeen{},
	}
}

// Recall takes in what a node's record says must be seen. It comes before Absorb.
func (s *Storage) Recall(node *model.Node, recorded []model.Owed) {
	for _, owed := range recorded {
		if len(owed.Volumes) > 0 {
			s.users[owed.ID] = owed.Recall(node)
			s.drained[owed.ID] = true
			s.recorded[owed.ID] = owed.Seen.Volumes
		}
	}
}

// Absorb takes in a state of the node and of its allocations.
func (s *Storage) Absorb(node *model.Node, allocations []*model.Allocation) {
	s.left = cmp.Or(s.left, owner.Left(node, nil))
	for _, a := range allocations {
		if len(a.CSIVolumes()) == 0 {
			continue
		}
		s.users[a.ID] = a
		if !storage.Finished(a) || (s.left > 0 && a.ModifyIndex >= s.left) {
			s.drained[a.ID] = true
		}
	}
	for _, event := range node.Events {
		id, isUnmount := storage.UnmountOf(event)
		known := slices.ContainsFunc(s.unmounts[id], func(e model.NodeEvent) bool { return e.Timestamp.Equal(event.Timestamp) })
		if isUnmount && !known {
			s.unmounts[id] = append(s.unmounts[id], event)
		}
	}
}

// Read gives the present snapshot, whose Node is nil if it was purged. It asks
// for no volume until an allocation that used it has ended.
func (s *Storage) Read(ctx context.Context, o *Observer) (storage.Snapshot, error) {
	var snapshot storage.Snapshot
	var err error
	snapshot.Node, err = o.View.WatchNode(ctx, s.nodeID)
	if err != nil || snapshot.Node == nil {
		return snapshot, err
	}
	snapshot.Allocations, err = o.View.WatchNodeAllocations(ctx, snapshot.Node)
	if err != nil {
		return snapshot, err
	}
	s.Absorb(snapshot.Node, snapshot.Allocations)
	if err := s.recallRuns(ctx, o, snapshot); err != nil {
		return snapshot, err
	}

	ended := s.endedUsers(snapshot.Allocations)
	if len(ended) == 0 {
		return snapshot, nil
	}
	snapshot.Now, snapshot.Booted, err = s.clock.read(ctx, o.client, snapshot.Node, snapshot.Allocations)
	if err != nil {
		return snapshot, err
	}
	for id, a := range s.users {
		s.drained[id] = s.drained[id] || storage.EndedLately(a, snapshot.Now)
	}
	wanted := make(map[model.VolumeKey]string, len(ended))
	for key, users := range ended {
		wanted[key] = users[0].ID
	}
	volumes, err := o.View.WatchCSIVolumes(ctx, wanted)
	if err != nil {
		return snapshot, err
	}
	for _, key := range slices.SortedFunc(maps.Keys(ended), model.VolumeKey.Compare) {
		snapshot.Uses = append(snapshot.Uses, s.use(key, volumes[key], ended[key]))
	}
	return snapshot, nil
}

// recallRuns takes in the finished batch runs that a crowded node's list leaves out.
// A run is "complete" before its volume is unmounted, and keeps its claim for as long
// as the detach fails. Once is enough for a view: the node takes no more work, and a
// run that ends later stays in the view's list.
func (s *Storage) recallRuns(ctx context.Context, o *Observer, snapshot storage.Snapshot) error {
	if s.recalledFor == o.View || snapshot.Node.Eligible() || !o.View.IsCrowded(s.nodeID) {
		return nil
	}
	isPlugin := func(a *model.Allocation) bool { return len(a.Group().PluginDuties()) > 0 }
	hasPlugin := len(snapshot.Node.CSINodePlugins) > 0 || slices.ContainsFunc(snapshot.Allocations, isPlugin)
	ids, err := o.client.FinishedVolumeUsers(ctx, s.nodeID, hasPlugin)
	if err != nil {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return s.recalled[id] })
	runs := make([]*model.Allocation, len(ids))
	err = cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) (err error) {
		runs[i], err = o.client.Allocation(ctx, id)
		return err
	})
	if err != nil {
		return err
	}
	runs = slices.DeleteFunc(runs, func(a *model.Allocation) bool { return a == nil })
	for _, a := range runs {
		s.recalled[a.ID] = true
	}
	s.Absorb(snapshot.Node, runs)
	s.recalledFor = o.View
	return nil
}

// endedUsers groups by volume the allocations that have ended or were purged.
func (s *Storage) endedUsers(listed []*model.Allocation) map[model.VolumeKey][]*model.Allocation {
	unfinished := map[string]bool{}
	for _, a := range listed {
		unfinished[a.ID] = !storage.Finished(a)
	}
	newestFirst := func(a, b *model.Allocation) int {
		return cmp.Or(cmp.Compare(b.CreateIndex, a.CreateIndex), cmp.Compare(a.ID, b.ID))
	}
	ended := map[model.VolumeKey][]*model.Allocation{}
	for _, a := range slices.SortedFunc(maps.Values(s.users), newestFirst) {
		if unfinished[a.ID] {
			continue
		}
		for _, key := range a.CSIVolumes() {
			ended[key] = append(ended[key], a)
		}
	}
	return ended
}

func (s *Storage) use(key model.VolumeKey, volume *model.CSIVolume, users []*model.Allocation) storage.VolumeUse {
	use := storage.VolumeUse{Key: key, Volume: volume, Users: users, Unmounts: s.unmounts[key.ID]}
	for _, a := range users {
		seen := s.recorded[a.ID][key.ID]
		if seen.State == model.VolumeReleased {
			continue
		}
		if s.drained[a.ID] {
			use.Drained = append(use.Drained, a)
		}
		use.Recalled = cmp.Or(use.Recalled, seen)
	}
	claimed := use.Claimant() != nil
	stage := s.stages[key]
	if stage.users != len(users) || stage.claimed != claimed {
		stage = releaseStage{users: len(users), claimed: claimed, since: time.Now(), unmounts: len(use.Unmounts)}
		stage.uncontrolled = volume != nil && volume.ControllerRequired && volume.ControllersHealthy == 0
		s.stages[key] = stage
	}
	use.Uncontrolled = stage.uncontrolled
	use.Lasted = time.Since(stage.since)
	use.Reported = len(use.Unmounts) > stage.unmounts
	return use
}
