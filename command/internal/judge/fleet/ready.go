// Package fleet judges nodes: whether they are ready, have restarted, and run the
// system jobs that belong on them.
package fleet

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// registrationGrace is how long an agent that has just booted may take to register:
// it tries every 15 to 30 s. The limit is for a clock that was set since.
const registrationGrace = 45 * time.Second

// DriverNeeds says which of a node's drivers must be healthy before it takes work.
type DriverNeeds struct {
	// Recorded lists those that were healthy when it left service. Without a record,
	// all that it has detected must be.
	Recorded []string
	// Waived goes on without them, with a warning.
	Waived bool
}

// Ready judges whether a node can take work. node is nil if it is not
// registered. stats is nil if its agent does not answer: a dead agent stays
// "ready" until its heartbeats lapse.
func Ready(id string, node *model.Node, stats *model.HostStats, needs DriverNeeds, goal judge.Goal) verdict.Verdict {
	j := judge.NewJudgement(nil, goal)
	agent := agentPart(j, id, node, stats)
	if agent.State != verdict.Done {
		j.Add(agent)
		return j.Found
	}
	if predatesBoot(node, stats) {
		agent = judge.Waiting(verdict.CodeNodeNotReady, agent.Subject,
			fmt.Sprintf("Node %s has booted, and has yet to report its drivers", j.Names.Node(node))).
			Lapses(registrationGrace, verdict.Done, "", agent.Message)
	}
	drivers := driverParts(j, node, needs)
	if len(drivers) > 0 && agent.State == verdict.Done {
		agent.Message = ""
	}
	j.Add(agent)
	j.Add(drivers...)
	return j.Found
}

// agentPart judges whether a node's agent is there.
func agentPart(j *judge.Judgement, id string, node *model.Node, stats *model.HostStats) verdict.Part {
	subject := verdict.Subject{NodeID: id}
	if node == nil {
		return judge.Waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("Node %q is not registered", j.Names.ID(id)))
	}
	name := "Node " + j.Names.Node(node)
	switch {
	case node.Status != model.NodeReady:
		return judge.Waiting(verdict.CodeNodeNotReady, subject, fmt.Sprintf("%s is %s", name, node.Status))
	case stats == nil:
		return judge.Waiting(verdict.CodeNodeNotReady, subject, name+" has an agent that does not answer").Polled()
	default:
		return judge.Done(subject, name+" is ready")
	}
}

// BootOf is a time just before a host booted, on its clock. It is zero if unknown.
func BootOf(stats *model.HostStats) time.Time {
	if stats == nil || stats.Timestamp == 0 {
		return time.Time{}
	}
	return time.Unix(0, stats.Timestamp).Add(-uptimeSlack - time.Duration(stats.Uptime)*time.Second)
}

// predatesBoot reports whether the servers still hold what the node reported before
// a quick reboot, with every driver as healthy as it then was.
func predatesBoot(node *model.Node, stats *model.HostStats) bool {
	for _, driver := range node.Drivers {
		if !driver.UpdateTime.Before(BootOf(stats)) {
			return false
		}
	}
	return len(node.Drivers) > 0
}

// driverParts gives a part for each driver that the node must wait for, and warns of
// the others that are in trouble. An agent that starts without dockerd reports
// the driver as if Docker had never been installed.
func driverParts(j *judge.Judgement, node *model.Node, needs DriverNeeds) []verdict.Part {
	names := slices.AppendSeq(slices.Clone(needs.Recorded), maps.Keys(node.Drivers))
	slices.Sort(names)
	var parts []verdict.Part
	var passedOver []string
	for _, name := range slices.Compact(names) {
		state := node.Drivers[name]
		recorded := slices.Contains(needs.Recorded, name)
		if (state.Detected && state.Healthy) || (!state.Detected && !recorded) {
			continue
		}
		trouble := fmt.Sprintf("driver %q is unhealthy", name)
		if !state.Detected {
			trouble = fmt.Sprintf("driver %q has not come back", name)
		}
		if state.HealthDescription != "" {
			trouble += ": " + state.HealthDescription
		}
		if needs.Waived || (!recorded && len(needs.Recorded) > 0) {
			passedOver = append(passedOver, "Its "+trouble)
			continue
		}
		part := judge.Waiting(verdict.CodeNodeNotReady, verdict.Subject{NodeID: node.ID},
			fmt.Sprintf("Node %s: %s", j.Names.Node(node), trouble)).AsNotable()
		if !node.Eligible() {
			part.Details = []string{`Mend it, or go on without it: "node-restore -force"`}
		}
		parts = append(parts, part)
	}
	if len(passedOver) > 0 {
		j.Warn(verdict.CodeDriverMissing, verdict.Subject{NodeID: node.ID},
			fmt.Sprintf("Node %s goes on without %s", j.Names.Node(node), verdict.Plural(len(passedOver), "driver")), passedOver...)
	}
	return parts
}

// runsSinceBefore reports whether the servers still show a task as running that
// started before its host last booted.
func runsSinceBefore(a *model.Allocation, boot time.Time) bool {
	for _, task := range a.TaskStates {
		if task.State == model.TaskRunning && task.StartedAt.Before(boot) {
			return true
		}
	}
	return false
}
