package fit

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// groupRisks warns of the harm that moving a group can do even if it fits.
func (j *planJudge) groupRisks(group Displaced, fit Group) {
	job := group.Subject.JobKey()
	first := group.Allocations[0]
	deployment := j.seen.Deployments[job]
	canSurge := budget.SurgeObstacle(first.JobType, group.Spec, len(group.Allocations), deployment != nil) == ""
	surged := canSurge && j.planGoal.terms(group).Surge
	switch {
	case fit.Status == Pinned:
		j.Warn(verdict.CodeDowntime, group.Subject,
			fmt.Sprintf("%s is pinned: %s will be down until the node is back, unless Nomad finds another",
				judge.GroupName(job, fit.TaskGroup), verdict.Plural(fit.Count, "instance")), fit.Reasons...)
	case first.JobType == model.Service && !surged && !group.Survives:
		// An extra instance would run on another node's volume, beside the real one.
		advisable := canSurge && fit.Status != DoesNotFit && len(first.WrittenVolumes()) == 0
		j.downtime(group, j.planGoal.Deadline, advisable)
	}
	j.deploymentRisk(group, deployment)
}

// otherRisks warns of what concerns single allocations, moved or not.
func (j *planJudge) otherRisks() {
	for _, a := range slices.SortedFunc(slices.Values(j.seen.Allocations), judge.ByAge) {
		if a.Live() && !j.planGoal.Drain.Ignores(a) {
			j.allocationRisks(a)
		}
	}
	j.Found.Warnings = append(j.Found.Warnings, VolumesLeftBehind(j.seen.Allocations)...)
	for _, trial := range j.seen.Trials {
		if len(trial.Preempted) == 0 || !j.passed(trial) {
			continue
		}
		for _, a := range slices.SortedFunc(slices.Values(trial.Preempted), judge.ByAge) {
			j.Warn(verdict.CodePreemption, verdict.AboutAllocation(a),
				j.Names.Allocation(a)+" may be preempted to make room")
		}
		break
	}
}

// downtime warns of a service that would have nothing running. Nomad stops an
// allocation before it starts the replacement, and all that remain at the deadline.
func (j *planJudge) downtime(group Displaced, deadline time.Duration, adviseSurge bool) {
	name := judge.GroupName(group.Subject.JobKey(), group.Subject.TaskGroup)
	pace := group.Spec.Migrate
	var advice []string
	if adviseSurge {
		advice = consent.Surge.Advice("start an extra instance first", group.Subject.JobKey())
	}
	switch {
	case deadline < 0 || pace.MaxParallel == 0 || len(group.Allocations) <= pace.MaxParallel:
		j.Warn(verdict.CodeDowntime, group.Subject, name+" will have no instance running while it moves", advice...)
	case deadline > 0 && deadline < pace.HealthyDeadline && !j.planGoal.Guarded:
		j.Warn(verdict.CodeDowntime, group.Subject,
			fmt.Sprintf("%s will have no instance running unless one is healthy elsewhere within the %s deadline", name, deadline))
	}
}

func (j *planJudge) deploymentRisk(group Displaced, deployment *model.Deployment) {
	if deployment == nil {
		return
	}
	subject := verdict.AboutGroup(group.Subject.JobKey(), "")
	subject.DeploymentID = deployment.ID
	if slices.ContainsFunc(j.Found.Warnings, func(w verdict.Reason) bool { return w.Subject == subject }) {
		return
	}
	if deployment.AwaitsPromotion() {
		j.Warn(verdict.CodeAwaitingPromotion, subject,
			fmt.Sprintf("Job %q has unpromoted canaries, under which Nomad can drop a placement; promote or fail deployment %q first",
				group.Subject.JobKey(), j.Names.ID(deployment.ID)))
	} else {
		j.Warn(verdict.CodeDeploymentActive, subject, fmt.Sprintf("Job %q has deployment %q %s, which can hold the drain up",
			group.Subject.JobKey(), j.Names.ID(deployment.ID), deployment.Status))
	}
}

func (j *planJudge) allocationRisks(a *model.Allocation) {
	deadline := j.planGoal.Deadline
	subject := verdict.AboutAllocation(a)
	name := j.Names.Allocation(a)
	group := a.Group()
	switch {
	case j.planGoal.Drain.MustFinish(a) && deadline > 0:
		j.Warn(verdict.CodeBatchAtRisk, subject,
			fmt.Sprintf("%s is batch work, which is left to finish; the drain gives up if that takes over %s", name, deadline))
	case a.JobType.Finite() && deadline < 0:
		j.Warn(verdict.CodeBatchAtRisk, subject, name+" is batch work, which -force kills")
	case a.JobType.Finite() && deadline > 0:
		j.Warn(verdict.CodeBatchAtRisk, subject,
			fmt.Sprintf("%s is batch work, which is killed unless it ends within %s", name, deadline))
	}

	disk := group.EphemeralDisk
	switch {
	case judge.Migrates(a):
		j.migratingDisk(a)
	case disk.Sticky && a.JobType == model.Service && (j.planGoal.Drain.MayKill || j.planGoal.Drain.Consent.Of(a).Disposable):
		// LocalData refuses any other.
		j.Warn(verdict.CodeDiskLeftBehind, subject, name+" has a sticky disk without migrate = true, so its data stays behind")
	}

	if shutdown := group.ShutdownTime(); deadline > 0 && shutdown > deadline {
		j.Warn(verdict.CodeSlowShutdown, subject,
			fmt.Sprintf("%s may take %s to stop, which is beyond the %s deadline", name, shutdown, deadline))
	}

	// A job that runs on each node has no line in the plan that could be unsure.
	if a.JobType.PerNode() {
		for _, doubt := range j.controllerDoubts(a, false) {
			j.Found.Warnings = append(j.Found.Warnings, doubt.warning)
			j.unsure(verdict.Because(verdict.CodeFitUnsure, verdict.AboutGroup(a.JobKey(), a.TaskGroup), name+" cannot move", doubt.brief))
		}
	}
}

// migratingDisk tells of a disk that will be copied, and how much of it was seen.
func (j *planJudge) migratingDisk(a *model.Allocation) {
	listing := j.seen.Disks[a.ID]
	size := fmt.Sprintf("%d MB reserved", a.Group().EphemeralDisk.SizeMB)
	var notes []string
	switch {
	case listing.Usable():
		for _, o := range storage.Obstacles(a.Group(), listing) {
			if o.Passing(listing) {
				notes = append(notes, fmt.Sprintf("Its database must stop within its kill_timeout, so as to remove the socket %q", o.Path))
			}
		}
		var bytes int64
		for _, file := range storage.DataFiles(a.Group(), listing) {
			bytes += listing.Files[file].Size
		}
		size += ", at least " + verdict.ByteSize(bytes) + " used"
		if listing.Partial {
			notes = append(notes, "Only part of it was searched for what would break the copy")
		}
	case listing != nil:
		notes = []string{fmt.Sprintf("It was not searched for what would break the copy, because %s", listing.Fault)}
	}
	j.Warn(verdict.CodeDiskMigrates, verdict.AboutAllocation(a),
		fmt.Sprintf("%s has a disk that migrates (%s)", j.Names.Allocation(a), size), notes...)
}

// hasSibling reports whether an allocation's group has one whose tasks run on another node.
func (s Snapshot) hasSibling(a *model.Allocation) bool {
	return slices.ContainsFunc(s.Elsewhere[a.JobKey()], func(b *model.Allocation) bool {
		return b.TaskGroup == a.TaskGroup && judge.TasksUp(b, a.Group())
	})
}
