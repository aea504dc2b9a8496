package rollout

import (
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func anyNode(*model.Node) bool { return true }

// systemGaps gives job-wait's parts for the nodes that lack a system job's group.
// placed is set if the job has found any node.
func (t *jobJudge) systemGaps(group *model.TaskGroup, placed bool) []verdict.Part {
	if group.Count == 0 {
		return nil
	}
	parts, told := fleet.SystemGaps(t.Judgement, t.job, t.scheduler, group, anyNode)
	if !told || (!placed && len(parts) == 0) {
		return t.perNodeGap(group.Name, placed)
	}
	return parts
}

func (t *jobJudge) warnOutOfService() {
	var outdated []string
	for _, a := range t.own("", func(a *model.Allocation) bool { return a.Live() && a.JobVersion != t.pinned.Version }) {
		outdated = append(outdated, a.NodeName)
	}
	fleet.WarnOutOfService(t.Judgement, t.job, t.scheduler, t.pinned, outdated)
}

// warnMisplaced leaves out system jobs, which Nomad judges again when a node changes.
func (t *jobJudge) warnMisplaced() {
	if t.pinned.Type == model.Service {
		current := func(a *model.Allocation) bool { return a.Live() && a.JobVersion == t.pinned.Version }
		fleet.WarnMisplaced(t.Judgement, t.pinned, t.own("", current))
	}
}

// systemEvaluated judges whether a system job runs where the target should have put it,
// once its work is complete: on the node that it was made for, or else on all.
func (e *evalJudge) systemEvaluated(eval *model.Evaluation) {
	if eval.Type != model.System || !e.completed || (!eval.Launches() && eval.NodeID == "") {
		return
	}
	detail := e.Detail(e.job)
	if detail == nil {
		e.Add(e.Placement(e.job, ""))
		return
	}
	if detail.Job == nil || detail.Job.Type != model.System || detail.Job.CreateIndex > eval.CreateIndex {
		return
	}
	for _, group := range detail.Job.TaskGroups {
		if detail.Job.Wants(group.Name) == 0 || e.unplaced[group.Name] {
			continue
		}
		parts, _ := fleet.SystemGaps(e.Judgement, e.job, detail, group, func(node *model.Node) bool {
			return eval.NodeID == "" || node.ID == eval.NodeID
		})
		e.Add(parts...)
	}
}
