package fit

import "github.com/nomad-ext/nomad-ext/command/internal/model"

// VersionSwap is a move that would replace instances with a version of their job
// that never deployed successfully.
type VersionSwap struct {
	From, To uint64
	// Deployment is To's failed deployment, or nil if Nomad has collected it.
	Deployment *model.Deployment
}

// deploymentOfVersion finds the newest deployment of one version of a job.
func deploymentOfVersion(deployments []*model.Deployment, version uint64) (newest *model.Deployment) {
	for _, d := range deployments {
		if d.JobVersion == version && (newest == nil || d.CreateIndex > newest.CreateIndex) {
			newest = d
		}
	}
	return newest
}

// ReplacementVersion is the version that Nomad gives the replacement of an allocation
// which is behind its job. That is the current one, unless canaries are unpromoted:
// then it is the last that needed no promotion, if its deployment is still kept.
func ReplacementVersion(current *model.Job, a *model.Allocation, hasCanaries bool, deployments []*model.Deployment) uint64 {
	latest := deploymentOfVersion(deployments, current.Version)
	if latest != nil {
		hasCanaries = latest.TaskGroups[a.TaskGroup].AwaitsPromotion()
	}
	if !hasCanaries || a.DeploymentStatus.Canary {
		return current.Version
	}
	var promoted *model.Deployment
	for _, d := range deployments {
		group, has := d.TaskGroups[a.TaskGroup]
		if has && !group.AwaitsPromotion() && (promoted == nil || d.JobVersion > promoted.JobVersion) {
			promoted = d
		}
	}
	switch {
	case promoted != nil:
		return promoted.JobVersion
	case a.Group().Update.MaxParallel == 0:
		// A version that had no deployment needs none to be found again.
		return a.JobVersion
	default:
		return current.Version
	}
}

// SwapOf says whether replacing an allocation at a version would swap it for one that
// failed to deploy, and is nil if not.
func SwapOf(current *model.Job, a *model.Allocation, version uint64, deployments []*model.Deployment) *VersionSwap {
	deployment := deploymentOfVersion(deployments, version)
	failed := deployment != nil && deployment.Status == model.DeploymentFailed
	// A deployment that succeeds marks its version stable, which outlasts it.
	collected := deployment == nil && !current.Stable && current.Group(a.TaskGroup).Update.MaxParallel > 0
	if version == a.JobVersion || (!failed && !collected) {
		return nil
	}
	return &VersionSwap{From: a.JobVersion, To: version, Deployment: deployment}
}
