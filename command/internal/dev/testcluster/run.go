package testcluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// Run registers a job and returns without waiting for it.
func (c *Cluster) Run(job *api.Job) (evalID string, err error) {
	response, _, err := c.API.Jobs().Register(job, &api.WriteOptions{Namespace: namespace(job)})
	if err != nil {
		return "", fmt.Errorf("registering job %s: %w", *job.ID, err)
	}
	return response.EvalID, nil
}

// RunOn places a job on the given clients, or anywhere if there are none, and
// waits until its allocations run and, for a service, are healthy. It adds no
// constraint, so they can move later, and a system job spreads at once.
func (c *Cluster) RunOn(ctx context.Context, job *api.Job, agents ...*Agent) (err error) {
	q := (&api.QueryOptions{Namespace: namespace(job)}).WithContext(ctx)
	nodes, _, err := c.API.Nodes().List(q)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		chosen := len(agents) == 0 || slices.ContainsFunc(agents, func(a *Agent) bool { return a.NodeID == node.ID })
		if chosen || node.SchedulingEligibility != api.NodeSchedulingEligible {
			continue
		}
		if err := c.setEligible(node.ID, false); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, c.setEligible(node.ID, true)) }()
	}
	evalID, err := c.Run(job)
	if err != nil {
		return err
	}
	if err := WaitFor(ctx, "the evaluation of job "+*job.ID, func() (bool, error) {
		eval, _, err := c.API.Evaluations().Info(evalID, q)
		return err == nil && eval.Status != api.EvalStatusPending, err
	}); err != nil {
		return err
	}
	return WaitFor(ctx, "job "+*job.ID+" to run", func() (bool, error) { return c.isUp(*job.ID, q) })
}

func (c *Cluster) setEligible(nodeID string, eligible bool) error {
	_, err := c.API.Nodes().ToggleEligibility(nodeID, eligible, nil)
	return err
}

func (c *Cluster) isUp(jobID string, q *api.QueryOptions) (bool, error) {
	job, _, err := c.API.Jobs().Info(jobID, q)
	if err != nil {
		return false, err
	}
	allocs, _, err := c.API.Jobs().Allocations(jobID, false, q)
	if err != nil {
		return false, err
	}
	up := 0
	for _, alloc := range allocs {
		if alloc.DesiredStatus != api.AllocDesiredStatusRun || alloc.JobVersion != *job.Version || alloc.NextAllocation != "" {
			continue
		}
		if alloc.ClientStatus == api.AllocClientStatusFailed {
			return false, fmt.Errorf("allocation %s failed%s", alloc.ID, lastEvents(alloc))
		}
		if !isAllocUp(alloc, *job.Type) {
			return false, nil
		}
		up++
	}
	// A system job's count of 1 is a lower bound, which is enough: its
	// evaluation has placed every allocation by now.
	wanted := 0
	for _, group := range job.TaskGroups {
		wanted += *group.Count
	}
	if up < wanted {
		return false, nil
	}
	deployment, _, err := c.API.Jobs().LatestDeployment(jobID, q)
	if err != nil {
		return false, err
	}
	return deployment == nil || deployment.JobVersion != *job.Version || deployment.Status == api.DeploymentStatusSuccessful, nil
}

func isAllocUp(alloc *api.AllocationListStub, jobType string) bool {
	running := alloc.ClientStatus == api.AllocClientStatusRunning
	if jobType != api.JobTypeService {
		return running || alloc.ClientStatus == api.AllocClientStatusComplete
	}
	health := alloc.DeploymentStatus
	return running && health != nil && health.Healthy != nil && *health.Healthy
}

func lastEvents(alloc *api.AllocationListStub) (text string) {
	for task, state := range alloc.TaskStates {
		for _, event := range state.Events[max(0, len(state.Events)-3):] {
			text += fmt.Sprintf("\n%s: %s: %s", task, event.Type, event.DisplayMessage)
		}
	}
	return text
}

func namespace(job *api.Job) string {
	if job.Namespace == nil {
		return api.DefaultNamespace
	}
	return *job.Namespace
}
