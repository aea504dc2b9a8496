package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// StorageSnapshot is the evidence about the CSI volumes and plugins of a node
// that is being drained.
type StorageSnapshot struct {
	Node *model.Node
	// Allocations are the node's, in full.
	Allocations []*model.Allocation
	Uses        []VolumeUse
	// Now is the time on the servers' clock.
	Now time.Time
	// Overdue is set once the drain's deadline has passed.
	Overdue bool
	// Moving is set while the rest of the drain makes progress.
	Moving bool
	// Unstoppable holds the IDs of system allocations that only a drain can stop.
	Unstoppable map[string]bool
}

func (s StorageSnapshot) serving(duty model.PluginDuty) []*model.Allocation {
	return filter(s.Allocations, func(a *model.Allocation) bool { return a.Serves(duty) })
}

// Releases judges whether the allocations that have ended have let go of their volumes.
func Releases(s StorageSnapshot, goal Goal) verdict.Verdict {
	j := newJudgement(&Evidence{}, goal)
	j.add(done(verdict.Subject{}, ""))
	for _, use := range s.Uses {
		j.add(j.release(s, use))
	}
	return j.found
}

// WithStorage adds a node's CSI volumes to the verdict on its drain.
//
// Nomad stops a node's plugins as soon as the last other task has ended, in the
// middle of its unmount. So our first drain spares system jobs, and the part
// CodePluginsFree calls for a second.
func WithStorage(drain verdict.Verdict, s StorageSnapshot, goal DrainGoal) verdict.Verdict {
	s.Moving = slices.ContainsFunc(drain.Parts, func(p verdict.Part) bool { return p.State == verdict.Waiting && !p.Dependent })
	releases := Releases(s, goal.Goal)
	v := drain.Join(releases)
	// The drain's rule may have seen an allocation stop that this snapshot has not.
	for _, a := range slices.SortedFunc(slices.Values(s.Allocations), byAge) {
		if usesVolumes(a) && !goal.Ignores(a) {
			message := fmt.Sprintf("%s uses volume %q", goal.Goal.Names.Allocation(a), a.CSIVolumes()[0].ID)
			v.Add(waiting(verdict.CodeVolumeInUse, verdict.AboutAllocation(a), message).DependentIf(true).QuietIf(true))
		}
	}
	if !s.PluginsSpared(goal) {
		return v
	}
	// The drain's own rule takes the spared jobs for an oversight.
	i := slices.IndexFunc(v.Parts, func(p verdict.Part) bool { return p.Lapse != nil && p.Lapse.Code == verdict.CodeDrainNeeded })
	if i < 0 {
		return v
	}
	name := "Node " + goal.Goal.Names.Node(s.Node)
	switch {
	case releases.State(true) != verdict.Done || len(s.Users(goal)) > 0:
		v.Parts[i] = waiting(verdict.CodePluginsKept, v.Parts[i].Subject, name+" keeps its system jobs up until its CSI volumes are released").DependentIf(true)
	case s.Node.Mark() != nil:
		// The lapse stays, for an onlooker whose drain has lost its owner.
		v.Parts[i].Code = verdict.CodePluginsFree
		v.Parts[i].Message = name + " has no CSI volume left, so its system jobs can stop"
		v.Parts[i].Dependent = false
	}
	return v
}

// RunsSystemPlugin reports whether sparing a node's system jobs keeps a CSI plugin up.
func RunsSystemPlugin(allocations []*model.Allocation) bool {
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		return a.Live() && a.JobType == model.System && len(a.Group().PluginDuties()) > 0
	})
}

// PluginsSpared reports whether a drain has ended and left only system jobs to
// stop, with a CSI plugin among them.
func (s StorageSnapshot) PluginsSpared(goal DrainGoal) bool {
	left := filter(s.Allocations, goal.NeedsDrain)
	othersLeft := slices.ContainsFunc(left, func(a *model.Allocation) bool { return a.JobType != model.System })
	return !s.Node.Draining() && RunsSystemPlugin(left) && !othersLeft
}

// Users lists the allocations that must stop before the plugins may.
func (s StorageSnapshot) Users(goal DrainGoal) []*model.Allocation {
	return filter(s.Allocations, func(a *model.Allocation) bool {
		return usesVolumes(a) && !goal.Ignores(a) && !s.Unstoppable[a.ID]
	})
}

// Finished reports whether Nomad has begun to release an allocation's volumes.
func Finished(a *model.Allocation) bool {
	return (a.Ended() && !anyTaskRuns(a)) || a.ClientStatus == model.ClientLost
}

func usesVolumes(a *model.Allocation) bool { return len(a.CSIVolumes()) > 0 && !Finished(a) }

// PluginsStopEarly warns of a drain under way that will stop a node's CSI plugins
// without waiting for its volumes.
func PluginsStopEarly(node *model.Node, allocations []*model.Allocation, names verdict.Names) []verdict.Reason {
	inUse := slices.ContainsFunc(allocations, usesVolumes)
	if node.DrainStrategy == nil || node.DrainStrategy.IgnoreSystemJobs || !inUse || !RunsSystemPlugin(allocations) {
		return nil
	}
	return []verdict.Reason{verdict.Because(verdict.CodePluginsStopEarly, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf("The drain of node %s will stop its CSI plugins without waiting for unmounts", names.Node(node)),
		"A volume can then be attached elsewhere while it is still mounted here",
		"A drain that this command starts keeps the plugins up")}
}
