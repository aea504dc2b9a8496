package command

import (
	"fmt"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// allocationTable sums up allocations, with how each of their tasks ended.
func allocationTable(results []judge.AllocationResult, ids verdict.Names) [][]string {
	rows := [][]string{{"Job", "Group", "Allocation", "Node", "Status", "Tasks"}}
	for _, a := range results {
		status := string(a.ClientStatus)
		switch {
		case a.DesiredStatus != model.DesiredRun && a.ClientStatus != model.ClientFailed:
			status += " (told to " + string(a.DesiredStatus) + ")"
		case a.Failing:
			status = "checks fail"
		case a.ClientStatus != model.ClientRunning || a.Healthy == nil:
		case *a.Healthy:
			status = "healthy"
		default:
			status = "unhealthy"
		}
		var tasks []string
		for _, task := range a.Tasks {
			state := string(task.State)
			if ending := task.Ending(); ending != "" && task.State != model.TaskRunning {
				state = ending
			}
			tasks = append(tasks, fmt.Sprintf("%s: %s", task.Name, state))
		}
		job := model.JobKey{Namespace: a.Namespace, ID: a.JobID}
		rows = append(rows, []string{job.String(), a.TaskGroup, ids.ID(a.ID), a.NodeName, status, strings.Join(tasks, ", ")})
	}
	return rows
}

// nodeResult identifies a node in a command's results.
type nodeResult struct {
	ID   string
	Name string
}

func resultOf(node *model.Node) *nodeResult {
	if node == nil {
		return nil
	}
	return &nodeResult{ID: node.ID, Name: node.Name}
}
