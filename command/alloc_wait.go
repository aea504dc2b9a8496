package command

import (
	"context"
	"fmt"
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

// AllocWaitCommand waits for allocations to reach a state.
type AllocWaitCommand struct {
	Meta
	task    string
	follow  bool
	logs    logs.Options
	results allocResults
}

// Name is the command's name.
func (c *AllocWaitCommand) Name() string { return "alloc-wait" }

// Synopsis is the command's line in the general help.
func (c *AllocWaitCommand) Synopsis() string {
	return "Wait for allocations to run, be healthy, complete or stop"
}

// Help is the command's own help.
func (c *AllocWaitCommand) Help() string { return help(c) }

// AutocompleteFlags completes flags and their values.
func (c *AllocWaitCommand) AutocompleteFlags() complete.Flags { return flagsOf(c).completions() }

// AutocompleteArgs completes from the cluster.
func (c *AllocWaitCommand) AutocompleteArgs() complete.Predictor {
	return c.predict(c, c.findAllocations)
}

func (c *AllocWaitCommand) manual() manual {
	return manual{
		arguments: "<allocation>... | -",
		description: `Waits until every allocation is in the given state, and exits 1 as soon as
one no longer can be. "running" means the main tasks, not a prestart task.
"complete" means that it ended by itself with success. "stopped" means that
every task is dead.

With "-", it reads IDs from standard input.`,
		acl: "read-job in the allocation's namespace, and read-logs to show output.",
		examples: `
nomad-ext alloc-wait e2fc0b3b
nomad-ext alloc-wait -until=healthy -follow e2fc0b3b 62d13dd6
nomad-ext alloc-wait -until=complete -task=migrate -logs e2fc0b3b`,
		common: []string{"until", "task", "follow", "logs"},
	}
}

func (c *AllocWaitCommand) declare(f *flagSet) {
	choice(f, &c.goal.Until, "until", judge.UntilRunning, "The state to wait for.",
		judge.UntilRunning, judge.UntilHealthy, judge.UntilComplete, judge.UntilStopped)
	f.required("task", "name", "Wait for this task only.", nil, func(text string) { c.task = strings.TrimSpace(text) })
	f.toggle(&c.follow, "follow", "Go on with the replacement when an allocation is rescheduled or migrated.")
	declareLogs(f, &c.logs)
	c.declareGrace(f, defaultGrace)
	c.declareFollowing(f)
	c.declareGeneral(f)
}

func declareLogs(f *flagSet, options *logs.Options) {
	f.toggle(&options.Stream, "logs", "Print the tasks' output while waiting.")
	f.number(&options.Tail, "tail", logs.DefaultTail, 0, logs.MaxTail, "How many last lines of a failed task's output to show.")
}

// Run runs the command.
func (c *AllocWaitCommand) Run(args []string) int {
	c.results = allocResults{Allocations: []judge.AllocationResult{}, Logs: []logs.Tail{}}
	return c.execute(c, args, &c.results, c.run)
}

func (c *AllocWaitCommand) run(ctx context.Context, s wait.Session, args []string) (v verdict.Verdict, err error) {
	targets, err := c.resolve(ctx, s, args)
	if err != nil {
		return v, err
	}
	s.Monitor.Tasks = true
	c.logs.Task = c.task
	s.Monitor.Tell(monitor.AwaitingAllocations(len(targets), c.goal.Until))
	goal := rollout.AllocationGoal{Goal: c.goal, Task: c.task, Follow: c.follow}
	v, c.results.Logs = logs.Wait(ctx, s, c.logs, observe.Allocations(targets, goal))
	c.results.Allocations = judge.Results(v)
	c.results.until = c.goal.Until
	return v, nil
}

func (c *AllocWaitCommand) resolve(ctx context.Context, s wait.Session, args []string) ([]*model.Allocation, error) {
	given, err := c.readArguments(ctx, args, listSeparators)
	if err != nil {
		return nil, err
	}
	return resolveAll(ctx, given.names, "allocation", func(ctx context.Context, prefix cluster.Prefix) (*model.Allocation, error) {
		a, err := s.Client.ResolveAllocation(ctx, prefix, c.namespace)
		if err == nil && c.task != "" && a.Group().Task(c.task) == nil {
			tasks := keysOf(a.Group().Tasks, func(task *model.Task) string { return task.Name })
			err = usageError(fmt.Sprintf("%s has no task %q; it has %s", c.goal.Names.Allocation(a), c.task, strings.Join(tasks, ", ")))
		}
		return a, err
	}, func(a *model.Allocation) string { return a.ID })
}

type allocResults struct {
	Allocations []judge.AllocationResult
	Logs        []logs.Tail
	until       judge.Until
}

func (r *allocResults) Headline() string { return fmt.Sprintf("Every allocation is %s", r.until) }

func (r *allocResults) Summary(ids verdict.Names) [][]string {
	return allocationTable(r.Allocations, ids)
}
