package observe

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// shownChildren bounds the list of a parent's recent children.
const shownChildren = 10

// JobVersion finds one version of a job, given its current one.
func JobVersion(ctx context.Context, client *cluster.Client, current *model.Job, version uint64) (*model.Job, error) {
	missing := fmt.Sprintf("Job %q has no version %d; its current one is %d", current.Key(), version, current.Version)
	return findVersion(ctx, client, current, func(job *model.Job) bool { return job.Version == version }, missing)
}

// JobOfEvaluation finds the version of a job that an evaluation was made for.
func JobOfEvaluation(ctx context.Context, client *cluster.Client, eval *model.Evaluation) (*model.Job, error) {
	current, err := client.ResolveJob(ctx, eval.JobID, eval.Namespace)
	if err != nil {
		return nil, err
	}
	index := cmp.Or(eval.JobModifyIndex, eval.CreateIndex)
	missing := fmt.Sprintf("The version of job %q that evaluation %q was made for is no longer kept",
		current.Key(), model.Short(eval.ID))
	return findVersion(ctx, client, current, func(job *model.Job) bool { return job.JobModifyIndex <= index }, missing)
}

// findVersion gives the newest version that fits.
func findVersion(
	ctx context.Context, client *cluster.Client, current *model.Job, fits func(*model.Job) bool, missing string,
) (*model.Job, error) {
	if fits(current) {
		return current, nil
	}
	versions, err := client.JobVersions(ctx, current.Key())
	if err != nil {
		return nil, err
	}
	slices.SortFunc(versions, func(a, b *model.Job) int { return cmp.Compare(b.Version, a.Version) })
	if i := slices.IndexFunc(versions, fits); i >= 0 {
		return versions[i], nil
	}
	return nil, verdict.Because(verdict.CodeNotFound, verdict.AboutGroup(current.Key(), ""), missing)
}

// JobTarget pairs a job with what to wait for, or says why that can never come.
func JobTarget(ctx context.Context, client *cluster.Client, job *model.Job, until judge.Until) (rollout.JobTarget, error) {
	target := rollout.JobTarget{Job: job, Until: cmp.Or(until, rollout.DefaultUntil(job.Type))}
	subject := verdict.AboutGroup(job.Key(), "")
	if job.IsParent() {
		return target, verdict.Because(verdict.CodeJobIsParent, subject,
			fmt.Sprintf("Job %q only launches other jobs; wait for one of those", job.Key()), children(ctx, client, job)...)
	}
	if !target.Until.Suits(job.Type) {
		return target, verdict.Because(verdict.CodeUnreachableState, subject,
			fmt.Sprintf("Job %q is a %s job, for which -until=%s has no meaning; use -until=%s",
				job.Key(), job.Type, until, rollout.DefaultUntil(job.Type)))
	}
	return target, nil
}

func children(ctx context.Context, client *cluster.Client, parent *model.Job) []string {
	jobs, err := client.ListJobs(ctx, parent.ID+"/", parent.Namespace, 0)
	if err != nil {
		return []string{err.Error()}
	}
	slices.SortFunc(jobs, func(a, b *cluster.JobStub) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
	var lines []string
	for _, job := range jobs {
		if job.ParentID == parent.ID && len(lines) < shownChildren {
			lines = append(lines, fmt.Sprintf("%s (%s)", job.ID, job.Status))
		}
	}
	if len(lines) == 0 {
		return []string{"It has no children at present"}
	}
	return lines
}
