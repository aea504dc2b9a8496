package budget

import (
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
	group := job.Group(a.TaskGroup)
	terms := r.Consent.For(job, a.TaskGroup)
	_, raised := r.raise(job, a.TaskGroup)
	switch {
	case a.DeploymentStatus.Canary && group.EphemeralDisk.Migrate && !terms.Disposable:
		return refuse(a, "Nomad copies no disk for a canary; promote or fail its deployment first",
			consent.Disposable.Advice("move it without its data", a.JobKey()))
	case job.Type == model.Service && group.Migrate.MaxParallel == 0 && !raised && !terms.Anytime:
		return refuse(a, "its migrate block has max_parallel = 0, so no instance may be down", slices.Concat(
			consent.Surge.Advice("start an extra instance first", a.JobKey()),
			consent.Anytime.Advice("interrupt it", a.JobKey())))
	default:
		return nil
	}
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
		obstacle := r.Obstacle(a, a.Job)
		if obstacle != nil && a.Group().Migrate.MaxParallel == 0 && r.Consent.Of(a).Surge {
			// Its surge is yet to come.
			obstacle = nil
		}
		if obstacle == nil && service.Pinned {
			obstacle = tooManyStranded(a, service, allocations, stranded)
		}
		if obstacle == nil {
			obstacle = leaderOnlyCheck(j, a)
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
func leaderOnlyCheck(j *judge.Judgement, a *model.Allocation) *verdict.Reason {
	group := a.Group()
	if !JudgedApart(a) {
		return nil
	}
	members := j.Evidence.Jobs.View(a.JobKey()).Where(func(b *model.Allocation) bool {
		return b.TaskGroup == a.TaskGroup && b.Live() && judge.TasksUp(b, group)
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
			return refuse(a, why, []string{`Set health_check = "task_states" in the group's migrate block, as its update block does`})
		}
	}
	return nil
}

// JudgedApart reports whether a full allocation has checks that count in a move, and not in
// a deployment.
func JudgedApart(a *model.Allocation) bool {
	group := a.Group()
	return group.CheckProvider() != "" && group.Migrate.HealthCheck == model.HealthByChecks &&
		group.Update.HealthCheck != model.HealthByChecks
}
