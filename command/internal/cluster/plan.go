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

func listDeployments(namespace, filter string) query[[]*model.Deployment] {
	return deploymentsQuery(call{what: "list deployments", needs: "read-job"},
		withParams("/v1/deployments", "namespace", namespace, "filter", filter))
}

// ActiveDeployments lists the deployments that have not ended, by job.
func (c *Client) ActiveDeployments(ctx context.Context) (map[model.JobKey]*model.Deployment, error) {
	filter := fmt.Sprintf("Status != %q and Status != %q and Status != %q",
		model.DeploymentSuccessful, model.DeploymentFailed, model.DeploymentCancelled)
	list, err := listDeployments(AllNamespaces, filter).get(ctx, c)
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

// BlockedEvaluations lists the evaluations that wait for room.
func (c *Client) BlockedEvaluations(ctx context.Context) ([]*model.Evaluation, error) {
	path := withParams("/v1/evaluations", "namespace", AllNamespaces, "filter", fmt.Sprintf("Status == %q", model.EvalBlocked))
	return evaluationsQuery(call{what: "list blocked evaluations", needs: "read-job"}, path).get(ctx, c)
}

// GroupUpdates is what a plan would do for one group.
type GroupUpdates struct{ Preemptions int }

// PlanResult is what the scheduler would do with a job.
type PlanResult struct {
	FailedTGAllocs map[string]*model.Metric
	Annotations    struct {
		DesiredTGUpdates map[string]GroupUpdates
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

// WantsVaultToken reports whether a plan was refused for lack of its submitter's Vault token,
// which servers before 1.10 can ask for, and do not keep.
func WantsVaultToken(err error) bool { return Says(err, "missing Vault token") }

// WithoutVault copies a job less its tasks' vault blocks. Its constraints already ask for Vault.
func WithoutVault(original *api.Job) *api.Job {
	job := *original
	job.TaskGroups = nil
	for _, original := range original.TaskGroups {
		group := *original
		group.Tasks = nil
		for _, original := range original.Tasks {
			task := *original
			task.Vault = nil
			group.Tasks = append(group.Tasks, &task)
		}
		job.TaskGroups = append(job.TaskGroups, &group)
	}
	return &job
}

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
	if refusal, known := c.planRefusals.Load(key.Namespace); known {
		return nil, refusal.(error)
	}
	work := time.Duration(size) * planTime
	request := call{
		what: "plan the drain", needs: planRight(key.Namespace),
		brief: planPatience + work, work: work, costly: true,
	}
	var result *PlanResult
	send := func(ctx context.Context) error {
		result = &PlanResult{}
		_, err := c.api.Raw().Write(jobPath(key, "/plan"),
			&api.JobPlanRequest{Job: job}, result, new(api.WriteOptions).WithContext(ctx))
		if err == nil && len(result.Annotations.DesiredTGUpdates) == 0 {
			// No failure is good news only if the groups were looked at.
			err = errMalformed
		}
		return err
	}
	err := c.memory.paced(ctx, func() error { return c.do(ctx, request, send) })
	if Is(err, Denied) {
		c.planRefusals.Store(key.Namespace, err)
	}
	if failure, ok := errors.AsType[*Error](err); ok && failure.Kind == Refused && failure.Status != 0 {
		failure.Message = fmt.Sprintf("Cannot plan the drain: Nomad refused %q in namespace %q, a trial job of nomad-ext's own, "+
			"which was only planned; nothing was submitted. Nomad says: %s", key.ID, key.Namespace, failure.Body)
	}
	return result, err
}

// PlanAsItIs gives the scheduler's reasons for each group of a job that lacks room
// now. It gives none for a system job, each of whose evaluations looks at every node.
func (c *Client) PlanAsItIs(ctx context.Context, key model.JobKey) (map[string]*model.Metric, error) {
	if _, refused := c.planRefusals.Load(key.Namespace); refused {
		return nil, nil
	}
	spec, err := c.Specification(ctx, key)
	if err != nil || spec == nil || spec.Outline.Type.PerNode() {
		return nil, err
	}
	// It only explains a wait, and must not hold one up.
	ctx, cancel := context.WithTimeout(ctx, forwarded/5)
	defer cancel()
	result, err := c.Plan(ctx, spec.Whole, 0)
	if err != nil {
		return nil, err
	}
	return result.FailedTGAllocs, nil
}

// planRight words the capability that a plan takes.
func planRight(namespace string) string {
	return fmt.Sprintf("plan-job (before Nomad 1.11.2, submit-job) in namespace %q", namespace)
}
