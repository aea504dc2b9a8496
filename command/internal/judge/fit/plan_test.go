package fit

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func displacedGroup(id string, count int) Displaced {
	spec := &model.TaskGroup{
		Name:    "g",
		Migrate: model.MigrateStrategy{MaxParallel: 1, HealthyDeadline: 5 * time.Minute}, Tasks: []*model.Task{{Name: "main"}},
	}
	group := Displaced{Subject: verdict.AboutGroup(model.JobKey{Namespace: "default", ID: id}, "g"), Spec: spec, Replaced: true}
	for range count {
		group.Allocations = append(group.Allocations, &model.Allocation{
			Namespace: "default", JobID: id, TaskGroup: "g", JobType: model.Service, DesiredStatus: model.DesiredRun,
			Job: &model.Job{Namespace: "default", ID: id, TaskGroups: []*model.TaskGroup{spec}},
		})
	}
	return group
}

func TestAPlanSaysFitsOnlyWhenEveryTrialDoes(t *testing.T) {
	a := displacedGroup("a", 1)
	b := displacedGroup("b", 1)
	without := func(group Displaced) Trial {
		return Trial{Failed: map[verdict.Subject]*Refusal{group.Subject: {Lines: []string{"no room"}}}}
	}
	volume := a
	volume.Unmodelled = true
	preempting := &Trial{Failed: without(b).Failed, Preempted: b.Allocations, Evicting: []verdict.Subject{a.Subject}}
	checked := func(trial Trial) map[model.JobKey]Trial { return map[model.JobKey]Trial{a.Subject.JobKey(): trial} }

	for name, c := range map[string]struct {
		Snapshot
		want [2]Status
	}{
		"all pass":            {Snapshot{Trials: []Trial{{}, {}}}, [2]Status{Fits, Fits}},
		"no trial":            {Snapshot{}, [2]Status{Unsure, Unsure}},
		"one fails sometimes": {Snapshot{Trials: []Trial{{}, without(a)}}, [2]Status{Unsure, Fits}},
		"one always fails":    {Snapshot{Trials: []Trial{without(a), without(a)}}, [2]Status{DoesNotFit, Fits}},
		"they compete":        {Snapshot{Trials: []Trial{without(a), without(b)}}, [2]Status{DoesNotFit, DoesNotFit}},
		"only by priority": {Snapshot{Trials: []Trial{without(a), without(b)}, Privileged: preempting},
			[2]Status{DoesNotFit, DoesNotFit}},
		"only by preempting": {Snapshot{Trials: []Trial{{Preempted: b.Allocations, Evicting: preempting.Evicting}}},
			[2]Status{DoesNotFit, Fits}},
		"its own plan differs": {Snapshot{Trials: []Trial{{}}, Checks: checked(without(a))}, [2]Status{Unsure, Fits}},
		"a volume, unchecked":  {Snapshot{Groups: []Displaced{volume, b}, Trials: []Trial{{}}}, [2]Status{Unsure, Fits}},
		"a volume that passes": {Snapshot{Groups: []Displaced{volume, b}, Trials: []Trial{{}}, Checks: checked(Trial{})},
			[2]Status{Fits, Fits}},
		"a volume that fails": {Snapshot{Groups: []Displaced{volume, b}, Trials: []Trial{{}}, Checks: checked(without(a))},
			[2]Status{DoesNotFit, Fits}},
	} {
		if c.Groups == nil {
			c.Groups = []Displaced{a, b}
		}
		for _, allowUnsure := range []bool{false, true} {
			v, fits := Plan(c.Snapshot, Goal{AllowUnsure: allowUnsure})
			want := verdict.Done
			if slices.Contains(c.want[:], DoesNotFit) || (!allowUnsure && slices.Contains(c.want[:], Unsure)) {
				want = verdict.Unplaced
			}
			if got := [2]Status{fits[0].Status, fits[1].Status}; got != c.want || v.Outcome() != want {
				t.Errorf("%s, allowUnsure=%v: %v and %v, want %v and %v", name, allowUnsure, got, v.Outcome(), c.want, want)
			}
		}
	}
}

func TestRisksOfDowntimeAndOfLosingAController(t *testing.T) {
	for name, c := range map[string]struct {
		count                              int
		deadline                           time.Duration
		survivor, surged, controller, disk bool
		want                               []verdict.Code
	}{
		"a single instance": {count: 1, want: []verdict.Code{verdict.CodeDowntime}},
		"that surges":       {count: 1, surged: true},
		"whose disk bars a surge": {
			count: 1, surged: true, disk: true, want: []verdict.Code{verdict.CodeDowntime, verdict.CodeDiskMigrates},
		},
		"with a sibling elsewhere":   {count: 1, survivor: true, controller: true},
		"two that move in turn":      {count: 2, deadline: time.Hour},
		"two under a short deadline": {count: 2, deadline: time.Minute, want: []verdict.Code{verdict.CodeDowntime}},
		"two that are forced":        {count: 2, deadline: -1, want: []verdict.Code{verdict.CodeDowntime}},
		"the only controller": {
			count: 1, controller: true, want: []verdict.Code{verdict.CodeDowntime, verdict.CodeOnlyController},
		},
	} {
		group := displacedGroup("a", c.count)
		group.Spec.EphemeralDisk.Migrate = c.disk
		if c.controller {
			group.Spec.Tasks[0].CSIPluginConfig = &struct{ ID, Type string }{"ebs", "controller"}
		}
		s := Snapshot{Groups: []Displaced{group}, Allocations: group.Allocations, Trials: []Trial{{}}}
		if c.survivor {
			sibling := &model.Allocation{
				TaskGroup: "g", ClientStatus: model.ClientRunning, TaskStates: map[string]model.TaskState{"main": {State: model.TaskRunning}},
			}
			s.Elsewhere = map[model.JobKey][]*model.Allocation{group.Subject.JobKey(): {sibling}}
			s.Groups[0].Survives = true
		}
		goal := Goal{Deadline: c.deadline}
		if c.surged {
			goal.Drain.Consent.Surge = consent.Patterns{"*"}
		}
		v, _ := Plan(s, goal)
		var got []verdict.Code
		for _, warning := range v.Warnings {
			got = append(got, warning.Code)
			if c.disk && strings.Contains(warning.Message, "-surge") {
				t.Errorf("%s: advice that would be refused: %s", name, warning.Message)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}
