package rollout

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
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
	trial.Judgement = judge.NewJudgement(t.Evidence, t.Goal)
	trial.until = judge.UntilHealthy
	var parts []verdict.Part
	for _, group := range t.pinned.TaskGroups {
		parts = append(parts, trial.groupRollout(group, 0, false)...)
	}
	t.Found.Wants = append(t.Found.Wants, trial.Found.Wants...)
	if slices.ContainsFunc(parts, func(p verdict.Part) bool { return p.State != verdict.Done && !judge.Recovering(p) }) {
		return false
	}
	t.Add(parts...)
	t.Add(judge.Done(t.subject, ""))
	t.scheduled()
	t.Found.Traced = append(t.Found.Traced, trial.Found.Traced...)
	t.Found.Warnings = append(t.Found.Warnings, trial.Found.Warnings...)
	if !slices.ContainsFunc(parts, judge.Recovering) {
		subject := t.subject
		subject.DeploymentID = deployment.ID
		t.Warn(verdict.CodeHealthyLate, subject,
			fmt.Sprintf("%s is healthy now, though its deployment had failed", t.name), deployment.StatusDescription)
	}
	return true
}

// onlyTimesOut reports whether all that is left of an active deployment is to fail
// at its progress deadline, with no effect, over an allocation that was late.
func (t *jobJudge) onlyTimesOut(deployment *model.Deployment) bool {
	late := t.own("", func(a *model.Allocation) bool { return a.Live() && a.Unhealthy() })
	return t.until != judge.UntilRunning && len(late) > 0 && !deployment.Reverts() && !deployment.AwaitsPromotion()
}
