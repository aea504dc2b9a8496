package drained

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// WithStorage adds a node's CSI volumes to the verdict on its drain.
//
// Nomad stops a node's plugins as soon as the last other task has ended, in the
// middle of its unmount. So our first drain spares system jobs, and the part
// CodePluginsFree calls for a second.
func WithStorage(drain verdict.Verdict, s storage.Snapshot, goal Goal) verdict.Verdict {
	releases := storage.Releases(s, goal.Goal)
	v := drain.Join(releases)
	// The drain's rule may have seen an allocation stop that this snapshot has not.
	for _, a := range slices.SortedFunc(slices.Values(s.Allocations), judge.ByAge) {
		if storage.UsesVolumes(a) && !goal.Ignores(a) {
			message := fmt.Sprintf("%s uses volume %q", goal.Goal.Names.Allocation(a), a.CSIVolumes()[0].ID)
			v.Add(judge.Waiting(verdict.CodeVolumeInUse, verdict.AboutAllocation(a), message).DependentIf(true).QuietIf(true))
		}
	}
	if !PluginsSpared(s, goal) {
		return v
	}
	// The drain's own rule takes the spared jobs for an oversight.
	i := slices.IndexFunc(v.Parts, func(p verdict.Part) bool { return p.Lapse != nil && p.Lapse.Code == verdict.CodeDrainNeeded })
	if i < 0 {
		return v
	}
	name := "Node " + goal.Goal.Names.Node(s.Node)
	switch {
	case releases.State(true) != verdict.Done || len(VolumeUsers(s, goal)) > 0:
		v.Parts[i] = judge.Waiting(verdict.CodePluginsKept, v.Parts[i].Subject,
			name+" keeps its system jobs up until its CSI volumes are released").DependentIf(true)
	case s.Node.Mark() != nil:
		// The lapse stays, for an onlooker whose drain has lost its owner.
		v.Parts[i].Code = verdict.CodePluginsFree
		v.Parts[i].Message = name + " has no CSI volume left, so its system jobs can stop"
		v.Parts[i].Dependent = false
	}
	return v
}

// Moving reports whether a drain still makes progress by itself.
func Moving(drain verdict.Verdict) bool {
	return slices.ContainsFunc(drain.Parts, func(p verdict.Part) bool { return p.State == verdict.Waiting && !p.Dependent })
}

// PluginsSpared reports whether a drain has ended and left only system jobs to
// stop, with a CSI plugin among them.
func PluginsSpared(s storage.Snapshot, goal Goal) bool {
	left := judge.Filter(s.Allocations, goal.NeedsDrain)
	othersLeft := slices.ContainsFunc(left, func(a *model.Allocation) bool { return a.JobType != model.System })
	return !s.Node.Draining() && storage.RunsSystemPlugin(left) && !othersLeft
}

// VolumeUsers lists the allocations that must stop before the plugins may.
func VolumeUsers(s storage.Snapshot, goal Goal) []*model.Allocation {
	return judge.Filter(s.Allocations, func(a *model.Allocation) bool {
		return storage.UsesVolumes(a) && !goal.Ignores(a) && !s.Unstoppable[a.ID]
	})
}
