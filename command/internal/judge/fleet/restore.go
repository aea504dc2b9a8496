package fleet

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// ServiceSnapshot is the evidence about the system jobs of one node. Their states
// are in the evidence, with at least the node's own allocations.
type ServiceSnapshot struct {
	NodeID string
	Node   *model.Node
	// Jobs are the system jobs that may belong on the node, in order.
	Jobs []model.JobKey
	Past NodePast
}

// InService judges whether a node takes work, and runs every system job that
// belongs on it.
func InService(evidence *judge.Evidence, s ServiceSnapshot, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(evidence, goal)
	subject := verdict.Subject{NodeID: s.NodeID}
	if s.Node == nil {
		return verdict.Of(verdict.Failed,
			verdict.Because(verdict.CodeNodeGone, subject, fmt.Sprintf("Node %q was removed from the cluster", j.Names.ID(s.NodeID))))
	}
	name := "Node " + j.Names.Node(s.Node)
	switch {
	case !s.Node.Eligible():
		j.Add(judge.Failed(verdict.CodeNotOurs, subject, name+" was taken out of service again").AsFatal())
	case s.Node.Status != model.NodeReady:
		j.Add(judge.Waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("%s is %s", name, s.Node.Status)))
	default:
		j.Add(judge.Done(subject, ""))
		j.Add(driverParts(j, s.Node, DriverNeeds{Recorded: s.Past.Drivers, Waived: s.Past.Excused})...)
		j.Add(systemJobsOn(j, []*model.Node{s.Node}, s.Jobs, s.Past)[s.NodeID]...)
	}
	return j.Found
}
