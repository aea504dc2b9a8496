package budget

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Obstacle says why an allocation can never be moved without harm, or is nil. job is the
// version that it would be replaced with.
func (r Rules) Obstacle(a *model.Allocation, job *model.Job) *verdict.Reason {
	return cmp.Or(r.canaryDisk(a, job), r.noneToSpare(a, job))
}

func (r Rules) canaryDisk(a *model.Allocation, job *model.Job) *verdict.Reason {
	if !a.DeploymentStatus.Canary || !job.Group(a.TaskGroup).EphemeralDisk.Migrate || r.Consent.For(job, a.TaskGroup).Disposable {
		return nil
	}
	return refuse(a, "Nomad copies no disk for a canary; promote or fail its deployment first",
		consent.Disposable.Advice("move it without its data", a.JobKey()))
}

func (r Rules) noneToSpare(a *model.Allocation, job *model.Job) *verdict.Reason {
	service := r.ServiceOf(job, a.JobKey(), a.TaskGroup)
	if job.Type != model.Service || service.Count == 0 || service.Floor < service.Count {
		return nil
	}
	block := "its migrate block"
	if job.Group(a.TaskGroup).Migrate.MaxParallel > 0 {
		block = "the migrate block of another group of its service"
	}
	return refuse(a, block+" has max_parallel = 0, so no instance may be down", slices.Concat(
		consent.Surge.Advice("start an extra instance first", a.JobKey()),
		consent.Anytime.Advice("interrupt it", a.JobKey())))
}

func refuse(a *model.Allocation, why string, advice []string) *verdict.Reason {
	message := judge.GroupName(a.JobKey(), a.TaskGroup) + " cannot be moved safely: " + why
	return new(verdict.Because(verdict.CodeGuardRefused, judge.GroupOf(a), message, advice...))
}

// Obstacles refuses the moves of full service allocations that could only end badly, or
// never. stranded holds the groups that have nowhere to go, and would wait for their node.
func (r Rules) Obstacles(j *judge.Judgement, allocations []*model.Allocation, stranded map[verdict.Subject]bool) {
	refused := map[verdict.Subject]bool{}
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		service := r.ServiceOf(a.Job, a.JobKey(), a.TaskGroup)
		if refused[service.Subject()] {
			continue
		}
		terms := r.Consent.Of(a)
		obstacle := r.canaryDisk(a, a.Job)
		if obstacle == nil && !terms.Surge {
			obstacle = r.noneToSpare(a, a.Job)
		}
		if obstacle == nil && service.Pinned {
			obstacle = tooManyStranded(a, service, allocations, stranded)
		}
		if obstacle == nil {
			obstacle = r.leaderOnlyCheck(j, a, service)
		}
		if obstacle != nil {
			refused[service.Subject()] = true
			j.Add(verdict.Part{Reason: *obstacle, State: verdict.Failed})
		}
	}
}

// tooManyStranded refuses a pinned service that would lose more instances than it can
// spare. One that lies wholly on the node has no others to keep up, and is down with it.
func tooManyStranded(
	a *model.Allocation, service Service, allocations []*model.Allocation, stranded map[verdict.Subject]bool,
) *verdict.Reason {
	here := judge.Filter(allocations, func(b *model.Allocation) bool {
		return b.JobKey() == service.Job && service.Has(b.TaskGroup)
	})
	waiting := len(judge.Filter(here, func(b *model.Allocation) bool { return stranded[judge.GroupOf(b)] }))
	if len(here) >= service.Count || service.Count-waiting >= service.Floor {
		return nil
	}
	why := fmt.Sprintf("%d of its %d instances would wait for the node, and %d must stay up", waiting, service.Count, service.Floor)
	return refuse(a, why, consent.Anytime.Advice("let it fall below that", a.JobKey()))
}

// leaderOnlyCheck refuses a group whose replacements would be judged by a check that
// only one of its instances passes. Nomad judges a move by the migrate block, whatever
// the update block says.
func (r Rules) leaderOnlyCheck(j *judge.Judgement, a *model.Allocation, service Service) *verdict.Reason {
	if !JudgedApart(a) || r.Consent.Of(a).Anytime {
		return nil
	}
	members := j.Evidence.Jobs.View(a.JobKey()).Where(func(b *model.Allocation) bool {
		// One that Nomad has yet to judge may just be starting.
		judged := b.Healthy() || b.Unhealthy()
		return service.Has(b.TaskGroup) && b.Live() && judged && judge.TasksUp(b, a.Job.Group(b.TaskGroup))
	})
	failures := map[string]int{}
	for _, member := range members {
		for _, check := range failingChecks(j, member) {
			failures[check]++
		}
	}
	for _, check := range slices.Sorted(maps.Keys(failures)) {
		if failures[check] == len(members)-1 {
			why := fmt.Sprintf("check %q passes on only one instance, as on a leader, and a replacement would have to pass it", check)
			return refuse(a, why, slices.Concat(
				[]string{`Set health_check = "task_states" in the group's migrate block, as its update block does`},
				consent.Anytime.Advice("move it all the same, as when the others are just sick", a.JobKey())))
		}
	}
	return nil
}

// JudgedApart reports whether a full allocation has checks that count in a move, and not in
// a deployment.
func JudgedApart(a *model.Allocation) bool { return a.Group().JudgedApart() }
