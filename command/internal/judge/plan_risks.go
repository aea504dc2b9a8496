package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// risks warns of the harm that a drain can do even if everything fits.
func (j *judgement) risks(s PlanSnapshot, goal PlanGoal) {
	for _, group := range s.Groups {
		first := group.Allocations[0]
		deployment := s.Deployments[group.Subject.JobKey()]
		canSurge := SurgeObstacle(first.JobType, group.Spec, len(group.Allocations), deployment != nil) == ""
		surged := canSurge && goal.Surged != nil && goal.Surged(group.Subject.JobKey())
		if first.JobType == model.Service && !surged && !s.hasSurvivor(first) {
			j.downtime(group, goal.Deadline, canSurge)
		}
		j.deploymentRisk(group, deployment)
	}
	for _, a := range slices.SortedFunc(slices.Values(s.Allocations), byAge) {
		if a.Live() && !goal.Drain.Ignores(a) {
			j.allocationRisks(a, s, goal.Deadline)
		}
	}
	j.found.Warnings = append(j.found.Warnings, s.Collector...)
	for _, trial := range s.Trials {
		if len(trial.Preempted) == 0 || len(trial.Failed) > 0 {
			continue
		}
		for _, a := range slices.SortedFunc(slices.Values(trial.Preempted), byAge) {
			j.warn(verdict.CodePreemption, verdict.AboutAllocation(a), j.names.Allocation(a)+" may be preempted to make room, and may find none itself")
		}
		break
	}
}

// downtime warns of a service that would have nothing running. Nomad stops an
// allocation before it starts the replacement, and all that remain at the deadline.
func (j *judgement) downtime(group Displaced, deadline time.Duration, canSurge bool) {
	name := groupName(group.Subject.JobKey(), group.Subject.TaskGroup)
	pace := group.Spec.Migrate
	advice := ""
	if canSurge {
		advice = "; -surge avoids that"
	}
	switch {
	case deadline < 0 || pace.MaxParallel == 0 || len(group.Allocations) <= pace.MaxParallel:
		j.warn(verdict.CodeDowntime, group.Subject, name+" will have no instance running while it moves"+advice)
	case deadline > 0 && deadline < pace.HealthyDeadline:
		j.warn(verdict.CodeDowntime, group.Subject, fmt.Sprintf("%s will have no instance running unless one is healthy elsewhere within the %s deadline", name, deadline))
	}
}

func (j *judgement) deploymentRisk(group Displaced, deployment *model.Deployment) {
	if deployment == nil {
		return
	}
	subject := verdict.AboutGroup(group.Subject.JobKey(), "")
	subject.DeploymentID = deployment.ID
	if slices.ContainsFunc(j.found.Warnings, func(w verdict.Reason) bool { return w.Subject == subject }) {
		return
	}
	if deployment.AwaitsPromotion() {
		j.warn(verdict.CodeAwaitingPromotion, subject, fmt.Sprintf("Job %q has unpromoted canaries, under which Nomad can drop a placement; promote or fail deployment %q first",
			group.Subject.JobKey(), j.names.ID(deployment.ID)))
	} else {
		j.warn(verdict.CodeDeploymentActive, subject, fmt.Sprintf("Job %q has deployment %q %s, which can hold the drain up", group.Subject.JobKey(), j.names.ID(deployment.ID), deployment.Status))
	}
}

func (j *judgement) allocationRisks(a *model.Allocation, s PlanSnapshot, deadline time.Duration) {
	subject := verdict.AboutAllocation(a)
	name := j.names.Allocation(a)
	group := a.Group()
	switch {
	case a.JobType.Finite() && deadline < 0:
		j.warn(verdict.CodeBatchAtRisk, subject, name+" is batch work, which -force kills")
	case a.JobType.Finite() && deadline > 0:
		j.warn(verdict.CodeBatchAtRisk, subject, fmt.Sprintf("%s is batch work, which is killed unless it ends within %s", name, deadline))
	}

	disk := group.EphemeralDisk
	switch {
	case Migrates(a):
		size := fmt.Sprintf("%d MB reserved", disk.SizeMB)
		if bytes, listed := s.DiskBytes[a.ID]; listed {
			size += ", at least " + byteSize(bytes) + " used"
		}
		j.warn(verdict.CodeDiskMigrates, subject, fmt.Sprintf("%s has a disk that migrates (%s)", name, size))
	case disk.Sticky && !a.JobType.PerNode():
		j.warn(verdict.CodeDiskLeftBehind, subject, name+" has a sticky disk without migrate = true, so its data stays behind")
	}

	if shutdown := group.ShutdownTime(); deadline > 0 && shutdown > deadline {
		j.warn(verdict.CodeSlowShutdown, subject, fmt.Sprintf("%s may take %s to stop, which is beyond the %s deadline", name, shutdown, deadline))
	}

	for _, task := range group.Tasks {
		if plugin := task.CSIPluginConfig; plugin != nil && plugin.Type != "node" && !s.hasSurvivor(a) {
			j.warn(verdict.CodeOnlyController, subject, fmt.Sprintf("%s is its job's only controller for CSI plugin %q; volumes cannot be attached while it is down", name, plugin.ID))
		}
	}
}

func (s PlanSnapshot) hasSurvivor(a *model.Allocation) bool {
	return slices.ContainsFunc(s.Elsewhere[a.JobKey()], func(b *model.Allocation) bool { return b.TaskGroup == a.TaskGroup })
}

func byteSize(bytes int64) string {
	if bytes < 1<<20 {
		return verdict.Plural(int(bytes), "byte")
	}
	return fmt.Sprintf("%.1f MB", float64(bytes)/(1<<20))
}
