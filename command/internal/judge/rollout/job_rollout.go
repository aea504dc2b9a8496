package rollout

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxBlamed bounds the allocations that are named for a failed deployment.
const maxBlamed = 10

// rollout judges a service or system job: its version must be fully deployed,
// and healthy now.
func (t *jobJudge) rollout() {
	deployment := t.scheduler.Deployment(t.pinned.Version)
	if deployment != nil && deployment.Status == model.DeploymentFailed {
		if !t.outlived(deployment) {
			t.failedRollout(deployment)
		}
		return
	}
	if part, replaced := t.replacedBy(); replaced {
		t.Add(part)
		return
	}
	canariesOnly := t.until == judge.UntilCanaries && deployment.Active() && hasCanaries(deployment)

	var parts []verdict.Part
	for _, group := range t.pinned.TaskGroups {
		var canaries int
		if deployment.Active() && deployment.TaskGroups[group.Name].AwaitsPromotion() {
			canaries = deployment.TaskGroups[group.Name].DesiredCanaries
		}
		if !canariesOnly || canaries > 0 {
			parts = append(parts, t.groupRollout(group, canaries, deployment.Active())...)
		}
	}
	t.Add(parts...)
	t.Add(judge.Done(t.subject, ""))
	if !canariesOnly {
		t.scheduled()
		t.remainder(deployment, parts)
	}
}

// outdated lists the allocations of other versions that the scheduler has yet to
// replace. runs is set if the pinned version has any.
func (t *jobJudge) outdated(deployment *model.Deployment, runs bool) []*model.Allocation {
	outdated := t.own("", func(a *model.Allocation) bool { return a.Live() && a.JobVersion != t.pinned.Version })
	if t.pinned.Type == model.System && !deployment.Active() {
		// The scheduler leaves a node that is out of service as it is. If the node
		// cannot be read, that is assumed once the version runs anywhere else.
		outdated = judge.Filter(outdated, func(a *model.Allocation) bool {
			host := t.Host(a)
			return inService(host) || (host == nil && !runs)
		})
	}
	return outdated
}

// remainder judges what is left beside the parts of the version's own allocations: its
// deployment, and other versions.
func (t *jobJudge) remainder(deployment *model.Deployment, parts []verdict.Part) {
	outdated := t.outdated(deployment, len(parts) > 0)
	settled := !slices.ContainsFunc(parts, func(p verdict.Part) bool { return p.State != verdict.Done })
	if t.pinned.Type == model.System && settled && len(outdated) == 0 && t.scheduler.Imminent() == nil {
		t.warnOutOfService()
	}
	if settled {
		t.warnMisplaced()
	}
	switch {
	case deployment.Active() && settled && len(outdated) == 0 && t.onlyTimesOut(deployment):
	case deployment.Active() && (t.until != judge.UntilRunning || len(outdated) > 0 || deployment.AwaitsPromotion()):
		t.Add(t.deploying(deployment, parts))
	case len(outdated) == 0:
	case t.pinned.Type == model.System && t.scheduler.Imminent() == nil:
		t.Add(t.Dropped(t.job.State.Key, outdated[0].TaskGroup,
			[]string{t.Names.Allocation(outdated[0]) + " still runs another version"}))
	default:
		t.Add(judge.Waiting(verdict.CodePlacementPending, t.subject,
			fmt.Sprintf("Job %q still has %s of another version", t.job.State.Key,
				verdict.Plural(len(outdated), "allocation"))).DependentIf(true).QuietIf(true))
	}
}

func hasCanaries(deployment *model.Deployment) bool {
	for _, group := range deployment.TaskGroups {
		if group.DesiredCanaries > 0 {
			return true
		}
	}
	return false
}

// failedRollout reports a failed deployment. After an auto-revert the job's
// latest deployment reads "successful", which is why the version is pinned.
func (t *jobJudge) failedRollout(deployment *model.Deployment) {
	subject := t.subject
	subject.DeploymentID = deployment.ID
	if deployment.Reverted() {
		t.Add(judge.Failed(verdict.CodeVersionReverted, subject,
			fmt.Sprintf("%s failed and was reverted: %s", t.name, deployment.StatusDescription)))
	} else {
		t.Add(judge.Failed(verdict.CodeDeploymentFailed, subject,
			fmt.Sprintf("%s failed to deploy: %s", t.name, deployment.StatusDescription), t.wayBack()...))
	}
	bad := t.own("", func(a *model.Allocation) bool {
		return a.JobVersion == t.pinned.Version && (a.ClientStatus == model.ClientFailed || a.Unhealthy())
	})
	for _, a := range bad[max(0, len(bad)-maxBlamed):] {
		t.Found.Traced = append(t.Found.Traced, a)
		if a.ClientStatus == model.ClientFailed {
			t.Add(judge.Failed(verdict.CodeAllocFailed, verdict.AboutAllocation(a),
				t.Names.Allocation(a)+" failed", judge.LastEvents(a)...))
		} else {
			t.Add(judge.Failed(verdict.CodeAllocUnhealthy, verdict.AboutAllocation(a),
				t.Names.Allocation(a)+" was unhealthy", judge.LastEvents(a)...))
		}
	}
	for _, group := range t.pinned.TaskGroups {
		if eval, metric := t.scheduler.Blocked(group.Name); eval != nil && t.current.Version == t.pinned.Version {
			part := t.Blocked(t.job.State.Key, group.Name, metric)
			part.Lapse.After = 0
			t.Add(part)
		}
	}
}

