package budget

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// standingOf applies the one rule of health to an allocation.
func standingOf(j *judge.Judgement, a *model.Allocation) Instance {
	seen := judge.Serving(j.Evidence, a, j.Goal)
	j.Found.Wants = append(j.Found.Wants, seen.Verdict.Wants...)
	j.Found.Warnings = append(j.Found.Warnings, seen.Verdict.Warnings...)
	instance := Instance{ID: a.ID, Why: seen.Verdict.Parts[0], Passing: seen.Passing, Failing: len(seen.Failing) > 0}
	code := instance.Why.Code
	switch {
	case seen.State == judge.Serves:
		instance.Standing = Serving
		return instance
	case code == verdict.CodeAgentQuiet:
		// Tasks outlive their agent, so it may well serve.
		return instance
	case seen.Partly:
		instance.Standing = Partial
		instance.Sick = instance.Failing || judge.KeepsCrashing(a)
		return instance
	case seen.State == judge.Down:
		instance.Standing = Idle
		instance.Presumed = code == verdict.CodeAllocUnhealthy && !j.Evidence.Vitals[a.ID].Report.Read()
		// A task that was healthy and has crashed once will most likely be back in seconds.
		instance.Sick = !instance.Presumed && (code != verdict.CodeAllocPending || !a.Healthy())
	case seen.State == judge.Starting && code == verdict.CodeAllocPending:
		instance.Standing = Idle
	}
	instance.Sick = instance.Sick || (seen.State != judge.Unknown && judge.KeepsCrashing(a))
	return instance
}

// failingChecks names an allocation's checks that fail now.
func failingChecks(j *judge.Judgement, a *model.Allocation) []string {
	seen := judge.Serving(j.Evidence, a, j.Goal)
	j.Found.Wants = append(j.Found.Wants, seen.Verdict.Wants...)
	return seen.Failing
}

// doubtLaggards stops counting the instances that fail a check which their job's rule of
// health leaves out. Such a check may tell a role, so that takes two others which pass all
// that the instance does, and more: no follower has two leaders.
func doubtLaggards(j *judge.Judgement, job *judge.JobView, instances []Instance) {
	for i, instance := range instances {
		if !instance.Counts() || !instance.Failing {
			continue
		}
		better := judge.Filter(instances, func(other Instance) bool {
			lacked := func(check string) bool { return !slices.Contains(other.Passing, check) }
			return len(other.Passing) > len(instance.Passing) && !slices.ContainsFunc(instance.Passing, lacked)
		})
		if len(better) >= 2 {
			a := job.ByID[instance.ID]
			message := fmt.Sprintf("%s fails a check that %d others pass", j.Names.Allocation(a), len(better))
			instances[i].Standing = Unproven
			instances[i].Why = judge.Waiting(verdict.CodeCheckFailing, verdict.AboutAllocation(a), message).Polled()
		}
	}
}

// doubtUnlisted takes Consul's silence on a service for no proof, unless it shows some
// instance. The address that we were given may be that of another Consul.
func doubtUnlisted(instances []Instance) {
	if slices.ContainsFunc(instances, func(i Instance) bool { return i.Standing == Serving }) {
		return
	}
	for i, instance := range instances {
		if instance.Why.Code == verdict.CodeNotInConsul {
			instances[i].Standing = Partial
		}
	}
}

// WhollyDown gives the groups of some full allocations, which are live or have failed, whose
// services serve nowhere and have no instance that is merely new.
func (r Rules) WhollyDown(j *judge.Judgement, allocations []*model.Allocation) map[verdict.Subject]bool {
	down := map[verdict.Subject]bool{}
	for _, a := range allocations {
		// Its siblings are looked at only if it is sick itself.
		if _, judged := down[judge.GroupOf(a)]; judged || (a.Live() && !standingOf(j, a).Sick) {
			continue
		}
		budget := r.Of(j, j.Evidence.Jobs.View(a.JobKey()), r.ServiceOf(a.Job, a.JobKey(), a.TaskGroup))
		mayServe := func(i Instance) bool { return !i.Sick || i.Standing == Partial }
		down[judge.GroupOf(a)] = !slices.ContainsFunc(budget.Instances, mayServe)
	}
	return down
}
