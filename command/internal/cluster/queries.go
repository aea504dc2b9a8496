package cluster

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func nodeID(n *model.Node) string                { return n.ID }
func nodeIndex(n *model.Node) uint64             { return n.ModifyIndex }
func evaluationID(e *model.Evaluation) string    { return e.ID }
func evaluationIndex(e *model.Evaluation) uint64 { return e.ModifyIndex }
func allocationIndex(a *model.Allocation) uint64 { return a.ModifyIndex }

// jobID is empty for a job that has holes, so that it counts as malformed.
func jobID(j *model.Job) string {
	if j == nil || slices.Contains(j.TaskGroups, nil) {
		return ""
	}
	for _, group := range j.TaskGroups {
		if slices.Contains(group.Tasks, nil) {
			return ""
		}
	}
	return j.ID
}

func nodeQuery(id string) query[*model.Node] {
	return query[*model.Node]{
		call: call{what: fmt.Sprintf("read node %q", model.Short(id)), needs: "node:read"},
		path: "/v1/node/" + url.PathEscape(id), optional: true, small: true,
		check: object(nodeID), version: versionOf(nodeIndex),
	}
}

func nodesQuery(params ...string) query[[]*model.Node] {
	return query[[]*model.Node]{
		call: call{what: "list nodes", needs: "node:read"},
		path: withParams("/v1/nodes", params...), check: objects(nodeID), version: listVersion(nodeIndex),
	}
}

// checkFull gives a full allocation the job fields that only stubs have.
func checkFull(value **model.Allocation) error {
	a := *value
	if a == nil || a.ID == "" || jobID(a.Job) == "" || a.Group() == nil {
		return errMalformed
	}
	a.JobType = a.Job.Type
	a.JobVersion = a.Job.Version
	return nil
}

func nodeAllocationsQuery(id string) query[[]*model.Allocation] {
	return query[[]*model.Allocation]{
		call: call{what: fmt.Sprintf("read the allocations of node %q", model.Short(id)), needs: "node:read"},
		path: "/v1/node/" + url.PathEscape(id) + "/allocations", version: listVersion(allocationIndex), table: allocationsTable,
		fleeting: true,
		check: func(list *[]*model.Allocation) error {
			for i := range *list {
				if err := checkFull(&(*list)[i]); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func allocationQuery(id string) query[*model.Allocation] {
	return query[*model.Allocation]{
		call: call{what: fmt.Sprintf("read allocation %q", model.Short(id)), needs: "read-job in its namespace"},
		path: "/v1/allocation/" + url.PathEscape(id), optional: true,
		check: checkFull, version: versionOf(allocationIndex),
	}
}

// stub tells a server that leaves NextAllocation out of its lists (before 1.6)
// from an allocation that has no successor.
type stub struct {
	model.Allocation
	Next *string `json:"NextAllocation"`
}

func stubsQuery(request call, path string) query[[]*stub] {
	return query[[]*stub]{
		call: request, path: path, table: allocationsTable,
		version: listVersion(func(s *stub) uint64 { return s.ModifyIndex }),
		check: objects(func(s *stub) string {
			if s.Next != nil {
				s.NextAllocation = *s.Next
			}
			return s.ID
		}),
	}
}

func jobAllocationsQuery(key model.JobKey) query[[]*stub] {
	// Without "all", this list and a filtered one would differ on the
	// allocations of a purged job of the same name.
	return stubsQuery(readJob("the allocations of ", key), jobPath(key, "/allocations", "all", "true"))
}

func evaluationsQuery(request call, path string) query[[]*model.Evaluation] {
	return query[[]*model.Evaluation]{
		call: request, path: path, check: objects(evaluationID), version: listVersion(evaluationIndex), table: evaluationsTable,
	}
}

func jobEvaluationsQuery(key model.JobKey) query[[]*model.Evaluation] {
	return evaluationsQuery(readJob("the evaluations of ", key), jobPath(key, "/evaluations"))
}

func jobDeploymentsQuery(key model.JobKey) query[[]*model.Deployment] {
	return deploymentsQuery(readJob("the deployments of ", key), jobPath(key, "/deployments"))
}

func deploymentsQuery(request call, path string) query[[]*model.Deployment] {
	return query[[]*model.Deployment]{
		call: request, path: path,
		check:   objects(func(d *model.Deployment) string { return d.ID }),
		version: listVersion(func(d *model.Deployment) uint64 { return d.ModifyIndex }),
	}
}

func jobQuery(key model.JobKey) query[*model.Job] {
	q := currentJob(key, object(jobID))
	q.version = versionOf(func(j *model.Job) uint64 { return j.JobModifyIndex })
	return q
}

// Node reads a node, or nil if there is none.
func (c *Client) Node(ctx context.Context, id string) (*model.Node, error) {
	return nodeQuery(id).get(ctx, c)
}

// Nodes lists every node.
func (c *Client) Nodes(ctx context.Context) ([]*model.Node, error) { return nodesQuery().get(ctx, c) }

// Allocation reads a full allocation, or nil if there is none.
func (c *Client) Allocation(ctx context.Context, id string) (*model.Allocation, error) {
	return allocationQuery(id).get(ctx, c)
}

// JobAllocations lists a job's allocations.
func (c *Client) JobAllocations(ctx context.Context, key model.JobKey) ([]*model.Allocation, error) {
	stubs, err := jobAllocationsQuery(key).get(ctx, c)
	return unwrap(stubs), err
}

func unwrap(stubs []*stub) []*model.Allocation {
	allocations := make([]*model.Allocation, len(stubs))
	for i, s := range stubs {
		allocations[i] = &s.Allocation
	}
	return allocations
}

// Job reads a job's current version, or nil if there is none.
func (c *Client) Job(ctx context.Context, key model.JobKey) (*model.Job, error) {
	return jobQuery(key).get(ctx, c)
}

// JobVersions reads the versions of a job that Nomad still keeps.
func (c *Client) JobVersions(ctx context.Context, key model.JobKey) ([]*model.Job, error) {
	type versions struct{ Versions []*model.Job }
	reply, err := query[versions]{
		call: readJob("the versions of ", key), path: jobPath(key, "/versions"),
		check: func(v *versions) error { return objects(jobID)(&v.Versions) },
	}.get(ctx, c)
	return reply.Versions, err
}

// Deployments lists a job's deployments.
func (c *Client) Deployments(ctx context.Context, key model.JobKey) ([]*model.Deployment, error) {
	return jobDeploymentsQuery(key).get(ctx, c)
}

// HostStats asks a node's agent about its machine. It gives nil if the agent
// cannot be reached.
func (c *Client) HostStats(ctx context.Context, id string) (*model.HostStats, error) {
	stats, err := query[*model.HostStats]{
		call: call{what: fmt.Sprintf("read the statistics of node %q", model.Short(id)), needs: "node:read", brief: forwarded / 5},
		path: withParams("/v1/client/stats", "node_id", id),
	}.get(ctx, c)
	if Is(err, NotFound, Unreachable, Refused) {
		return nil, nil
	}
	return stats, err
}

// JobSummary gives the counts of each of a job's groups, or nil if there is no such job.
func (c *Client) JobSummary(ctx context.Context, key model.JobKey) (map[string]model.GroupSummary, error) {
	reply, err := query[struct{ Summary map[string]model.GroupSummary }]{
		call: call{what: fmt.Sprintf("read the summary of job %q", key), needs: "read-job"},
		path: jobPath(key, "/summary"), optional: true,
	}.get(ctx, c)
	return reply.Summary, err
}
