package budget

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Rules are what, beside its job, sets a service's budget.
type Rules struct {
	Consent consent.Given
	// Raised holds the groups that have extra instances.
	Raised map[verdict.Subject]model.SurgeCount
	// Reserved names, by allocation ID, the other process that is about to stop it.
	Reserved map[string]string
}

// Service is the groups of one job that share a budget: those that register one service
// name, and those that are pinned. A quorum is often written as three groups of one.
type Service struct {
	Job    model.JobKey
	Groups []string
	// Name starts a message.
	Name string
	// Count is how many instances its job wants, and Floor how many must stay up.
	Count, Floor int
	// Pinned is set if it may wait for its node.
	Pinned bool
	// Away is set for a system job, which has no count. It is how many of its instances
	// may be down together.
	Away int
}

// Has reports whether a group is part of the service.
func (s Service) Has(group string) bool { return slices.Contains(s.Groups, group) }

// Subject is the service's first group.
func (s Service) Subject() verdict.Subject { return verdict.AboutGroup(s.Job, s.Groups[0]) }

// ServiceOf gives the service of a group, by a version of its job. A group that the job
// no longer wants has no floor.
func (r Rules) ServiceOf(job *model.Job, key model.JobKey, group string) Service {
	service := Service{Job: key, Groups: []string{group}, Name: judge.GroupName(key, group)}
	if job.Wants(group) == 0 || r.Consent.For(job, group).Anytime {
		return service
	}
	if job.Type == model.System {
		service.Away = max(job.Group(group).Update.MaxParallel, 1)
		return service
	}
	service.Groups = r.kin(job, group)
	if len(service.Groups) > 1 {
		service.Name = fmt.Sprintf("The service of job %q (groups %s)", key, strings.Join(service.Groups, ", "))
	}

	// Extra instances are there so that the usual count never dips.
	var paces []int
	for _, name := range service.Groups {
		spec := job.Group(name)
		service.Count += spec.Count
		service.Pinned = service.Pinned || r.Consent.For(job, name).Pinned
		if raise, raised := r.raise(job, name); raised {
			service.Floor += raise.Original
		} else {
			service.Floor += spec.Count
			paces = append(paces, spec.Migrate.MaxParallel)
		}
	}
	if len(paces) > 0 {
		service.Floor = max(service.Floor-slices.Min(paces), 0)
	}
	return service
}

// raise gives a group's surge, unless its job has had another count since.
func (r Rules) raise(job *model.Job, group string) (model.SurgeCount, bool) {
	raise, raised := r.Raised[verdict.AboutGroup(job.Key(), group)]
	return raise, raised && job.Wants(group) == raise.Raised
}

// kin lists a group and all that share its budget, directly or through another.
func (r Rules) kin(job *model.Job, group string) []string {
	kin := []string{group}
	for i := 0; i < len(kin); i++ {
		names := job.Group(kin[i]).ServiceNames()
		pinned := r.Consent.For(job, kin[i]).Pinned
		for _, other := range job.TaskGroups {
			terms := r.Consent.For(job, other.Name)
			shares := slices.ContainsFunc(other.ServiceNames(), func(name string) bool { return slices.Contains(names, name) })
			if (shares || (pinned && terms.Pinned)) && other.Count > 0 && !terms.Anytime && !slices.Contains(kin, other.Name) {
				kin = append(kin, other.Name)
			}
		}
	}
	slices.Sort(kin)
	return kin
}

// Of gives a service's budget from the evidence on its job, and asks for what it lacks.
// Canaries come on top of a group's count, and are no part of it.
func (r Rules) Of(j *judge.Judgement, job *judge.JobView, service Service) Budget {
	budget := Budget{Floor: service.Floor}
	surplus := overCount(job, service)
	for _, a := range job.Allocations {
		if service.Has(a.TaskGroup) && a.Live() && !a.DeploymentStatus.Canary {
			instance := r.instance(j, a, surplus)
			if before := job.Awaited(a); before != nil {
				instance.Why.Details = append(instance.Why.Details, "It "+j.WaitsFor(before))
			}
			budget.Instances = append(budget.Instances, instance)
		}
	}
	doubtUnlisted(budget.Instances)
	doubtLaggards(j, job, budget.Instances)
	if service.Away > 0 {
		budget.Floor = max(len(budget.Instances)-service.Away, 0)
	}
	return budget
}

// instance judges whether an allocation serves now, and is there to stay.
func (r Rules) instance(j *judge.Judgement, a *model.Allocation, surplus []string) Instance {
	instance := standingOf(j, a)
	name := j.Names.Allocation(a)
	leaving := func(message string) Instance {
		instance.Leaving = true
		instance.Why = judge.Waiting(verdict.CodeAllocStopping, verdict.AboutAllocation(a), name+message)
		return instance
	}
	if a.DesiredTransition.Migrate {
		return leaving(" has been told to leave")
	}
	if by, reserved := r.Reserved[a.ID]; reserved {
		return leaving(" is about to be stopped by " + by)
	}
	if slices.Contains(surplus, a.ID) {
		return leaving(" is beyond its group's count, so Nomad is about to stop it")
	}
	if instance.Standing != Serving {
		return instance
	}
	host := j.Host(a)
	switch {
	case host == nil || host.Status != model.NodeReady:
		return leaving(fmt.Sprintf(" is on %q, which is not ready", a.NodeName))
	case host.Draining():
		// Nomad's drainer takes an instance whenever the group can spare one.
		return leaving(fmt.Sprintf(" is on %q, which Nomad is draining", a.NodeName))
	default:
		return instance
	}
}
