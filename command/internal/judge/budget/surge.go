package budget

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// SurgeObstacle says why a group cannot have extra instances, or is empty.
func SurgeObstacle(jobType model.JobType, group *model.TaskGroup, extra int, deploying bool) string {
	switch {
	case jobType != model.Service:
		return fmt.Sprintf("it is a %s job, and only services surge", jobType)
	case group.EphemeralDisk.Migrate:
		return "it has a migrating disk, which an extra instance would not have"
	case group.Scaling != nil && group.Scaling.Enabled:
		return "its autoscaling policy is enabled, and would undo the change"
	case group.Scaling != nil && group.Count+extra > group.Scaling.Max:
		return fmt.Sprintf("it needs a count of %d, and its scaling maximum is %d", group.Count+extra, group.Scaling.Max)
	case deploying:
		return "it has an active deployment"
	}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		volume := group.Volumes[name]
		switch {
		case volume.PerAlloc:
			return fmt.Sprintf("its volume %q is per allocation", name)
		case !volume.ReadOnly && (volume.AccessMode == "single-node-writer" || strings.HasSuffix(volume.AccessMode, "single-writer")):
			return fmt.Sprintf("its volume %q takes a single writer", name)
		}
	}
	return ""
}

// Confirming reports whether a job's deployment only has the instances that ran before it
// prove their health again, as after a count was put back. That is soon over.
func Confirming(deployment *model.Deployment, allocations []*model.Allocation) bool {
	if !deployment.Active() || deployment.Status == model.DeploymentPaused {
		return false
	}
	return !slices.ContainsFunc(allocations, func(a *model.Allocation) bool {
		return a.Live() && (a.JobVersion != deployment.JobVersion || a.CreateIndex >= deployment.CreateIndex)
	})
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
