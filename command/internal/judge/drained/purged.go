package drained

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// purgeReportLag is how long a client may take to hear of a purge, and to report
	// that it is stopping the tasks.
	purgeReportLag = 3 * time.Second
	// PurgeHorizon is the age beyond which a purge is not looked into.
	PurgeHorizon = 10 * time.Minute
	// poststopAllowance is the time given to a poststop task, on which Nomad puts no limit.
	poststopAllowance = 5 * time.Minute
	// defaultMaxKillTimeout is that of a client which cannot be asked.
	defaultMaxKillTimeout = 30 * time.Second
	// betweenTasks is how long an allocation may run nothing before its poststop task starts.
	betweenTasks = 2 * time.Second
)

// Purges is the evidence about tasks that run on a node though the servers no longer
// list them. A purge deletes allocations at once (1.8 and later), and the client then
// leaves them out of its own statistics too.
type Purges struct {
	// Sighted is set on the node's own machine, where Leftovers tells all.
	Sighted   bool
	Leftovers []model.Leftover
	// Recent are the purges that may have concerned the node, as seen from afar.
	Recent []Purge
}

// Purge is a job that was purged just before a drain.
type Purge struct {
	Job model.JobKey
	// Allowance is how long its tasks could take to stop, and Age how long they have had.
	Allowance, Age time.Duration
}

// SilenceOf is for how long a client may report nothing of a purged job, which may be nil.
// No event tells of a group's shutdown_delay.
func SilenceOf(job *model.Job) (longest time.Duration) {
	for _, group := range cmp.Or(job, &model.Job{}).TaskGroups {
		longest = max(longest, group.ShutdownDelay)
	}
	return longest + purgeReportLag
}

// AllowanceOf is the longest that a purged job's tasks can take to stop. Either argument
// may be nil.
func AllowanceOf(job *model.Job, agent *model.AgentSettings) time.Duration {
	if job == nil {
		agent = cmp.Or(agent, &model.AgentSettings{})
		return cmp.Or(agent.MaxKillTimeout, defaultMaxKillTimeout) + purgeReportLag
	}
	var longest, poststop time.Duration
	instances := 0
	for _, group := range job.TaskGroups {
		longest = max(longest, group.ShutdownTime())
		instances += group.Count
		if slices.ContainsFunc(group.Tasks, (*model.Task).RunsLast) {
			poststop = poststopAllowance
		}
	}
	return min(judge.PurgeTime(longest, instances), max(longest, PurgeHorizon)) + poststop + purgeReportLag
}

// WithPurges adds purged jobs' tasks to the verdict on a node's drain. listed holds the
// IDs of the allocations that the servers have for it.
func WithPurges(drain verdict.Verdict, p Purges, node *model.Node, listed map[string]bool, names verdict.Names) verdict.Verdict {
	j := judge.NewJudgement(&judge.Evidence{}, judge.Goal{Names: names})
	j.Add(judge.Done(verdict.Subject{}, ""))
	if p.Sighted {
		drain.Parts = seenToStop(drain.Parts, node, listed)
		j.Add(leftoverParts(p.Leftovers, node, names)...)
	}
	for _, purge := range p.Recent {
		subject := verdict.AboutGroup(purge.Job, "")
		subject.NodeID = node.ID
		cause := fmt.Sprintf("Job %q was purged, and may have run on %q", purge.Job, node.Name)
		if purge.Age < purge.Allowance {
			j.Add(judge.Waiting(verdict.CodeAllocStopping, subject,
				fmt.Sprintf("%s; allowing %s for its tasks to stop", cause, purge.Allowance),
				"On the node itself, as root and with agent:read, this command sees whether they have").Polled())
		} else {
			j.Warn(verdict.CodeStopUnseen, subject, fmt.Sprintf("%s; its longest shutdown (%s) has passed", cause, purge.Allowance))
		}
	}
	return drain.Join(j.Found)
}

// Guesses reports whether a part is about an end that the servers cannot show.
func Guesses(part verdict.Part) bool {
	return part.Code == verdict.CodeStopUnbounded || (part.Lapse != nil && part.Lapse.Code == verdict.CodeStopUnseen)
}

// seenToStop drops the guesses about allocations that have left the API, since their
// directories tell.
func seenToStop(parts []verdict.Part, node *model.Node, listed map[string]bool) []verdict.Part {
	parts = slices.Clone(parts)
	for i, part := range parts {
		if Guesses(part) && part.NodeID == node.ID && !listed[part.AllocID] {
			parts[i] = judge.Done(part.Subject, "")
		}
	}
	return parts
}

func leftoverParts(leftovers []model.Leftover, node *model.Node, names verdict.Names) (parts []verdict.Part) {
	for _, leftover := range leftovers {
		if len(leftover.Processes) == 0 {
			continue
		}
		parts = append(parts, judge.Waiting(verdict.CodePurgedRunning, verdict.Subject{AllocID: leftover.AllocID, NodeID: node.ID},
			fmt.Sprintf("Allocation %q was purged, but its tasks have yet to stop", names.ID(leftover.AllocID)),
			"Processes "+strings.Join(leftover.Processes, ", ")+" belong to it. If they do not end, stop them.").AsNotable().Polled())
	}
	if len(parts) == 0 && len(leftovers) > 0 {
		idle := judge.Waiting(verdict.CodePurgedRunning, verdict.Subject{NodeID: node.ID}, "Purged allocations are being cleared away")
		parts = append(parts, idle.QuietIf(true).Polled().Lapses(betweenTasks, verdict.Done, "", ""))
	}
	return parts
}
