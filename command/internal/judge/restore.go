package judge

import (
	"fmt"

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
func InService(evidence *Evidence, s ServiceSnapshot, goal Goal) verdict.Verdict {
	j := newJudgement(evidence, goal)
	subject := verdict.Subject{NodeID: s.NodeID}
	if s.Node == nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeNodeGone, subject, fmt.Sprintf("Node %q was removed from the cluster", j.names.ID(s.NodeID))))
	}
	name := "Node " + j.names.Node(s.Node)
	switch {
	case !s.Node.Eligible():
		j.add(failed(verdict.CodeNotOurs, subject, name+" was taken out of service again").AsFatal())
	case s.Node.Status != model.NodeReady:
		j.add(waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("%s is %s", name, s.Node.Status)))
	default:
		j.add(done(subject, ""))
		j.add(j.drivers(s.Node, DriverNeeds{Recorded: s.Past.Drivers, Waived: s.Past.Excused})...)
		j.add(j.systemJobsOn([]*model.Node{s.Node}, s.Jobs, s.Past)[s.NodeID]...)
	}
	return j.found
}
