package fit

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Evictions is the evidence about the work that the trials would preempt. Nomad stops
// that whether or not it can be spared, or fits elsewhere.
type Evictions struct {
	// Victims are the full allocations for the stubs that Victims gives.
	Victims []*model.Allocation
	// AtRisk are those for the stubs that AtRisk gives.
	AtRisk []*model.Allocation
	// Budgets holds those of the threatened services, by group.
	Budgets map[verdict.Subject]budget.Budget
	// Trials place the displaced groups, and beside them the threatened services on other nodes.
	Trials []Trial
}

// Threatened lists the victims, and then those at risk. Any of them may be the one that Nomad picks.
func (e Evictions) Threatened() []*model.Allocation { return slices.Concat(e.Victims, e.AtRisk) }

func (s Snapshot) allTrials() []Trial {
	if s.Privileged == nil {
		return s.Trials
	}
	return append(slices.Clone(s.Trials), *s.Privileged)
}

// Victims lists the stubs of what the trials preempt.
func (s Snapshot) Victims() (victims []*model.Allocation) {
	for _, trial := range s.allTrials() {
		victims = Costliest(victims, trial.Preempted)
	}
	return victims
}

// AtRisk lists the stubs of what could be preempted in place of the victims, or beyond them.
func (s Snapshot) AtRisk() (stubs []*model.Allocation) {
	var all []*model.Allocation
	for _, trial := range s.Trials {
		all = Costliest(all, trial.AtRisk)
	}
	victims := byGroup(s.Victims())
	for group, members := range byGroup(all) {
		others := judge.Filter(members, func(a *model.Allocation) bool {
			return !slices.ContainsFunc(victims[group], func(victim *model.Allocation) bool { return victim.ID == a.ID })
		})
		stubs = append(stubs, others[:max(0, len(members)-len(victims[group]))]...)
	}
	slices.SortFunc(stubs, judge.ByAge)
	return stubs
}

// Costliest merges what two trials preempt. Trials pick different instances, so each group
// stands as in the one that costs it most.
func Costliest(one, other []*model.Allocation) []*model.Allocation {
	most := byGroup(one)
	for group, members := range byGroup(other) {
		if len(members) > len(most[group]) {
			most[group] = members
		}
	}
	merged := slices.Concat(slices.Collect(maps.Values(most))...)
	slices.SortFunc(merged, judge.ByAge)
	return merged
}

func byGroup(allocations []*model.Allocation) map[verdict.Subject][]*model.Allocation {
	groups := map[verdict.Subject][]*model.Allocation{}
	for _, a := range allocations {
		groups[judge.GroupOf(a)] = append(groups[judge.GroupOf(a)], a)
	}
	return groups
}

// withoutEvictions makes the trials fail for each group that got its room by doing harm.
func (j *planJudge) withoutEvictions() {
	j.evicting = map[verdict.Subject]bool{}
	victim, harm := j.harm()
	if victim == nil {
		return
	}
	refusal := &Refusal{Lines: []string{
		fmt.Sprintf("It has room only by preempting %q (%s), %s", j.Names.ID(victim.ID), victim.Name, harm),
	}}
	strike := func(trial Trial) Trial {
		struck := Trial{Failed: map[verdict.Subject]*Refusal{}}
		maps.Copy(struck.Failed, trial.Failed)
		for _, group := range trial.Evicting {
			j.evicting[group] = true
			struck.Failed[group] = refusal
		}
		return struck
	}
	j.seen.Trials = slices.Clone(j.seen.Trials)
	for i, trial := range j.seen.Trials {
		j.seen.Trials[i] = strike(trial)
	}
	if j.seen.Privileged != nil {
		j.seen.Privileged = new(strike(*j.seen.Privileged))
	}
}

// harm finds a victim that would come to harm, and says how.
func (j *planJudge) harm() (victim *model.Allocation, how string) {
	stubs := j.seen.Victims()
	evictions := j.seen.Evictions
	if len(evictions.Victims) < len(stubs) {
		return stubs[0], "whose fate cannot be foreseen"
	}
	for _, a := range evictions.Threatened() {
		if loss, _ := j.planGoal.Drain.Consent.HarmOfPreempting(a); loss != "" {
			return a, loss
		}
	}
	for _, a := range evictions.Threatened() {
		switch {
		case a.JobType != model.Service:
		case !j.canSpare(a):
			return a, "which its service cannot spare"
		case !j.rehoused(a):
			return a, "which fits nowhere else"
		}
	}
	return nil, ""
}

// canSpare asks a victim's budget about all that would leave it at once.
func (j *planJudge) canSpare(victim *model.Allocation) bool {
	allowed, known := j.seen.Evictions.Budgets[judge.GroupOf(victim)]
	leaving := j.seen.Evictions.Threatened()
	for _, group := range j.seen.Groups {
		leaving = append(leaving, group.Allocations...)
	}
	var ids []string
	for _, instance := range allowed.Instances {
		if slices.ContainsFunc(leaving, func(a *model.Allocation) bool { return a.ID == instance.ID }) {
			ids = append(ids, instance.ID)
		}
	}
	return known && len(allowed.Spare(ids)) == len(ids)
}

// rehoused reports whether every trial with the victims placed this one, at the cost of
// no further work.
func (j *planJudge) rehoused(victim *model.Allocation) bool {
	evictions := j.seen.Evictions
	known := byGroup(evictions.Threatened())
	spoilt := func(trial Trial) bool {
		for group, preempted := range byGroup(trial.Preempted) {
			if len(preempted) > len(known[group]) {
				return true
			}
		}
		for group := range trial.Failed {
			// The victim may have taken the room of a group that had some.
			if slices.ContainsFunc(j.seen.allTrials(), func(t Trial) bool { return t.Failed[group] == nil }) && known[group] == nil {
				return true
			}
		}
		return trial.Failed[judge.GroupOf(victim)] != nil
	}
	return len(evictions.Trials) > 0 && !slices.ContainsFunc(evictions.Trials, spoilt)
}
