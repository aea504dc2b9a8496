package fleet

import (
	"fmt"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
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

func (g *systemGroup) name() string {
	if len(g.spec.TaskGroups) == 1 {
		return fmt.Sprintf("System job %q", g.spec.Key())
	}
	return judge.GroupName(g.spec.Key(), g.group.Name)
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
		g.Warn(verdict.CodeSystemMissing, g.about(s.passedOver),
			fmt.Sprintf("%s cannot run on %s", g.name(), namesOf(s.passedOver)), s.lacking(s.passedOver)...)
	}
	if len(s.untold) > 0 {
		g.Warn(verdict.CodeSystemUnverified, g.about(s.untold),
			fmt.Sprintf("%s does not run on %s, and may belong there", g.name(), namesOf(s.untold)), s.untoldWhy)
	}
}

// scheduling is the part for nodes that the scheduler is about to look at.
func (g *systemGroup) scheduling(nodes []*model.Node) verdict.Part {
	return judge.Waiting(verdict.CodePlacementPending, g.about(nodes), g.name()+" is waiting for the scheduler")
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
	last := g.scheduler.NewestEvaluation(func(e *model.Evaluation) bool {
		return e.Status == model.EvalComplete || e.Status == model.EvalFailed
	})
	switch {
	case g.scheduler.Due() != nil:
		return g.scheduling(nodes)
	case last != nil && last.Status == model.EvalFailed:
		return judge.Waiting(verdict.CodePlacementPending, subject, g.name()+" is waiting for the scheduler to try again").
			Lapses(evaluationLag, verdict.Failed, verdict.CodeEvalFailed,
				fmt.Sprintf("The scheduler gave up on job %q: %s", g.spec.Key(), last.StatusDescription))
	case metric.Exhausted():
		return judge.Waiting(verdict.CodePlacementBlocked, subject,
			fmt.Sprintf("%s has no room on %s yet", g.name(), where), judge.Explain(metric)...).AsNotable().
			Lapses(g.Goal.PlacementGrace, verdict.Unplaced, verdict.CodePlacementBlocked,
				fmt.Sprintf("%s has no room on %s; make room or change the job", g.name(), where))
	default:
		// Nomad 1.11.2 forgets a node that returns, and every version one whose
		// allocation failed and was collected. But every new node looks like this
		// for a moment.
		key := g.spec.Key()
		return judge.Waiting(verdict.CodePlacementDropped, subject,
			fmt.Sprintf("%s is missing from %s", g.name(), where)).QuietIf(true).
			Lapses(max(g.Goal.PlacementGrace, evaluationLag), verdict.Unplaced, verdict.CodePlacementDropped,
				fmt.Sprintf("%s is missing from %s; to place it, run: nomad job eval -namespace=%s %s",
					g.name(), where, key.Namespace, key.ID))
	}
}

// brokenGap is the part for nodes that ran the group, and have lost what it needs.
// A driver or an agent that starts late brings it back.
func (g *systemGroup) brokenGap(s survey, nodes []*model.Node) verdict.Part {
	message := fmt.Sprintf("%s ran on %s, and no longer can", g.name(), namesOf(nodes))
	return judge.Waiting(verdict.CodeSystemMissing, g.about(nodes), message, s.lacking(nodes)...).AsNotable().
		Lapses(g.Goal.PlacementGrace, verdict.Unplaced, verdict.CodeSystemMissing, message)
}

// gap is some nodes that lack a group for one kind of reason.
type gap struct {
	nodes []*model.Node
	part  func(survey, []*model.Node) verdict.Part
}

func (g *systemGroup) gaps(s survey) []gap {
	all := []gap{{s.unread, g.unreadGap}, {s.missing, g.missingGap}, {s.broken, g.brokenGap}}
	return judge.Filter(all, func(gap gap) bool { return len(gap.nodes) > 0 })
}
