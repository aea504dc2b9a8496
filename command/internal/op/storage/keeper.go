// Package storage orders a drain so that a node's CSI plugins outlast its volumes.
//
// Where a plugin runs as a system job, the first drain spares system jobs. Those
// of them that use a volume are then stopped one by one, and once every volume
// is released a second drain stops the rest. Each step is read off the node, so
// another process can go on from any of them.
package storage

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Keeper follows the volumes of one node through one drain.
type Keeper struct {
	session  wait.Session
	goal     drained.Goal
	observer *observe.Storage
	purges   *observe.Purges
	// deadline is on our own clock, and zero for none. forceDeadline is the leader's word for it.
	deadline, forceDeadline time.Time
	// seen holds what has been seen of each allocation's volumes.
	seen map[string]map[string]model.VolumeSeen
	// latest is the last snapshot, and free says that it needs no plugin any more.
	latest storage.Snapshot
	free   bool
	// lookedEarly is set once purges have been looked for before the first move.
	lookedEarly bool
	// tried holds the IDs of the system allocations that we set out to stop, and
	// unstoppable those of them that we could not.
	tried, unstoppable map[string]bool
}

// Keep starts to follow a node's volumes, and warns if a drain under way puts
// them at risk. The deadline is 0 for none and negative to force.
func Keep(s wait.Session, state hold.State, allocations []*model.Allocation, goal drained.Goal, deadline time.Duration) *Keeper {
	node := state.Node
	k := &Keeper{
		session: s, goal: goal, observer: observe.NewStorage(node.ID, state.Spell().Left), purges: observe.NewPurges(node, allocations),
		tried: map[string]bool{}, unstoppable: map[string]bool{}, seen: map[string]map[string]model.VolumeSeen{},
		latest: storage.Snapshot{Node: node, Allocations: allocations},
	}
	if deadline != 0 {
		k.deadline = time.Now().Add(deadline)
	}
	k.observer.Recall(node, state.Owed())
	k.observer.Absorb(node, allocations)
	s.Monitor.Warn(storage.PluginsStopEarly(node, allocations, goal.Goal.Names)...)
	return k
}

// Shape makes a drain spare the plugins while they are needed. The one that
// stops them gets what is left of the deadline.
func (k *Keeper) Shape(request cluster.DrainRequest) cluster.DrainRequest {
	if !k.free {
		request.SparePlugins = storage.RunsSystemPlugin(k.latest.Allocations)
	} else if request.Deadline > 0 && !k.deadline.IsZero() {
		request.Deadline = min(max(time.Until(k.deadline), time.Second), request.Deadline)
	}
	return request
}

// Around adds the node's volumes, its stray containers and its purged tasks to a drain's step.
func (k *Keeper) Around(drain observe.Step) observe.Step {
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := drain(ctx, o)
		if err != nil {
			return v, err
		}
		s, err := k.read(ctx, o)
		if err != nil || s.Node == nil {
			return v, err
		}
		s.Moving = drained.Moving(v)
		k.note(s)
		v = drained.WithStorage(v, s, k.goal)
		v = drained.WithStrays(v, s.Node, s.Allocations, k.goal)
		k.free = drained.PluginsSpared(s, k.goal) && !v.Has(verdict.CodePluginsKept)
		return k.withPurges(ctx, o, v, s.Node, s.Allocations)
	}
}

func (k *Keeper) withPurges(
	ctx context.Context, o *observe.Observer, v verdict.Verdict, node *model.Node, allocations []*model.Allocation,
) (verdict.Verdict, error) {
	listed := make(map[string]bool, len(allocations))
	for _, a := range allocations {
		listed[a.ID] = true
	}
	purges, err := k.purges.Read(ctx, o, node, allocations, listed)
	return drained.WithPurges(v, purges, node, listed, k.goal.Goal.Names), err
}

// AwaitRelease waits until the allocations that have ended have let go of their volumes.
func (k *Keeper) AwaitRelease(ctx context.Context) verdict.Verdict {
	return k.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		s, err := k.read(ctx, o)
		if err != nil || s.Node == nil {
			// The drain's own rule reports a node that has gone.
			return verdict.Passed(), err
		}
		k.note(s)
		return storage.Releases(s, k.goal.Goal), nil
	})
}

func (k *Keeper) read(ctx context.Context, o *observe.Observer) (storage.Snapshot, error) {
	s, err := k.observer.Read(ctx, o)
	if err != nil || s.Node == nil {
		return s, err
	}
	k.followDeadline(s)
	s.Overdue = !k.deadline.IsZero() && time.Now().After(k.deadline)
	s.Unstoppable = k.unstoppable
	s.Consent = k.goal.Consent
	k.latest = s
	return s, nil
}

