package judge

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Ready judges whether a node can take work. node is nil if it is not
// registered. stats is nil if its agent does not answer: a dead agent stays
// "ready" until its heartbeats lapse.
func Ready(id string, node *model.Node, stats *model.HostStats, goal Goal) verdict.Verdict {
	subject := verdict.Subject{NodeID: id}
	if node == nil {
		return verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodeNotReady, subject, fmt.Sprintf("Node %q is not registered", goal.Names.ID(id))))
	}
	var v verdict.Verdict
	name := "Node " + goal.Names.Node(node)
	switch {
	case node.Status != model.NodeReady:
		v.Add(waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("%s is %s", name, node.Status)))
	case stats == nil:
		v.Add(waiting(verdict.CodeNodeNotReady, subject, name+" has an agent that does not answer").Polled())
	default:
		v.Add(done(subject, name+" is ready"))
	}
	v.Add(unhealthyDrivers(node, goal)...)
	return v
}

func unhealthyDrivers(node *model.Node, goal Goal) []verdict.Part {
	var parts []verdict.Part
	for _, driver := range slices.Sorted(maps.Keys(node.Drivers)) {
		if state := node.Drivers[driver]; state.Detected && !state.Healthy {
			parts = append(parts, waiting(verdict.CodeNodeNotReady, verdict.Subject{NodeID: node.ID},
				fmt.Sprintf("Node %s has an unhealthy driver %q: %s", goal.Names.Node(node), driver, state.HealthDescription)).AsNotable())
		}
	}
	return parts
}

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
		j.add(done(subject, name+" is eligible"))
		j.add(j.systemJobsOn([]*model.Node{s.Node}, s.Jobs, s.Past)[s.NodeID]...)
	}
	return j.found
}
