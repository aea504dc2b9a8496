package command

import (
	"context"
	"fmt"
	"slices"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restart"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// JobRestartCommand restarts a job's instances, each within its budget.
type JobRestartCommand struct {
	Meta
	replace replaceFlags
	options restart.Options
	results restartResults
}

// Name is the command's name.
func (c *JobRestartCommand) Name() string { return "job-restart" }

// Synopsis is the command's line in the general help.
func (c *JobRestartCommand) Synopsis() string { return "Restart a job's instances, keeping it up" }

// Help is the command's own help.
func (c *JobRestartCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *JobRestartCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *JobRestartCommand) AutocompleteArgs() complete.Predictor {
	return c.predict(c, c.findJobs(model.DefaultNamespace))
}

func (c *JobRestartCommand) manual() manual {
	return manual{
		arguments: "<job>",
		description: `Restarts a service or system job, no more instances at a time than it can spare,
and waits until each is healthy again. It stops at the first that is not. After
a kill or a timeout, the same command restarts only those that are left.`,
		acl: policy("restart"),
		examples: `
nomad-ext job-restart web
nomad-ext job-restart -yes -group=api -task=proxy shop
nomad-ext job-restart -yes -reschedule web`,
		common: []string{"yes", "group", "task", "all-tasks", "reschedule", "from-scratch"},
	}
}

func (c *JobRestartCommand) declare(f *flagSet) {
	scope := &c.options.Scope
	f.list(&scope.Groups, "group", "name", "Restart only this group.", c.predict(c, c.findInJob(false)))
	f.list(&scope.Tasks, "task", "name", "Restart only this task.", c.predict(c, c.findInJob(true)))
	f.toggle(&scope.AllTasks, "all-tasks", "Also run again the tasks that have finished, such as prestart tasks.")
	f.toggle(&scope.Reschedule, "reschedule", "Have Nomad replace each instance, rather than restart its tasks in place.")
	f.toggle(&c.options.FromScratch, "from-scratch", "Restart every instance, though an unfinished restart has reached some.")
	c.replace.declare(f, &c.Meta, c)
	c.declareGeneral(f)
	f.refuse("batch-size", "max_parallel in the group's migrate block sets how many go together")
	f.refuse("batch-wait", "each instance must be healthy for its min_healthy_time before the next goes")
	f.refuse("on-error", "it always stops at the first bad instance")
	f.refuse("no-shutdown-delay", "that would drop connections")
}

// findInJob completes the groups or tasks of the job that is on the line.
func (c *JobRestartCommand) findInJob(tasks bool) lookup {
	return func(ctx context.Context, client *cluster.Client, _ string) (names []string) {
		for _, name := range c.completing {
			job, _ := client.FindJob(ctx, name, c.namespace)
			if job == nil {
				continue
			}
			for _, group := range job.TaskGroups {
				if tasks {
					names = append(names, keysOf(group.Tasks, func(task *model.Task) string { return task.Name })...)
				} else {
					names = append(names, group.Name)
				}
			}
		}
		return unique(names)
	}
}

// Run runs the command.
func (c *JobRestartCommand) Run(args []string) int {
	c.results.Allocations = []restart.Result{}
	return c.execute(c, args, &c.results, c.run)
}

func (c *JobRestartCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	if err := c.checkFlags(); err != nil {
		return v, err
	}
	given, err := c.readArguments(ctx, args, "")
	if err != nil {
		return v, err
	}
	if given.count() != 1 || len(given.names) != 1 {
		return v, usageError("Give exactly one job ID")
	}
	job, err := s.Client.FindJob(ctx, given.names[0], c.namespace)
	if err != nil {
		return v, err
	}
	c.results.Namespace = job.Namespace
	c.results.JobID = job.ID
	c.options.Options = c.replace.options(&c.Meta)
	c.options.Consent.Namespace = job.Namespace
	if err := access.CheckNames(ctx, s.Client, c.options.Consent); err != nil {
		return v, err
	}
	if !c.replace.yes {
		c.options.Confirm = func(ctx context.Context) error { return c.confirm(ctx, s) }
	}
	v, c.results.Allocations = restart.Run(ctx, s, job.Key(), c.options)
	return v, nil
}

func (c *JobRestartCommand) checkFlags() error {
	scope := &c.options.Scope
	for _, names := range []*[]string{&scope.Groups, &scope.Tasks} {
		*names = slices.Compact(slices.Sorted(slices.Values(keysOf(*names, trimmed))))
	}
	if given := c.flags.given("disposable", "accept-lost-disk", "allow-unsure"); len(given) > 0 && !scope.Reschedule {
		return usageError(given[0] + " needs -reschedule; a restart in place moves nothing")
	}
	if err := c.flags.exclusive("task", "all-tasks"); err != nil {
		return err
	}
	// A replacement runs every task anyway.
	scope.AllTasks = scope.AllTasks && !scope.Reschedule
	return c.flags.exclusive("task", "reschedule")
}

type restartResults struct {
	Namespace, JobID string
	Allocations      []restart.Result
}

func (r *restartResults) Headline() string {
	return fmt.Sprintf("Job %q has restarted, and is healthy", model.JobKey{Namespace: r.Namespace, ID: r.JobID})
}

func (r *restartResults) Summary(ids verdict.Names) [][]string {
	rows := [][]string{{"Allocation", "Name", "Node", "Status", "Replacement", "Disk"}}
	for _, a := range r.Allocations {
		next := ""
		if a.NewID != "" {
			next = ids.ID(a.NewID) + " on " + a.NewNodeName
		}
		rows = append(rows, []string{ids.ID(a.ID), a.Name, a.NodeName, string(a.Status), next, string(a.Disk)})
	}
	return rows
}