// followDeadline carries the deadline of a drain under way over to our clock. The leader's
// latest stamp is behind its time, so each newer one can only bring the deadline closer.
func (k *Keeper) followDeadline(s storage.Snapshot) {
	strategy := s.Node.DrainStrategy
	switch {
	case strategy == nil || strategy.Deadline < 0:
		return
	case strategy.Deadline == 0:
		k.deadline = time.Time{}
		return
	}
	latest := time.Now().Add(strategy.ForceDeadline.Sub(s.Node.LeaderTime(s.Allocations)))
	if !strategy.ForceDeadline.Equal(k.forceDeadline) || latest.Before(k.deadline) {
		k.deadline = latest
	}
	k.forceDeadline = strategy.ForceDeadline
}

// BesideMoves is Around for the time before Nomad's drain. It keeps up with the node's
// volumes, whose events would not last until the end of a long drain, and looks after
// allocations that are purged as they move.
func (k *Keeper) BesideMoves(moves observe.Step) observe.Step {
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := moves(ctx, o)
		guesses := slices.ContainsFunc(v.Parts, drained.Guesses)
		if err == nil && !k.lookedEarly {
			// The servers keep a purged job only in their last events, which the moves push out.
			k.lookedEarly = true
			err = k.lookForPurges(ctx, o)
		}
		if err != nil || (!guesses && !slices.ContainsFunc(k.latest.Allocations, hasVolumes)) {
			return v, err
		}
		s, err := k.read(ctx, o)
		if err != nil || s.Node == nil {
			return v, err
		}
		s.Moving = true
		k.note(s)
		if !guesses {
			return v, nil
		}
		return k.withPurges(ctx, o, v, s.Node, s.Allocations)
	}
}

func (k *Keeper) lookForPurges(ctx context.Context, o *observe.Observer) error {
	node, err := o.View.WatchNode(ctx, k.latest.Node.ID)
	if err == nil && node != nil {
		_, err = k.withPurges(ctx, o, verdict.Passed(), node, k.latest.Allocations)
	}
	return err
}

func hasVolumes(a *model.Allocation) bool { return len(a.CSIVolumes()) > 0 }

// note keeps what a snapshot shows of each volume.
func (k *Keeper) note(s storage.Snapshot) {
	for _, use := range s.Uses {
		seen, known := storage.Sighting(s, use)
		for _, a := range use.Drained {
			if !known {
				delete(k.seen[a.ID], use.Key.ID)
			} else if k.seen[a.ID] == nil {
				k.seen[a.ID] = map[string]model.VolumeSeen{use.Key.ID: seen}
			} else {
				k.seen[a.ID][use.Key.ID] = seen
			}
		}
	}
}

// Record adds to a node's owed allocations what has been seen of their volumes. A nil
// keeper has seen nothing.
func (k *Keeper) Record(recorded []model.Owed) []model.Owed {
	if k == nil {
		return recorded
	}
	recorded = slices.Clone(recorded)
	for i, owed := range recorded {
		recorded[i].Seen = owed.Seen.With(model.Seen{Volumes: k.seen[owed.ID], Settled: owed.Seen.Settled})
	}
	return recorded
}

// StopSystemUsers stops the system allocations that use a volume, and reports
// whether there were any. A drain would stop them together with the plugins.
// The node is ineligible, so Nomad does not replace them.
func (k *Keeper) StopSystemUsers(ctx context.Context) (acted bool, err error) {
	for _, a := range drained.VolumeUsers(k.latest, k.goal) {
		if a.JobType != model.System || !k.goal.NeedsDrain(a) || k.tried[a.ID] {
			continue
		}
		k.tried[a.ID] = true
		acted = true
		name := k.goal.Goal.Names.Allocation(a)
		if len(a.Group().PluginDuties()) > 0 {
			k.leaveToDrain(a, name+" is a CSI plugin that uses a volume itself")
			continue
		}
		err := k.session.Client.Write().StopAllocation(ctx, a)
		if cluster.Is(err, cluster.Denied) {
			k.leaveToDrain(a, fmt.Sprintf("%s cannot be stopped first without alloc-lifecycle in namespace %q", name, a.Namespace))
		} else if err != nil {
			return acted, err
		}
	}
	return acted, nil
}

func (k *Keeper) leaveToDrain(a *model.Allocation, why string) {
	k.unstoppable[a.ID] = true
	k.session.Monitor.Warn(verdict.Because(verdict.CodePluginsStopEarly, verdict.AboutAllocation(a),
		why, "It stops together with the node's CSI plugins, so its volume may stay mounted"))
}
