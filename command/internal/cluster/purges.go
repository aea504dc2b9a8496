package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// maxStops bounds the stops of jobs among which purges are looked for.
	maxStops = 100
	// replayPatience is how long the servers get to replay an event. They do not say
	// that they no longer have it.
	replayPatience = time.Second
)

// RecentStops lists the evaluations that the latest stops and purges of jobs made. They
// are all that a purge leaves behind.
func (c *Client) RecentStops(ctx context.Context) ([]*model.Evaluation, error) {
	return evaluationsQuery(call{what: "list the jobs that were stopped", needs: "read-job"}, withParams("/v1/evaluations",
		"namespace", AllNamespaces, "filter", fmt.Sprintf("TriggeredBy == %q", model.TriggerDeregister),
		"reverse", "true", "per_page", strconv.Itoa(maxStops))).get(ctx, c)
}

// TookAllocations reports whether a stop took its job's allocations off the servers'
// lists, as a purge does from 1.8.
func (c *Client) TookAllocations(ctx context.Context, stop *model.Evaluation) (bool, error) {
	job, err := c.Job(ctx, stop.JobKey())
	if err != nil || (job != nil && job.CreateIndex < stop.CreateIndex) {
		return false, err
	}
	allocations, err := c.JobAllocations(ctx, stop.JobKey())
	kept := slices.ContainsFunc(allocations, func(a *model.Allocation) bool { return a.CreateIndex < stop.CreateIndex })
	return err == nil && !kept, err
}

// PurgedJob gives the job that a purge deleted, or nil. The servers keep it among
// their last hundred events.
func (c *Client) PurgedJob(ctx context.Context, purge *model.Evaluation) *model.Job {
	ctx, cancel := context.WithTimeout(ctx, replayPatience)
	defer cancel()
	path := withParams("/v1/event/stream", "namespace", purge.Namespace, "topic", "Job", "index", fmt.Sprint(purge.CreateIndex))
	body, err := c.api.Raw().Response(path, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return nil
	}
	// The stream has no end for Close to read to.
	defer body.Close()
	defer cancel()
	for decoder := json.NewDecoder(body); ; {
		var batch struct {
			Index  uint64
			Events []struct{ Payload struct{ Job *model.Job } }
		}
		if decoder.Decode(&batch) != nil || batch.Index > purge.CreateIndex {
			return nil
		}
		for _, event := range batch.Events {
			if job := event.Payload.Job; jobID(job) == purge.JobID && batch.Index == purge.CreateIndex {
				return job
			}
		}
	}
}
