package command

import (
	"cmp"
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// resolve finds the version of each job that was asked about. It also counts the
// periodic and parameterized jobs that came through the pipe, and need no wait.
func (c *JobWaitCommand) resolve(
	ctx context.Context, s wait.Session, args []string,
) (jobs []*model.Job, launchers int, err error) {
	given, err := c.readJobArguments(ctx, args, "", c.evaluations)
	if err != nil {
		return nil, 0, err
	}
	given.noteIgnored(s.Monitor)
	switch {
	case given.count()+given.launchers == 0:
		return nil, 0, usageError("Give at least one job ID, or -eval")
	case c.version != nil && (given.count() != 1 || len(given.evaluations)+given.launchers > 0):
		return nil, 0, usageError("-job-version needs exactly one job ID, and no evaluation")
	}
	evaluated, err := c.jobsOfEvaluations(ctx, s, given.evaluations)
	if err != nil {
		return nil, 0, err
	}
	named, err := c.jobsOfNames(ctx, s, given.names, s.Client.FindJob)
	if err != nil {
		return nil, 0, err
	}
	dispatched, err := c.jobsOfNames(ctx, s, given.dispatched, s.Client.FindDispatchedJob)
	if err != nil {
		return nil, 0, err
	}
	// Dispatching a job that is periodic too registers a periodic one.
	runs := slices.DeleteFunc(slices.Clone(dispatched), (*model.Job).IsParent)
	launchers = given.launchers + len(dispatched) - len(runs)

	// Of two versions of one job, the older is the one that can fail.
	jobs = slices.Concat(evaluated, named, runs)
	slices.SortStableFunc(jobs, func(a, b *model.Job) int {
		return cmp.Or(a.Key().Compare(b.Key()), cmp.Compare(a.Version, b.Version))
	})
	return distinct(jobs, (*model.Job).Key), launchers, nil
}

type jobFinder func(ctx context.Context, name, namespace string) (*model.Job, error)

func (c *JobWaitCommand) jobsOfNames(ctx context.Context, s wait.Session, names []string, find jobFinder) ([]*model.Job, error) {
	jobs := make([]*model.Job, len(names))
	return jobs, cluster.Each(ctx, names, func(ctx context.Context, i int, name string) (err error) {
		jobs[i], err = find(ctx, name, c.namespace)
		if err == nil && c.version != nil {
			jobs[i], err = observe.JobVersion(ctx, s.Client, jobs[i], *c.version)
		}
		return err
	})
}

func (c *JobWaitCommand) jobsOfEvaluations(ctx context.Context, s wait.Session, ids []string) ([]*model.Job, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	evals, err := c.resolveEvaluations(ctx, s, ids)
	if err != nil {
		return nil, err
	}
	// Only the oldest version of each job is waited for, so only that is read.
	slices.SortFunc(evals, func(a, b *model.Evaluation) int {
		return cmp.Compare(cmp.Or(a.JobModifyIndex, a.CreateIndex), cmp.Or(b.JobModifyIndex, b.CreateIndex))
	})
	evals = distinct(evals, (*model.Evaluation).JobKey)
	jobs := make([]*model.Job, len(evals))
	return jobs, cluster.Each(ctx, evals, func(ctx context.Context, i int, eval *model.Evaluation) (err error) {
		jobs[i], err = observe.JobOfEvaluation(ctx, s.Client, eval)
		return err
	})
}
