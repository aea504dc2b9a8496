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

// writeJob is write for a change that makes a new version of a job, as last read.
func (c *Client) writeJob(ctx context.Context, what string, job *model.Job, send func(*api.WriteOptions) error) error {
	request := call{what: fmt.Sprintf(what, job.Key()), needs: fmt.Sprintf("submit-job in namespace %q", job.Namespace)}
	return c.write(ctx, request, send, func(ctx context.Context) (bool, error) {
		// The new version may be somebody else's; callers look at what it holds.
		now, err := jobQuery(job.Key()).once(ctx, c, api.QueryOptions{})
		return err == nil && (now.value == nil || now.value.Version != job.Version), err
	})
}

// Scale sets a group's count, and records meta with the change. Servers before
// 1.8.4 may not check that the job is still as it was read.
func (c *Client) Scale(ctx context.Context, job *model.Job, group string, count uint64, message string, meta map[string]string) error {
	request := struct {
		Count          uint64
		Target         struct{ Job, Group string }
		Message        string
		Meta           map[string]string
		JobModifyIndex uint64
	}{Count: count, Message: message, Meta: meta, JobModifyIndex: job.JobModifyIndex}
	request.Target.Job, request.Target.Group = job.ID, group
	return c.writeJob(ctx, "scale job %q", job, func(options *api.WriteOptions) error {
		_, err := c.api.Raw().Write(jobPath(job.Key(), "/scale"), request, &struct{}{}, options)
		return err
	})
}

// Revert makes an earlier version of a job current again, if the job is still as
// it was read. Unlike scaling, it works during a deployment.
func (c *Client) Revert(ctx context.Context, job *model.Job, version uint64) error {
	request := &api.JobRevertRequest{JobID: job.ID, JobVersion: version, EnforcePriorVersion: &job.Version}
	return c.writeJob(ctx, "put back the counts of job %q", job, func(options *api.WriteOptions) error {
		_, err := c.api.Raw().Write(jobPath(job.Key(), "/revert"), request, &struct{}{}, options)
		if err == nil {
			return nil
		}
		// These are all 500s. Old servers want a Vault or Consul token to revert.
		switch failure := c.classify(err); {
		case Says(failure, "current job has version"):
			failure.Kind = Conflict
			return failure
		case Says(failure, "vault"), Says(failure, "consul"), Says(failure, "not found"):
			failure.Kind = Refused
			return failure
		}
		return err
	})
}

// SurgeRecords reads the record in each group's latest change of count, for the
// groups where that change is ours.
func (c *Client) SurgeRecords(ctx context.Context, key model.JobKey) (map[string]model.SurgeRecord, error) {
	type event struct {
		Count *int64
		Meta  map[string]json.RawMessage
	}
	status, err := query[struct {
		TaskGroups map[string]struct{ Events []event }
	}]{call: readJob("the scaling events of ", key), path: jobPath(key, "/scale"), optional: true}.get(ctx, c)
	records := map[string]model.SurgeRecord{}
	for name, group := range status.TaskGroups {
		// Events come newest first, and one without a count changed nothing.
		for _, event := range group.Events {
			if event.Count == nil {
				continue
			}
			meta := map[string]string{}
			for key, value := range event.Meta {
				var text string
				if json.Unmarshal(value, &text) == nil {
					meta[key] = text
				}
			}
			record, err := model.ParseSurgeRecord(meta)
			if err != nil {
				return nil, &Error{Kind: Refused, Message: fmt.Sprintf("Cannot tell whether job %q has a raised count: %s", key, err)}
			}
			if record != nil {
				records[name] = *record
			}
			break
		}
	}
	return records, err
}

// AllowReschedule registers a version of a job, if it is still as it was read,
// in which the given groups may be rescheduled once.
func (c *Client) AllowReschedule(ctx context.Context, job *model.Job, groups []string) error {
	policy, _ := json.Marshal(api.ReschedulePolicy{
		Attempts: new(1), Unlimited: new(false), Interval: new(24 * time.Hour), Delay: new(time.Hour), DelayFunction: new("constant"),
	})
	policies := map[string]json.RawMessage{}
	for _, group := range groups {
		policies[group] = policy
	}
	return c.amend(ctx, job, job.Version, "ReschedulePolicy", policies)
}

// RevertWithCounts is like Revert, and sets the counts of some groups as well.
func (c *Client) RevertWithCounts(ctx context.Context, job *model.Job, version uint64, counts map[string]uint64) error {
	values := map[string]json.RawMessage{}
	for group, count := range counts {
		values[group] = strconv.AppendUint(nil, count, 10)
	}
	return c.amend(ctx, job, version, "Count", values)
}

// amend registers a version of a job anew, if the job is still as it was read,
// with one field of some groups replaced. The rest is passed through as text, so
// that no field which this release does not know is lost.
func (c *Client) amend(ctx context.Context, job *model.Job, version uint64, field string, byGroup map[string]json.RawMessage) error {
	type object = map[string]json.RawMessage
	history, err := query[struct{ Versions []object }]{call: readJob("the versions of ", job.Key()), path: jobPath(job.Key(), "/versions")}.get(ctx, c)
	if err != nil {
		return err
	}
	var groups []object
	i := slices.IndexFunc(history.Versions, func(v object) bool { return string(v["Version"]) == strconv.FormatUint(version, 10) })
	if i < 0 || json.Unmarshal(history.Versions[i]["TaskGroups"], &groups) != nil {
		return &Error{Kind: Conflict, Message: fmt.Sprintf("Job %q was changed by somebody else", job.Key())}
	}
	for _, group := range groups {
		var name string
		if json.Unmarshal(group["Name"], &name) == nil && byGroup[name] != nil {
			group[field] = byGroup[name]
		}
	}
	history.Versions[i]["TaskGroups"], _ = json.Marshal(groups)
	request := struct {
		Job            object
		EnforceIndex   bool
		JobModifyIndex uint64
	}{history.Versions[i], true, job.JobModifyIndex}
	return c.writeJob(ctx, "update job %q", job, func(options *api.WriteOptions) error {
		_, err := c.api.Raw().Write(jobPath(job.Key(), ""), request, &struct{}{}, options)
		return err
	})
}

// Reschedule has a job's failed allocations replaced at once. Repeating it does
// no harm.
func (c *Client) Reschedule(ctx context.Context, key model.JobKey) error {
	request := call{what: fmt.Sprintf("evaluate job %q", key), needs: fmt.Sprintf("submit-job in namespace %q", key.Namespace)}
	return c.do(ctx, request, func(ctx context.Context) error {
		body := api.JobEvaluateRequest{JobID: key.ID, EvalOptions: api.EvalOptions{ForceReschedule: true}}
		_, err := c.api.Raw().Write(jobPath(key, "/evaluate"), body, &struct{}{}, new(api.WriteOptions).WithContext(ctx))
		return err
	})
}
