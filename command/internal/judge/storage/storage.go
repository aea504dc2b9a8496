// Package storage judges data: whether a disk can be copied and has arrived, and
// whether a CSI volume was let go.
package storage

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Snapshot is the evidence about the CSI volumes and plugins of a node
// that is being drained.
type Snapshot struct {
	Node *model.Node
	// Allocations are the node's, in full.
	Allocations []*model.Allocation
	Uses        []VolumeUse
	// Now is the time on the node's own clock, which stamps its tasks and its unmounts.
	// Booted is when its host started, or zero if that is not known.
	Now, Booted time.Time
	Consent     consent.Given
	// Overdue is set once the drain's deadline has passed.
	Overdue bool
	// Moving is set while the rest of the drain makes progress.
	Moving bool
	// Unstoppable holds the IDs of system allocations that only a drain can stop.
	Unstoppable map[string]bool
}

func (s Snapshot) serving(duty model.PluginDuty) []*model.Allocation {
	return judge.Filter(s.Allocations, func(a *model.Allocation) bool { return a.Serves(duty) })
}

// Releases judges whether the allocations that have ended have let go of their volumes.
func Releases(s Snapshot, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(&judge.Evidence{}, goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	for _, use := range s.Uses {
		j.Add(releasePart(j, s, use))
	}
	return j.Found
}

// RunsSystemPlugin reports whether sparing a node's system jobs keeps a CSI plugin up.
func RunsSystemPlugin(allocations []*model.Allocation) bool {
	return slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		return a.Live() && a.JobType == model.System && len(a.Group().PluginDuties()) > 0
	})
}

// Finished reports whether Nomad has begun to release an allocation's volumes.
func Finished(a *model.Allocation) bool {
	return (a.Ended() && !judge.AnyTaskRuns(a)) || a.ClientStatus == model.ClientLost
}

func UsesVolumes(a *model.Allocation) bool { return len(a.CSIVolumes()) > 0 && !Finished(a) }

// PluginsStopEarly warns of a drain under way that will stop a node's CSI plugins
// without waiting for its volumes.
func PluginsStopEarly(node *model.Node, allocations []*model.Allocation, names verdict.Names) []verdict.Reason {
	inUse := slices.ContainsFunc(allocations, UsesVolumes)
	if node.DrainStrategy == nil || node.DrainStrategy.IgnoreSystemJobs || !inUse || !RunsSystemPlugin(allocations) {
		return nil
	}
	return []verdict.Reason{verdict.Because(verdict.CodePluginsStopEarly, verdict.Subject{NodeID: node.ID},
		fmt.Sprintf("The drain of node %s will stop its CSI plugins without waiting for unmounts", names.Node(node)),
		"A volume can then be attached elsewhere while it is still mounted here",
		"A drain that this command starts keeps the plugins up")}
}
