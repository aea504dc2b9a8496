package budget

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// WithoutScalingIndexes gives a job's fields less the indexes of its groups' scaling
// policies, which a version keeps when it is scaled and loses when it is submitted.
func WithoutScalingIndexes(job map[string]json.RawMessage) map[string]json.RawMessage {
	var groups []map[string]json.RawMessage
	if json.Unmarshal(job["TaskGroups"], &groups) != nil {
		return job
	}
	for _, group := range groups {
		var scaling map[string]json.RawMessage
		if json.Unmarshal(group["Scaling"], &scaling) != nil {
			continue
		}
		delete(scaling, "CreateIndex")
		delete(scaling, "ModifyIndex")
		// What was just decoded encodes again.
		group["Scaling"], _ = json.Marshal(scaling)
	}
	job = maps.Clone(job)
	job["TaskGroups"], _ = json.Marshal(groups)
	return job
}

// RaisedAnew reports whether counts that look like a surge's were set by somebody
// else, after the surge's own had gone back. Nomad's auto_revert is nobody else.
func RaisedAnew(current *model.Job, history []*model.Job, deployments []*model.Deployment, surge model.Surge) bool {
	var lowered uint64
	for _, version := range history {
		if version.Version > surge.BaseVersion && version.Version < current.Version && len(StillRaised(version, surge)) == 0 {
			lowered = max(lowered, version.Version)
		}
	}
	return lowered > 0 && !slices.ContainsFunc(deployments, func(d *model.Deployment) bool {
		return d.JobCreateIndex == current.CreateIndex && d.JobVersion == lowered && d.Reverted()
	})
}

// SurgeUnneeded judges whether the counts that a surge left raised can go back while
// its node, which may be nil, is out of service. A lower count stops the extra
// instances, which serve for those that are moving.
func SurgeUnneeded(surge model.Surge, node *model.Node, job *model.Job, allocations []*model.Allocation) verdict.Verdict {
	if node == nil || node.Eligible() {
		return verdict.Passed()
	}
	raised := StillRaised(job, surge)
	replacements := map[string]bool{}
	for _, a := range allocations {
		if a.NodeID == node.ID && a.DesiredTransition.Migrate {
			replacements[a.NextAllocation] = true
		}
	}
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		leaving := a.NodeID == node.ID && (node.Draining() || a.DesiredTransition.Migrate)
		arriving := replacements[a.ID] && !a.Healthy()
		if a.Live() && slices.Contains(raised, a.TaskGroup) && (leaving || arriving) {
			return verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeSurgeBusy, verdict.AboutGroup(job.Key(), a.TaskGroup),
				fmt.Sprintf("Waiting, because job %q is still surged for node %q, and %s is not yet healthy elsewhere", job.Key(), node.Name, a.Name),
				fmt.Sprintf(`If nothing is at work on that node, "nomad-ext node-restore %s" ends its surge`, node.Name)))
		}
	}
	return verdict.Passed()
}

// Propped lists the unhealthy allocations that a surge's extra instances serve for.
// A lower count would keep them, and stop the healthy ones.
func Propped(surge model.Surge, allocations []*model.Allocation) []*model.Allocation {
	extra := func(a *model.Allocation) bool { return a.Index() >= surge.Counts[a.TaskGroup].Original }
	serving := map[string]bool{}
	for _, a := range allocations {
		if _, raised := surge.Counts[a.TaskGroup]; raised && a.Live() && a.Healthy() && extra(a) {
			serving[a.TaskGroup] = true
		}
	}
	return judge.Filter(allocations, func(a *model.Allocation) bool { return serving[a.TaskGroup] && a.Live() && a.Unhealthy() && !extra(a) })
}

// StillUnhealthy gives the part of a verdict for an allocation that shows no sign of
// recovering, if there is one.
func StillUnhealthy(v verdict.Verdict) (verdict.Part, bool) {
	i := slices.IndexFunc(v.Parts, func(p verdict.Part) bool { return p.Code == verdict.CodeAllocUnhealthy && !judge.Recovering(p) })
	if i < 0 {
		return verdict.Part{}, false
	}
	return v.Parts[i], true
}
