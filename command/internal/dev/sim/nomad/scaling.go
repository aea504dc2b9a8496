package nomad

import (
	"net/http"
	"slices"

	"github.com/hashicorp/nomad/api"
)

const maxScalingEvents = 20

type scalingEvent struct {
	Count         *int64
	PreviousCount int
	Message       string
	Meta          map[string]any
	Time          int64
	CreateIndex   uint64
}

// scaleJob copies the stored job and changes one count, or only adds an event.
func (c *Cluster) scaleJob(r *request, body *api.ScalingRequest) reply {
	j := find(c.jobs, r.jobKey().key())
	if j == nil {
		return refuse(http.StatusNotFound, "job %q not found", r.id)
	}
	name := body.Target["Group"]
	group := j.current().LookupTaskGroup(name)
	if group == nil {
		return refuse(http.StatusBadRequest, "task group %q specified for scaling does not exist in job", name)
	}
	re := reply{value: object{"JobModifyIndex": *j.current().ModifyIndex}}
	if body.Count != nil {
		re = c.setCount(j.current(), group, *body.Count, body.JobModifyIndex)
		if re.status != 0 {
			return re
		}
	}
	re.index = c.commit()
	event := scalingEvent{body.Count, *group.Count, body.Message, body.Meta, c.now().UnixNano(), re.index}
	events := slices.Insert(j.scaling[name], 0, event)
	j.scaling[name] = events[:min(len(events), maxScalingEvents)]
	return re
}

func (c *Cluster) setCount(job *api.Job, group *api.TaskGroup, count int64, modifyIndex uint64) reply {
	switch policy := group.Scaling; {
	case policy != nil && count < valueOf(policy.Min):
		return refuse(http.StatusBadRequest, "group count was less than scaling policy minimum: %d < %d", count, *policy.Min)
	case policy != nil && count > valueOf(policy.Max):
		return refuse(http.StatusBadRequest, "group count was greater than scaling policy maximum: %d > %d", count, valueOf(policy.Max))
	case c.latestDeployment(keyOf(job)).active():
		return refuse(http.StatusBadRequest, "job scaling blocked due to active deployment")
	case modifyIndex > 0 && modifyIndex != *job.JobModifyIndex:
		return staleIndex(modifyIndex, job)
	}
	scaledGroup := *group
	scaledGroup.Count = new(int(count))
	scaled := *job
	scaled.TaskGroups = slices.Clone(job.TaskGroups)
	scaled.TaskGroups[slices.Index(job.TaskGroups, group)] = &scaledGroup
	return c.launch(c.store(&scaled), "job-scaling")
}

func (c *Cluster) getScaling(j *jobRecord) reply {
	index := *j.current().ModifyIndex
	groups := object{}
	for _, group := range j.current().TaskGroups {
		events := j.scaling[*group.Name]
		groups[*group.Name] = object{"Desired": *group.Count, "Events": events}
		if len(events) > 0 {
			index = max(index, events[0].CreateIndex)
		}
	}
	return one(object{"JobID": j.id, "TaskGroups": groups}, index)
}
