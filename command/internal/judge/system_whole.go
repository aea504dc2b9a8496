package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// takesWork reports whether the scheduler places on a node.
func takesWork(node *model.Node) bool {
	return node.Status == model.NodeReady && node.Eligible() && !node.Draining()
}

// whole gives the parts for the nodes in service, of those that keep accepts, on
// which the group is missing. It reports false if the token cannot tell.
func (g *systemGroup) whole(keep func(*model.Node) bool) (parts []verdict.Part, told bool) {
	fleet := g.fleet()
	switch {
	case !fleet.Listed:
		return []verdict.Part{g.scheduling(nil)}, true
	case fleet.Denied:
		g.warn(verdict.CodeSystemUnverified, verdict.AboutGroup(g.spec.Key(), ""),
			fmt.Sprintf("System job %q may be missing from some nodes; telling needs node:read", g.spec.Key()))
		return nil, false
	}
	s := g.survey(filter(fleet.Nodes, func(node *model.Node) bool { return takesWork(node) && keep(node) }))
	g.warnOf(s)
	for _, gap := range g.gaps(s) {
		parts = append(parts, gap.part(s, gap.nodes))
	}
	return parts, len(parts) > 0 || len(s.untold) == 0
}

func anyNode(*model.Node) bool { return true }

// systemGaps gives job-wait's parts for the nodes that lack a system job's group.
// placed is set if the job has found any node.
func (t *jobJudge) systemGaps(group *model.TaskGroup, placed bool) []verdict.Part {
	if group.Count == 0 {
		return nil
	}
	parts, told := t.systemGroup(t.job, t.scheduler, group, NodePast{}).whole(anyNode)
	if !told || (!placed && len(parts) == 0) {
		return t.perNodeGap(group.Name, placed)
	}
	return parts
}

// warnOutOfService tells how a system job stands on nodes that are out of service.
// An update leaves it at its old version there, and from 1.11 stops it.
func (t *jobJudge) warnOutOfService() {
	var outdated []string
	for _, a := range t.own("", func(a *model.Allocation) bool { return a.Live() && a.JobVersion != t.pinned.Version }) {
		outdated = append(outdated, a.NodeName)
	}
	slices.Sort(outdated)
	if len(outdated) > 0 {
		t.warn(verdict.CodeSystemOutdated, t.subject,
			fmt.Sprintf("System job %q still runs an old version on %s, out of service", t.pinned.Key(), nodeNames(slices.Compact(outdated))),
			"Nomad updates it there once the node is eligible")
	}
	cordoned := filter(t.fleet().Nodes, func(node *model.Node) bool { return node.Status == model.NodeReady && !node.Eligible() })
	for _, group := range t.pinned.TaskGroups {
		if group.Count == 0 {
			continue
		}
		g := t.systemGroup(t.job, t.scheduler, group, NodePast{})
		bare := filter(cordoned, func(node *model.Node) bool {
			a := g.newest[node.ID]
			return (a == nil || !a.Live()) && inScope(g.spec, node) && t.serving(node) && g.mayBelongOn(node)
		})
		if len(bare) > 0 {
			t.warn(verdict.CodeSystemMissing, g.about(bare),
				fmt.Sprintf("%s is missing from %s, ineligible but still serving", g.name(), namesOf(bare)),
				"Nomad places it there once the node is eligible")
		}
	}
}

// serving tells whether a node runs a service or batch work, or asks.
func (j *judgement) serving(node *model.Node) bool {
	serving, known := j.evidence.Fleet.Serving[node.ID]
	if !known {
		j.want(WantServing{NodeID: node.ID})
	}
	return serving
}

// mayBelongOn is for a node that the scheduler cannot be asked about.
func (g *systemGroup) mayBelongOn(node *model.Node) bool {
	full := g.fullNode(node)
	return full != nil && suitabilityOf(g.spec, g.group, full).suitability <= askScheduler
}

// systemEvaluated judges whether a system job runs where a complete evaluation
// should have put it: on the node that it was made for, or else on all.
func (e *evalJudge) systemEvaluated(eval *model.Evaluation) {
	if eval.Type != model.System || eval.Status != model.EvalComplete || (!eval.Launches() && eval.NodeID == "") {
		return
	}
	detail := e.detail(e.job)
	if detail == nil {
		e.add(e.placement(e.job, ""))
		return
	}
	if detail.Job == nil || detail.Job.Type != model.System || detail.Job.CreateIndex > eval.CreateIndex {
		return
	}
	for _, group := range detail.Job.TaskGroups {
		if detail.Job.Wants(group.Name) == 0 || e.unplaced[group.Name] {
			continue
		}
		parts, _ := e.systemGroup(e.job, detail, group, NodePast{}).whole(func(node *model.Node) bool {
			return eval.NodeID == "" || node.ID == eval.NodeID
		})
		e.add(parts...)
	}
}

// systemJobsOn judges the system jobs of nodes that take work, and gives each
// node's parts by its ID.
func (j *judgement) systemJobsOn(nodes []*model.Node, jobs []model.JobKey, past NodePast) map[string][]verdict.Part {
	parts := map[string][]verdict.Part{}
	for _, key := range jobs {
		job := j.evidence.Jobs.view(key)
		detail := j.detail(job)
		if detail == nil {
			for _, node := range nodes {
				parts[node.ID] = append(parts[node.ID], j.placement(job, ""))
			}
			continue
		}
		if detail.Job == nil || detail.Job.Type != model.System {
			continue
		}
		for _, group := range detail.Job.TaskGroups {
			if detail.Job.Wants(group.Name) > 0 {
				j.systemGroup(job, detail, group, past).on(nodes, parts)
			}
		}
	}
	return parts
}

// on adds the group's part for each node that it belongs on.
func (g *systemGroup) on(nodes []*model.Node, parts map[string][]verdict.Part) {
	until := UntilRunning
	if g.goal.Until == UntilHealthy {
		until = UntilHealthy
	}
	due := g.scheduler.newestEvaluation(func(e *model.Evaluation) bool { return e.Due() && e.Wait == 0 }) != nil
	for _, node := range nodes {
		a := g.holder(node)
		switch {
		case a == nil:
		case a.DesiredTransition.Migrate && a.Live(), due && (!a.Live() || a.JobVersion != g.spec.Version):
			parts[node.ID] = append(parts[node.ID], g.scheduling([]*model.Node{node}))
		default:
			parts[node.ID] = append(parts[node.ID], g.follow(g.job, a, following{until: until, final: true, manualOK: true}))
			if a.Live() && runsSinceBefore(a, g.past.Booted) {
				stale := waiting(verdict.CodeAllocUnknown, verdict.AboutAllocation(a), g.names.Allocation(a)+" has not been heard of since its host booted")
				parts[node.ID] = append(parts[node.ID], stale.Lapses(registrationGrace, verdict.Done, "", ""))
			}
		}
	}
	s := g.survey(nodes)
	g.warnOf(s)
	for _, gap := range g.gaps(s) {
		for _, node := range gap.nodes {
			parts[node.ID] = append(parts[node.ID], gap.part(s, []*model.Node{node}))
		}
	}
}
