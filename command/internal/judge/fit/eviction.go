package fit

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// withoutEvictions makes the trials fail for each group that got its room by
// preempting other work. Nomad stops that whether or not it fits elsewhere.
func (j *planJudge) withoutEvictions() {
	j.evicting = map[verdict.Subject]bool{}
	strike := func(trial Trial) Trial {
		if len(trial.Preempted) == 0 {
			return trial
		}
		victim := slices.MinFunc(trial.Preempted, judge.ByAge)
		struck := Trial{Failed: map[verdict.Subject]*Refusal{}}
		maps.Copy(struck.Failed, trial.Failed)
		for _, group := range trial.Evicting {
			j.evicting[group] = true
			struck.Failed[group] = &Refusal{Lines: []string{j.evictionOf(victim)}}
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

func (j *planJudge) evictionOf(victim *model.Allocation) string {
	return fmt.Sprintf("It has room only by preempting %q (%s)", j.Names.ID(victim.ID), victim.Name)
}