// groupRollout judges one group. While it has unpromoted canaries, they are all
// that it can have.
func (t *jobJudge) groupRollout(group *model.TaskGroup, canaries int, deploying bool) []verdict.Part {
	attempts := t.own(group.Name, func(a *model.Allocation) bool {
		return a.JobVersion == t.pinned.Version && (a.Live() || a.ClientStatus == model.ClientFailed)
	})
	t.Found.Traced = append(t.Found.Traced, attempts...)
	members := judge.Filter(attempts, func(a *model.Allocation) bool {
		return a.DesiredStatus == model.DesiredRun && !t.job.Replaced(a) &&
			t.job.Next(a) == nil && (canaries == 0 || a.DeploymentStatus.Canary)
	})
	if t.pinned.Type == model.System {
		members = judge.Filter(latest(members), t.stillWanted)
	}
	until := judge.UntilHealthy
	if t.until == judge.UntilRunning {
		until = judge.UntilRunning
	}
	var parts []verdict.Part
	for _, a := range members {
		part := t.Follow(t.job, a, judge.Following{Until: until, OwnLimit: true})
		if part.State == verdict.Done && a.DesiredTransition.Migrate {
			part = judge.Waiting(verdict.CodeAllocStopping, part.Subject, t.Names.Allocation(a)+" is about to be moved")
		}
		parts = append(parts, part)
	}

	want := group.Count
	if canaries > 0 {
		want = canaries
	}
	good := judge.Filter(parts, func(p verdict.Part) bool { return p.State == verdict.Done })
	blocked, _ := t.scheduler.Blocked(group.Name)
	switch {
	case t.pinned.Type == model.System && canaries == 0:
		placed := group.Count == 0 || len(t.own("", func(a *model.Allocation) bool { return a.DesiredStatus == model.DesiredRun })) > 0
		return append(parts, t.systemGaps(group, placed)...)
	case len(good) >= want:
		return good
	case len(members) >= want:
		return parts
	case deploying && blocked == nil:
		subject := verdict.AboutGroup(t.job.State.Key, group.Name)
		return append(parts, judge.Waiting(verdict.CodePlacementPending, subject,
			fmt.Sprintf("%s has %d of %d allocations at this version",
				judge.GroupName(t.job.State.Key, group.Name), len(members), want)).DependentIf(true).QuietIf(true))
	default:
		return append(parts, t.vacancy(group.Name))
	}
}

// vacancy judges a group that has too few allocations at this version. One that failed for good
// keeps its place through a version that changes no task, and then no room would help.
func (t *jobJudge) vacancy(group string) verdict.Part {
	part := t.Placement(t.job, group)
	fallen := judge.Filter(t.job.Members(group), func(a *model.Allocation) bool {
		return a.ClientStatus == model.ClientFailed && a.DesiredStatus == model.DesiredRun && a.JobVersion < t.pinned.Version
	})
	if part.Code != verdict.CodePlacementDropped || len(fallen) == 0 {
		return part
	}
	return part.Lapses(t.Goal.PlacementGrace, verdict.Failed, verdict.CodeAllocFailed,
		t.Names.Allocation(fallen[0])+" failed under an earlier version of its job, and Nomad does not replace it")
}

// stillWanted leaves out a system allocation that failed on a node which has
// since left service: Nomad never tidies those.
func (t *jobJudge) stillWanted(a *model.Allocation) bool {
	return a.Live() || t.Host(a) == nil || inService(t.Host(a))
}

func inService(node *model.Node) bool { return node != nil && node.Eligible() && !node.Unreachable() }

// deploying is the part for an active deployment. A failed allocation does not
// end the wait for it, since only its end tells whether the job is reverted.
func (t *jobJudge) deploying(deployment *model.Deployment, parts []verdict.Part) verdict.Part {
	subject := t.subject
	name := fmt.Sprintf("Deployment %q of job %q", t.Names.ID(deployment.ID), t.job.State.Key)
	subject.DeploymentID = deployment.ID
	manual := false
	for _, group := range deployment.TaskGroups {
		manual = manual || (group.AwaitsPromotion() && !group.AutoPromote)
	}
	switch {
	case manual && !slices.ContainsFunc(parts, func(p verdict.Part) bool { return p.State != verdict.Done }):
		return judge.Waiting(verdict.CodeAwaitingPromotion, subject, name+" has healthy canaries and awaits promotion",
			fmt.Sprintf("To promote it, run: nomad deployment promote -namespace=%s %s",
				t.job.State.Key.Namespace, deployment.ID)).AsNotable().DependentIf(true)
	case deployment.Status == model.DeploymentPaused:
		return judge.Waiting(verdict.CodeDeploymentActive, subject, name+" is paused",
			fmt.Sprintf("To go on, run: nomad deployment resume -namespace=%s %s",
				t.job.State.Key.Namespace, deployment.ID)).AsNotable().DependentIf(true)
	}
	givenUp := slices.ContainsFunc(parts, func(p verdict.Part) bool {
		return p.Code == verdict.CodeRescheduleLimit || (p.Lapse != nil && p.Lapse.Code != verdict.CodeAllocUnhealthy)
	})
	return judge.Waiting(verdict.CodeDeploymentActive, subject,
		fmt.Sprintf("%s is %s", name, deployment.Status)).DependentIf(givenUp)
}
