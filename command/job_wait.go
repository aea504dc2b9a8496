package command

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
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

A job is its whole ID, or job@namespace. With "-", it reads jobs from standard
input, as lines or a JSON array, or the output of "nomad job run", "scale",
"dispatch" or "periodic force" with -detach. A periodic or parameterized job
that was registered that way needs no wait, and gives 0.`,
		acl: "read-job in the job's namespace, and read-logs to show output.",
		examples: `
nomad job run -detach web.nomad.hcl | nomad-ext job-wait -timeout=10m -
nomad job dispatch -detach migrate | nomad-ext job-wait -logs -
nomad-ext job-wait -until=canaries web && nomad job promote web`,
		common: []string{"until", "logs", "tail", "eval", "job-version"},
	}
}

func (c *JobWaitCommand) declare(f *flagSet) {
	choice(f, &c.goal.Until, "until", "", "What to wait for. Default: complete for batch and sysbatch jobs, healthy for others.",
		judge.UntilComplete, judge.UntilHealthy, judge.UntilCanaries, judge.UntilRunning, judge.UntilStopped)
	f.list(&c.evaluations, "eval", "id",
		"Wait for the job and version that this evaluation was made for.", c.predict(c, c.findEvaluations))
	f.custom(flagInfo{
		name: "job-version", value: "n", usage: "Wait for this version, rather than the one that is current at the start.",
	}, func(text string) error {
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
	c.results = jobResults{
		Jobs: []jobResult{}, Allocations: []judge.AllocationResult{}, Canaries: []cluster.Canary{}, Logs: []logs.Tail{},
	}
	return c.execute(c, args, &c.results, c.run)
}

func (c *JobWaitCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	jobs, launchers, err := c.resolve(ctx, s, args)
	if err != nil {
		return v, err
	}
	if len(jobs) == 0 {
		return verdict.Passed(), nil
	}
	if launchers > 0 {
		s.Monitor.Tell(monitor.NothingToAwait(launchers))
	}
	targets := make([]rollout.JobTarget, len(jobs))
	for i, j := range jobs {
		targets[i], err = observe.JobTarget(ctx, s.Client, j, c.goal.Until)
		if err != nil {
			return v, err
		}
	}
	for _, target := range targets {
		s.Monitor.Tell(monitor.AwaitingJob(target.Job, target.Until))
	}
	v, c.results.Logs = logs.Wait(ctx, s, c.logs, observe.Jobs(targets, c.goal))
	c.results.Allocations = judge.Results(v)
	for _, target := range targets {
		j := target.Job
		c.results.Jobs = append(c.results.Jobs,
			jobResult{j.Namespace, j.ID, j.Type, j.Version, target.Until, v.About(j.Key()).State(true)})
	}
	if c.goal.Until == judge.UntilCanaries && v.Outcome() == verdict.Done {
		err = c.findCanaries(ctx, s, jobs)
	}
	return v, err
}

// findCanaries gives a smoke test its addresses. A failure to read them fails the
// command, since a loop over none would pass.
func (c *JobWaitCommand) findCanaries(ctx context.Context, s wait.Session, jobs []*model.Job) error {
	for _, job := range jobs {
		canaries, err := s.Client.Canaries(ctx, job)
		if err != nil {
			return err
		}
		c.results.Canaries = append(c.results.Canaries, canaries...)
		for _, canary := range canaries {
			for _, port := range canary.Ports {
				s.Monitor.Tell(monitor.CanaryPort(canary.ID, port.Label, port.Address))
			}
		}
	}
	return nil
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
	// Canaries is filled in for -until=canaries.
	Canaries []cluster.Canary
	Logs     []logs.Tail
}

func (r *jobResults) Headline() string {
	switch {
	case len(r.Jobs) == 0:
		return "A periodic or parameterized job was registered; there is nothing to wait for"
	case len(r.Jobs) > 1:
		return fmt.Sprintf("The %d jobs are done", len(r.Jobs))
	}
	j := r.Jobs[0]
	key := model.JobKey{Namespace: j.Namespace, ID: j.ID}
	switch {
	case j.Until != judge.UntilCanaries:
		return fmt.Sprintf("Job %q is %s", key, j.Until)
	case len(r.Canaries) == 0:
		return fmt.Sprintf("Version %d of job %q needs no canary", j.Version, key)
	default:
		return fmt.Sprintf("The canaries of job %q are healthy", key)
	}
}

func (r *jobResults) Summary(ids verdict.Names) [][]string {
	return allocationTable(r.Allocations, ids)
}
