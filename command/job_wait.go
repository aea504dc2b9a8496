package command

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/logs"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// JobWaitCommand waits for the true outcome of jobs.
type JobWaitCommand struct {
	Meta
	evaluations []string
	// version is nil unless -job-version was given.
	version *uint64
	logs    logs.Options
	results jobResults
}

// Name is the command's name.
func (c *JobWaitCommand) Name() string { return "job-wait" }

// Synopsis is the command's line in the general help.
func (c *JobWaitCommand) Synopsis() string {
	return "Wait for jobs to complete or to be deployed and healthy"
}

// Help is the command's own help.
func (c *JobWaitCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *JobWaitCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *JobWaitCommand) AutocompleteArgs() complete.Predictor {
	return c.predict(c, c.findJobs(model.DefaultNamespace))
}

func (c *JobWaitCommand) manual() manual {
	return manual{
		arguments: "<job>... | -",
		description: `Waits until batch jobs have succeeded, or until the current version of service
and system jobs is fully deployed and healthy. It attaches to a job that is
running or long finished. On failure it shows why each task failed, and its last output.

With "-", it reads job IDs from standard input, or the output of "nomad job run",
"job dispatch" or "job periodic force" with -detach.`,
		acl: "read-job in the job's namespace, and read-logs to show output.",
		examples: `
nomad job run -detach web.nomad.hcl | nomad-ext job-wait -timeout=10m -
nomad job dispatch -detach migrate | nomad-ext job-wait -logs -
nomad-ext job-wait -until=canaries web && nomad job promote web`,
	}
}

func (c *JobWaitCommand) declare(f *flagSet) {
	choice(f, &c.goal.Until, "until", "", "What to wait for. Default: complete for batch and sysbatch jobs, healthy for others.",
		judge.UntilComplete, judge.UntilHealthy, judge.UntilCanaries, judge.UntilRunning, judge.UntilStopped)
	f.list(&c.evaluations, "eval", "id", "Wait for the job and version that this evaluation was made for.", c.predict(c, c.findEvaluations))
	f.custom(flagInfo{name: "job-version", value: "n", usage: "Wait for this version, rather than the one that is current at the start."}, func(text string) error {
		version, err := strconv.ParseUint(strings.TrimSpace(text), 10, 64)
		c.version = &version
		if err != nil {
			return errors.New("give a version number")
		}
		return nil
	})
	declareLogs(f, &c.logs)
	c.declareGrace(f, defaultGrace)
	c.declareFollowing(f)
	c.declareGeneral(f)
}

// Run runs the command.
func (c *JobWaitCommand) Run(args []string) int {
	c.results = jobResults{Jobs: []jobResult{}, Allocations: []judge.AllocationResult{}, Logs: []logs.Tail{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *JobWaitCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	jobs, err := c.resolve(ctx, s, args)
	if err != nil {
		return v, err
	}
	targets := make([]judge.JobTarget, len(jobs))
	for i, j := range jobs {
		targets[i], err = observe.JobTarget(ctx, s.Client, j, c.goal.Until)
		if err != nil {
			return v, err
		}
	}
	for _, target := range targets {
		s.Monitor.Heading(fmt.Sprintf("Waiting for version %d of job %q: %s", target.Job.Version, target.Job.Key(), target.Until))
	}
	v, c.results.Logs = logs.Wait(ctx, s, c.logs, observe.Jobs(targets, c.goal))
	c.results.Allocations = judge.Results(v)
	for _, target := range targets {
		j := target.Job
		c.results.Jobs = append(c.results.Jobs, jobResult{j.Namespace, j.ID, j.Type, j.Version, target.Until, v.About(j.Key()).State(true)})
	}
	return v, nil
}

// resolve finds the version of each job that was asked about.
func (c *JobWaitCommand) resolve(ctx context.Context, s wait.Session, args []string) ([]*model.Job, error) {
	given, err := c.readArguments(ctx, args, "")
	if err != nil {
		return nil, err
	}
	evaluations := slices.Concat(c.evaluations, given.evaluations)
	if len(given.dispatched) > len(given.evaluations) {
		// A dispatch that reuses a job, or makes a periodic one, has no evaluation.
		given.names = append(given.names, given.dispatched...)
	}
	switch {
	case len(given.names)+len(evaluations) == 0:
		return nil, usageError("Give at least one job ID, or -eval")
	case c.version != nil && (len(given.names) != 1 || len(evaluations) > 0):
		return nil, usageError("-job-version needs exactly one job ID, and no evaluation")
	}
	jobs, err := c.jobsOfEvaluations(ctx, s, evaluations)
	if err != nil {
		return nil, err
	}
	named := make([]*model.Job, len(given.names))
	err = cluster.Each(ctx, given.names, func(ctx context.Context, i int, id string) (err error) {
		named[i], err = s.Client.ResolveJob(ctx, id, c.namespace)
		if err == nil && c.version != nil {
			named[i], err = observe.JobVersion(ctx, s.Client, named[i], *c.version)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// Of two versions of one job, the older is the one that can fail.
	jobs = append(jobs, named...)
	slices.SortStableFunc(jobs, func(a, b *model.Job) int {
		if order := a.Key().Compare(b.Key()); order != 0 {
			return order
		}
		return int(a.Version) - int(b.Version)
	})
	return distinct(jobs, (*model.Job).Key), nil
}

func (c *JobWaitCommand) jobsOfEvaluations(ctx context.Context, s wait.Session, ids []string) ([]*model.Job, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	evals, err := c.resolveEvaluations(ctx, s, ids)
	if err != nil {
		return nil, err
	}
	jobs := make([]*model.Job, len(evals))
	return jobs, cluster.Each(ctx, evals, func(ctx context.Context, i int, eval *model.Evaluation) (err error) {
		jobs[i], err = observe.JobOfEvaluation(ctx, s.Client, eval)
		return err
	})
}

type jobResult struct {
	Namespace string
	ID        string
	Type      model.JobType
	Version   uint64
	Until     judge.Until
	Outcome   verdict.State
}

type jobResults struct {
	Jobs        []jobResult
	Allocations []judge.AllocationResult
	Logs        []logs.Tail
}

func (r *jobResults) Headline() string {
	if len(r.Jobs) > 1 {
		return fmt.Sprintf("All %d jobs are done", len(r.Jobs))
	}
	j := r.Jobs[0]
	key := model.JobKey{Namespace: j.Namespace, ID: j.ID}
	if j.Until == judge.UntilCanaries {
		return fmt.Sprintf("Job %q has no canary left to wait for", key)
	}
	return fmt.Sprintf("Job %q is %s", key, j.Until)
}

func (r *jobResults) Summary(ids verdict.Names) [][]string {
	return allocationTable(r.Allocations, ids)
}
