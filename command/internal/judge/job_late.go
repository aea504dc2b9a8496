package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// outlived judges a version whose deployment ran out of time, if all of it has been
// placed and is healthy now, or is proving so. It reports whether it did.
func (t *jobJudge) outlived(deployment *model.Deployment) bool {
	_, replaced := t.replacedBy()
	outdated := t.own("", func(a *model.Allocation) bool { return a.Live() && a.JobVersion != t.pinned.Version })
	if !deployment.RanOutOfTime() || deployment.AwaitsPromotion() || replaced || len(outdated) > 0 {
		return false
	}
	trial := *t
	trial.judgement = newJudgement(t.evidence, t.goal)
	trial.until = UntilHealthy
	var parts []verdict.Part
	for _, group := range t.pinned.TaskGroups {
		parts = append(parts, trial.groupRollout(group, 0, false)...)
	}
	t.found.Wants = append(t.found.Wants, trial.found.Wants...)
	if slices.ContainsFunc(parts, func(p verdict.Part) bool { return p.State != verdict.Done && !recovering(p) }) {
		return false
	}
	t.add(parts...)
	t.add(done(t.subject, ""))
	t.scheduled()
	t.found.Traced = append(t.found.Traced, trial.found.Traced...)
	t.found.Warnings = append(t.found.Warnings, trial.found.Warnings...)
	if !slices.ContainsFunc(parts, recovering) {
		subject := t.subject
		subject.DeploymentID = deployment.ID
		t.warn(verdict.CodeHealthyLate, subject, fmt.Sprintf("%s is healthy now, though its deployment had failed", t.name), deployment.StatusDescription)
	}
	return true
}

// onlyTimesOut reports whether all that is left of an active deployment is to fail
// at its progress deadline, with no effect, over an allocation that was late.
func (t *jobJudge) onlyTimesOut(deployment *model.Deployment) bool {
	late := t.own("", func(a *model.Allocation) bool { return a.Live() && a.Unhealthy() })
	return t.until != UntilRunning && len(late) > 0 && !deployment.Reverts() && !deployment.AwaitsPromotion()
}
