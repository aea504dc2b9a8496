package budget

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// SurgeOfRecords gives the surge that format 1 records describe, or nil if it is
// over. A revert leaves no scaling event, so a record outlives its surge.
func SurgeOfRecords(job *model.Job, records map[string]model.SurgeRecord) *model.Surge {
	var newest model.SurgeRecord
	for _, record := range records {
		if record.OwnVersion > newest.OwnVersion {
			newest = record
		}
	}
	// One more version may have been made, to reschedule failed instances.
	if job == nil || job.CreateIndex != newest.JobCreateIndex || job.Version < newest.OwnVersion || job.Version > newest.OwnVersion+1 {
		return nil
	}
	surge := &model.Surge{
		NodeID: newest.NodeID, NodeName: model.Short(newest.NodeID), WasEligible: newest.WasEligible, JobCreateIndex: newest.JobCreateIndex,
		BaseVersion: newest.BaseVersion, Counts: map[string]model.SurgeCount{}, Undoing: job.Version > newest.OwnVersion,
	}
	for name, record := range records {
		if record.BaseVersion == newest.BaseVersion {
			surge.Counts[name] = model.SurgeCount{Original: int(record.Original), Raised: int(record.Raised)}
		}
	}
	if len(StillRaised(job, *surge)) == 0 {
		return nil
	}
	return surge
}

// StillRaised lists the groups whose counts are as a surge set them.
func StillRaised(job *model.Job, surge model.Surge) []string {
	return judge.Filter(slices.Sorted(maps.Keys(surge.Counts)), func(name string) bool {
		return job != nil && job.CreateIndex == surge.JobCreateIndex && job.Wants(name) == surge.Counts[name].Raised
	})
}

// SurgeChanges is how a job differs from the version before its surge.
type SurgeChanges struct {
	// Foreign is set if anything differs that the surge did not change.
	Foreign bool
	// Policy is set if the surge's reschedule policy is in force.
	Policy bool
}

// bookkeeping are the fields in which two versions of one specification differ.
var bookkeeping = []string{"Version", "VersionTag", "SubmitTime", "ModifyIndex", "JobModifyIndex", "Stable", "Status", "StatusDescription", "NomadTokenID"}

// CompareSurged compares a job's current version with the one before its surge,
// both with all their fields. A version number cannot tell whose a version is: a
// process may die before its write, and somebody else make the next.
func CompareSurged(base, current map[string]json.RawMessage, surge model.Surge, policy json.RawMessage) SurgeChanges {
	var before, now []map[string]json.RawMessage
	if json.Unmarshal(base["TaskGroups"], &before) != nil || json.Unmarshal(current["TaskGroups"], &now) != nil || len(before) != len(now) {
		return SurgeChanges{Foreign: true}
	}
	changes := SurgeChanges{Foreign: differ(base, current, append(bookkeeping, "TaskGroups")...)}
	for i, group := range now {
		var name string
		var count int
		if json.Unmarshal(group["Name"], &name) != nil || json.Unmarshal(group["Count"], &count) != nil {
			return SurgeChanges{Foreign: true}
		}
		var ours []string
		if counts, raised := surge.Counts[name]; raised {
			ours = append(ours, "Count")
			changes.Foreign = changes.Foreign || (count != counts.Original && count != counts.Raised)
			if sameJSON(group["ReschedulePolicy"], policy) && !sameJSON(before[i]["ReschedulePolicy"], policy) {
				ours = append(ours, "ReschedulePolicy")
				changes.Policy = true
			}
		}
		changes.Foreign = changes.Foreign || differ(before[i], group, ours...)
	}
	return changes
}

func differ(a, b map[string]json.RawMessage, except ...string) bool {
	for _, field := range slices.Concat(slices.Collect(maps.Keys(a)), slices.Collect(maps.Keys(b))) {
		if !slices.Contains(except, field) && !sameJSON(a[field], b[field]) {
			return true
		}
	}
	return false
}

// sameJSON compares values, of which an empty one equals a missing one: Nomad
// swaps them when it copies or registers a job.
func sameJSON(a, b json.RawMessage) bool { return reflect.DeepEqual(essence(a), essence(b)) }

func essence(text json.RawMessage) any {
	var value any
	_ = json.Unmarshal(text, &value)
	return withoutEmpty(value)
}

func withoutEmpty(value any) any {
	switch typed := value.(type) {
	case map[string]any:
		for key, item := range typed {
			typed[key] = withoutEmpty(item)
		}
		maps.DeleteFunc(typed, func(_ string, item any) bool { return item == nil })
		if len(typed) == 0 {
			return nil
		}
	case []any:
		for i, item := range typed {
			typed[i] = withoutEmpty(item)
		}
		if len(typed) == 0 {
			return nil
		}
	}
	return value
}

// UnfitToScale says why scaling a job would do more than change a count, or is
// empty. Scaling makes a new version of the latest one, and deploys it.
func UnfitToScale(job *model.Job, allocations []*model.Allocation, deployments []*model.Deployment) string {
	if job.Multiregion != nil {
		return "it is a multi-region job"
	}
	deployment := (&judge.JobDetail{Job: job, Deployments: deployments}).Deployment(job.Version)
	if deployment.Active() {
		return ""
	}
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		if a.Live() && a.JobVersion != job.Version && job.Wants(a.TaskGroup) > 0 {
			return fmt.Sprintf("version %d runs, and scaling would deploy version %d again", a.JobVersion, job.Version)
		}
	}
	broken := slices.ContainsFunc(allocations, func(a *model.Allocation) bool { return a.Live() && !a.Healthy() })
	if deployment != nil && deployment.Status == model.DeploymentFailed && broken {
		return fmt.Sprintf("version %d failed to deploy, and scaling would deploy it again", job.Version)
	}
	return ""
}

// Scalable judges whether the deployment of a job's last change is over.
func Scalable(key model.JobKey, detail judge.JobDetail) verdict.Verdict {
	if detail.ActiveDeployment() == nil && detail.Imminent() == nil {
		return verdict.Passed()
	}
	return verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeDeploymentActive, verdict.AboutGroup(key, ""),
		fmt.Sprintf("Job %q cannot be scaled until its deployment ends", key)))
}
