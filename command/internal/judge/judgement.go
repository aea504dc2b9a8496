// Package judge holds the rules: from evidence and a goal it makes a verdict. It
// does no I/O, reads no clock and prints nothing. Here are health, lineage and what
// all rules share; the packages below it each have one subject.
package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Judgement accumulates one verdict.
type Judgement struct {
	Goal     Goal
	Names    verdict.Names
	Evidence *Evidence
	Found    verdict.Verdict
}

// NewJudgement begins an empty verdict. A rule that wants nothing needs no evidence.
func NewJudgement(evidence *Evidence, goal Goal) *Judgement {
	return &Judgement{Goal: goal, Names: goal.Names, Evidence: evidence}
}

func (j *Judgement) Add(parts ...verdict.Part) { j.Found.Add(parts...) }

func (j *Judgement) Warn(code verdict.Code, subject verdict.Subject, message string, details ...string) {
	j.Found.Warnings = append(j.Found.Warnings, verdict.Because(code, subject, message, details...))
}

func (j *Judgement) Tell(code verdict.Code, subject verdict.Subject, message string) {
	j.Found.Events = append(j.Found.Events, verdict.Event{Code: code, Subject: subject, Message: message})
}

// Want asks for evidence, with which the judgement is made again.
func (j *Judgement) Want(want verdict.Want) { j.Found.Wants = append(j.Found.Wants, want) }

// Count records one item of the progress display, made of the given parts.
func (j *Judgement) Count(parts []verdict.Part) {
	j.Found.Items++
	if !slices.ContainsFunc(parts, func(p verdict.Part) bool { return p.State == verdict.Waiting }) {
		j.Found.Finished++
	}
}

// Waiting, Done and Failed make a part in that state.
func Waiting(code verdict.Code, subject verdict.Subject, message string, details ...string) verdict.Part {
	return verdict.Part{Reason: verdict.Because(code, subject, message, details...)}
}

func Done(subject verdict.Subject, message string) verdict.Part {
	return verdict.Part{Reason: verdict.Reason{Subject: subject, Message: message}, State: verdict.Done}
}

func Failed(code verdict.Code, subject verdict.Subject, message string, details ...string) verdict.Part {
	return verdict.Part{Reason: verdict.Because(code, subject, message, details...), State: verdict.Failed}
}

func GroupName(job model.JobKey, group string) string {
	return fmt.Sprintf("Group %q of job %q", group, job)
}

func Filter[T any](items []T, keep func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// GroupOf is the subject for an allocation's task group.
func GroupOf(a *model.Allocation) verdict.Subject { return verdict.AboutGroup(a.JobKey(), a.TaskGroup) }
