package fleet

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// tellEachUpTo is the number of nodes above which only trouble gets a line.
const tellEachUpTo = 20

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
func (s NodesSnapshot) Candidates() []*model.Node { return judge.Filter(s.Nodes, takesWork) }

// NodesReach judges whether enough of some nodes have reached the goal.
func NodesReach(evidence *judge.Evidence, s NodesSnapshot, goal judge.Goal) (verdict.Verdict, []NodeStanding) {
	j := judge.NewJudgement(evidence, goal)
	var jobs map[string][]verdict.Part
	if !goal.Until.Departs() {
		jobs = systemJobsOn(j, s.Candidates(), s.Jobs, NodePast{})
	}
	standings := []NodeStanding{}
	var reached, open []verdict.Part
	for _, node := range s.Nodes {
		parts := judge.Filter(slices.Concat(nodeItself(j, node), jobs[node.ID]), func(p verdict.Part) bool {
			return p.State != verdict.Done
		})
		standing := NodeStanding{ID: node.ID, Name: node.Name, Status: node.Status, Outcome: verdict.Done}
		if len(parts) == 0 {
			reached = append(reached, nodeReached(j, node, goal.Until))
		} else {
			standing.Outcome = verdict.Verdict{Parts: parts}.State(true)
			open = append(open, parts...)
		}
		standings = append(standings, standing)
	}
	absent := slices.Clone(s.Unseen)
	for _, node := range s.Vanished {
		if goal.Until.Departs() {
			reached = append(reached, nodeReached(j, node, judge.UntilGone))
			standings = append(standings, NodeStanding{ID: node.ID, Name: node.Name, Status: statusGone, Outcome: verdict.Done})
		} else if !s.Selected {
			absent = append(absent, node.Name)
		}
	}
	switch {
	case len(absent) == 1:
		open = append(open, noSuchNode(j, verdict.CodeNodeNotReady, "Node "+nodeNames(absent)+" is not registered"))
	case len(absent) > 1:
		open = append(open, noSuchNode(j, verdict.CodeNodeNotReady, "Nodes "+nodeNames(absent)+" are not registered"))
	case s.Selected && s.Count == 0 && len(standings) == 0:
		open = append(open, noSuchNode(j, verdict.CodeTooFewNodes, "No node matches the selection"))
	}
	tally(j, s, reached, open, len(standings)+len(absent))
	return j.Found, standings
}

// tally adds the parts that decide. Once enough nodes are there, the others do not.
func tally(j *judge.Judgement, s NodesSnapshot, reached, open []verdict.Part, known int) {
	j.Found.Items = known
	if s.Count > 0 {
		j.Found.Items = s.Count
	}
	j.Found.Finished = min(len(reached), j.Found.Items)
	if known > tellEachUpTo {
		for i := range reached {
			reached[i].Message = ""
		}
		for i := range open {
			open[i].Quiet = !open[i].Notable
		}
	}
	j.Add(reached...)
	switch {
	case s.Count > 0 && len(reached) >= s.Count:
		return
	case s.Count > 0:
		// Only a node that has yet to come could make up for one that failed.
		j.Add(judge.Waiting(verdict.CodeTooFewNodes, verdict.Subject{},
			fmt.Sprintf("%d of %s %s; %d registered", len(reached), verdict.Plural(s.Count, "node"), j.Goal.Until, len(s.Nodes))).
			DependentIf(true).QuietIf(known > tellEachUpTo))
	}
	j.Add(open...)
}

func nodeReached(j *judge.Judgement, node *model.Node, state judge.Until) verdict.Part {
	return judge.Done(verdict.Subject{NodeID: node.ID}, fmt.Sprintf("Node %s is %s", j.Names.Node(node), state))
}

// nodeItself gives what keeps a node from the goal, its system jobs aside.
func nodeItself(j *judge.Judgement, node *model.Node) []verdict.Part {
	subject := verdict.Subject{NodeID: node.ID}
	name := "Node " + j.Names.Node(node)
	// A node that is out of service may be so for good, and must not keep a wait
	// open after another has failed.
	out := func(state string) []verdict.Part {
		return []verdict.Part{judge.Waiting(verdict.CodeNodeNotReady, subject, name+" is "+state).DependentIf(true)}
	}
	switch {
	case j.Goal.Until == judge.UntilDown && node.Status == model.NodeDown:
		return nil
	case j.Goal.Until == judge.UntilGone && node.Status == model.NodeDown:
		return []verdict.Part{
			judge.Waiting(verdict.CodeNodeRegistered, subject, name+" is down, and stays registered until it is purged or collected"),
		}
	case j.Goal.Until.Departs():
		return []verdict.Part{judge.Waiting(verdict.CodeNodeStillUp, subject, fmt.Sprintf("%s is still %s", name, node.Status))}
	case node.Status != model.NodeReady:
		return out(string(node.Status))
	case node.Draining():
		return out("draining")
	case !node.Eligible():
		return out("ineligible")
	default:
		return driverParts(j, node, DriverNeeds{})
	}
}

// noSuchNode judges a name or selection that has no node. A mistyped one must not
// pass for a machine that is off.
func noSuchNode(j *judge.Judgement, code verdict.Code, message string) verdict.Part {
	switch j.Goal.Until {
	case judge.UntilGone:
		j.Warn(verdict.CodeNotFound, verdict.Subject{}, message+", since before this wait; check the spelling")
		return judge.Done(verdict.Subject{}, "")
	case judge.UntilDown:
		return judge.Failed(verdict.CodeNotFound, verdict.Subject{}, message+"; -until=gone accepts that")
	default:
		return judge.Waiting(code, verdict.Subject{}, message).DependentIf(true)
	}
}
