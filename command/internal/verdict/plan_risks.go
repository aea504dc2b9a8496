package verdict

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// risks warns of the harm that a drain can do even if everything fits.
func (j *judge) risks(s PlanSnapshot, goal PlanGoal) {
	for _, group := range s.Groups {
		first, deployment := group.Allocations[0], s.Deployments[group.JobKey()]
		canSurge := SurgeObstacle(first.JobType, group.Spec, len(group.Allocations), deployment != nil) == ""
		surged := canSurge && goal.Surged != nil && goal.Surged(group.JobKey())
		if first.JobType == model.Service && !surged && !s.hasSurvivor(first) {
			j.downtime(group, goal.Deadline, canSurge)
		}
		j.deploymentRisk(group, deployment)
	}
	for _, a := range slices.SortedFunc(slices.Values(s.Allocations), byAge) {
		if a.Live() && !goal.Ignores(a) {
			j.allocationRisks(a, s, goal.Deadline)
		}
	}
	j.Warnings = append(j.Warnings, s.Collector...)
	for _, trial := range s.Trials {
		if len(trial.Preempted) == 0 || len(trial.Failed) > 0 {
			continue
		}
		for _, a := range slices.SortedFunc(slices.Values(trial.Preempted), byAge) {
			j.warn(CodePreemption, AboutAllocation(a), j.Allocation(a)+" may be preempted to make room, and may find none itself")
		}
		break
	}
}

// downtime warns of a service that would have nothing running. Nomad stops an
// allocation before it starts the replacement, and all that remain at the deadline.
func (j *judge) downtime(group Displaced, deadline time.Duration, canSurge bool) {
	name, pace, advice := groupName(group.JobKey(), group.TaskGroup), group.Spec.Migrate, ""
	if canSurge {
		advice = "; -surge avoids that"
	}
	switch {
	case deadline < 0 || pace.MaxParallel == 0 || len(group.Allocations) <= pace.MaxParallel:
		j.warn(CodeDowntime, group.Subject, name+" will have no instance running while it moves"+advice)
	case deadline > 0 && deadline < pace.HealthyDeadline:
		j.warn(CodeDowntime, group.Subject, fmt.Sprintf("%s will have no instance running unless one is healthy elsewhere within the %s deadline", name, deadline))
	}
}

func (j *judge) deploymentRisk(group Displaced, deployment *model.Deployment) {
	if deployment == nil {
		return
	}
	subject := AboutGroup(group.JobKey(), "")
	subject.DeploymentID = deployment.ID
	if slices.ContainsFunc(j.Warnings, func(w Reason) bool { return w.Subject == subject }) {
		return
	}
	if deployment.AwaitsPromotion() {
		j.warn(CodeAwaitingPromotion, subject, fmt.Sprintf("Job %q has unpromoted canaries, under which Nomad can drop a placement; promote or fail deployment %q first",
			group.JobKey(), j.ID(deployment.ID)))
	} else {
		j.warn(CodeDeploymentActive, subject, fmt.Sprintf("Job %q has deployment %q %s, which can hold the drain up", group.JobKey(), j.ID(deployment.ID), deployment.Status))
	}
}

func (j *judge) allocationRisks(a *model.Allocation, s PlanSnapshot, deadline time.Duration) {
	subject, name, group := AboutAllocation(a), j.Allocation(a), a.Group()
	switch {
	case a.JobType.Finite() && deadline < 0:
		j.warn(CodeBatchAtRisk, subject, name+" is batch work, which -force kills")
	case a.JobType.Finite() && deadline > 0:
		j.warn(CodeBatchAtRisk, subject, fmt.Sprintf("%s is batch work, which is killed unless it ends within %s", name, deadline))
	}

	switch disk := group.EphemeralDisk; {
	case Migrates(a):
		size := fmt.Sprintf("%d MB reserved", disk.SizeMB)
		if bytes, listed := s.DiskBytes[a.ID]; listed {
			size += ", at least " + byteSize(bytes) + " used"
		}
		j.warn(CodeDiskMigrates, subject, fmt.Sprintf("%s has a disk that migrates (%s)", name, size))
	case disk.Sticky && !a.JobType.PerNode():
		j.warn(CodeDiskLeftBehind, subject, name+" has a sticky disk without migrate = true, so its data stays behind")
	}

	if shutdown := group.ShutdownTime(); deadline > 0 && shutdown > deadline {
		j.warn(CodeSlowShutdown, subject, fmt.Sprintf("%s may take %s to stop, which is beyond the %s deadline", name, shutdown, deadline))
	}

	for _, task := range group.Tasks {
		if plugin := task.CSIPluginConfig; plugin != nil && plugin.Type != "node" && !s.hasSurvivor(a) {
			j.warn(CodeOnlyController, subject, fmt.Sprintf("%s is its job's only controller for CSI plugin %q; volumes cannot be attached while it is down", name, plugin.ID))
		}
	}
}

func (s PlanSnapshot) hasSurvivor(a *model.Allocation) bool {
	return slices.ContainsFunc(s.Elsewhere[a.JobKey()], func(b *model.Allocation) bool { return b.TaskGroup == a.TaskGroup })
}

func byteSize(bytes int64) string {
	if bytes < 1<<20 {
		return Plural(int(bytes), "byte")
	}
	return fmt.Sprintf("%.1f MB", float64(bytes)/(1<<20))
}
