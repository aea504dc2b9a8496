package model

import "strings"

// DeploymentStatus is a deployment's status.
type DeploymentStatus string

// The deployment statuses that decisions depend on.
const (
	DeploymentPaused     DeploymentStatus = "paused"
	DeploymentSuccessful DeploymentStatus = "successful"
	DeploymentFailed     DeploymentStatus = "failed"
	DeploymentCancelled  DeploymentStatus = "cancelled"
)

// Deployment is the rollout of one job version.
type Deployment struct {
	ID                string
	Namespace         string
	JobID             string
	JobVersion        uint64
	JobCreateIndex    uint64
	Status            DeploymentStatus
	StatusDescription string
	TaskGroups        map[string]DeploymentGroup
	CreateIndex       uint64
	ModifyIndex       uint64
}

// DeploymentGroup is one group's share of a deployment.
type DeploymentGroup struct {
	AutoRevert      bool
	AutoPromote     bool
	Promoted        bool
	DesiredCanaries int
}

// Active reports whether the deployment exists and has not ended.
func (d *Deployment) Active() bool {
	return d != nil && d.Status != DeploymentSuccessful && d.Status != DeploymentFailed && d.Status != DeploymentCancelled
}

// AwaitsPromotion reports whether the group's canaries are yet to be promoted.
func (g DeploymentGroup) AwaitsPromotion() bool { return g.DesiredCanaries > 0 && !g.Promoted }

// AwaitsPromotion reports whether any canaries are yet to be promoted.
func (d *Deployment) AwaitsPromotion() bool {
	for _, group := range d.TaskGroups {
		if group.AwaitsPromotion() {
			return true
		}
	}
	return false
}

// Reverts reports whether the deployment's failure would bring an older version back.
func (d *Deployment) Reverts() bool {
	for _, group := range d.TaskGroups {
		if group.AutoRevert {
			return true
		}
	}
	return false
}

// RanOutOfTime reports whether Nomad failed the deployment for lack of healthy
// allocations, and left its version in place. An operator's failure reads otherwise.
func (d *Deployment) RanOutOfTime() bool {
	byNomad := strings.HasPrefix(d.StatusDescription, "Failed due to progress deadline") ||
		strings.HasPrefix(d.StatusDescription, "Failed due to unhealthy allocations")
	return d.Status == DeploymentFailed && byNomad && !d.Reverted()
}

// Reverted reports whether the deployment failed, and Nomad went back to an older version.
func (d *Deployment) Reverted() bool { return strings.Contains(d.StatusDescription, "- rolling back") }

// Replaces reports whether a deployment, which may be nil, can stop an allocation at any
// moment for being outdated.
func (d *Deployment) Replaces(a *Allocation) bool {
	if !d.Active() || d.Status == DeploymentPaused {
		return false
	}
	share := d.TaskGroups[a.TaskGroup]
	byHand := share.AwaitsPromotion() && !share.AutoPromote
	return a.Live() && a.JobVersion < d.JobVersion && !byHand
}
