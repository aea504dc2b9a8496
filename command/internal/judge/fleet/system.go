package fleet

import (
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// NodePast is what is known of a node from before it returned to service.
type NodePast struct {
	// Ran lists the system jobs that it ran when it left service, at the Raft index Left.
	Ran  []model.JobKey
	Left uint64
	// Drivers lists those that were healthy then.
	Drivers []string
	// Booted is when its host last did, if that is known.
	Booted time.Time
	// Index is the node's from before its return. A failure before that is history.
	Index uint64
	// Excused accepts a node that has lost a driver, or what a system job needs.
	Excused bool
}

// systemGroup is one group of a system job's current version, with the newest
// allocation on each node.
type systemGroup struct {
	*judge.Judgement
	job       *judge.JobView
	scheduler *judge.JobDetail
	spec      *model.Job
	group     *model.TaskGroup
	past      NodePast
	newest    map[string]*model.Allocation
}

func newSystemGroup(
	j *judge.Judgement, job *judge.JobView, scheduler *judge.JobDetail, group *model.TaskGroup, past NodePast,
) *systemGroup {
	g := &systemGroup{
		Judgement: j, job: job, scheduler: scheduler, spec: scheduler.Job, group: group, past: past,
		newest: map[string]*model.Allocation{},
	}
	for _, a := range job.Allocations {
		before := g.newest[a.NodeID]
		if a.TaskGroup == group.Name && a.CreateIndex >= g.spec.CreateIndex && (before == nil || !before.Live() || a.Live()) {
			g.newest[a.NodeID] = a
		}
	}
	return g
}

// holder is the allocation that holds the group's place on a node, well or badly.
// Nomad replaces a failed one only when it next evaluates the job.
func (g *systemGroup) holder(node *model.Node) *model.Allocation {
	a := g.newest[node.ID]
	if a == nil || a.Live() {
		return a
	}
	recent := a.JobVersion == g.spec.Version && a.CreateIndex > g.past.Index
	if a.DesiredStatus == model.DesiredRun && a.ClientStatus == model.ClientFailed && recent {
		return a
	}
	return nil
}

// ranOn reports whether the job, as it is now, once ran on a node.
func (g *systemGroup) ranOn(node *model.Node) bool {
	if a := g.newest[node.ID]; a != nil {
		return a.JobVersion == g.spec.Version
	}
	// The record names jobs, so it says nothing of one group among several.
	unchanged := g.spec.JobModifyIndex < g.past.Left
	return unchanged && len(g.spec.TaskGroups) == 1 && slices.Contains(g.past.Ran, g.spec.Key())
}

// survey sorts the nodes that lack a system job's group.
type survey struct {
	// missing are the nodes that it belongs on. plan is the scheduler's account of
	// some of them, if it was asked.
	missing []*model.Node
	plan    *model.Metric
	// broken are those that ran it and no longer can, and passedOver those that
	// would if they had its driver. why says what each lacks, by ID.
	broken, passedOver []*model.Node
	why                map[string]string
	// unread are those whose evidence is yet to come.
	unread []*model.Node
	// untold are those of which nobody can tell, for the reason given.
	untold    []*model.Node
	untoldWhy string
}

// survey finds out which of some nodes lack the group although it belongs there.
func (g *systemGroup) survey(nodes []*model.Node) survey {
	s := survey{why: map[string]string{}}
	var doubtful []*model.Node
	for _, node := range nodes {
		if g.holder(node) != nil {
			continue
		}
		f := suitabilityOf(g.spec, g.group, node)
		if f.partial && f.suitability != excluded {
			full := fullNode(g.Judgement, node)
			if full == nil {
				s.unread = append(s.unread, node)
				continue
			}
			f = suitabilityOf(g.spec, g.group, full)
		}
		s.why[node.ID] = f.why
		switch {
		case f.suitability == excluded:
		case f.suitability == suitable:
			s.missing = append(s.missing, node)
		case f.suitability == askScheduler:
			doubtful = append(doubtful, node)
		case g.ranOn(node) && !g.past.Excused:
			s.broken = append(s.broken, node)
		case g.ranOn(node) || f.suitability == lacksDriver:
			s.passedOver = append(s.passedOver, node)
		}
	}
	g.settle(&s, doubtful)
	return s
}

// settle has the scheduler plan the group on the nodes that we cannot judge.
func (g *systemGroup) settle(s *survey, doubtful []*model.Node) {
	if len(doubtful) == 0 {
		return
	}
	if slices.ContainsFunc(constraintsOf(g.spec, g.group), func(c model.Constraint) bool {
		return c.Operand == "distinct_property"
	}) {
		s.untold = doubtful
		s.untoldWhy = "Its distinct_property constraint leaves the choice of nodes to the scheduler"
		return
	}
	if g.scheduler.Imminent() != nil {
		s.unread = append(s.unread, doubtful...)
		return
	}
	want := judge.WantGroupPlan{Job: g.spec, Group: g.group.Name, Nodes: doubtful}
	plan, known := g.Evidence.Fleet.Plans[want.Key()]
	if !known {
		g.Want(want)
		s.unread = append(s.unread, doubtful...)
		return
	}
	s.plan = plan.Failure
	s.untoldWhy = plan.Refused
	for _, node := range doubtful {
		blockedHere := g.scheduler.NewestEvaluation(func(e *model.Evaluation) bool {
			return e.LacksRoom() && e.NodeID == node.ID
		}) != nil
		switch {
		case plan.Refused != "" && (g.ranOn(node) || (blockedHere && g.lastFailure().Exhausted())):
			s.missing = append(s.missing, node)
		case plan.Refused != "":
			s.untold = append(s.untold, node)
		case plan.Failure == nil || plan.Failure.Exhausted():
			s.missing = append(s.missing, node)
		case g.ranOn(node):
			s.why[node.ID] = strings.Join(judge.Explain(plan.Failure), "; ")
			s.broken = append(s.broken, node)
		}
	}
}

// lastFailure is the scheduler's last account of not placing the group. It covers
// all nodes, and names none.
func (g *systemGroup) lastFailure() *model.Metric {
	if last := g.scheduler.LastRun(); last != nil {
		return last.FailedTGAllocs[g.group.Name]
	}
	return nil
}

// allNodes gives every node, or asks for them.
func allNodes(j *judge.Judgement) judge.Fleet {
	if !j.Evidence.Fleet.Listed {
		j.Want(judge.WantFleet{})
	}
	return j.Evidence.Fleet
}

// fullNode gives a node in full, or asks for it.
func fullNode(j *judge.Judgement, node *model.Node) *model.Node {
	if isFull(node) {
		return node
	}
	full := j.Evidence.Fleet.Full[node.ID]
	if full == nil || full.ModifyIndex < node.ModifyIndex {
		j.Want(judge.WantFullNode{Stub: node})
		return nil
	}
	return full
}
