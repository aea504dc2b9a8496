package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// writeJob is write for a change that makes a new version of a job, as last read.
func (w Writer) writeJob(ctx context.Context, what string, job *model.Job, send func(*api.WriteOptions) error) error {
	request := call{what: fmt.Sprintf(what, job.Key()), needs: fmt.Sprintf("submit-job in namespace %q", job.Namespace)}
	inNamespace := func(options *api.WriteOptions) error {
		options.Namespace = job.Namespace
		return send(options)
	}
	return w.write(ctx, request, inNamespace, func(ctx context.Context) (bool, error) {
		// The new version may be somebody else's; callers look at what it holds.
		now, err := jobQuery(job.Key()).once(ctx, w.client, api.QueryOptions{})
		return err == nil && (now.value == nil || now.value.Version != job.Version), err
	})
}

// Scale sets a group's count, and records meta with the change. Servers before
// 1.8.4 may not check that the job is still as it was read.
func (w Writer) Scale(ctx context.Context, job *model.Job, group string, count uint64, message string, meta map[string]string) error {
	request := &api.ScalingRequest{
		Count: new(int64(count)), Target: map[string]string{"Job": job.ID, "Group": group},
		Message: message, Meta: map[string]any{}, JobModifyIndex: job.JobModifyIndex,
	}
	for key, value := range meta {
		request.Meta[key] = value
	}
	return w.writeJob(ctx, "scale job %q", job, func(options *api.WriteOptions) error {
		_, _, err := w.client.api.Jobs().ScaleWithRequest(job.ID, request, options)
		return err
	})
}

// Revert makes an earlier version of a job current again, if the job is still as
// it was read. Unlike scaling, it works during a deployment.
func (w Writer) Revert(ctx context.Context, job *model.Job, version uint64) error {
	return w.writeJob(ctx, "revert job %q", job, func(options *api.WriteOptions) error {
		_, _, err := w.client.api.Jobs().Revert(job.ID, version, &job.Version, options, "", "")
		if err == nil {
			return nil
		}
		// These are all 500s. Old servers want a Vault or Consul token to revert.
		failure := w.client.classify(err)
		switch {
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

// Amend registers a version of a job anew, if the job is still as it was read,
// with one field of some groups replaced. The rest is passed through as text, so
// that no field which this release does not know is lost.
func (w Writer) Amend(ctx context.Context, job *model.Job, version uint64, field string, byGroup map[string]json.RawMessage) error {
	type object = map[string]json.RawMessage
	history, err := query[struct{ Versions []object }]{call: readJob("the versions of ", job.Key()), path: jobPath(job.Key(), "/versions")}.get(ctx, w.client)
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
	return w.writeJob(ctx, "update job %q", job, func(options *api.WriteOptions) error {
		_, err := w.client.api.Raw().Write("/v1/job/"+url.PathEscape(job.ID), request, &struct{}{}, options)
		return err
	})
}

// Reschedule has a job's failed allocations replaced at once. Repeating it does
// no harm.
func (w Writer) Reschedule(ctx context.Context, key model.JobKey) error {
	request := call{what: fmt.Sprintf("evaluate job %q", key), needs: fmt.Sprintf("submit-job in namespace %q", key.Namespace)}
	return w.client.do(ctx, request, func(ctx context.Context) error {
		options := &api.WriteOptions{Namespace: key.Namespace}
		_, _, err := w.client.api.Jobs().EvaluateWithOpts(key.ID, api.EvalOptions{ForceReschedule: true}, options.WithContext(ctx))
		return err
	})
}
