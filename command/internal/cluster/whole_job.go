package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// rawObject is a JSON object with its values undecoded.
type rawObject = map[string]json.RawMessage

// WholeJob is a version of a job with every field, those that this release does not know
// included, so that it can be submitted again.
type WholeJob struct {
	Outline *model.Job
	fields  rawObject
	groups  []rawObject
}

// UnmarshalJSON decodes the same text both ways.
func (j *WholeJob) UnmarshalJSON(data []byte) error {
	if err := errors.Join(json.Unmarshal(data, &j.Outline), json.Unmarshal(data, &j.fields)); err != nil {
		return err
	}
	return json.Unmarshal(j.fields["TaskGroups"], &j.groups)
}

// WholeJob reads a job's current version, or nil if there is none.
func (c *Client) WholeJob(ctx context.Context, key model.JobKey) (*WholeJob, error) {
	return currentJob(key, object(func(j *WholeJob) string { return jobID(j.Outline) })).get(ctx, c)
}

// WholeJobVersions reads the versions of a job that Nomad still keeps.
func (c *Client) WholeJobVersions(ctx context.Context, key model.JobKey) ([]*WholeJob, error) {
	type versions struct{ Versions []*WholeJob }
	reply, err := query[versions]{call: readJob("the versions of ", key), path: jobPath(key, "/versions")}.get(ctx, c)
	return reply.Versions, err
}

// bookkeeping are the fields in which versions of one specification differ, at any depth.
// A surge itself changes the last two.
var bookkeeping = []string{
	"Version", "VersionTag", "SubmitTime", "CreateIndex", "ModifyIndex", "JobModifyIndex", "Stable", "Status",
	"StatusDescription", "NomadTokenID", "Count", "ReschedulePolicy",
}

// Digest stands for a job's specification, less its counts.
func (j *WholeJob) Digest() string {
	text, _ := json.Marshal(j.fields)
	digest := sha256.Sum256(essence(text))
	return hex.EncodeToString(digest[:12])
}

// essence gives JSON without bookkeeping, and without what is empty, which Nomad swaps
// with what is missing when it copies a job. It is empty if nothing is left.
func essence(text json.RawMessage) []byte {
	var object rawObject
	var list []json.RawMessage
	var kept []byte
	switch {
	case json.Unmarshal(text, &object) == nil:
		for _, key := range slices.Sorted(maps.Keys(object)) {
			if value := essence(object[key]); len(value) > 0 && !slices.Contains(bookkeeping, key) {
				kept = fmt.Appendf(kept, "%q:(%s)", key, value)
			}
		}
	case json.Unmarshal(text, &list) == nil:
		for _, item := range list {
			kept = fmt.Appendf(kept, "(%s)", essence(item))
		}
	default:
		kept = text
	}
	return kept
}

// ReschedulePolicy gives that of a group, as Nomad has it.
func (j *WholeJob) ReschedulePolicy(group string) json.RawMessage {
	i := slices.IndexFunc(j.Outline.TaskGroups, func(g *model.TaskGroup) bool { return g.Name == group })
	return j.groups[i]["ReschedulePolicy"]
}

// GroupChanges are changes to a job, by group.
type GroupChanges map[string]GroupChange

// GroupChange replaces those fields of a group that are set in it.
type GroupChange struct {
	Count            *int
	ReschedulePolicy json.RawMessage
}

// with gives a job's fields after some changes.
func (j *WholeJob) with(changes GroupChanges) rawObject {
	groups := make([]rawObject, len(j.groups))
	for i, spec := range j.Outline.TaskGroups {
		groups[i] = maps.Clone(j.groups[i])
		change := changes[spec.Name]
		if change.Count != nil {
			groups[i]["Count"] = strconv.AppendInt(nil, int64(*change.Count), 10)
		}
		if change.ReschedulePolicy != nil {
			groups[i]["ReschedulePolicy"] = change.ReschedulePolicy
		}
	}
	fields := maps.Clone(j.fields)
	// What was decoded encodes again.
	fields["TaskGroups"], _ = json.Marshal(groups)
	delete(fields, "VersionTag")
	return fields
}

// WouldRestart reports whether submitting a job with some changes would replace any of
// its instances. A plan passes it through the same admission.
func (c *Client) WouldRestart(ctx context.Context, job *WholeJob, changes GroupChanges) (bool, error) {
	var result struct {
		Annotations struct {
			DesiredTGUpdates map[string]struct{ DestructiveUpdate, Canary uint64 }
		}
	}
	key := job.Outline.Key()
	request := submitJob("plan job %q", key)
	request.brief = planPatience
	err := c.do(ctx, request, func(ctx context.Context) error {
		body := struct{ Job rawObject }{job.with(changes)}
		_, err := c.api.Raw().Write(jobPath(key, "/plan"), body, &result, new(api.WriteOptions).WithContext(ctx))
		return err
	})
	for _, updates := range result.Annotations.DesiredTGUpdates {
		if updates.DestructiveUpdate+updates.Canary > 0 {
			return true, err
		}
	}
	return false, err
}

// Amend submits a job again with some changes, and with the source that it was submitted
// with, if it is still as it was read.
func (w Writer) Amend(ctx context.Context, job *WholeJob, changes GroupChanges) error {
	key := job.Outline.Key()
	version := strconv.FormatUint(job.Outline.Version, 10)
	source, err := query[json.RawMessage]{
		call: readJob("the source of ", key), path: jobPath(key, "/submission", "version", version),
	}.get(ctx, w.client)
	if err != nil && !Is(err, NotFound, Refused) {
		return err
	}
	request := struct {
		Job            rawObject
		Submission     json.RawMessage `json:",omitempty"`
		EnforceIndex   bool
		JobModifyIndex uint64
	}{job.with(changes), source, true, job.Outline.JobModifyIndex}
	return w.writeJob(ctx, "update job %q", job.Outline, func(options *api.WriteOptions) error {
		_, err := w.client.api.Raw().Write("/v1/jobs", request, &struct{}{}, options)
		return err
	})
}
