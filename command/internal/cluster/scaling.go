package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

type scaleStatus struct {
	TaskGroups map[string]struct{ Events []scalingEvent }
}

type scalingEvent struct {
	Count       *int
	Meta        map[string]json.RawMessage
	CreateIndex uint64
}

func scalingQuery(key model.JobKey) query[scaleStatus] {
	return query[scaleStatus]{
		call: readJob("the scaling events of ", key), path: jobPath(key, "/scale"), optional: true,
	}
}

// events lists the events of all groups, oldest first, with the metadata that is text.
func (s scaleStatus) events() []model.ScalingEvent {
	var events []model.ScalingEvent
	for name, group := range s.TaskGroups {
		for _, event := range group.Events {
			meta := map[string]string{}
			for key, value := range event.Meta {
				var text string
				if json.Unmarshal(value, &text) == nil {
					meta[key] = text
				}
			}
			events = append(events, model.ScalingEvent{
				Group: name, Count: event.Count, Meta: meta, CreateIndex: event.CreateIndex,
			})
		}
	}
	slices.SortFunc(events, func(a, b model.ScalingEvent) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	return events
}

// ScalingEvents reads a job's scaling history, oldest first.
func (c *Client) ScalingEvents(ctx context.Context, key model.JobKey) ([]model.ScalingEvent, error) {
	status, err := scalingQuery(key).get(ctx, c)
	return status.events(), err
}

func scalingRequest(key model.JobKey, group, message string, meta map[string]string) *api.ScalingRequest {
	request := &api.ScalingRequest{
		Target: map[string]string{"Job": key.ID, "Group": group}, Message: message, Meta: map[string]any{},
	}
	for name, value := range meta {
		request.Meta[name] = value
	}
	return request
}

// Scale sets a group's count, and records meta with the change. Servers before
// 2.0.1 check that the job is still as it was read before their write, and not in it.
func (w Writer) Scale(
	ctx context.Context, job *model.Job, group string, count int, message string, meta map[string]string,
) error {
	request := scalingRequest(job.Key(), group, message, meta)
	request.Count = new(int64(count))
	request.JobModifyIndex = job.JobModifyIndex
	return w.writeJob(ctx, "scale job %q", job, func(options *api.WriteOptions) error {
		_, _, err := w.client.api.Jobs().ScaleWithRequest(job.ID, request, options)
		return err
	})
}
