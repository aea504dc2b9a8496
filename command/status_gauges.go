package command

import (
	"fmt"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/op/status"
)

// gauges is Prometheus's text format. Its own library would slow every start.
type gauges struct {
	text strings.Builder
	now  time.Time
}

// gauge starts a metric, and gives the function that adds a sample to it. Labels are names
// and values in turn.
func (g *gauges) gauge(name, help string) func(value int64, labels ...string) {
	name = "nomad_ext_" + name
	fmt.Fprintf(&g.text, "# HELP %[1]s %[2]s\n# TYPE %[1]s gauge\n", name, help)
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	return func(value int64, labels ...string) {
		var pairs []string
		for i := 0; i < len(labels); i += 2 {
			pairs = append(pairs, fmt.Sprintf(`%s="%s"`, labels[i], escape.Replace(strings.ToValidUTF8(labels[i+1], "?"))))
		}
		series := name
		if len(pairs) > 0 {
			series += "{" + strings.Join(pairs, ",") + "}"
		}
		fmt.Fprintf(&g.text, "%s %d\n", series, value)
	}
}

func (g *gauges) age(since time.Time) int64 {
	if since.IsZero() {
		return 0
	}
	return max(0, int64(g.now.Sub(since).Seconds()))
}

// gaugesOf writes a report. now is on the cluster's clock.
func gaugesOf(report status.Report, warnings int, now time.Time) string {
	g := &gauges{now: now}
	g.nodes(report)
	g.turns(report)
	g.reboots(report)
	g.runs(report)

	raised := g.gauge("raised_instances", "Instances that a surge has added to a group, and not taken away.")
	for _, count := range report.RaisedCounts {
		raised(int64(count.Raised-count.Original),
			"namespace", count.Namespace, "nomad_job", count.JobID, "group", count.TaskGroup, "node_id", count.NodeID)
	}
	var frozen, frozenFor int64
	if report.Freeze != nil {
		frozen = 1
		frozenFor = g.age(report.Freeze.Since)
	}
	g.gauge("frozen", "1 while a freeze stands.")(frozen)
	g.gauge("frozen_seconds", "How long the freeze has stood.")(frozenFor)
	g.gauge("status_warnings", "Things that could not be read, so that other gauges may be incomplete.")(int64(warnings))
	g.gauge("status_timestamp_seconds", "When these gauges were read.")(time.Now().Unix())
	return strings.TrimSuffix(g.text.String(), "\n")
}

func (g *gauges) nodes(report status.Report) {
	var count int64
	held := g.gauge("node_held_seconds", "How long nomad-ext has kept a node out of service.")
	for _, node := range report.Nodes {
		if node.Hold != nil {
			count++
			held(g.age(node.Hold.Since), "node", node.Name, "node_id", node.ID, "purpose", string(node.Hold.Purpose))
		}
	}
	g.gauge("nodes_held", "Nodes that nomad-ext keeps out of service.")(count)
	lost := g.gauge("lost_disks", "Disks whose only copy may lie on a node.")
	for _, node := range report.Nodes {
		if len(node.LostDisks) > 0 {
			lost(int64(len(node.LostDisks)), "node", node.Name, "node_id", node.ID)
		}
	}
}

func (g *gauges) turns(report status.Report) {
	taken := g.gauge("turn_seconds", "How long a node has had its turn.")
	for _, group := range report.Turns {
		for _, turn := range group.Turns {
			taken(g.age(turn.Since), "turn_group", group.Name, "node", turn.NodeName, "node_id", turn.NodeID)
		}
	}
	waiting := g.gauge("turn_waiters", "Hosts in the queue for a turn.")
	for _, group := range report.Turns {
		waiting(int64(len(group.Queue)), "turn_group", group.Name)
	}
}

func (g *gauges) reboots(report status.Report) {
	g.gauge("reboots_due", "Hosts that have found that they need a reboot.")(int64(len(report.Reboots)))
	due := g.gauge("reboot_due_seconds", "How long a host has needed a reboot.")
	for _, host := range report.Reboots {
		due(g.age(host.Since), "node", host.NodeName, "node_id", host.NodeID)
	}
	stuck := g.gauge("reboot_stuck", "1 if the last check of a host that is due did not reboot it, with the reason's code.")
	for _, host := range report.Reboots {
		if host.Obstacle != nil {
			stuck(1, "node", host.NodeName, "node_id", host.NodeID, "reason", string(host.Obstacle.Code))
		}
	}
}

func (g *gauges) runs(report status.Report) {
	counts := map[status.RollState]int64{}
	for _, run := range report.Rolls {
		counts[run.State]++
	}
	runs := g.gauge("runs", "Runs that are not done, by state.")
	for _, state := range []status.RollState{status.RollRunning, status.RollDead, status.RollStopped} {
		runs(counts[state], "state", string(state))
	}
}
