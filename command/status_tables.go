package command

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/status"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxWaitsShown bounds the lines on what one node waits for.
const maxWaitsShown = 5

type statusResults status.Report

func (r *statusResults) Headline() string {
	if r.Freeze != nil {
		return r.outOfService() + ", and the cluster is frozen"
	}
	return r.outOfService()
}

func (r *statusResults) outOfService() string {
	out := 0
	for _, node := range r.Nodes {
		if !node.InService() {
			out++
		}
	}
	switch out {
	case 0:
		return "No node is out of service"
	case 1:
		return "1 node is out of service"
	default:
		return fmt.Sprintf("%d nodes are out of service", out)
	}
}

func (r *statusResults) Summary(verdict.Names) [][]string {
	rows := [][]string{{"Node", "State", "Since", "Held By", "Why"}}
	for _, node := range r.Nodes {
		row := []string{node.Name, nodeState(node), "", "", node.NotOurs}
		if held := node.Hold; held != nil {
			holder := model.Holder{Command: held.Command, RunID: held.RunID, User: held.User, Host: held.Host}
			row = []string{node.Name, nodeState(node), shortTime(held.Since), holder.String(), held.Message}
		} else if !node.InService() {
			row[3] = "not ours"
		}
		rows = append(rows, row)
		for _, held := range node.Holds {
			if node.Hold == nil || held != *node.Hold {
				holder := model.Holder{Command: held.Command, RunID: held.RunID, User: held.User, Host: held.Host}
				rows = append(rows, []string{node.Name, "", "", holder.String(), held.Message})
			}
		}
	}
	return rows
}

// MoreTables follow the summary.
func (r *statusResults) MoreTables(names verdict.Names) [][][]string {
	return [][][]string{
		r.waits(), r.lostDisks(names), r.rolls(), r.rollNotes(), r.turns(), r.reboots(), r.counts(), r.freeze(),
		r.servers(), r.quorum(),
	}
}

func (r *statusResults) reboots() [][]string {
	rows := [][]string{{"Needs a Reboot", "Since", "Last Check"}}
	for _, host := range r.Reboots {
		row := []string{host.NodeName, shortTime(host.Since), "under way"}
		if host.Obstacle != nil {
			row[2] = host.Obstacle.Message
		}
		rows = append(rows, row)
	}
	return rows
}

func (r *statusResults) freeze() [][]string {
	if r.Freeze == nil {
		return nil
	}
	until := "freeze -end"
	if !r.Freeze.Until.IsZero() {
		until = shortTime(r.Freeze.Until)
	}
	return [][]string{
		{"Frozen By", "Since", "Until", "Why"},
		{r.Freeze.User + "@" + r.Freeze.Host, shortTime(r.Freeze.Since), until, r.Freeze.Message},
	}
}

func nodeState(node status.Node) string {
	switch {
	case node.Status != model.NodeReady:
		return string(node.Status)
	case node.Draining:
		return "draining"
	case node.Eligible:
		return "in service"
	default:
		return "ineligible"
	}
}

func shortTime(t time.Time) string { return t.Local().Format("Jan 2 15:04") }

func (r *statusResults) waits() [][]string {
	rows := [][]string{{"Node", "Next"}}
	for _, node := range r.Nodes {
		for _, line := range node.WaitsFor[:min(len(node.WaitsFor), maxWaitsShown)] {
			rows = append(rows, []string{node.Name, line})
		}
		if more := len(node.WaitsFor) - maxWaitsShown; more > 0 {
			rows = append(rows, []string{node.Name, fmt.Sprintf("and %d more", more)})
		}
	}
	return rows
}

func (r *statusResults) lostDisks(names verdict.Names) [][]string {
	rows := [][]string{{"Node", "Lost Disk", "Name", "Why"}}
	for _, node := range r.Nodes {
		for _, disk := range node.LostDisks {
			rows = append(rows, []string{node.Name, names.ID(disk.AllocID), disk.Name, disk.Why})
		}
	}
	return rows
}

func (r *statusResults) rolls() [][]string {
	rows := [][]string{{"Roll", "State", "Nodes Done", "Process"}}
	for _, run := range r.Rolls {
		done := fmt.Sprintf("%d of %d", run.Finished, run.Total)
		if run.Total == 0 {
			done = "not begun"
		}
		rows = append(rows, []string{run.RunID, string(run.State), done, run.Process})
	}
	return rows
}

func (r *statusResults) rollNotes() [][]string {
	rows := [][]string{{"Roll", "Note"}}
	for _, run := range r.Rolls {
		noun := "Node"
		if run.Command == model.CommandServerRoll {
			noun = "Server"
		}
		for _, node := range run.Nodes {
			if node.Failure != "" {
				rows = append(rows, []string{run.RunID, fmt.Sprintf("%s %q failed: %s", noun, node.Name, node.Failure)})
			} else if !node.Over() && node.Phase != model.PhasePending {
				rows = append(rows, []string{run.RunID, fmt.Sprintf("%s %q is %s", noun, node.Name, node.Phase)})
			}
		}
		if run.Resume != "" {
			rows = append(rows, []string{run.RunID, run.Resume})
		}
	}
	return rows
}

func (r *statusResults) turns() [][]string {
	rows := [][]string{{"Turn Group", "Node", "Place", "Note"}}
	for _, group := range r.Turns {
		for _, turn := range group.Turns {
			rows = append(rows, []string{group.Name, turn.NodeName, "has a turn", turn.Note})
		}
		for i, waiter := range group.Queue {
			rows = append(rows, []string{group.Name, waiter.NodeName, fmt.Sprintf("%d in line", i+1), waiter.Holder.String()})
		}
	}
	return rows
}

func (r *statusResults) counts() [][]string {
	rows := [][]string{{"Surged Job", "Group", "Count", "For Node", "Note"}}
	for _, count := range r.RaisedCounts {
		note := "under way"
		if !count.Live {
			note = cmp.Or(count.Why, "abandoned; node-restore puts it back")
		}
		job := model.JobKey{Namespace: count.Namespace, ID: count.JobID}
		rows = append(rows,
			[]string{job.String(), count.TaskGroup, fmt.Sprintf("%d, was %d", count.Raised, count.Original), count.NodeName, note})
	}
	return rows
}
