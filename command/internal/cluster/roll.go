package cluster

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// WatchDisturbances gives the evaluations that are blocked, or that register a
// system job. Unlike a list of jobs, it needs only read-job.
func (v *View) WatchDisturbances(ctx context.Context) ([]*model.Evaluation, error) {
	filter := fmt.Sprintf("Status == %q or (Type == %q and TriggeredBy == %q)",
		model.EvalBlocked, model.System, model.TriggerRegister)
	q := evaluationsQuery(call{what: "list blocked evaluations", needs: "read-job"},
		withParams("/v1/evaluations", "namespace", AllNamespaces, "filter", filter))
	e := entryFor(v, q, topic{}, rankNode, 0)
	err := refresh(ctx, v, e)
	return e.value, err
}

// Services names, in order, the services that have a live allocation, in one namespace or in
// all. Unlike a list of jobs, it needs only read-job.
func (c *Client) Services(ctx context.Context, namespace string) ([]model.JobKey, error) {
	filter := fmt.Sprintf("ClientStatus == %q or ClientStatus == %q", model.ClientRunning, model.ClientPending)
	allocations, err := stubsQuery(call{what: "list allocations", needs: "read-job"},
		withParams("/v1/allocations", "namespace", namespace, "task_states", "false", "filter", filter)).get(ctx, c)
	var keys []model.JobKey
	for _, a := range allocations {
		if a.JobType == model.Service {
			keys = append(keys, a.JobKey())
		}
	}
	return model.DistinctJobs(keys), err
}
