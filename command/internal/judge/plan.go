package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// FitStatus is whether a group's displaced allocations have somewhere to go.
type FitStatus string

// The fit statuses. FitNotMoved is for batch work, which Nomad 1.11 kills at the
// deadline without replacing it, and which a drain without one lets finish.
const (
	Fits        FitStatus = "fits"
	DoesNotFit  FitStatus = "does not fit"
	FitUnsure   FitStatus = "unsure"
	FitNotMoved FitStatus = "not moved"
)

// PlanGoal is the drain that is being previewed.
type PlanGoal struct {
	Drain DrainGoal
	// Deadline is 0 for none and negative to force.
	Deadline    time.Duration
	AllowUnsure bool
	// Surged reports whether a job gets extra instances first. It may be nil.
	Surged func(model.JobKey) bool
}

// Displaced is a task group's allocations on the nodes to be drained.
type Displaced struct {
	Subject verdict.Subject
	// Spec is the group as its replacements would run it.
	Spec        *model.TaskGroup
	Allocations []*model.Allocation
	// Replaced is whether Nomad would place replacements.
	Replaced bool
	// Unmodelled is set if the group has a volume that belongs to its namespace
	// or its claims, which only a plan of the job itself can judge.
	Unmodelled bool
}

// Trial is one answer of the scheduler.
type Trial struct {
	// Failed gives the reasons for each group that did not fit.
	Failed    map[verdict.Subject][]string
	Preempted []*model.Allocation
}

// PlanSnapshot is the evidence about a drain that has not happened.
type PlanSnapshot struct {
	// Allocations are all that are on the nodes, in full.
	Allocations []*model.Allocation
	Groups      []Displaced
	// Elsewhere lists each affected job's live allocations on other nodes.
	Elsewhere map[model.JobKey][]*model.Allocation
	// Trials place all groups together, at the lowest of their priorities.
	Trials []Trial
	// Privileged is a trial at the highest, made if they differ and none passed.
	Privileged *Trial
	// Checks are plans of single jobs whose rules the trials only approximate.
	Checks      map[model.JobKey]Trial
	Deployments map[model.JobKey]*model.Deployment
	// DiskBytes is what the listing of each migrating disk adds up to.
	DiskBytes map[string]int64
	// Collector holds the warnings about the nodes' garbage collectors.
	Collector []verdict.Reason
}

// Fit is one group's line in a plan.
type Fit struct {
	Namespace     string
	JobID         string
	TaskGroup     string
	Count         int
	MigratingDisk bool
	Status        FitStatus
	Reasons       []string
}

// Subject identifies the group.
func (f Fit) Subject() verdict.Subject {
	return verdict.AboutGroup(model.JobKey{Namespace: f.Namespace, ID: f.JobID}, f.TaskGroup)
}

// Plan judges whether a drain's allocations would all be placed, and what else
// it puts at risk.
func Plan(s PlanSnapshot, goal PlanGoal) (verdict.Verdict, []Fit) {
	j := newJudgement(&Evidence{}, goal.Drain.Goal)
	fits := []Fit{}
	j.add(done(verdict.Subject{}, ""))
	for _, group := range s.Groups {
		status, reasons := s.fit(group)
		fits = append(fits, Fit{
			Namespace: group.Subject.Namespace, JobID: group.Subject.JobID, TaskGroup: group.Subject.TaskGroup, Count: len(group.Allocations),
			MigratingDisk: group.Replaced && group.Spec.EphemeralDisk.Migrate, Status: status, Reasons: append([]string{}, reasons...),
		})
		name := groupName(group.Subject.JobKey(), group.Subject.TaskGroup)
		unsure := verdict.Because(verdict.CodeFitUnsure, group.Subject, name+" may or may not fit on the other nodes", reasons...)
		switch {
		case status == DoesNotFit:
			j.add(verdict.Part{State: verdict.Unplaced, Reason: verdict.Because(verdict.CodeDoesNotFit, group.Subject, name+" does not fit on the other nodes", reasons...)})
		case status == FitUnsure && goal.AllowUnsure:
			j.found.Warnings = append(j.found.Warnings, unsure)
		case status == FitUnsure:
			j.add(verdict.Part{State: verdict.Unplaced, Reason: unsure})
		}
	}
	j.risks(s, goal)
	return j.found, fits
}

// fit weighs the trials. The scheduler shuffles nodes and groups, so under tight
// packing real drains differ as the trials do, and no certain answer exists.
func (s PlanSnapshot) fit(group Displaced) (FitStatus, []string) {
	if !group.Replaced {
		return FitNotMoved, []string{"Batch work is left to finish, and is not replaced"}
	}
	if len(s.Trials) == 0 {
		return FitUnsure, []string{"The scheduler was not asked"}
	}
	failing := filter(s.Trials, func(t Trial) bool { return t.Failed[group.Subject] != nil })
	neverPassed := !slices.ContainsFunc(s.Trials, func(t Trial) bool { return len(t.Failed) == 0 })
	check, checked := s.Checks[group.Subject.JobKey()]
	doubt := check.Failed[group.Subject]
	switch {
	case len(failing) == 0 && doubt != nil && group.Unmodelled:
		return DoesNotFit, doubt
	case len(failing) == 0 && doubt != nil:
		return FitUnsure, slices.Concat([]string{"It fits beside the others, but not when its own job is planned"}, doubt)
	case len(failing) == 0 && group.Unmodelled && !checked:
		return FitUnsure, []string{"Its volumes can be judged only by planning its own job, which Nomad refused"}
	case len(failing) == 0:
		return Fits, nil
	}
	reasons := failing[0].Failed[group.Subject]
	switch {
	case !neverPassed:
		return FitUnsure, slices.Concat([]string{fmt.Sprintf("It fitted in %d of %d trials", len(s.Trials)-len(failing), len(s.Trials))}, reasons)
	case s.Privileged != nil && len(s.Privileged.Preempted) > 0 && s.Privileged.Failed[group.Subject] == nil:
		return FitUnsure, slices.Concat([]string{"It fits only if its priority lets it preempt others"}, reasons)
	case len(failing) < len(s.Trials):
		return DoesNotFit, slices.Concat([]string{"It competes with other groups for room that is not enough for all"}, reasons)
	default:
		return DoesNotFit, reasons
	}
}
