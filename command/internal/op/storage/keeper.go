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
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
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
	// deadline is on the servers' clock, and zero for none.
	deadline time.Time
	// latest is the last snapshot, and free says that it needs no plugin any more.
	latest storage.Snapshot
	free   bool
	// tried holds the IDs of the system allocations that we set out to stop, and
	// unstoppable those of them that we could not.
	tried, unstoppable map[string]bool
}

// Keep starts to follow a node's volumes, and warns if a drain under way puts
// them at risk. The deadline is 0 for none and negative to force.
func Keep(
	s wait.Session, node *model.Node, allocations []*model.Allocation, goal drained.Goal, deadline time.Duration, left uint64,
) *Keeper {
	k := &Keeper{
		session: s, goal: goal, observer: observe.NewStorage(node.ID, left), tried: map[string]bool{}, unstoppable: map[string]bool{},
		purges: observe.NewPurges(node, allocations),
		latest: storage.Snapshot{Node: node, Allocations: allocations},
	}
	if deadline != 0 {
		k.deadline = s.Client.Now().Add(deadline)
	}
	k.observer.Absorb(node, allocations, s.Client.Now())
	s.Monitor.Warn(storage.PluginsStopEarly(node, allocations, goal.Goal.Names)...)
	return k
}

// Shape makes a drain spare the plugins while they are needed. The one that
// stops them gets what is left of the deadline.
func (k *Keeper) Shape(request cluster.DrainRequest) cluster.DrainRequest {
	if !k.free {
		request.SparePlugins = storage.RunsSystemPlugin(k.latest.Allocations)
	} else if request.Deadline > 0 && !k.deadline.IsZero() {
		request.Deadline = min(max(k.deadline.Sub(k.session.Client.Now()), time.Second), request.Deadline)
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
		v = drained.WithStorage(v, s, k.goal)
		v.Warnings = append(v.Warnings, drained.StrayContainers(s.Node, s.Allocations, k.goal.Goal.Names)...)
		k.free = drained.PluginsSpared(s, k.goal) && !v.Has(verdict.CodePluginsKept)
		return k.withPurges(ctx, o, v, s)
	}
}

func (k *Keeper) withPurges(ctx context.Context, o *observe.Observer, v verdict.Verdict, s storage.Snapshot) (verdict.Verdict, error) {
	listed := make(map[string]bool, len(s.Allocations))
	for _, a := range s.Allocations {
		listed[a.ID] = true
	}
	purges, err := k.purges.Read(ctx, o, s.Node, s.Allocations, listed)
	return drained.WithPurges(v, purges, s.Node, listed, k.goal.Goal.Names), err
}

// AwaitRelease waits until the allocations that have ended have let go of their volumes.
func (k *Keeper) AwaitRelease(ctx context.Context) verdict.Verdict {
	return k.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		s, err := k.read(ctx, o)
		if err != nil || s.Node == nil {
			// The drain's own rule reports a node that has gone.
			return verdict.Passed(), err
		}
		return storage.Releases(s, k.goal.Goal), nil
	})
}

func (k *Keeper) read(ctx context.Context, o *observe.Observer) (storage.Snapshot, error) {
	s, err := k.observer.Read(ctx, o)
	if err != nil || s.Node == nil {
		return s, err
	}
	if strategy := s.Node.DrainStrategy; strategy != nil && strategy.Deadline >= 0 {
		k.deadline = strategy.ForceDeadline
	}
	s.Overdue = !k.deadline.IsZero() && s.Now.After(k.deadline)
	s.Unstoppable = k.unstoppable
	k.latest = s
	return s, nil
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
