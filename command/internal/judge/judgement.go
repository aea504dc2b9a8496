// Package judge holds the rules: from evidence and a goal it makes a verdict. It
// does no I/O, reads no clock and prints nothing.
package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// judgement accumulates one verdict.
type judgement struct {
	goal     Goal
	names    verdict.Names
	evidence *Evidence
	found    verdict.Verdict
}

func newJudgement(evidence *Evidence, goal Goal) *judgement {
	return &judgement{goal: goal, names: goal.Names, evidence: evidence}
}

func (j *judgement) add(parts ...verdict.Part) { j.found.Add(parts...) }

func (j *judgement) warn(code verdict.Code, subject verdict.Subject, message string, details ...string) {
	j.found.Warnings = append(j.found.Warnings, verdict.Because(code, subject, message, details...))
}

func (j *judgement) tell(code verdict.Code, subject verdict.Subject, message string) {
	j.found.Events = append(j.found.Events, verdict.Event{Code: code, Subject: subject, Message: message})
}

func (j *judgement) want(want verdict.Want) { j.found.Wants = append(j.found.Wants, want) }

// count records one item of the progress display, made of the given parts.
func (j *judgement) count(parts []verdict.Part) {
	j.found.Items++
	if !slices.ContainsFunc(parts, func(p verdict.Part) bool { return p.State == verdict.Waiting }) {
		j.found.Finished++
	}
}

func waiting(code verdict.Code, subject verdict.Subject, message string, details ...string) verdict.Part {
	return verdict.Part{Reason: verdict.Because(code, subject, message, details...)}
}

func done(subject verdict.Subject, message string) verdict.Part {
	return verdict.Part{Reason: verdict.Reason{Subject: subject, Message: message}, State: verdict.Done}
}

func failed(code verdict.Code, subject verdict.Subject, message string, details ...string) verdict.Part {
	return verdict.Part{Reason: verdict.Because(code, subject, message, details...), State: verdict.Failed}
}

func groupName(job model.JobKey, group string) string {
	return fmt.Sprintf("Group %q of job %q", group, job)
}

func filter[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
