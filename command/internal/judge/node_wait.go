package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// The values of -until that only nodes have.
const (
	UntilReady Until = "ready"
	UntilDown  Until = "down"
	UntilGone  Until = "gone"
)

// tellEachUpTo is the number of nodes above which only trouble gets a line.
const tellEachUpTo = 20

// Departs reports whether the goal is a node's leaving, and not its arrival.
func (u Until) Departs() bool { return u == UntilDown || u == UntilGone }

// NodesSnapshot is the evidence about the nodes that node-wait covers. The states
// of the system jobs are in the evidence, with their allocations on these nodes.
type NodesSnapshot struct {
	// Nodes are the registered ones that were named or selected, in order.
	Nodes []*model.Node
	// Vanished are those that were seen during this wait, and are no longer registered.
	Vanished []*model.Node
	// Unseen are the names that no node has had during this wait.
	Unseen []string
	// Selected is set if the nodes were not named. Count is how many of them must
	// reach the goal; 0 is all.
	Selected bool
	Count    int
	Jobs     []model.JobKey
}

// NodeStanding is one node's line in node-wait's results.
type NodeStanding struct {
	ID     string
	Name   string
	Status model.NodeStatus
	// Outcome is how the node itself stands with the goal.
	Outcome verdict.State
}

// statusGone is the status in the results of a node that is no longer registered.
const statusGone model.NodeStatus = "gone"

// Candidates lists the nodes whose system jobs are in question.
func (s NodesSnapshot) Candidates() []*model.Node { return filter(s.Nodes, takesWork) }

// NodesReach judges whether enough of some nodes have reached the goal.
func NodesReach(evidence *Evidence, s NodesSnapshot, goal Goal) (verdict.Verdict, []NodeStanding) {
	j := newJudgement(evidence, goal)
	var jobs map[string][]verdict.Part
	if !goal.Until.Departs() {
		jobs = j.systemJobsOn(s.Candidates(), s.Jobs, NodePast{})
	}
	standings := []NodeStanding{}
	var reached, open []verdict.Part
	for _, node := range s.Nodes {
		parts := filter(slices.Concat(j.nodeItself(node), jobs[node.ID]), func(p verdict.Part) bool { return p.State != verdict.Done })
		standing := NodeStanding{ID: node.ID, Name: node.Name, Status: node.Status, Outcome: verdict.Done}
		if len(parts) == 0 {
			reached = append(reached, j.nodeReached(node, goal.Until))
		} else {
			standing.Outcome = verdict.Verdict{Parts: parts}.State(true)
			open = append(open, parts...)
		}
		standings = append(standings, standing)
	}
	absent := slices.Clone(s.Unseen)
	for _, node := range s.Vanished {
		if goal.Until.Departs() {
			reached = append(reached, j.nodeReached(node, UntilGone))
			standings = append(standings, NodeStanding{ID: node.ID, Name: node.Name, Status: statusGone, Outcome: verdict.Done})
		} else if !s.Selected {
			absent = append(absent, node.Name)
		}
	}
	switch {
	case len(absent) == 1:
		open = append(open, j.noSuchNode(verdict.CodeNodeNotReady, "Node "+nodeNames(absent)+" is not registered"))
	case len(absent) > 1:
		open = append(open, j.noSuchNode(verdict.CodeNodeNotReady, "Nodes "+nodeNames(absent)+" are not registered"))
	case s.Selected && s.Count == 0 && len(standings) == 0:
		open = append(open, j.noSuchNode(verdict.CodeTooFewNodes, "No node matches the selection"))
	}
	j.tally(s, reached, open, len(standings)+len(absent))
	return j.found, standings
}

// tally adds the parts that decide. Once enough nodes are there, the others do not.
func (j *judgement) tally(s NodesSnapshot, reached, open []verdict.Part, known int) {
	j.found.Items = known
	if s.Count > 0 {
		j.found.Items = s.Count
	}
	j.found.Finished = min(len(reached), j.found.Items)
	if known > tellEachUpTo {
		for i := range reached {
			reached[i].Message = ""
		}
		for i := range open {
			open[i].Quiet = !open[i].Notable
		}
	}
	j.add(reached...)
	switch {
	case s.Count > 0 && len(reached) >= s.Count:
		return
	case s.Count > 0:
		// Only a node that has yet to come could make up for one that failed.
		j.add(waiting(verdict.CodeTooFewNodes, verdict.Subject{},
			fmt.Sprintf("%d of %s %s; %d registered", len(reached), verdict.Plural(s.Count, "node"), j.goal.Until, len(s.Nodes))).
			DependentIf(true).QuietIf(known > tellEachUpTo))
	}
	j.add(open...)
}

func (j *judgement) nodeReached(node *model.Node, state Until) verdict.Part {
	return done(verdict.Subject{NodeID: node.ID}, fmt.Sprintf("Node %s is %s", j.names.Node(node), state))
}

// nodeItself gives what keeps a node from the goal, its system jobs aside.
func (j *judgement) nodeItself(node *model.Node) []verdict.Part {
	subject := verdict.Subject{NodeID: node.ID}
	name := "Node " + j.names.Node(node)
	// A node that is out of service may be so for good, and must not keep a wait
	// open after another has failed.
	out := func(state string) []verdict.Part {
		return []verdict.Part{waiting(verdict.CodeNodeNotReady, subject, name+" is "+state).DependentIf(true)}
	}
	switch {
	case j.goal.Until == UntilDown && node.Status == model.NodeDown:
		return nil
	case j.goal.Until == UntilGone && node.Status == model.NodeDown:
		return []verdict.Part{waiting(verdict.CodeNodeRegistered, subject, name+" is down, and stays registered until it is purged or collected")}
	case j.goal.Until.Departs():
		return []verdict.Part{waiting(verdict.CodeNodeStillUp, subject, fmt.Sprintf("%s is still %s", name, node.Status))}
	case node.Status != model.NodeReady:
		return out(string(node.Status))
	case node.Draining():
		return out("draining")
	case !node.Eligible():
		return out("ineligible")
	default:
		return j.drivers(node, DriverNeeds{})
	}
}

// noSuchNode judges a name or selection that has no node. A mistyped one must not
// pass for a machine that is off.
func (j *judgement) noSuchNode(code verdict.Code, message string) verdict.Part {
	switch j.goal.Until {
	case UntilGone:
		j.warn(verdict.CodeNotFound, verdict.Subject{}, message+", since before this wait; check the spelling")
		return done(verdict.Subject{}, "")
	case UntilDown:
		return failed(verdict.CodeNotFound, verdict.Subject{}, message+"; -until=gone accepts that")
	default:
		return waiting(code, verdict.Subject{}, message).DependentIf(true)
	}
}
