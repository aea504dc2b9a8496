package budget

import (
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// standingOf applies the one rule of health to an allocation.
func standingOf(j *judge.Judgement, a *model.Allocation) Instance {
	seen := judge.Serving(j.Evidence, a, j.Goal)
	j.Found.Wants = append(j.Found.Wants, seen.Verdict.Wants...)
	j.Found.Warnings = append(j.Found.Warnings, seen.Verdict.Warnings...)
	instance := Instance{ID: a.ID, Why: seen.Verdict.Parts[0]}
	switch {
	case seen.State == judge.Serves:
		instance.Standing = Serving
	case instance.Why.Code == verdict.CodeAgentQuiet:
		// Tasks outlive their agent, so it may well serve.
	case seen.State == judge.Down:
		instance.Standing = Idle
		instance.Sick = true
	case seen.State == judge.Starting && instance.Why.Code == verdict.CodeAllocPending:
		instance.Standing = Idle
	}
	return instance
}

// failingChecks names an allocation's checks that fail now.
func failingChecks(j *judge.Judgement, a *model.Allocation) []string {
	seen := judge.Serving(j.Evidence, a, j.Goal)
	j.Found.Wants = append(j.Found.Wants, seen.Verdict.Wants...)
	return seen.Failing
}
