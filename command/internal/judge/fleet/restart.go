package fleet

import (
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Restart is what must be seen to have restarted.
type Restart string

// The values of -wait-restart.
const (
	RestartNone  Restart = "none"
	RestartAgent Restart = "agent"
	RestartHost  Restart = "host"
)

// Sample takes a new baseline. Without stats, the host's part stays as it was.
func Sample(b model.Baseline, node *model.Node, stats *model.HostStats) model.Baseline {
	for _, driver := range node.Drivers {
		b.Drivers = max(b.Drivers, driver.UpdateTime.UnixNano())
	}
	if stats != nil {
		b.Sampled = stats.Timestamp
		b.Uptime = stats.Uptime
	}
	return b
}

// uptimeSlack allows for Uptime being in whole seconds.
const uptimeSlack = 2 * time.Second

// Returned judges whether a node has restarted as required, and its agent answers.
func Returned(
	id string, node *model.Node, stats *model.HostStats, before model.Baseline, need Restart, goal judge.Goal,
) verdict.Verdict {
	var v verdict.Verdict
	v.Add(agentPart(judge.NewJudgement(nil, goal), id, node, stats))
	if node == nil || need == RestartNone {
		return v
	}
	subject := verdict.Subject{NodeID: id}
	name := "Node " + goal.Names.Node(node)
	// One driver's time also moves when its health changes, so all must have.
	agent := len(node.Drivers) > 0
	for _, driver := range node.Drivers {
		agent = agent && driver.UpdateTime.UnixNano() > before.Drivers
	}
	host := stats != nil && before.Sampled > 0 && (stats.Uptime < before.Uptime ||
		time.Unix(0, stats.Timestamp).Add(uptimeSlack-time.Duration(stats.Uptime)*time.Second).After(time.Unix(0, before.Sampled)))
	switch {
	case !agent:
		v.Add(judge.Waiting(verdict.CodeRestartPending, subject, name+" shows no restart of its agent yet"))
	case need == RestartHost && !host:
		v.Add(judge.Waiting(verdict.CodeRestartPending, subject, name+" has a restarted agent, but shows no reboot yet").Polled())
	default:
		v.Add(judge.Done(subject, fmt.Sprintf("%s has restarted its %s", name, need)))
	}
	return v
}

// Retired judges whether a node is down, or gone, so that it may be purged.
func Retired(id string, node *model.Node, goal judge.Goal) verdict.Verdict {
	subject := verdict.Subject{NodeID: id}
	if node == nil {
		return verdict.Of(verdict.Done, verdict.Reason{})
	}
	if node.Status == model.NodeDown {
		return verdict.Of(verdict.Done,
			verdict.Reason{Subject: subject, Message: fmt.Sprintf("Node %s is down", goal.Names.Node(node))})
	}
	return verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodeStillUp, subject,
		fmt.Sprintf("Node %s is still %s, and is purged only once it is down", goal.Names.Node(node), node.Status)))
}
