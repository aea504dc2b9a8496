package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// WatchFleet gives every node's stub. Unless closely is set the list is only swept,
// since a blocking query on it wakes for every change to any node.
func (v *View) WatchFleet(ctx context.Context, closely bool) ([]*model.Node, error) {
	rank := unwatched
	if closely {
		rank = rankNode
	}
	e := entryFor(v, nodesQuery(), topic{}, rank, 0)
	err := refresh(ctx, v, e)
	return e.value, err
}

// WatchSystemJobs names the system jobs, among which may be stopped and purged ones.
// A token without list-jobs finds them by their evaluations, which Nomad keeps for
// as long as any allocation that they placed.
func (v *View) WatchSystemJobs(ctx context.Context) ([]model.JobKey, error) {
	filter := fmt.Sprintf("Type == %q", model.System)
	keys := map[model.JobKey]bool{}
	jobs := entryFor(v, query[[]*JobStub]{
		call:    call{what: "list system jobs", needs: "list-jobs"},
		path:    withParams("/v1/jobs", "namespace", AllNamespaces, "filter", filter),
		check:   objects(func(j *JobStub) string { return j.ID }),
		version: listVersion(func(j *JobStub) uint64 { return j.CreateIndex }),
	}, topic{}, unwatched, 0)
	err := refresh(ctx, v, jobs)
	if Is(err, Denied) {
		// The refusal is kept like any answer, so that no round asks again.
		jobs.store(answer[[]*JobStub]{})
	} else if err != nil {
		return nil, err
	}
	for _, job := range jobs.value {
		keys[model.JobKey{Namespace: job.Namespace, ID: job.ID}] = true
	}
	// The list silently leaves out the namespaces where the token lacks list-jobs.
	partial := len(keys) == 0
	if !partial && v.client.config.Token != "" {
		partial, err = v.client.listsOnlySome(ctx)
		if err != nil {
			return nil, err
		}
	}
	if partial {
		q := evaluationsQuery(call{what: "list the evaluations of system jobs", needs: "read-job"},
			withParams("/v1/evaluations", "namespace", AllNamespaces, "filter", filter))
		evaluations := entryFor(v, q, topic{}, unwatched, 0)
		if err := refresh(ctx, v, evaluations); err != nil && !Is(err, Denied) {
			return nil, err
		}
		for _, eval := range evaluations.value {
			keys[eval.JobKey()] = true
		}
	}
	return slices.SortedFunc(maps.Keys(keys), model.JobKey.Compare), nil
}

// listsOnlySome reports whether the token lacks list-jobs on namespace "*". It asks once.
func (c *Client) listsOnlySome(ctx context.Context) (bool, error) {
	if known := c.jobs.listsOnlySome.Load(); known != nil {
		return *known, nil
	}
	_, err := c.ListJobs(ctx, "", unusedName, 1)
	if err != nil && !Is(err, Denied) {
		return false, err
	}
	c.jobs.listsOnlySome.Store(new(err != nil))
	return err != nil, nil
}

// ServingNodes tells which of some nodes run a service or batch work that the token
// can see, by ID.
func (c *Client) ServingNodes(ctx context.Context, ids []string) (map[string]bool, error) {
	prefixes := make([]string, len(ids))
	for i, id := range ids {
		prefixes[i] = model.Short(id)
	}
	serving := map[string]bool{}
	for _, onNodes := range matchFilters("NodeID", prefixes, "") {
		filter := fmt.Sprintf("ClientStatus == %q and %s", model.ClientRunning, onNodes)
		running, err := stubsQuery(call{what: "list running allocations", needs: "read-job"},
			withParams("/v1/allocations", "namespace", AllNamespaces, "task_states", "false", "filter", filter)).get(ctx, c)
		if err != nil {
			return nil, err
		}
		for _, a := range running {
			serving[a.NodeID] = serving[a.NodeID] || !a.JobType.PerNode()
		}
	}
	return serving, nil
}

// PlanSystemGroup asks the scheduler what it would do with one group of a system job
// on some nodes, and gives its account of any failure. It plans a copy under another
// name, which the job's own allocations and deployment do not confuse.
func (c *Client) PlanSystemGroup(ctx context.Context, key model.JobKey, group string, nodeIDs []string) (*model.Metric, error) {
	spec, err := c.Specification(ctx, key)
	if err != nil {
		return nil, err
	}
	if spec == nil || spec.Outline.Group(group) == nil {
		return nil, notFound(fmt.Sprintf("Job %q no longer has a group %q", key, group))
	}
	job := spec.Whole
	job.ID = new("nomad-ext-trial")
	job.Name = job.ID
	job.TaskGroups = slices.DeleteFunc(job.TaskGroups, func(g *api.TaskGroup) bool { return *g.Name != group })
	job.TaskGroups[0].Scaling = nil
	onNodes := api.NewConstraint("${node.unique.id}", "regexp", "^("+strings.Join(nodeIDs, "|")+")$")
	job.Constraints = append(job.Constraints, onNodes)

	var result struct {
		FailedTGAllocs map[string]*model.Metric
		Annotations    *struct{}
	}
	request := call{
		what: fmt.Sprintf("plan job %q", key), needs: planRight(key.Namespace),
		brief: forwarded, costly: true,
	}
	plan := func(ctx context.Context) error {
		path := jobPath(model.JobKey{Namespace: key.Namespace, ID: *job.ID}, "/plan")
		_, err := c.api.Raw().Write(path, &api.JobPlanRequest{Job: job}, &result, new(api.WriteOptions).WithContext(ctx))
		if err == nil && result.Annotations == nil {
			return errMalformed
		}
		return err
	}
	err = c.do(ctx, request, plan)
	if WantsVaultToken(err) {
		job = WithoutVault(job)
		err = c.do(ctx, request, plan)
	}
	failure := result.FailedTGAllocs[group]
	if failure != nil {
		delete(failure.ConstraintFiltered,
			model.Constraint{LTarget: onNodes.LTarget, Operand: onNodes.Operand, RTarget: onNodes.RTarget}.String())
	}
	return failure, err
}

// Evaluate has the scheduler look at a job again. Repeating it does no harm.
func (w Writer) Evaluate(ctx context.Context, key model.JobKey) error {
	request := call{what: fmt.Sprintf("evaluate job %q", key), needs: fmt.Sprintf("submit-job in namespace %q", key.Namespace)}
	return w.do(ctx, request, func(ctx context.Context) error {
		options := &api.WriteOptions{Namespace: key.Namespace}
		_, _, err := w.client.api.Jobs().ForceEvaluate(key.ID, options.WithContext(ctx))
		return err
	})
}
