package judge

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// evaluationLag covers the gap between a change to a node and the evaluations
	// that the leader creates for it in a second step.
	evaluationLag = 2 * time.Second
	// maxNamedNodes bounds the nodes that one message names.
	maxNamedNodes = 3
)

// NodePast is what is known of a node from before it returned to service.
type NodePast struct {
	// Ran lists the system jobs that it ran when it left service, at Left.
	Ran  []model.JobKey
	Left time.Time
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
	*judgement
	job       *jobView
	scheduler *JobDetail
	spec      *model.Job
	group     *model.TaskGroup
	past      NodePast
	newest    map[string]*model.Allocation
}

func (j *judgement) systemGroup(job *jobView, scheduler *JobDetail, group *model.TaskGroup, past NodePast) *systemGroup {
	g := &systemGroup{
		judgement: j, job: job, scheduler: scheduler, spec: scheduler.Job, group: group, past: past,
		newest: map[string]*model.Allocation{},
	}
	for _, a := range job.allocations {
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
	unchanged := g.spec.SubmitTime < g.past.Left.UnixNano()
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
			full := g.fullNode(node)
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
	if slices.ContainsFunc(constraintsOf(g.spec, g.group), func(c model.Constraint) bool { return c.Operand == "distinct_property" }) {
		s.untold = doubtful
		s.untoldWhy = "Its distinct_property constraint leaves the choice of nodes to the scheduler"
		return
	}
	if g.scheduler.imminent() != nil {
		s.unread = append(s.unread, doubtful...)
		return
	}
	want := WantGroupPlan{Job: g.spec, Group: g.group.Name, Nodes: doubtful}
	plan, known := g.evidence.Fleet.Plans[want.Key()]
	if !known {
		g.want(want)
		s.unread = append(s.unread, doubtful...)
		return
	}
	s.plan = plan.Failure
	s.untoldWhy = plan.Refused
	for _, node := range doubtful {
		blockedHere := g.scheduler.newestEvaluation(func(e *model.Evaluation) bool { return e.LacksRoom() && e.NodeID == node.ID }) != nil
		switch {
		case plan.Refused != "" && (g.ranOn(node) || (blockedHere && g.lastFailure().Exhausted())):
			s.missing = append(s.missing, node)
		case plan.Refused != "":
			s.untold = append(s.untold, node)
		case plan.Failure == nil || plan.Failure.Exhausted():
			s.missing = append(s.missing, node)
		case g.ranOn(node):
			s.why[node.ID] = strings.Join(Explain(plan.Failure), "; ")
			s.broken = append(s.broken, node)
		}
	}
}

// lastFailure is the scheduler's last account of not placing the group. It covers
// all nodes, and names none.
func (g *systemGroup) lastFailure() *model.Metric {
	if last := g.scheduler.lastRun(); last != nil {
		return last.FailedTGAllocs[g.group.Name]
	}
	return nil
}

func (g *systemGroup) name() string {
	if len(g.spec.TaskGroups) == 1 {
		return fmt.Sprintf("System job %q", g.spec.Key())
	}
	return groupName(g.spec.Key(), g.group.Name)
}

func (g *systemGroup) about(nodes []*model.Node) verdict.Subject {
	subject := verdict.AboutGroup(g.spec.Key(), g.group.Name)
	if len(nodes) == 1 {
		subject.NodeID = nodes[0].ID
	}
	return subject
}

// nodeNames words some nodes within a message.
func nodeNames(names []string) string {
	quoted := make([]string, min(len(names), maxNamedNodes))
	for i := range quoted {
		quoted[i] = fmt.Sprintf("%q", names[i])
	}
	text := strings.Join(quoted, ", ")
	if len(names) > maxNamedNodes {
		text += fmt.Sprintf(" and %d more", len(names)-maxNamedNodes)
	}
	return text
}

func namesOf(nodes []*model.Node) string {
	names := make([]string, len(nodes))
	for i, node := range nodes {
		names[i] = node.Name
	}
	return nodeNames(names)
}

func (s survey) lacking(nodes []*model.Node) []string {
	var lines []string
	for _, node := range nodes[:min(len(nodes), maxNamedNodes)] {
		lines = append(lines, fmt.Sprintf("Node %q: %s", node.Name, s.why[node.ID]))
	}
	return lines
}

// warnOf gives the warnings of a survey.
func (g *systemGroup) warnOf(s survey) {
	if len(s.passedOver) > 0 {
		g.warn(verdict.CodeSystemMissing, g.about(s.passedOver),
			fmt.Sprintf("%s cannot run on %s", g.name(), namesOf(s.passedOver)), s.lacking(s.passedOver)...)
	}
	if len(s.untold) > 0 {
		g.warn(verdict.CodeSystemUnverified, g.about(s.untold),
			fmt.Sprintf("%s does not run on %s, and may belong there", g.name(), namesOf(s.untold)), s.untoldWhy)
	}
}

// scheduling is the part for nodes that the scheduler is about to look at.
func (g *systemGroup) scheduling(nodes []*model.Node) verdict.Part {
	return waiting(verdict.CodePlacementPending, g.about(nodes), g.name()+" is waiting for the scheduler")
}

// unreadGap is the part for nodes whose evidence is yet to come.
func (g *systemGroup) unreadGap(_ survey, nodes []*model.Node) verdict.Part {
	return g.scheduling(nodes)
}

// missingGap is the part for nodes on which the group belongs, and is not.
func (g *systemGroup) missingGap(s survey, nodes []*model.Node) verdict.Part {
	subject := g.about(nodes)
	where := namesOf(nodes)
	metric := s.plan
	if !metric.Exhausted() {
		metric = g.lastFailure()
	}
	last := g.scheduler.newestEvaluation(func(e *model.Evaluation) bool { return e.Status == model.EvalComplete || e.Status == model.EvalFailed })
	switch {
	case g.scheduler.due() != nil:
		return g.scheduling(nodes)
	case last != nil && last.Status == model.EvalFailed:
		return waiting(verdict.CodePlacementPending, subject, g.name()+" is waiting for the scheduler to try again").
			Lapses(evaluationLag, verdict.Failed, verdict.CodeEvalFailed, fmt.Sprintf("The scheduler gave up on job %q: %s", g.spec.Key(), last.StatusDescription))
	case metric.Exhausted():
		return waiting(verdict.CodePlacementBlocked, subject, fmt.Sprintf("%s has no room on %s yet", g.name(), where), Explain(metric)...).AsNotable().
			Lapses(g.goal.PlacementGrace, verdict.Unplaced, verdict.CodePlacementBlocked,
				fmt.Sprintf("%s has no room on %s; make room or change the job", g.name(), where))
	default:
		// Nomad 1.11.2 forgets a node that returns, and every version one whose
		// allocation failed and was collected.
		key := g.spec.Key()
		return waiting(verdict.CodePlacementDropped, subject, fmt.Sprintf("%s is missing from %s", g.name(), where)).
			Lapses(max(g.goal.PlacementGrace, evaluationLag), verdict.Unplaced, verdict.CodePlacementDropped,
				fmt.Sprintf("%s is missing from %s; to place it, run: nomad job eval -namespace=%s %s", g.name(), where, key.Namespace, key.ID))
	}
}

// brokenGap is the part for nodes that ran the group, and have lost what it needs.
// A driver or an agent that starts late brings it back.
func (g *systemGroup) brokenGap(s survey, nodes []*model.Node) verdict.Part {
	message := fmt.Sprintf("%s ran on %s, and no longer can", g.name(), namesOf(nodes))
	return waiting(verdict.CodeSystemMissing, g.about(nodes), message, s.lacking(nodes)...).AsNotable().
		Lapses(g.goal.PlacementGrace, verdict.Unplaced, verdict.CodeSystemMissing, message)
}

// gap is some nodes that lack a group for one kind of reason.
type gap struct {
	nodes []*model.Node
	part  func(survey, []*model.Node) verdict.Part
}

func (g *systemGroup) gaps(s survey) []gap {
	all := []gap{{s.unread, g.unreadGap}, {s.missing, g.missingGap}, {s.broken, g.brokenGap}}
	return filter(all, func(gap gap) bool { return len(gap.nodes) > 0 })
}
