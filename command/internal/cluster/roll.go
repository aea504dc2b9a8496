package cluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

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

// ServicesByPrefix names, in order, the services that have an allocation and whose
// ID starts with one of the prefixes. Unlike a list of jobs, it needs only read-job.
func (c *Client) ServicesByPrefix(ctx context.Context, prefixes []string) ([]model.JobKey, error) {
	keys := map[model.JobKey]bool{}
	for _, filter := range matchFilters("JobID", prefixes, "") {
		allocations, err := stubsQuery(call{what: "list allocations", needs: "read-job"},
			withParams("/v1/allocations", "namespace", AllNamespaces, "task_states", "false", "filter", filter)).get(ctx, c)
		if err != nil {
			return nil, err
		}
		for _, a := range allocations {
			if a.JobType == model.Service {
				keys[a.JobKey()] = true
			}
		}
	}
	return slices.SortedFunc(maps.Keys(keys), model.JobKey.Compare), nil
}
