package fleet

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// takesWork reports whether the scheduler places on a node.
func takesWork(node *model.Node) bool {
	return node.Status == model.NodeReady && node.Eligible() && !node.Draining()
}

// SystemGaps gives the parts for the nodes in service, of those that keep accepts, on
// which a system job's group is missing. It reports false if the token cannot tell.
func SystemGaps(j *judge.Judgement,
	job *judge.JobView, scheduler *judge.JobDetail, group *model.TaskGroup, keep func(*model.Node) bool,
) (parts []verdict.Part, told bool) {
	g := newSystemGroup(j, job, scheduler, group, NodePast{})
	fleet := allNodes(g.Judgement)
	switch {
	case !fleet.Listed:
		return []verdict.Part{g.scheduling(nil)}, true
	case fleet.Denied:
		g.Warn(verdict.CodeSystemUnverified, verdict.AboutGroup(g.spec.Key(), ""),
			fmt.Sprintf("System job %q may be missing from some nodes; telling needs node:read", g.spec.Key()))
		return nil, false
	}
	s := g.survey(judge.Filter(fleet.Nodes, func(node *model.Node) bool { return takesWork(node) && keep(node) }))
	g.warnOf(s)
	for _, gap := range g.gaps(s) {
		parts = append(parts, gap.part(s, gap.nodes))
	}
	return parts, len(parts) > 0 || len(s.untold) == 0
}

// mayBelongOn is for a node that the scheduler cannot be asked about.
func (g *systemGroup) mayBelongOn(node *model.Node) bool {
	full := fullNode(g.Judgement, node)
	return full != nil && suitabilityOf(g.spec, g.group, full).suitability <= askScheduler
}

// systemJobsOn judges the system jobs of nodes that take work, and gives each
// node's parts by its ID.
func systemJobsOn(j *judge.Judgement, nodes []*model.Node, jobs []model.JobKey, past NodePast) map[string][]verdict.Part {
	parts := map[string][]verdict.Part{}
	for _, key := range jobs {
		job := j.Evidence.Jobs.View(key)
		detail := j.Detail(job)
		if detail == nil {
			for _, node := range nodes {
				parts[node.ID] = append(parts[node.ID], j.Placement(job, ""))
			}
			continue
		}
		if detail.Job == nil || detail.Job.Type != model.System {
			continue
		}
		for _, group := range detail.Job.TaskGroups {
			if detail.Job.Wants(group.Name) > 0 {
				newSystemGroup(j, job, detail, group, past).on(nodes, parts)
			}
		}
	}
	return parts
}

// on adds the group's part for each node that it belongs on.
func (g *systemGroup) on(nodes []*model.Node, parts map[string][]verdict.Part) {
	until := judge.UntilRunning
	if g.Goal.Until == judge.UntilHealthy {
		until = judge.UntilHealthy
	}
	due := g.scheduler.NewestEvaluation(func(e *model.Evaluation) bool { return e.Due() && e.Wait == 0 }) != nil
	for _, node := range nodes {
		a := g.holder(node)
		switch {
		case a == nil:
		case a.DesiredTransition.Migrate && a.Live(), due && (!a.Live() || a.JobVersion != g.spec.Version):
			parts[node.ID] = append(parts[node.ID], g.scheduling([]*model.Node{node}))
		default:
			parts[node.ID] = append(parts[node.ID], g.Follow(g.job, a, judge.Following{Until: until, Final: true, ManualOK: true}))
			if a.Live() && runsSinceBefore(a, g.past.Booted) {
				stale := judge.Waiting(verdict.CodeAllocUnknown, verdict.AboutAllocation(a),
					g.Names.Allocation(a)+" has not been heard of since its host booted")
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

// runsWork tells whether a node runs a service or batch work, or asks.
func runsWork(j *judge.Judgement, node *model.Node) bool {
	serving, known := j.Evidence.Fleet.Serving[node.ID]
	if !known {
		j.Want(judge.WantServing{NodeID: node.ID})
	}
	return serving
}

// WarnOutOfService tells how a version of a system job stands on nodes that are out
// of service. An update leaves it at its old version there, and from 1.11 stops it.
// outdated names the nodes that run an old one.
func WarnOutOfService(j *judge.Judgement, job *judge.JobView, scheduler *judge.JobDetail, version *model.Job, outdated []string) {
	slices.Sort(outdated)
	if len(outdated) > 0 {
		j.Warn(verdict.CodeSystemOutdated, verdict.AboutGroup(version.Key(), ""),
			fmt.Sprintf("System job %q still runs an old version on %s, out of service", version.Key(),
				nodeNames(slices.Compact(outdated))),
			"Nomad updates it there once the node is eligible")
	}
	cordoned := judge.Filter(allNodes(j).Nodes, func(node *model.Node) bool {
		return node.Status == model.NodeReady && !node.Eligible()
	})
	for _, group := range version.TaskGroups {
		if group.Count == 0 {
			continue
		}
		g := newSystemGroup(j, job, scheduler, group, NodePast{})
		bare := judge.Filter(cordoned, func(node *model.Node) bool {
			a := g.newest[node.ID]
			return (a == nil || !a.Live()) && inScope(g.spec, node) && runsWork(j, node) && g.mayBelongOn(node)
		})
		if len(bare) > 0 {
			j.Warn(verdict.CodeSystemMissing, g.about(bare),
				fmt.Sprintf("%s is missing from %s, ineligible but still serving", g.name(), namesOf(bare)),
				"Nomad places it there once the node is eligible")
		}
	}
}
