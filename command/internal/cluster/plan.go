package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Specification is a job's version both whole, to be planned, and in outline.
type Specification struct {
	Whole   *api.Job
	Outline *model.Job
}

// UnmarshalJSON decodes the same text both ways.
func (s *Specification) UnmarshalJSON(data []byte) error {
	return errors.Join(json.Unmarshal(data, &s.Whole), json.Unmarshal(data, &s.Outline))
}

// Specification reads a job's current version, or nil if there is none.
func (c *Client) Specification(ctx context.Context, key model.JobKey) (*Specification, error) {
	return currentJob(key, object(func(s *Specification) string { return jobID(s.Outline) })).get(ctx, c)
}

// SpecificationOf reads the version of its job that an allocation runs, or nil
// if the allocation is gone.
func (c *Client) SpecificationOf(ctx context.Context, a *model.Allocation) (*Specification, error) {
	q := allocationQuery(a.ID)
	reply, err := query[struct{ Job *Specification }]{call: q.call, path: q.path, optional: true}.get(ctx, c)
	return reply.Job, err
}

// ActiveDeployments lists the deployments that have not ended, by job.
func (c *Client) ActiveDeployments(ctx context.Context) (map[model.JobKey]*model.Deployment, error) {
	filter := fmt.Sprintf("Status != %q and Status != %q and Status != %q",
		model.DeploymentSuccessful, model.DeploymentFailed, model.DeploymentCancelled)
	list, err := query[[]*model.Deployment]{
		call:  call{what: "list deployments", needs: "read-job"},
		path:  withParams("/v1/deployments", "namespace", AllNamespaces, "filter", filter),
		check: objects(func(d *model.Deployment) string { return d.ID }),
	}.get(ctx, c)
	active := map[model.JobKey]*model.Deployment{}
	for _, deployment := range list {
		if deployment.Active() {
			active[model.JobKey{Namespace: deployment.Namespace, ID: deployment.JobID}] = deployment
		}
	}
	return active, err
}

// Namespaces lists the namespaces in which the token may do anything.
func (c *Client) Namespaces(ctx context.Context) ([]string, error) {
	list, err := query[[]struct{ Name string }]{
		call: call{what: "list namespaces", needs: "read-job"}, path: "/v1/namespaces",
	}.get(ctx, c)
	names := make([]string, len(list))
	for i, namespace := range list {
		names[i] = namespace.Name
	}
	return names, err
}

// PlanResult is what the scheduler would do with a job.
type PlanResult struct {
	FailedTGAllocs map[string]*model.Metric
	Annotations    struct {
		DesiredTGUpdates map[string]struct{}
		PreemptedAllocs  []*model.Allocation
	}
}

const (
	// planPatience bounds the retries of a plan, because Nomad answers 500 to a job
	// that an admission check rejects, in words that cannot all be known.
	planPatience = forwarded * 3
	// maxPlanSize bounds a plan's groups times its allocations, plus what its nodes
	// add. The leader copies the whole job for each allocation that it places (1.11.3).
	maxPlanSize = 1_000_000
	// planTime is the time allowed for each unit of that size.
	planTime = 50 * time.Microsecond
)

// Plan asks the scheduler what it would do with a job. It changes nothing. nodeSize
// is what looking at the nodes adds to the plan's size.
func (c *Client) Plan(ctx context.Context, job *api.Job, nodeSize int) (*PlanResult, error) {
	key := model.JobKey{Namespace: *job.Namespace, ID: *job.ID}
	size := nodeSize
	for _, group := range job.TaskGroups {
		size += *group.Count * len(job.TaskGroups)
	}
	if size > maxPlanSize {
		return nil, verdict.Because(verdict.CodePlanTooLarge, verdict.Subject{}, fmt.Sprintf(
			"The plan is too large: its groups, allocations and nodes come to %d, and the limit is %d; plan fewer nodes at once", size,
			maxPlanSize))
	}
	work := time.Duration(size) * planTime
	request := call{
		what: "plan the drain", needs: fmt.Sprintf("submit-job in namespace %q", key.Namespace),
		brief: planPatience + work, work: work, costly: true,
	}
	var result *PlanResult
	err := c.do(ctx, request, func(ctx context.Context) error {
		result = &PlanResult{}
		_, err := c.api.Raw().Write(jobPath(key, "/plan"),
			&api.JobPlanRequest{Job: job}, result, new(api.WriteOptions).WithContext(ctx))
		if err == nil && len(result.Annotations.DesiredTGUpdates) == 0 {
			// No failure is good news only if the groups were looked at.
			err = errMalformed
		}
		return err
	})
	return result, err
}
