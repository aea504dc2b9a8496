package cluster

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// LatestScalings reads the metadata of each group's latest change of count.
func (c *Client) LatestScalings(ctx context.Context, key model.JobKey) (map[string]map[string]string, error) {
	type event struct {
		Count *int64
		Meta  map[string]json.RawMessage
	}
	type scaleStatus struct {
		TaskGroups map[string]struct{ Events []event }
	}
	status, err := query[scaleStatus]{call: readJob("the scaling events of ", key), path: jobPath(key, "/scale"), optional: true}.get(ctx, c)
	latest := map[string]map[string]string{}
	for name, group := range status.TaskGroups {
		// Events come newest first, and one without a count changed nothing.
		i := slices.IndexFunc(group.Events, func(e event) bool { return e.Count != nil })
		if i < 0 {
			continue
		}
		latest[name] = map[string]string{}
		for key, value := range group.Events[i].Meta {
			var text string
			if json.Unmarshal(value, &text) == nil {
				latest[name][key] = text
			}
		}
	}
	return latest, err
}
